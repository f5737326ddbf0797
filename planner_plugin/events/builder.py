"""The feature builder, which `prepare` and a live tutor share.

Metrics are summed as fixed-point integers, which is exact. So a feature has the same bits whether
it is computed for one student or for a whole log, and no later event can change it by rounding.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from planner_plugin.events.catalog import Feature, list_features
from planner_plugin.events.fields import HINT_SCORE
from planner_plugin.events.specification import FeatureSpecification
from planner_plugin.events.timeline import Timeline
from planner_plugin.text.names import normalize_name

FIXED_POINT_SCALE = 1e6


def compute_features(
    timeline: Timeline, specification: FeatureSpecification, first_views: NDArray, views: NDArray
) -> dict[str, NDArray]:
    """Compute the features from the events that precede the start of each of `views`.

    Args:
        timeline: The sorted events.
        specification: Selects the features.
        first_views: (decisions,), the first view of each decision's student.
        views: (decisions,), each decision's view. The view count denotes the end of the timeline.

    Returns:
        (decisions,) float32 values by feature name.
    """
    metrics = _Metrics(timeline, specification)
    window_starts = {
        "mean": first_views,
        "warmup": first_views,
        "recent": np.maximum(first_views, views - specification.recent_count),
        "last": np.maximum(first_views, views - 1),
    }
    columns = {}
    for _, group in groupby(list_features(specification), _get_subset_key):
        features = list(group)
        accumulate_metric = metrics.make_accumulator(features[0])
        for feature in features:
            starts = window_starts[feature.scope]
            numerator = accumulate_metric(feature.numerator)
            divisor = np.full(len(views), FIXED_POINT_SCALE)
            if feature.denominator:
                denominator = accumulate_metric(feature.denominator)
                divisor = denominator[views] - denominator[starts]
            ratio = (numerator[views] - numerator[starts]) / np.maximum(divisor, 1)
            columns[feature.name] = (ratio * (divisor > 0)).astype(np.float32)
    return columns


def _get_subset_key(feature: Feature) -> tuple[bool, str | None, str | None]:
    """Return a key that is equal for features that sum over the same subset of the events."""
    return feature.scope == "warmup", feature.skill, feature.action


class _Metrics:
    """The fixed-point value of each metric at each event of a timeline."""

    def __init__(self, timeline: Timeline, specification: FeatureSpecification) -> None:
        self.timeline, self.specification = timeline, specification

    @cached_property
    def values(self) -> dict[str, NDArray]:
        """(events,) int64 values by metric name."""
        events, specification = self.timeline.events, self.specification
        is_first_attempt = ~np.isnan(events.score) & ~(events.attempt > 1)
        steps = np.where(is_first_attempt, np.nan_to_num(events.steps, nan=1), 0)
        correct = np.fmax(events.score, 0) * steps  # A hint request is not a correct attempt.
        hints = np.where(np.isnan(events.hints), events.score == HINT_SCORE, events.hints)
        errors = np.where(np.isnan(events.errors), events.score == 0, events.errors)
        is_timed = (steps > 0) & ~np.isnan(events.seconds)
        seconds = np.nan_to_num(events.seconds)
        step_seconds = seconds / np.maximum(steps, 1)
        is_view_start, is_decision, is_first_duration = np.zeros((3, len(events)), dtype=bool)
        with_seconds = np.flatnonzero(~np.isnan(events.seconds))
        _, firsts = np.unique(self.timeline.view_indices[with_seconds], return_index=True)
        is_first_duration[with_seconds[firsts]] = True
        is_view_start[self.timeline.view_starts] = True
        is_decision[self.timeline.action_events] = True
        metrics = {
            "problems": is_view_start,
            "timed_problems": is_first_duration,
            "decisions": is_decision,
            "steps": steps,
            "correct": correct,
            "missed": steps - correct,
            "errors": errors,
            "hints": hints,
            "assistance": errors + hints,
            "seconds": seconds,
            "timed": is_timed,
            "log_seconds": is_timed * np.log1p(step_seconds),
            "rapid": is_timed & (step_seconds < specification.rapid_seconds),
            "paused": is_timed & (step_seconds > specification.pause_seconds),
        }
        return {
            name: np.rint(values * FIXED_POINT_SCALE).astype(np.int64)
            for name, values in metrics.items()
        }

    def make_accumulator(self, feature: Feature) -> Callable[[str], NDArray]:
        """Return a function from a metric's name to its (views + 1,) cumulative sums.

        Entry v sums the events of `feature`'s subset that precede the start of view v.
        """
        indices = np.flatnonzero(self._select_events(feature))
        counts = np.append(np.searchsorted(indices, self.timeline.view_starts), len(indices))
        sums_by_metric: dict[str, NDArray] = {}

        def accumulate_metric(metric: str) -> NDArray:
            if metric not in sums_by_metric:
                sums = np.zeros(len(indices) + 1, dtype=np.int64)
                np.cumsum(self.values[metric][indices], out=sums[1:])
                sums_by_metric[metric] = sums[counts]
            return sums_by_metric[metric]

        return accumulate_metric

    def _select_events(self, feature: Feature) -> NDArray:
        """Return the (events,) mask of the subset over which `feature` sums."""
        events = self.timeline.events
        if feature.skill is not None:
            has_skill = [feature.skill in skills for skills in events.skill_sets]
            return np.array(has_skill, dtype=bool)[events.skill]
        if feature.action is not None:
            is_action = [normalize_name(name) == feature.action for name in events.action_names]
            return np.array([*is_action, False])[events.action]
        if feature.scope == "warmup":
            return self.timeline.is_warmup[self.timeline.view_indices]
        return np.ones(len(events), dtype=bool)
