"""Q-functions that are linear in given tree leaves: the Bellman solve, its adjoint, and draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from planner_plugin.effects.problem import Problem


@dataclass(frozen=True, eq=False)
class QPosterior:
    """Each candidate's Q-function, linear in the leaves of the trees.

    Attributes:
        problem: The logs and candidates.
        row_weights: (decisions,), 0 for a student who was held out.
        leaves: (decisions, actions, trees), the number of each state and action's leaf.
        features: (decisions, leaves), indicators of the logged state and action.
        initial_features: (students, leaves) for each candidate, their mean under its policy in the
            initial state.
        operators: (candidates, leaves, leaves), from Σ features × rewards to coefficients.
        coefficients: (candidates, leaves).
        state_values: (decisions, candidates), V(s).
    """

    problem: Problem
    row_weights: NDArray
    leaves: NDArray
    features: sparse.csr_array
    initial_features: list[sparse.csr_array]
    operators: NDArray
    coefficients: NDArray
    state_values: NDArray

    @classmethod
    def from_leaves(cls, problem: Problem, leaves: NDArray, weights: NDArray) -> Self:
        """Iterate ridge regression on `leaves` over the horizon, with (students,) `weights`."""
        logs, size = problem.logs, int(leaves.max()) + 1
        row_weights = weights[logs.episode_indices]
        logged_actions = np.eye(len(logs.actions))[logs.taken]
        features = encode_leaves(leaves, logged_actions, size)
        weighted = encode_leaves(leaves, logged_actions * row_weights[:, None], size)
        penalties = np.where(np.arange(size) == 0, 1e-6, problem.settings.fqe.penalty)
        inverse = np.linalg.inv((weighted.T @ features).toarray() + np.diag(penalties))
        # Column r holds the features of the decision that leads to row r, or 0 at a first step.
        departures = weighted[np.arange(-1, len(leaves) - 1)].T.multiply(logs.steps > 0).tocsr()
        reward_moments = weighted.T @ logs.rewards

        def evaluate_policy(target: NDArray) -> tuple[sparse.csr_array, NDArray, NDArray]:
            state_features = encode_leaves(leaves, target, size)
            operator = inverse
            power = problem.gamma * inverse @ (departures @ state_features).toarray()
            for _ in range(int(logs.lengths.max()).bit_length()):  # Each pass doubles the horizon.
                operator, power = operator + power @ operator, power @ power
            values = state_features @ (operator @ reward_moments)
            return state_features[logs.starts], operator, values

        initial_features, operators, values = zip(
            *map(evaluate_policy, problem.targets.swapaxes(0, 1)), strict=True
        )
        return cls(
            problem=problem,
            row_weights=row_weights,
            leaves=leaves,
            features=features,
            initial_features=list(initial_features),
            operators=np.array(operators),
            coefficients=np.array(operators) @ reward_moments,
            state_values=np.column_stack(values),
        )

    @cached_property
    def td_errors(self) -> NDArray:
        """(decisions, candidates), δ = r + γ V(s') - Q(s, a)."""
        logs = self.problem.logs
        next_values = np.roll(self.state_values, -1, axis=0)
        next_values[logs.ends] = 0
        targets = logs.rewards[:, None] + self.problem.gamma * next_values
        return targets - self.features @ self.coefficients.T

    def predict_advantages(self) -> NDArray:
        """Return (decisions,), the logged action's discounted advantage under `logged`."""
        problem, index = self.problem, self.problem.logged_index
        advantages = self.features @ self.coefficients[index] - self.state_values[:, index]
        return advantages * problem.gamma**problem.logs.steps

    def sample_values(self, students: NDArray, count: int) -> NDArray:
        """See `ValuePosterior.sample_values`. The draws are a multiplier bootstrap."""
        logs = self.problem.logs
        clusters = logs.cluster_indices[logs.episode_indices]
        multipliers = np.random.default_rng(0).standard_normal((clusters.max() + 1, count))
        multipliers -= multipliers.mean(axis=1, keepdims=True)
        draws = []
        for index, initial_features in enumerate(self.initial_features):
            errors = self.row_weights * self.td_errors[:, index]
            by_cluster = sparse.csr_array((errors, clusters, np.arange(len(errors) + 1)))
            noise = self.operators[index] @ ((self.features.T @ by_cluster) @ multipliers)
            coefficients = self.coefficients[index, :, None] + noise
            draws.append(initial_features[students] @ coefficients)
        return np.stack(draws, axis=1)

    def compute_density_ratios(self, index: int, weights: NDArray) -> NDArray:
        """Return (decisions,) ω of a candidate that starts from (students,) `weights`."""
        initial = weights @ self.initial_features[index]
        return self.features @ (initial @ self.operators[index])


def encode_leaves(leaves: NDArray, probabilities: NDArray, size: int) -> sparse.csr_array:
    """Return (decisions, `size`), the mean indicator of `leaves` under (decisions, actions) π."""
    rows, actions = np.nonzero(probabilities)
    tree_count = leaves.shape[2]
    pointers = tree_count * np.searchsorted(rows, np.arange(len(leaves) + 1))
    index_type = sparse.get_index_dtype(maxval=pointers[-1])
    indices = leaves[rows, actions].ravel().astype(index_type)
    data = probabilities[rows, actions].repeat(tree_count)
    return sparse.csr_array((data, indices, pointers.astype(index_type)), (len(leaves), size))
