"""What a candidate does along its own trajectory, rather than in the logged states.

A policy that reads its own past actions, through counts or streaks, acts differently once it makes
every decision. The randomized actions identify how: regress π(·|s_t) on them, then simulate the
regression forward with the candidate's earlier actions in their place.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.stats.ridge import solve_least_squares


@dataclass(frozen=True)
class ActionHistoryModel:
    """A linear model of each candidate's action probabilities given the earlier actions.

    Attributes:
        logs: The logged episodes.
        targets: (decisions, candidates, actions), in the logged states.
        logged_actions: (decisions, actions), one-hot.
        slopes: (candidates, 2 * actions, actions), on the last action and on all earlier ones.
    """

    logs: Logs
    targets: NDArray
    logged_actions: NDArray
    slopes: NDArray

    @classmethod
    def fit(cls, logs: Logs, targets: NDArray) -> Self:
        """Regress (decisions, candidates, actions) `targets` on the centered earlier actions."""
        logged_actions = np.eye(len(logs.actions))[logs.taken]
        inputs = _summarize_history(
            *logs.compute_lag_and_cumsum(logged_actions - logs.behavior), logs.steps[:, None]
        )
        slopes = solve_least_squares(inputs, targets - logs.compute_step_means(targets))
        return cls(logs, targets, logged_actions, slopes.swapaxes(0, 1))

    def select_batch(self, students: slice, rows: slice) -> Self:
        """Return the same model on one of `logs.list_batches`."""
        return replace(
            self,
            logs=self.logs.subset(np.arange(students.start, students.stop)),
            targets=self.targets[rows],
            logged_actions=self.logged_actions[rows],
        )

    def roll_out_policies(self) -> NDArray:
        """Return (decisions, candidates, actions) probabilities along each own trajectory."""
        logs, paths = self.logs, np.empty_like(self.targets)
        last, total = np.zeros((2, len(logs), *paths.shape[1:]))
        for step in range(logs.lengths.max()):
            active = np.flatnonzero(logs.lengths > step)
            rows = logs.starts[active] + step
            deviations = _summarize_history(last[active], total[active], step).swapaxes(0, 1)
            paths[rows] = _shift_probabilities(self.targets[rows], deviations @ self.slopes)
            last[active] = paths[rows] - self.logged_actions[rows, None]
            total[active] += last[active]
        return paths

    def predict_targets(self, path: NDArray) -> NDArray:
        """Return all candidates' probabilities in the states that (decisions, actions) reach."""
        history = self.logs.compute_lag_and_cumsum(path - self.logged_actions)
        deviations = _summarize_history(*history, self.logs.steps[:, None])
        return _shift_probabilities(self.targets, deviations @ self.slopes)


def _summarize_history(last: NDArray, total: NDArray, steps: NDArray | int) -> NDArray:
    return np.concatenate([last, total / np.sqrt(steps + 1)], axis=-1)


def _shift_probabilities(targets: NDArray, shifts: NDArray) -> NDArray:
    """Add (candidates, rows, actions) `shifts` to (rows, candidates, actions), and renormalize."""
    shifted = (targets + shifts.swapaxes(0, 1)).clip(min=1e-12)
    return shifted / np.einsum("dka->dk", shifted)[..., None]
