"""Estimators that correct a fitted Q-function with its importance-weighted TD errors δ.

They are written as V(s_0) + Σ_t γ^t W_t δ_t, the published sums with their terms regrouped.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.estimators.fqe import compute_initial_values, compute_td_errors, cross_fit_q
from planner_plugin.estimators.importance import (
    make_normalized_sum,
    make_step_means,
    make_weighted_sum,
)
from planner_plugin.estimators.overlap import assess_episode_support
from planner_plugin.estimators.task import Fit, Statistic, Task
from planner_plugin.stats.weights import divide_or_zero, exponentiate_log_weights

QModel = Callable[[Task], NDArray]  # Returns Q as (decisions, targets, actions).


@dataclass(frozen=True)
class MagicSettings:
    """Settings of the MAGIC estimator.

    Attributes:
        max_horizon_count: Maximum number of partial returns in the blend.
        resample_count: Bootstrap resamples for the WDR interval that bias is measured from.
        bias_quantiles: Lower and upper quantile of that interval.
    """

    max_horizon_count: int = 25
    resample_count: int = 200
    bias_quantiles: tuple[float, float] = (0.25, 0.75)


MAGIC_SETTINGS = MagicSettings()


def estimate_dr(task: Task, model: QModel = cross_fit_q) -> Fit:
    """Estimate by DR (Jiang and Li 2016): PDIS on TD errors. Unbiased for a misspecified Q too.

    Args:
        task: The logs and target policies.
        model: Computes the Q-values.

    Returns:
        The doubly robust fit.
    """
    initial_values, td_errors = _compute_model_terms(task, model)
    correction = make_weighted_sum(task.log_weights, td_errors)
    return _build_fit(task, lambda weights: weights @ initial_values + correction(weights))


def estimate_wdr(task: Task, model: QModel = cross_fit_q) -> Fit:
    """Estimate by WDR (Thomas and Brunskill 2016): weighted PDIS on TD errors.

    Args:
        task: The logs and target policies.
        model: Computes the Q-values.

    Returns:
        The weighted doubly robust fit.
    """
    initial_values, td_errors = _compute_model_terms(task, model)
    correction = make_normalized_sum(task.log_weights, td_errors)
    return _build_fit(task, lambda weights: weights @ initial_values + correction(weights))


def estimate_magic(task: Task, model: QModel = cross_fit_q) -> Fit:
    """Estimate by MAGIC (Thomas and Brunskill 2016): the minimum-MSE blend of partial returns.

    The partial return g_j corrects the first j steps as WDR does and uses the model after them.
    Its bias is estimated as its distance from WDR's 50% interval.

    Args:
        task: The logs and target policies.
        model: Computes the Q-values.

    Returns:
        A fit whose resamples keep the blend weights fixed. Its draws are those of WDR, since a
        blend that relies on the model would omit the model's error from the interval.
    """
    initial_values, td_errors = _compute_model_terms(task, model)
    _, step_count, target_count = td_errors.shape
    grid = np.linspace(0, step_count, MAGIC_SETTINGS.max_horizon_count)
    horizons = np.unique(grid.round().astype(int))
    compute_corrections = make_step_means(task.log_weights, td_errors)

    def accumulate_terms(initial_terms: NDArray, corrections: NDArray) -> NDArray:
        return np.hstack([initial_terms[:, None], corrections]).cumsum(axis=1)[:, horizons]

    def compute_returns(sample_weights: NDArray) -> NDArray:
        corrections = compute_corrections(sample_weights)
        return accumulate_terms(sample_weights @ initial_values, corrections)

    weights = exponentiate_log_weights(task.log_weights) * task.sample_weights[:, None, None]
    student_terms = accumulate_terms(
        task.sample_weights[:, None] * initial_values,
        divide_or_zero(weights, weights.sum(axis=0)) * td_errors,
    )
    cluster_terms = task.sum_by_cluster(student_terms)
    rng = np.random.default_rng(task.seed)
    resamples = task.generate_resamples(MAGIC_SETTINGS.resample_count, rng)
    wdr_draws = np.concatenate([compute_returns(block)[:, -1] for block in resamples])
    totals = cluster_terms.sum(axis=0)
    biases = totals - totals.clip(*np.quantile(wdr_draws, MAGIC_SETTINGS.bias_quantiles, axis=0))
    blend_weights = np.column_stack(
        [solve_blend_weights(cluster_terms[:, :, k], biases[:, k]) for k in range(target_count)]
    )
    return _build_fit(
        task,
        lambda sample_weights: (compute_returns(sample_weights) * blend_weights).sum(axis=1),
        draws=lambda sample_weights: compute_returns(sample_weights)[:, -1],
    )


def solve_blend_weights(cluster_terms: NDArray, biases: NDArray) -> NDArray:
    """Minimize xᵀ(Ω + bbᵀ)x subject to x ≥ 0 and Σx = 1.

    With AᵀA = Ω + bbᵀ, x is the non-negative least-squares solution of [A; 1]x = [0; 1], rescaled.

    Args:
        cluster_terms: (clusters, horizons), each cluster's term of each partial return. Ω is the
            covariance of their sums.
        biases: (horizons,), b.

    Returns:
        (horizons,), x.
    """
    from scipy.optimize import nnls  # Slow to import, and only MAGIC needs it.

    cluster_count = len(cluster_terms)
    bessel_correction = np.sqrt(cluster_count / max(cluster_count - 1, 1))
    deviations = (cluster_terms - cluster_terms.mean(axis=0)) * bessel_correction
    factor = np.vstack([deviations, biases])
    system = np.vstack([divide_or_zero(factor, np.sqrt((factor**2).sum())), np.ones(len(biases))])
    solution, _ = nnls(system, np.append(np.zeros(len(factor)), 1))
    return solution / solution.sum()


def _compute_model_terms(task: Task, model: QModel) -> tuple[NDArray, NDArray]:
    """Return V(s_0) as (students, targets), and γ^t δ_t as (students, steps, targets)."""
    q = task.get_or_compute(model)
    return compute_initial_values(task, q), task.logs.pad_episodes(compute_td_errors(task, q))


def _build_fit(task: Task, statistic: Statistic, draws: Statistic | None = None) -> Fit:
    """Build a fit whose value is NaN for a target that matches no logged decision."""
    values = np.where(task.ratios.any(axis=0), statistic(task.sample_weights[None])[0], np.nan)
    support = task.get_or_compute(assess_episode_support)
    return Fit(values, statistic, support, draws or statistic, is_cross_fitted=True)
