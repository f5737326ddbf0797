"""The columns of a prepared log that are not features: one value per decision or student."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin.events.fields import Events
from planner_plugin.events.timeline import Timeline
from planner_plugin.preparation.reader import read_labels
from planner_plugin.preparation.schema import (
    DECISION_COLUMNS,
    DECISION_PREFIXES,
    STUDENT_COLUMNS,
    TEXT_COLUMNS,
)
from planner_plugin.tables.table import Table
from planner_plugin.text.names import normalize_name

DECISION_HINT = (
    "There is one decision per problem. If the problem was shown again, or has a decision per "
    'step, name the column that tells those apart with --column view="HEADER".'
)
STUDENT_HINT = "It must have one value per student."


def collect_decision_columns(
    table: Table, events: Events, timeline: Timeline, kept_columns: Sequence[str]
) -> dict[str, NDArray]:
    """Collect the student, step and action of each decision, and the columns that are copied.

    Args:
        table: The event table.
        events: Its rows.
        timeline: The timeline of `events`.
        kept_columns: Further columns with one value per student.

    Returns:
        (decisions,) values by column name.

    Raises:
        ValueError: If two events of one decision or student disagree on a value.
    """
    decision_rows = timeline.source_indices[timeline.action_events]
    students, decision_count = events.student[decision_rows], len(decision_rows)
    decision_by_view = np.full(len(timeline.view_starts), -1)
    decision_by_view[timeline.decision_views] = np.arange(decision_count)
    decisions = np.full(len(table), -1)
    decisions[timeline.source_indices] = decision_by_view[timeline.view_indices]

    ids = table.get_text("student")
    columns = {
        "student": np.array(ids.labels, dtype=object)[ids.codes[decision_rows]],
        "step": np.arange(decision_count) - np.searchsorted(students, students),
        "action": _collapse_column(table, "action", decisions, decision_count, DECISION_HINT),
    }
    student_keys = {*STUDENT_COLUMNS, *map(normalize_name, kept_columns)}
    student_count = int(events.student.max()) + 1
    for key, name in table.names.items():
        if key == "reward":
            groups = _assign_to_latest_decision(events, decisions, students)
            columns[name] = _collapse_rewards(table, groups, decision_count)
        elif key in DECISION_COLUMNS or key.startswith(DECISION_PREFIXES):
            columns[name] = _collapse_column(table, name, decisions, decision_count, DECISION_HINT)
        elif key in student_keys:
            values = _collapse_column(table, name, events.student, student_count, STUDENT_HINT)
            columns[name] = values[students]
    return columns


def _collapse_column(
    table: Table, name: str, groups: NDArray, group_count: int, hint: str
) -> NDArray:
    """Return the (groups,) values of a column, given each row's group or -1."""
    is_numeric_role = name in (*DECISION_COLUMNS, "pretest", "posttest", "sample_weight")
    if name not in TEXT_COLUMNS and (is_numeric_role or not table.is_text(name)):
        return _collapse_values(table, name, table.get_numbers(name), groups, group_count, hint)
    column = read_labels(table, name)
    codes = np.where(column.map_labels(bool), column.codes, np.nan)
    collapsed = _collapse_values(table, name, codes, groups, group_count, hint)
    labels = np.array([*column.labels, ""], dtype=object)
    return labels[np.nan_to_num(collapsed, nan=-1).astype(int)]


def _collapse_values(
    table: Table, name: str, values: NDArray, groups: NDArray, group_count: int, hint: str
) -> NDArray:
    """Return the one value other than NaN of each group, or NaN; raise if a group has two."""
    is_present = ~np.isnan(values) & (groups >= 0)
    first_rows = np.full(group_count, len(values))
    np.minimum.at(first_rows, groups[is_present], np.flatnonzero(is_present))
    collapsed = np.append(values, np.nan)[first_rows]

    def describe_conflict(row: int) -> str:
        cells, other_row = table.get_text(name), first_rows[groups[row]]
        return (
            f"{cells[row][:60]!r} differs from {cells[other_row][:60]!r} in "
            f"{table.format_location(other_row)}. {hint}"
        )

    table.raise_if_any(is_present & (values != collapsed[groups]), name, describe_conflict)
    return collapsed


def _collapse_rewards(table: Table, groups: NDArray, decision_count: int) -> NDArray:
    """Return the (decisions,) rewards. A reward of 0 yields to any other of the same decision."""
    values = table.get_numbers("reward")
    hint = "Give one reward per decision."
    nonzero = np.where(values == 0, np.nan, values)
    rewards = _collapse_values(table, "reward", nonzero, groups, decision_count, hint)
    has_zero = np.isin(np.arange(decision_count), groups[values == 0])
    return np.where(np.isnan(rewards) & has_zero, 0, rewards)


def _assign_to_latest_decision(events: Events, decisions: NDArray, students: NDArray) -> NDArray:
    """Fill the (rows,) `decisions` where it is -1, as on a post-test, with the previous one."""
    order = np.lexsort((decisions < 0, events.time, events.student))
    latest = np.empty_like(decisions)
    latest[order] = np.maximum.accumulate(decisions[order])
    return np.where(
        decisions >= 0, decisions, np.where(students[latest] == events.student, latest, -1)
    )
