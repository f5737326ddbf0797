"""Fixed effects of schools, dates and other strata in the estimated behavior policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.stats.g_test import compute_g_test_z_score, compute_quantile_bins
from planner_plugin.stats.weights import divide_or_zero


@dataclass(frozen=True)
class StrataSettings:
    """Settings of the adjustment for strata.

    Attributes:
        min_z_score: A column is adjusted for if it predicts the action or the outcome this clearly.
        min_number_z_score: The same for a numeric feature, which the models already read, and
            which is tested against the action only.
        min_rows_per_action: Mean rows for each action in a stratum. With fewer, chance leaves
            strata without overlap, so a column must also reach `min_number_z_score` on the action.
        interval_rows_per_action: Mean rows for each action in an interval of time.
        max_interval_count: Limit on the intervals of time.
        trend_bin_count: Quantile bins of the trend of the action in a numeric feature.
        iteration_count: Rounds of iterative proportional fitting.
    """

    min_z_score: float = 2.33
    min_number_z_score: float = 4
    min_rows_per_action: int = 4
    interval_rows_per_action: int = 25
    max_interval_count: int = 50
    trend_bin_count: int = 8
    iteration_count: int = 15


SETTINGS = StrataSettings()


@dataclass(frozen=True, eq=False)
class Grouping:
    """A column that partitions the rows of a log.

    Attributes:
        name: The column's name.
        kind: `unit` if it is named as a class or school is, `time` for dates and serial numbers,
            `number` for a numeric feature with repeated values, and otherwise `category`.
        values: (decisions,) numbers or category codes.
    """

    name: str
    kind: Literal["unit", "category", "time", "number"]
    values: NDArray


def compute_group_indices(labels: NDArray) -> NDArray:
    """Return the index of each of `labels` among their sorted distinct values."""
    return np.unique(labels, return_inverse=True)[1]


def sum_by_group(values: NDArray, groups: NDArray) -> NDArray:
    """Sum (rows, columns) `values` within (rows,) `groups`, to (groups, columns)."""
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def compute_residual_z_score(probabilities: NDArray, taken: NDArray, groups: NDArray) -> float:
    """Test by Pearson's χ² whether `groups` predict the action beyond `probabilities`.

    Args:
        probabilities: (rows, actions) predictions.
        taken: (rows,) logged actions.
        groups: (rows,) group indices.

    Returns:
        A z-score that is about standard normal, or lower, if the predictions are calibrated.
    """
    expected = sum_by_group(probabilities, groups)
    deviations = _count_actions(taken, groups, expected.shape) - expected
    expected = expected + 0.1  # Bounds the influence of one unexpected action.
    mean = (sum_by_group(probabilities * (1 - probabilities), groups) / expected).sum()
    degrees_of_freedom = np.count_nonzero(np.bincount(groups)) * (expected.shape[1] - 1)
    statistic = (deviations**2 / expected).sum() * degrees_of_freedom / max(mean, 1e-9)
    return float(compute_g_test_z_score(statistic / 2, degrees_of_freedom))


def select_strata(
    logs: Logs, rows: NDArray, probabilities: NDArray, groupings: Sequence[Grouping]
) -> dict[Grouping, NDArray]:
    """Select the columns that predict the action or the outcome (Belloni et al. 2014).

    Args:
        logs: The logged episodes.
        rows: (rows,) indices of the decisions whose probabilities are estimated.
        probabilities: (rows, actions) predictions from the features.
        groupings: The candidate columns.

    Returns:
        The (rows,) stratum indices of each selected column.
    """
    encoded = ((each, _encode_strata(each, rows, len(logs.actions))) for each in groupings)
    return {
        grouping: groups
        for grouping, groups in encoded
        if _is_confounder(logs, rows, probabilities, groups, grouping.kind == "number")
    }


def fit_fixed_effects(probabilities: NDArray, taken: NDArray, strata: Sequence[NDArray]) -> NDArray:
    """Add a fixed effect for each stratum and action, by iterative proportional fitting.

    The effects are fitted in sample and without shrinkage, so each stratum's expected action
    counts equal its observed ones, and differences between strata cancel exactly.

    Args:
        probabilities: (rows, actions) predictions from the features.
        taken: (rows,) logged actions.
        strata: (rows,) stratum indices of each column.

    Returns:
        (rows, actions) probabilities.
    """
    for _ in range(SETTINGS.iteration_count):
        for groups in strata:
            probabilities = _match_counts(probabilities, taken, groups)
    return probabilities


def _match_counts(probabilities: NDArray, taken: NDArray, groups: NDArray) -> NDArray:
    """Scale each group's probabilities by its observed over its expected action counts."""
    expected = sum_by_group(probabilities, groups)
    ratios = divide_or_zero(_count_actions(taken, groups, expected.shape), expected)
    scaled = probabilities * ratios[groups]
    return scaled / scaled.sum(axis=1, keepdims=True)


def _encode_strata(grouping: Grouping, rows: NDArray, action_count: int) -> NDArray:
    """Return (rows,) stratum indices: intervals of a time, and otherwise the distinct values."""
    values = grouping.values[rows]
    if grouping.kind == "time":
        count = len(rows) // (SETTINGS.interval_rows_per_action * action_count)
        values = compute_quantile_bins(values, min(max(count, 2), SETTINGS.max_interval_count))
    return compute_group_indices(values)


def _is_confounder(
    logs: Logs, rows: NDArray, probabilities: NDArray, groups: NDArray, is_number: bool
) -> bool:
    group_count = groups.max() + 1
    if not 1 < group_count <= len(rows) / 2:
        return False
    action_z_score = compute_residual_z_score(probabilities, logs.taken[rows], groups)
    if is_number:  # A tree fits a school's code only in part, so also test it against a trend.
        taken, trend_bins = (
            logs.taken[rows],
            compute_quantile_bins(groups, SETTINGS.trend_bin_count),
        )
        marginals = np.tile(probabilities.mean(axis=0), (len(rows), 1))
        trend = _match_counts(marginals, taken, trend_bins)
        is_code = (groups == groups[np.arange(len(rows)) - (logs.steps[rows] > 0)]).all()
        action_z_score = max(
            action_z_score, is_code * compute_residual_z_score(trend, taken, groups)
        )
    if is_number or len(rows) < SETTINGS.min_rows_per_action * len(logs.actions) * group_count:
        return action_z_score > SETTINGS.min_number_z_score
    return max(action_z_score, _compute_outcome_z_score(logs, rows, groups)) > SETTINGS.min_z_score


def _compute_outcome_z_score(logs: Logs, rows: NDArray, groups: NDArray) -> float:
    """Test by analysis of variance whether a student's first group predicts the return."""
    students = logs.episode_indices[rows]
    is_used = (logs.steps[rows] == 0) & logs.has_outcome[students]
    returns, groups = logs.returns()[students[is_used]], compute_group_indices(groups[is_used])
    if not len(returns) or not returns.std():
        return 0.0
    totals = np.bincount(groups, (returns - returns.mean()) / returns.std())
    return float(compute_g_test_z_score((totals**2 / np.bincount(groups)).sum() / 2, groups.max()))


def _count_actions(taken: NDArray, groups: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Return the (groups, actions) contingency table."""
    return np.bincount(groups * shape[1] + taken, minlength=shape[0] * shape[1]).reshape(shape)
