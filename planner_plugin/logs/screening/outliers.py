"""Detection of rewards that are missing-value codes, or are in another unit than the rest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.logs.columns.episodes import Episodes
from planner_plugin.text.names import format_names

SENTINELS = (-99999, -9999, -999, -99, -9, 99, 999, 9999, 99999)


@dataclass(frozen=True)
class OutlierSettings:
    """Thresholds of the checks for implausible rewards.

    Attributes:
        min_value_count: With fewer ordinary values, the scale of the rewards is unknown.
        max_outlier_fraction: More frequent values are part of the distribution.
        min_gap_ratio: Outliers are this many times as far from the median as any other value.
        min_sentinel_gap: A sentinel lies outside the other values by this fraction of their range.
        min_semester_ratio: Ratio of two semesters' scales that indicates different units.
    """

    min_value_count: int = 15
    max_outlier_fraction: float = 0.1
    min_gap_ratio: float = 8
    min_sentinel_gap: float = 0.75
    min_semester_ratio: float = 30


SETTINGS = OutlierSettings()


def check_reward_scale(episodes: Episodes, rewards: NDArray, max_score: float) -> None:
    """Reject rewards that would dominate every estimate and are probably recording errors.

    Args:
        episodes: The sorted log table.
        rewards: (rows,), NaN where missing.
        max_score: Rewards up to this magnitude are accepted.

    Raises:
        ValueError: If there is such a reward. The message names its row.
    """
    is_last = np.zeros(len(rewards), dtype=bool)
    is_last[episodes.ends] = True
    is_outlier = np.zeros(len(rewards), dtype=bool)
    for rows in (is_last & ~np.isnan(rewards), ~is_last & ~np.isnan(rewards)):
        is_outlier[rows] = find_sentinels(rewards[rows]) | find_isolated_values(rewards[rows])
    episodes.table.raise_if_any(
        is_outlier & (np.abs(rewards) > max_score),
        "reward",
        lambda row: (
            f"{rewards[row]:g} is far from the other rewards, like a code for a missing value or a "
            "number in another unit. Correct it, or leave the cell empty. If it is right, pass "
            f"--max-score {np.abs(rewards[is_outlier]).max():g}."
        ),
    )
    if "semester" in episodes.table and np.nanmax(np.abs(rewards), initial=0) > max_score:
        _check_semester_scales(episodes, np.add.reduceat(np.nan_to_num(rewards), episodes.starts))


def find_sentinels(values: NDArray) -> NDArray:
    """Return a mask of the customary missing-value codes that lie far outside the other values."""
    is_code = np.isin(values, SENTINELS)
    others = values[~is_code]
    if len(others) < SETTINGS.min_value_count or not np.ptp(others):
        return np.zeros(len(values), dtype=bool)
    gaps = np.maximum(others.min() - values, values - others.max())
    return is_code & (gaps > SETTINGS.min_sentinel_gap * np.ptp(others))


def find_isolated_values(values: NDArray) -> NDArray:
    """Return a mask of the few values that a wide gap separates from the rest.

    The gap must also exceed the spread of the rest, which is large for a heavy-tailed outcome.
    Values equal to the median are ignored, so a rare binary outcome has no gap.
    """
    distances = np.abs(values - np.median(values)) if len(values) else values
    ordered = np.sort(distances[distances > 0])
    first = max(SETTINGS.min_value_count, int((1 - SETTINGS.max_outlier_fraction) * len(ordered)))
    cuts = np.arange(first, len(ordered))
    spreads = ordered[cuts - 1] / ordered[cuts // 2]
    is_gap = ordered[cuts] > np.maximum(SETTINGS.min_gap_ratio, spreads) * ordered[cuts - 1]
    return distances >= ordered[cuts[is_gap]].min(initial=np.inf)


def _check_semester_scales(episodes: Episodes, returns: NDArray) -> None:
    semesters = episodes.get_constant_labels("semester", unify=True)
    scales = {
        semester: np.abs(values).mean()
        for semester in np.unique(semesters)
        if len(values := returns[(semesters == semester) & (returns != 0)])
        >= SETTINGS.min_value_count
    }
    if scales and max(scales.values()) > SETTINGS.min_semester_ratio * min(scales.values()):
        ordered = sorted(scales, key=scales.__getitem__)
        means = format_names(f"{scales[name]:.3g} in {name}" for name in (ordered[0], ordered[-1]))
        raise ValueError(
            f"{episodes.table.title}: the semesters' rewards seem to be in different units. Their "
            f"mean magnitudes are {means}. Convert them to one unit."
        )
