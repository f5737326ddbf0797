"""The basis φ of the blip function: the ways in which one action may be worth more than another.

The advantage of action a after history h is φ(h, a) · θ(initial observation), a structural nested
mean model (Robins 1994). By the performance difference lemma (Kakade and Langford 2002), a policy's
gain is its feature expectation, Σ_t E φ(h_t, a_t) along its own trajectory, times θ. Each term of φ
is scaled so that a coefficient of 1 is worth about 1 to a policy that always takes one action:

    action      which action it is
    state       whether a candidate picks it in this state more often than on average
    time        the action, early or late in the episode
    sequence    the action after the previous one
    dose        the action after all the earlier ones
    repetition  any action after itself, or after much of itself: diminishing returns
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.blips.rollout import ActionHistoryModel
from planner_plugin.effects.problem import Problem
from planner_plugin.parallel import map_tasks


@dataclass(frozen=True)
class Basis:
    """φ at the logged actions, and its expectation under each candidate.

    Attributes:
        terms: (columns,), the term of each column.
        centered_features: (decisions, columns), φ(h, a) - E_β φ(h, ·). Its mean is 0 given any
            history, so that each decision is a randomized experiment.
        expectations: (students, candidates, columns), along each candidate's own trajectory.
        logged_expectations: The same, with each decision taken after the logged history.
    """

    terms: NDArray
    centered_features: NDArray
    expectations: NDArray
    logged_expectations: NDArray

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Evaluate φ on the logged actions, and along each candidate's trajectory."""
        # φ reads the observations only through the candidates' probabilities.
        logs = replace(problem.logs, features=(), observations=problem.logs.observations[:, :0])
        history_model = ActionHistoryModel.fit(logs, problem.targets)
        batches = map_tasks(
            partial(cls._from_batch, FeatureMap.from_problem(problem), problem.logged_index),
            starmap(history_model.select_batch, logs.list_batches(problem.targets[0].size)),
        )
        return cls(
            batches[0].terms,
            np.concatenate([batch.centered_features for batch in batches]),
            np.concatenate([batch.expectations for batch in batches]),
            np.concatenate([batch.logged_expectations for batch in batches]),
        )

    @classmethod
    def _from_batch(
        cls, feature_map: "FeatureMap", logged_index: int, history_model: ActionHistoryModel
    ) -> Self:
        logs, targets = history_model.logs, history_model.targets
        logged_history = feature_map.summarize_history(logs, history_model.logged_actions, targets)
        own, logged = [], []
        for index, path in enumerate(history_model.roll_out_policies().swapaxes(0, 1)):
            logged.append(feature_map.compute_expectation(logs, targets[:, index], logged_history))
            if index == logged_index:
                own.append(logged[-1])
                continue
            has_state_term = feature_map.deviation_axes.size
            reached = history_model.predict_targets(path) if has_state_term else targets
            history = feature_map.summarize_history(logs, path, reached)
            own.append(feature_map.compute_expectation(logs, path, history))
        blocks = feature_map(history_model.logged_actions - logs.behavior, logged_history)
        terms = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        centered_features = np.hstack([*blocks.values()], dtype=np.float32)
        expectations = (np.stack(each, 1, dtype=np.float32) for each in (own, logged))
        return cls(terms, centered_features, *expectations)


class HistoryFeatures(NamedTuple):
    """What φ reads of the history before each decision.

    Attributes:
        steps: (decisions,), the number of earlier decisions.
        previous: (decisions, actions), the last action, centered.
        dose: (decisions, actions), the sum of all earlier centered actions.
        policy_deviations: (decisions, axes, actions), of the candidates from their marginals.
    """

    steps: NDArray
    previous: NDArray
    dose: NDArray
    policy_deviations: NDArray


@dataclass(frozen=True)
class FeatureMap:
    """The function φ.

    Attributes:
        mean_length: Of the logged episodes.
        behavior_marginal: (actions,), the behavior policy's mean probabilities.
        candidate_marginals: (candidates, actions), each candidate's.
        contrasts: (actions, contrasts), the principal axes of candidates minus behavior.
        product_contrasts: The leading contrasts, which enter products with other factors.
        deviation_axes: (candidates, axes), the principal axes of candidates minus their marginals.
        step_weights: (steps, 1), each step's fraction of an average episode.
        step_z_scores: (steps, 1), each step's index, standardized over the logged decisions.
    """

    mean_length: float
    behavior_marginal: NDArray
    candidate_marginals: NDArray
    contrasts: NDArray
    product_contrasts: NDArray
    deviation_axes: NDArray
    step_weights: NDArray
    step_z_scores: NDArray

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Choose the contrasts along which the candidates differ."""
        logs, targets, settings = problem.logs, problem.targets, problem.settings.blip
        marginal, marginals = logs.behavior.mean(axis=0), targets.mean(axis=0)
        contrasts = _find_principal_axes((targets - marginal).reshape(-1, len(marginal)))
        deviations = np.delete(targets - marginals, problem.logged_index, axis=1).swapaxes(1, 2)
        axes = _find_principal_axes(deviations.reshape(targets[:, 0].size, len(marginals) - 1))
        steps = np.arange(logs.lengths.max())[:, None]
        discounts = (problem.gamma if problem.has_early_rewards else 1.0) ** steps
        return cls(
            mean_length=logs.lengths.mean(),
            behavior_marginal=marginal,
            candidate_marginals=marginals,
            contrasts=contrasts,
            product_contrasts=contrasts[:, : settings.max_contrast_count],
            deviation_axes=np.insert(axes, problem.logged_index, 0, axis=0)[
                :, : settings.max_modified_count
            ],
            step_weights=discounts / logs.sum_by_episode(discounts[logs.steps]).mean(),
            step_z_scores=(steps - logs.steps.mean()) / max(logs.steps.std(), 1),
        )

    def summarize_history(self, logs: Logs, path: NDArray, targets: NDArray) -> HistoryFeatures:
        """Summarize (decisions, actions) probabilities, after which candidates give `targets`."""
        previous, dose = logs.compute_lag_and_cumsum(path - self.behavior_marginal)
        deviations = self.deviation_axes.T @ (targets - self.candidate_marginals)
        return HistoryFeatures(logs.steps, previous, 3 * dose / self.mean_length, deviations)

    def __call__(self, difference: NDArray, history: HistoryFeatures) -> dict[str, NDArray]:
        """Return (decisions, columns) by term, for a (decisions, actions) `difference`."""
        steps, previous, dose, policy_deviations = history
        difference = difference * self.step_weights.take(steps, axis=0)
        blocks = {
            "action": difference @ self.contrasts,
            "state": np.einsum("dba,da->db", policy_deviations, difference),
        }
        if len(self.step_weights) == 1:
            return blocks
        action = difference @ self.product_contrasts
        repetitions = previous, dose / 2, dose.clip(min=0) ** 2
        return blocks | {
            "time": action * self.step_z_scores.take(steps, axis=0),
            "sequence": _multiply_columns(action, previous @ self.product_contrasts),
            "dose": _multiply_columns(action, dose @ self.product_contrasts),
            "repetition": np.column_stack([np.vecdot(each, difference) for each in repetitions]),
        }

    def compute_expectation(self, logs: Logs, path: NDArray, history: HistoryFeatures) -> NDArray:
        """Return (students, columns), Σ_t φ of acting by `path` in place of the marginal."""
        blocks = self(path - self.behavior_marginal, history)
        return np.hstack([*map(logs.sum_by_episode, blocks.values())])


def _find_principal_axes(rows: NDArray) -> NDArray:
    """Return (columns, axes), orthonormal, along which the rows are not 0; the largest first."""
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows / max(len(rows), 1))
    return eigenvectors[:, eigenvalues > 1e-6][:, ::-1]


def _multiply_columns(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("di,dj->dij", left, right).reshape(len(left), -1)
