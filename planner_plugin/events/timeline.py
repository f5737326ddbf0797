"""Chronological ordering of events, and their segmentation into problem views."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from planner_plugin.events.fields import Events
from planner_plugin.events.specification import FeatureSpecification
from planner_plugin.text.names import normalize_name

MAX_INFERRED_SECONDS = 600.0  # A longer interval between events is a break, of unknown duration.


@dataclass(frozen=True)
class Timeline:
    """The events that record an action or a measurement, sorted by student and time.

    A view is one presentation of a problem to a student. Views are numbered by first event.

    Attributes:
        events: The sorted events.
        source_indices: (events,), each event's index before sorting.
        view_indices: (events,), each event's view.
        view_starts: (views,), index of each view's first event.
        first_views: (views,), the first view of the same student.
        is_warmup: (views,), whether the view is of a warm-up problem.
        action_events: Index of the first event with an action, for each view that is a decision.
    """

    events: Events
    source_indices: NDArray
    view_indices: NDArray
    view_starts: NDArray
    first_views: NDArray
    is_warmup: NDArray
    action_events: NDArray

    @property
    def decision_views(self) -> NDArray:
        """(decisions,), the views that have an action and are not warm-up, in order."""
        return self.view_indices[self.action_events]


def build_timeline(events: Events, specification: FeatureSpecification) -> Timeline:
    """Sort events and segment them into views.

    Among events with the same time, those of the view that started earlier come first. Any
    remaining tie is in input order. So the order of two events never depends on a later event.

    Args:
        events: Events in any order.
        specification: Identifies the warm-up problems.

    Returns:
        The timeline.
    """
    order = np.lexsort((events.time, events.student))
    view_indices, _ = _number_views(events, order)
    order = order[np.lexsort((view_indices, events.time[order], events.student[order]))]
    if specification.infer_seconds:
        events = replace(events, seconds=_infer_seconds(events, order))
    is_informative = events.action >= 0
    for values in (events.score, events.seconds, events.hints, events.errors):
        is_informative |= ~np.isnan(values)
    order = order[is_informative[order]]
    view_indices, view_starts = _number_views(events, order)
    events = events.subset(order)

    students = events.student[view_starts]
    first_views = np.searchsorted(students, students)
    is_warmup = match_names(events.problem_names, specification.warmup)[events.problem[view_starts]]
    is_warmup |= np.arange(len(view_starts)) - first_views < specification.warmup_count
    with_action = np.flatnonzero((events.action >= 0) & ~is_warmup[view_indices])
    action_events = with_action[np.unique(view_indices[with_action], return_index=True)[1]]
    return Timeline(events, order, view_indices, view_starts, first_views, is_warmup, action_events)


def match_names(names: list[str], patterns: tuple[str, ...]) -> NDArray:
    """Return a (names,) mask of the `names` that match a pattern, in which `*` is any text."""
    if not patterns:
        return np.zeros(len(names), dtype=bool)
    escaped = [normalize_name(p).replace("[", "[[]").replace("?", "[?]") for p in patterns]
    keys = map(normalize_name, names)
    return np.array([any(fnmatchcase(key, p) for p in escaped) for key in keys], dtype=bool)


def _number_views(events: Events, order: NDArray) -> tuple[NDArray, NDArray]:
    """Return the view index of each event of `order`, and the position where each view starts."""
    keys = events.student[order].astype(np.int64) * len(events.problem_names)
    keys += events.problem[order]
    if events.view.any():
        keys = np.unique(keys, return_inverse=True)[1] * (int(events.view.max()) + 1)
        keys += events.view[order]
    _, starts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return starts.argsort().argsort()[inverse], np.sort(starts)


def _infer_seconds(events: Events, order: NDArray) -> NDArray:
    """Return the (events,) time from the student's previous event to each one with an outcome."""
    intervals = np.diff(events.time[order])
    is_known = (np.diff(events.student[order]) == 0) & (intervals <= MAX_INFERRED_SECONDS)
    seconds = np.full(len(events), np.nan)
    seconds[order[1:]] = np.where(is_known, intervals, np.nan)
    return np.where(np.isnan(events.score), np.nan, seconds)
