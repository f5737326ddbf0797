"""The linear model of one step: Q(s, a) = b + w·φ(s) + u_a·ψ(s), fitted by ridge regression.

φ holds the state's principal components and, for nonlinearity, the absolute values of the largest.
ψ holds a constant and a number of components that grows with the sample size. The effect common to
all actions is thus estimated from all rows, and only each action's deviation from its own rows. At
a step with few distinct states, φ and ψ are state indicators and the model is tabular.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.estimators.task import Task


@dataclass(frozen=True)
class LinearQSettings:
    """Settings of the linear Q-function.

    Attributes:
        max_component_count: Maximum number of principal components in φ, and in ψ over all actions.
        absolute_component_count: Leading components whose absolute values are also in φ.
        rows_per_modifier: Rows required for each component in ψ, per action.
        min_modifier_count: Minimum number of components in ψ.
        max_table_size: Maximum number of state-action pairs in a tabular model.
        penalty_grid: Ridge penalties to select from.
        fold_count: Number of folds for cross-fitting.
    """

    max_component_count: int = 160
    absolute_component_count: int = 8
    rows_per_modifier: int = 50
    min_modifier_count: int = 4
    max_table_size: int = 512
    penalty_grid: tuple[float, ...] = tuple(np.logspace(-9, 5, 43))
    fold_count: int = 3


LINEAR_Q_SETTINGS = LinearQSettings()


def standardize_states(task: Task) -> NDArray:
    """Center the imputed observations at each step and scale them to pooled variance 1.

    Args:
        task: Supplies the observations.

    Returns:
        (decisions, features), without the features that are constant within every step.
    """
    states = task.logs.filled.copy()
    for rows in task.rows_by_step:
        shifted = states[rows] - states[rows[0]]  # So that a constant becomes exactly 0.
        states[rows] = shifted - shifted.mean(axis=0)
    std = np.sqrt(np.einsum("df,df->f", states, states, dtype=float) / len(states))
    states /= np.where(std > 0, std, 1).astype(states.dtype)
    return states[:, std > 0]


def compute_component_scores(task: Task) -> NDArray:
    """Project the standardized states onto their principal axes.

    Args:
        task: Supplies the observations.

    Returns:
        (decisions, components), by decreasing variance. The variances sum to at most 1.
    """
    states = standardize_states(task)
    _, eigenvectors = np.linalg.eigh((states.T @ states).astype(float))
    axes = eigenvectors[:, ::-1][:, : LINEAR_Q_SETTINGS.max_component_count]
    return states @ (axes / np.sqrt(max(len(eigenvectors), 1))).astype(states.dtype)


@dataclass(frozen=True, eq=False)
class Basis:
    """The regressors x(s, a) of one step.

    Attributes:
        shared: (rows, components), φ(s).
        modifiers: (rows, modifiers), ψ(s).
        one_hot_actions: (rows, actions), 1 at the logged action.
        is_unobserved: (rows, actions), whether the action was never logged in the row's state.
            Always False unless the model is tabular.
    """

    shared: NDArray
    modifiers: NDArray
    one_hot_actions: NDArray
    is_unobserved: NDArray

    @classmethod
    def from_rows(cls, task: Task, rows: NDArray) -> Self:
        """Build the basis of the step whose row indices in `task.logs` are `rows`."""
        settings, action_count = LINEAR_Q_SETTINGS, len(task.logs.actions)
        one_hot_actions = np.eye(action_count, dtype=np.float32)[task.logs.taken[rows]]
        state_indices = _index_distinct_states(task.logs.filled[rows])
        state_count = state_indices.max() + 1
        if state_count * action_count <= min(len(rows) / 2, settings.max_table_size):
            shared = modifiers = np.eye(state_count)[state_indices]
            is_unobserved = (shared.T @ one_hot_actions)[state_indices] == 0
        else:
            scores = task.get_or_compute(compute_component_scores)[rows]
            shared = np.hstack([scores, np.abs(scores[:, : settings.absolute_component_count])])
            total_count = min(len(rows) // settings.rows_per_modifier, settings.max_component_count)
            modifiers = scores[:, : max(total_count // action_count, settings.min_modifier_count)]
            is_unobserved = np.zeros_like(one_hot_actions, dtype=bool)
        modifiers = np.column_stack([np.ones(len(rows), shared.dtype), modifiers])
        return cls(shared, modifiers, one_hot_actions, is_unobserved)

    def build_design_matrix(self) -> NDArray:
        """Return the (rows, regressors) matrix of x(s, a) at the logged actions."""
        by_action = self.one_hot_actions[:, :, None] * self.modifiers[:, None, :]
        return np.hstack([self.shared, by_action.reshape(len(by_action), -1)], dtype=float)

    def sum_regressors(self, mass: NDArray) -> NDArray:
        """Return (targets, regressors) Σ mass(s, a) x(s, a) for (rows, targets, actions) `mass`."""
        by_action = np.tensordot(mass, self.modifiers, axes=(0, 0))
        return np.hstack([mass.sum(axis=2).T @ self.shared, by_action.reshape(len(by_action), -1)])

    def predict(self, slopes: NDArray) -> NDArray:
        """Return (rows, targets, actions) x(s, a) · slopes for (targets, regressors) `slopes`."""
        shared, by_action = np.split(slopes, [self.shared.shape[1]], axis=1)
        by_action = by_action.reshape(len(slopes), -1, self.modifiers.shape[1])
        action_effects = np.tensordot(self.modifiers, by_action, (1, 2))
        return (self.shared @ shared.T)[:, :, None] + action_effects


@dataclass(frozen=True, eq=False)
class Ridge:
    """One step's ridge regression, diagonalized once for all targets and penalties.

    Attributes:
        basis: The regressors.
        weights: (rows,) training weights; 0 holds a row out.
        center: (regressors,), the weighted mean of the regressors.
        eigenvectors: (regressors, rank), of their weighted scatter matrix.
        eigenvalues: (rank,), of the same matrix.
    """

    basis: Basis
    weights: NDArray
    center: NDArray
    eigenvectors: NDArray
    eigenvalues: NDArray

    @classmethod
    def from_basis(cls, basis: Basis, weights: NDArray) -> Self:
        """Diagonalize the scatter matrix of `basis` under (rows,) `weights`."""
        design = basis.build_design_matrix()
        center = np.average(design, axis=0, weights=weights)
        design -= center
        design *= np.sqrt(weights)[:, None]
        if len(design) < len(center):
            eigenvectors, singular_values, _ = np.linalg.svd(design.T, full_matrices=False)
            eigenvalues = singular_values**2
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
        is_nonzero = eigenvalues > 1e-9 * eigenvalues.max() + 1e-12
        return cls(basis, weights, center, eigenvectors[:, is_nonzero], eigenvalues[is_nonzero])

    def select_penalties(self, outcomes: NDArray) -> NDArray:
        """Select the penalties that maximize the marginal likelihood.

        Args:
            outcomes: (rows, targets) regression outcomes.

        Returns:
            (targets,) penalties from the grid.
        """
        grid, eigenvalues = np.array(LINEAR_Q_SETTINGS.penalty_grid), self.eigenvalues[:, None]
        centered = outcomes - self._compute_mean(outcomes)
        total = self.weights @ centered**2
        explained = self._compute_moments(centered) ** 2 @ (1 / (eigenvalues + grid))
        residual = np.maximum(total[:, None] - explained, 1e-14 * total[:, None] + 1e-300)
        degrees_of_freedom = np.count_nonzero(self.weights) - 1
        deviance = degrees_of_freedom * np.log(residual) + np.log1p(eigenvalues / grid).sum(axis=0)
        return grid[deviance.argmin(axis=1)]

    def predict(self, outcomes: NDArray, penalties: NDArray) -> NDArray:
        """Regress `outcomes` on the basis and predict the outcome of every action.

        Args:
            outcomes: (rows, targets) outcomes of the logged actions.
            penalties: (targets,) ridge penalties.

        Returns:
            (rows, targets, actions) predictions.
        """
        mean = self._compute_mean(outcomes)
        slopes = self._solve_slopes(self._compute_moments(outcomes - mean), penalties)
        return self.basis.predict(slopes) + (mean - slopes @ self.center)[:, None]

    def compute_balancing_weights(
        self, initial_ratios: NDArray, target_mass: NDArray, penalties: NDArray
    ) -> NDArray:
        """Adjust density ratios minimally so that the logged regressors match a target's moments.

        This is the transpose of `predict`: with `initial_ratios` of 0, the ratio-weighted sum of
        any outcomes equals the `target_mass`-weighted sum of their predictions.

        Args:
            initial_ratios: (rows, targets), the ratios to adjust.
            target_mass: (rows, targets, actions), the target's mass on each state and action.
            penalties: (targets,) ridge penalties, which shrink the adjustment.

        Returns:
            (rows, targets) adjusted ratios.
        """
        one_hot_actions = self.basis.one_hot_actions[:, None, :]
        imbalance = target_mass - initial_ratios[:, :, None] * one_hot_actions
        imbalance *= self.weights[:, None, None]
        total = imbalance.sum(axis=(0, 2))
        moments = self.basis.sum_regressors(imbalance) - np.outer(total, self.center)
        slopes = self._solve_slopes(moments @ self.eigenvectors, penalties)
        adjustments = (self.basis.predict(slopes) * one_hot_actions).sum(axis=2)
        return initial_ratios + adjustments - slopes @ self.center + total / self.weights.sum()

    def compute_mean_leverage(self, penalties: NDArray) -> NDArray:
        """Return the (targets,) mean diagonal of the hat matrix for (targets,) `penalties`."""
        shrinkage = self.eigenvalues / (self.eigenvalues + penalties[:, None])
        return (1 + shrinkage.sum(axis=1)) / np.count_nonzero(self.weights)

    def _compute_mean(self, outcomes: NDArray) -> NDArray:
        """Return the (targets,) weighted mean of `outcomes`."""
        return self.weights @ outcomes / self.weights.sum()

    def _compute_moments(self, centered: NDArray) -> NDArray:
        """Return the (targets, rank) cross moments XᵀWy of centered outcomes in the eigenbasis."""
        weighted = self.weights[:, None] * centered
        mass = weighted[:, :, None] * self.basis.one_hot_actions[:, None, :]
        return self.basis.sum_regressors(mass) @ self.eigenvectors

    def _solve_slopes(self, moments: NDArray, penalties: NDArray) -> NDArray:
        """Solve the penalized normal equations for the (targets, regressors) slopes."""
        return moments / (self.eigenvalues + penalties[:, None]) @ self.eigenvectors.T


def _index_distinct_states(states: NDArray) -> NDArray:
    """Return (rows,) indices of the distinct rows of `states`, in order of first occurrence."""
    indices: dict[bytes, int] = {}
    return np.array([indices.setdefault(state.tobytes(), len(indices)) for state in states])
