"""Fitted Q evaluation (Le, Voloshin and Yue 2019) for a finite horizon, with a linear Q."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.estimators.linear_q import LINEAR_Q_SETTINGS, Basis, Ridge
from planner_plugin.estimators.overlap import assess_model_support
from planner_plugin.estimators.task import Fit, Task


def estimate_fqe(task: Task) -> Fit:
    """Estimate by FQE: the mean over initial states of Σ_a π(a|s) Q_0(s, a)."""
    q = task.get_or_compute(fit_linear_q).q
    values = task.sample_weights @ compute_initial_values(task, q)
    return build_linearized_fit(task, values, q, fit_linear_q)


def estimate_neural_fqe(task: Task) -> Fit:
    """Estimate by FQE with a neural Q. Refitting is too slow, so resamples use the linear Q."""
    from planner_plugin.estimators.neural_q import make_neural_regressor  # Imports torch.

    q = run_backward_induction(task, make_neural_regressor(task))
    values = task.sample_weights @ compute_initial_values(task, q)
    return build_linearized_fit(task, values, q, fit_linear_q)


def fit_linear_q(task: Task) -> "LinearQ":
    """Fit the linear Q-function to all students of `task`."""
    return LinearQ.fit(task, task.logs.weights)


def build_linearized_fit(
    task: Task, values: NDArray, q: NDArray, model: Callable[[Task], "LinearQ"]
) -> Fit:
    """Build a fit whose resamples follow the influence function of a linear model.

    Args:
        task: The logs and target policies.
        values: (targets,) point estimates.
        q: (decisions, targets, actions), the Q-values behind `values`, for the specification test.
        model: Fits the linear model.

    Returns:
        A fit in which half of the draws are bias-corrected, so that the interval covers the bias.
    """

    def compute_resampled(sample_weights: NDArray) -> NDArray:
        return values + sample_weights @ task.get_or_compute(model).influence

    def compute_draws(sample_weights: NDArray) -> NDArray:
        first_half, second_half = np.array_split(sample_weights, 2)
        corrected = second_half @ task.get_or_compute(model).bias_corrected_scores
        return np.concatenate([compute_resampled(first_half), corrected])

    masked_values = np.where(task.ratios.any(axis=0), values, np.nan)
    unobserved_masses = compute_unobserved_mass(task, model)
    support = assess_model_support(task, values, unobserved_masses, compute_td_errors(task, q))
    return Fit(masked_values, compute_resampled, support, compute_draws)


def compute_unobserved_mass(task: Task, model: Callable[[Task], "LinearQ"]) -> NDArray:
    """Compute the expected visits per episode to unobserved state-action pairs at tabular steps.

    Args:
        task: The logs and target policies.
        model: Fits the linear model that supplies the density ratios.

    Returns:
        (targets,) expected visit counts.
    """
    logs, mass = task.logs, np.zeros(task.targets.shape[1])
    bases = task.get_or_compute(build_bases)
    for step, (rows, basis) in enumerate(zip(task.rows_by_step, bases, strict=True)):
        if basis.is_unobserved.any():
            ratios = np.abs(task.get_or_compute(model).density_ratios[rows - 1]) if step else 1
            probabilities = (task.targets[rows] * basis.is_unobserved[:, None, :]).sum(axis=2)
            mass += task.sample_weights[logs.episode_indices[rows]] @ (ratios * probabilities)
    return mass


def run_backward_induction(task: Task, regress: Callable[[NDArray, NDArray], NDArray]) -> NDArray:
    """From the last step to the first, regress r + γ Σ_a π(a|s') Q_{t+1}(s', a) on (s, a).

    Args:
        task: The logs and target policies.
        regress: Maps one step's row indices and (rows, targets) outcomes to
            (rows, targets, actions) Q-values.

    Returns:
        (decisions, targets, actions) Q-values.
    """
    logs = task.logs
    q = np.empty_like(task.targets)
    next_values = np.zeros((len(logs), q.shape[1]))
    for rows in reversed(task.rows_by_step):
        students = logs.episode_indices[rows]
        q[rows] = regress(rows, logs.rewards[rows, None] + task.gamma * next_values[students])
        next_values[students] = compute_state_values(task.targets[rows], q[rows])
    return q


def compute_state_values(targets: NDArray, q: NDArray) -> NDArray:
    """Compute V(s) = Σ_a π(a|s) Q(s, a).

    Args:
        targets: (rows, targets, actions), π.
        q: (rows, targets, actions), Q.

    Returns:
        (rows, targets), V.
    """
    return np.einsum("rta,rta->rt", targets, q)


def compute_initial_values(task: Task, q: NDArray) -> NDArray:
    """Compute the (students, targets) values V(s_0) from (decisions, targets, actions) `q`."""
    return compute_state_values(task.targets[task.logs.starts], q[task.logs.starts])


def compute_td_errors(task: Task, q: NDArray) -> NDArray:
    """Compute the TD errors δ_t = r + γ V(s') - Q(s, a), with V = 0 after the terminal step.

    Args:
        task: The logs and target policies.
        q: (decisions, targets, actions) Q-values.

    Returns:
        (decisions, targets), γ^t δ_t.
    """
    logs = task.logs
    next_values = np.roll(compute_state_values(task.targets, q), -1, axis=0)
    next_values[logs.ends] = 0
    td_targets = logs.rewards[:, None] + task.gamma * next_values
    return task.discounts * (td_targets - logs.gather_logged_actions(q))


def cross_fit_q(task: Task) -> NDArray:
    """Predict each student's (decisions, targets, actions) Q-values from the other folds."""
    logs = task.logs
    folds = task.assign_folds(LINEAR_Q_SETTINGS.fold_count)
    q = np.empty_like(task.targets)
    for fold in np.unique(folds):
        is_held_out = (folds == fold)[logs.episode_indices]
        q[is_held_out] = LinearQ.fit(task, logs.weights * (folds != fold)).q[is_held_out]
    return q


def build_bases(task: Task) -> list[Basis]:
    """Build the regression basis of each step."""
    return [Basis.from_rows(task, rows) for rows in task.rows_by_step]


@dataclass(frozen=True, eq=False)
class LinearQ:
    """A fitted linear Q-function and the influence function of its value estimate.

    Attributes:
        task: The training data.
        q: (decisions, targets, actions) Q-values.
        regressions: For each step in order: its row indices, regression and (targets,) penalties.
    """

    task: Task
    q: NDArray
    regressions: list[tuple[NDArray, Ridge, NDArray]]

    @classmethod
    def fit(cls, task: Task, weights: NDArray, penalty: float | None = None) -> Self:
        """Fit one ridge regression per step by backward induction.

        Args:
            task: The logs and target policies.
            weights: (students,) training weights; 0 holds a student out.
            penalty: Ridge penalty. If None, each regression selects it by marginal likelihood.

        Returns:
            The fitted model.
        """
        logs, regressions = task.logs, []

        def regress(rows: NDArray, outcomes: NDArray) -> NDArray:
            row_weights = weights[logs.episode_indices[rows]] / logs.weights.mean(dtype=float)
            if not row_weights.any():
                return np.zeros_like(task.targets[rows])
            basis = task.get_or_compute(build_bases)[logs.steps[rows[0]]]
            ridge = Ridge.from_basis(basis, row_weights)
            if penalty is None:
                penalties = ridge.select_penalties(outcomes)
            else:
                penalties = np.full(outcomes.shape[1], penalty)
            regressions.append((rows, ridge, penalties))
            return ridge.predict(outcomes, penalties)

        return cls(task, run_backward_induction(task, regress), regressions[::-1])

    @cached_property
    def density_ratios(self) -> NDArray:
        """(decisions, targets), the model's ω = d^π(s, a) / d^β(s, a) at each step."""
        return self._propagate_ratios(np.zeros_like(self.task.ratios))

    @cached_property
    def influence(self) -> NDArray:
        """(students, targets), the derivative of the value in each student's sample weight.

        It approximates a refit on any resample to first order (the infinitesimal jackknife).
        """
        scores = self._compute_doubly_robust_scores(self.density_ratios)
        return scores - self.task.sample_weights @ scores

    @cached_property
    def bias_corrected_scores(self) -> NDArray:
        """(students, targets) scores whose mean is the value minus the model's first-order bias.

        Q is biased if earlier actions predict its TD errors, because of partial observability or
        ridge shrinkage. The weights 1 + Σ_{k≤t} (ρ_k - 1), which are ρ_0 ⋯ ρ_t to first order,
        capture that bias with a variance that is only linear in the horizon.
        """
        logs = self.task.logs
        cumulative_excess = logs.pad_episodes(self.task.ratios - 1).cumsum(axis=1)
        initial_ratios = 1 + cumulative_excess[logs.episode_indices, logs.steps]
        return self._compute_doubly_robust_scores(self._propagate_ratios(initial_ratios))

    def _propagate_ratios(self, initial_ratios: NDArray) -> NDArray:
        """Balance `initial_ratios` to the target's distribution, from the first step forward."""
        task = self.task
        ratios = np.empty_like(initial_ratios)
        previous_ratios = np.ones((len(task.logs), ratios.shape[1]))
        for rows, ridge, penalties in self.regressions:
            students = task.logs.episode_indices[rows]
            target_mass = previous_ratios[students, :, None] * task.targets[rows]
            previous_ratios[students] = ratios[rows] = ridge.compute_balancing_weights(
                initial_ratios[rows], target_mass, penalties
            )
        return ratios

    def _compute_doubly_robust_scores(self, ratios: NDArray) -> NDArray:
        """Return (students, targets) V(s_0) + Σ_t γ^t ω_t δ_t, with δ scaled to held-out size."""
        td_errors = compute_td_errors(self.task, self.q)
        for rows, ridge, penalties in self.regressions:
            td_errors[rows] /= np.maximum(1 - ridge.compute_mean_leverage(penalties), 1e-6)
        corrections = self.task.logs.sum_by_episode(ratios * td_errors)
        return compute_initial_values(self.task, self.q) + corrections
