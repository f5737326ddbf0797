"""Leakage detection: features that were recorded after the decision on their row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.stats.g_test import (
    bin_features,
    compute_g_test_z_score,
    compute_log_likelihood_ratios,
    compute_null_log_likelihood,
)
from planner_plugin.stats.sampling import subsample_rows


@dataclass(frozen=True)
class LeakageSettings:
    """Thresholds of the leakage tests.

    Attributes:
        max_row_count: Rows sampled for each test.
        min_row_count: With fewer rows, a feature is not tested.
        min_z_score: G-test threshold, with few false positives even among 1,000 features.
        min_log_ratio_per_row: Log-likelihood ratio per row that an action leak must exceed.
        min_explained_entropy: Fraction of an action's entropy that a determinant explains.
        min_copy_correlation: Correlation with the outcome that valid features do not reach.
        min_proxy_correlation: Correlation that they seldom reach before the first decision.
        correlation_slack: How far the lower confidence bound may lie below either threshold.
        correlation_z_score: Standard errors of Fisher's z in that bound.
        min_distinct_count: Distinct values that a copy needs, unless the outcome has fewer.
        max_pretest_correlation: An implied post-test is tested only if its correlation with the
            pre-test is below this.
        cut_window_divisor: The window on each side of a cut point is the row count over this.
        max_cut_span: Median outcome range of those windows, in outcome standard deviations.
        min_residual_correlation: Correlation of a residual with an action term that is an effect.
        min_residual_z_score: Standard errors that this correlation must also exceed.
    """

    max_row_count: int = 5_000
    min_row_count: int = 12
    min_z_score: float = 5.5
    min_log_ratio_per_row: float = 0.02
    min_explained_entropy: float = 0.75
    min_copy_correlation: float = 0.97
    min_proxy_correlation: float = 0.8
    correlation_slack: float = 0.07
    correlation_z_score: float = 3
    min_distinct_count: int = 8
    max_pretest_correlation: float = 0.8
    cut_window_divisor: int = 20
    max_cut_span: float = 0.75
    min_residual_correlation: float = 0.15
    min_residual_z_score: float = 4


SETTINGS = LeakageSettings()


def find_action_leaks(logs: Logs) -> list[str]:
    """Find features that predict their row's action better than the logged propensities do.

    No variable that is known before a random draw can do that.

    Args:
        logs: The logged episodes. Only rows with a propensity below 1 are tested.

    Returns:
        Feature names.
    """
    rows = _sample_indices(logs.propensities < 1)
    if len(rows) < SETTINGS.min_row_count:
        return []
    action_indices = logs.taken[rows]
    bins = bin_features(logs.observations[rows], len(logs.actions))
    log_ratios, degrees_of_freedom = compute_log_likelihood_ratios(bins, action_indices)
    logged_log_likelihood = np.log(logs.propensities[rows]).sum()
    log_ratios -= max(logged_log_likelihood - compute_null_log_likelihood(action_indices), 0)
    is_significant = compute_g_test_z_score(log_ratios, degrees_of_freedom) > SETTINGS.min_z_score
    is_large = log_ratios > SETTINGS.min_log_ratio_per_row * len(rows)
    return [logs.features[i] for i in np.flatnonzero(is_significant & is_large)]


def find_action_determinants(logs: Logs) -> list[str]:
    """Find features that almost determine whether some action is taken.

    The log does not identify whether such a feature is an input of the behavior policy or a
    consequence of its action.

    Args:
        logs: The logged episodes. Only rows without a logged propensity are tested.

    Returns:
        Feature names.
    """
    rows = _sample_indices(np.isnan(logs.propensities))
    is_determinant = np.zeros(len(logs.features), dtype=bool)
    bins = bin_features(logs.observations[rows], len(logs.actions))
    for action in np.unique(logs.taken[rows]):
        indicator = (logs.taken[rows] == action).astype(int)
        log_ratios, degrees_of_freedom = compute_log_likelihood_ratios(bins, indicator)
        z_scores = compute_g_test_z_score(log_ratios, degrees_of_freedom)
        min_log_ratio = -SETTINGS.min_explained_entropy * compute_null_log_likelihood(indicator)
        is_determinant |= (z_scores > SETTINGS.min_z_score) & (log_ratios > min_log_ratio)
    return [logs.features[i] for i in np.flatnonzero(is_determinant)]


def find_outcome_leaks(logs: Logs) -> list[str]:
    """Find features that copy or discretize an outcome that follows their row's decision.

    Args:
        logs: The logged episodes. Only students with an outcome are tested.

    Returns:
        Feature names.
    """
    is_leak = np.zeros(len(logs.features), dtype=bool)
    one_hot_actions = np.eye(len(logs.actions), dtype=np.float32)[logs.taken]
    action_counts = logs.sum_by_episode(one_hot_actions)
    for rows, outcomes in _iterate_future_outcomes(logs):
        order = np.argsort(outcomes, kind="stable")
        rows, outcomes = rows[order], outcomes[order]
        action_terms = np.hstack([one_hot_actions[rows], action_counts[logs.episode_indices[rows]]])
        for i, values in enumerate(np.ascontiguousarray(logs.observations[rows].T, dtype=float)):
            is_observed = ~np.isnan(values)
            x, y = values[is_observed], outcomes[is_observed]
            if len(x) >= SETTINGS.min_row_count and (
                is_discretized_outcome(x, y) or is_outcome_copy(x, y, SETTINGS.min_copy_correlation)
            ):
                is_leak[i] |= not has_residual_action_effect(x, y, action_terms[is_observed])
    return [logs.features[i] for i in np.flatnonzero(is_leak)]


def find_outcome_proxies(logs: Logs) -> list[str]:
    """Find time-invariant features that correlate with the return as a second post-test would.

    The log does not distinguish such a test from a highly predictive baseline covariate.

    Args:
        logs: The logged episodes. Only students with an outcome are tested.

    Returns:
        Feature names.
    """
    students = _sample_indices(logs.has_outcome)
    returns = logs.returns()[students]
    initial, final = logs.initial_observations[students], logs.observations[logs.ends[students]]
    one_hot_actions = np.eye(len(logs.actions), dtype=np.float32)[logs.taken]
    action_counts = logs.sum_by_episode(one_hot_actions)[students]
    proxies = []
    for i in np.flatnonzero(~(np.abs(initial - final) > 0).any(axis=0)):
        is_observed = ~np.isnan(initial[:, i])
        x, y = initial[is_observed, i].astype(float), returns[is_observed]
        is_correlated = is_outcome_copy(x, y, SETTINGS.min_proxy_correlation)
        if is_correlated and not has_residual_action_effect(x, y, action_counts[is_observed]):
            proxies.append(logs.features[i])
    return proxies


def is_discretized_outcome(values: NDArray, outcomes: NDArray) -> bool:
    """Test whether a feature is a monotone binning of the outcome, such as pass or fail.

    Args:
        values: (rows,) feature values, in the order of `outcomes`.
        outcomes: (rows,), sorted ascending.

    Returns:
        Whether the binning is monotone and the outcomes are dense around its cut points. Bins that
        are far apart indicate clusters of students instead.
    """
    increments = np.diff(values)
    if (increments.min() < 0) == (increments.max() > 0) or increments[np.diff(outcomes) == 0].any():
        return False
    if len(values) - np.unique(values, return_counts=True)[1].max() < SETTINGS.min_row_count:
        return False
    cuts, window = np.flatnonzero(increments), len(values) // SETTINGS.cut_window_divisor
    spans = outcomes.take(cuts + 1 + window, mode="clip") - outcomes.take(
        cuts - window, mode="clip"
    )
    return bool(np.median(spans) < SETTINGS.max_cut_span * outcomes.std())


def is_outcome_copy(values: NDArray, outcomes: NDArray, min_correlation: float) -> bool:
    """Test whether a feature is a noisy linear function of the outcome.

    Args:
        values: (rows,) feature values.
        outcomes: (rows,).
        min_correlation: Threshold on |r|. It is raised for small samples.

    Returns:
        Whether |r| reaches the threshold and `values` has a similar resolution to `outcomes`.
    """
    if len(values) < SETTINGS.min_row_count:
        return False
    fisher_z_margin = SETTINGS.correlation_z_score / np.sqrt(len(values) - 3)
    threshold = np.tanh(np.arctanh(min_correlation - SETTINGS.correlation_slack) + fisher_z_margin)
    if abs(_compute_correlation(values, outcomes)) < max(min_correlation, threshold):
        return False
    return len(np.unique(values)) >= min(len(np.unique(outcomes)), SETTINGS.min_distinct_count)


def has_residual_action_effect(values: NDArray, outcomes: NDArray, action_terms: NDArray) -> bool:
    """Test whether the actions affect the outcome in a way that a feature does not reflect.

    This is true of a state that only causes the outcome. A copy of the outcome has every effect.

    Args:
        values: (rows,) feature values.
        outcomes: (rows,).
        action_terms: (rows, terms) functions of the actions.

    Returns:
        Whether the residual of `values` on `outcomes` correlates with an action term, or with the
        product of one and the feature.
    """
    correlation = _compute_correlation(values, outcomes)
    standardized = (values - values.mean()) / values.std()
    if abs(correlation) > 1 - 1e-6:
        return False
    residuals = standardized - correlation * outcomes / outcomes.std()
    terms = (action_terms - action_terms.mean(axis=0)).T
    effects = [abs(_compute_correlation(residuals, t)) for t in (*terms, *(terms * standardized))]
    significance_threshold = SETTINGS.min_residual_z_score / np.sqrt(len(values))
    return max(effects) > max(SETTINGS.min_residual_correlation, significance_threshold)


def _iterate_future_outcomes(logs: Logs) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield (rows,) decision indices with (rows,) outcomes that follow those decisions."""
    students = _sample_indices(logs.has_outcome)
    starts, ends, returns = logs.starts[students], logs.ends[students], logs.returns()[students]
    yield starts, returns
    yield ends, logs.rewards[ends]
    if np.count_nonzero(logs.rewards) > len(logs):
        rows = _sample_indices(logs.has_outcome[logs.episode_indices])
        yield rows, logs.rewards[rows]
    elif "pretest" in logs.features:  # If the reward is NLG, it implies a post-test score.
        pretest = logs.observations[starts, logs.features.index("pretest")].astype(float)
        if ((pretest >= 0) & (pretest <= 1)).all():
            posttest = pretest + returns * np.sqrt(1 - pretest)
            if abs(_compute_correlation(pretest, posttest)) < SETTINGS.max_pretest_correlation:
                yield starts, posttest
                yield ends, posttest


def _sample_indices(mask: NDArray) -> NDArray:
    """Return at most `max_row_count` of the indices at which `mask` is true."""
    return subsample_rows(np.flatnonzero(mask), SETTINGS.max_row_count)


def _compute_correlation(x: NDArray, y: NDArray) -> float:
    """Return Pearson's r, or 0 if `x` or `y` is constant."""
    x, y = x - x.mean(), y - y.mean()
    scale = np.sqrt((x @ x) * (y @ y))
    return float(x @ y / scale) if scale else 0.0
