"""Importance sampling (Precup, Sutton and Singh 2000). W_t is the product of ratios ρ_0 ⋯ ρ_t."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from planner_plugin.estimators.overlap import assess_episode_support
from planner_plugin.estimators.task import Fit, Statistic, Task
from planner_plugin.stats.weights import divide_or_zero, exponentiate_log_weights

StatisticFactory = Callable[[NDArray, NDArray], Statistic]


def estimate_is(task: Task) -> Fit:
    """Estimate by importance sampling (IS): the mean of W_T × return. Unbiased."""
    return _build_fit(task, make_weighted_sum, task.log_weights[:, -1:], _compute_returns(task))


def estimate_wis(task: Task) -> Fit:
    """Estimate by weighted IS: Σ W_T × return / Σ W_T. Consistent; bounded by logged returns."""
    return _build_fit(task, make_normalized_sum, task.log_weights[:, -1:], _compute_returns(task))


def estimate_pdis(task: Task) -> Fit:
    """Estimate by per-decision IS: the mean of Σ_t γ^t W_t r_t. Later ratios do not weight r_t."""
    return _build_fit(task, make_weighted_sum, task.log_weights, _pad_rewards(task))


def estimate_wpdis(task: Task) -> Fit:
    """Estimate by weighted per-decision IS: Σ_t γ^t (Σ W_t r_t / Σ W_t)."""
    return _build_fit(task, make_normalized_sum, task.log_weights, _pad_rewards(task))


def make_weighted_sum(log_weights: NDArray, terms: NDArray) -> Statistic:
    """Build the statistic that averages Σ_t W_t × term_t over students.

    Args:
        log_weights: (students, steps, targets), log W_t.
        terms: (students, steps, targets), or broadcastable to it.

    Returns:
        A function from sample weights to (resamples, targets). NaN for a target that overflows.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.where(terms == 0, 0, np.exp(log_weights) * terms).sum(axis=1)
    totals[:, ~np.isfinite(totals).all(axis=0)] = np.nan
    return lambda sample_weights: sample_weights @ totals


def make_normalized_sum(log_weights: NDArray, terms: NDArray) -> Statistic:
    """Build the statistic that sums the self-normalized means of `terms` over steps.

    Args:
        log_weights: (students, steps, targets), log W_t.
        terms: (students, steps, targets), or broadcastable to it.

    Returns:
        A function from sample weights to (resamples, targets).
    """
    compute_means = make_step_means(log_weights, terms)
    return lambda sample_weights: compute_means(sample_weights).sum(axis=1)


def make_step_means(log_weights: NDArray, terms: NDArray) -> Statistic:
    """Build the statistic Σ W_t × term_t / Σ W_t, with both sums over students.

    Args:
        log_weights: (students, steps, targets), log W_t.
        terms: (students, steps, targets), or broadcastable to it.

    Returns:
        A function from sample weights to (resamples, steps, targets); 0 where Σ W_t is 0.
    """
    weights = exponentiate_log_weights(log_weights)
    summands = np.stack([weights * terms, weights], axis=1)

    def compute_means(sample_weights: NDArray) -> NDArray:
        totals = np.tensordot(sample_weights, summands, axes=1)
        return divide_or_zero(totals[:, 0], totals[:, 1])

    return compute_means


def _compute_returns(task: Task) -> NDArray:
    """Return the (students, 1, 1) discounted returns."""
    return task.logs.returns(task.gamma)[:, None, None]


def _pad_rewards(task: Task) -> NDArray:
    """Return the (students, steps, 1) discounted rewards, padded with 0."""
    return task.logs.pad_episodes(task.discounted_rewards)


def _build_fit(
    task: Task, make_statistic: StatisticFactory, log_weights: NDArray, rewards: NDArray
) -> Fit:
    """Build a fit whose value is NaN unless a terminal step or a nonzero reward has weight."""
    statistic = make_statistic(log_weights, rewards)
    is_normalized = make_statistic is make_normalized_sum
    has_weight = log_weights > (-np.inf if is_normalized else np.log(np.finfo(float).tiny))
    is_informative = has_weight[:, -1] | (has_weight & (rewards != 0)).any(axis=1)

    def compute_masked(sample_weights: NDArray) -> NDArray:
        return np.where(sample_weights @ is_informative > 0, statistic(sample_weights), np.nan)

    # A resample with zero weight is 0 / 0 if normalized. Otherwise its 0 counts in the variance.
    resampled = compute_masked if is_normalized else statistic
    support = task.get_or_compute(assess_episode_support)
    return Fit(compute_masked(task.sample_weights[None])[0], resampled, support, resampled)
