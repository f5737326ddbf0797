"""Handling of assignments without recorded decisions, in logs from `eduplanner export`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import is_export
from planner_plugin.logs.columns.episodes import Episodes
from planner_plugin.nuisance import censoring
from planner_plugin.tables.table import Table
from planner_plugin.text.names import format_count

PLACEHOLDER_STEP = -1  # Recorded steps are non-negative.


def drop_empty_episodes(table: Table) -> tuple[Table, list[str]]:
    """Remove the students who have a policy assignment but no recorded decision.

    Args:
        table: The log table.

    Returns:
        The remaining rows, and notes for the user.

    Raises:
        ValueError: If no row remains.
    """
    sources, notes = [], []
    for source in table.sources:
        if is_export(source.names):
            has_action = Table.from_sources(source).get_text("action").map_labels(bool)
            if not has_action.all():
                count = format_count((~has_action).sum(), "student")
                notes.append(
                    f"{source.name}: left out {count} with a policy but no recorded decision."
                )
                source = source.subset(has_action)
        if len(source.rows):
            sources.append(source)
    if not sources:
        raise ValueError(
            f"{table.title} has assignments but no decisions, so only `eduplanner review` can read "
            "it. To learn from a semester, have the tutor record its steps."
        )
    return Table.from_sources(*sources), notes


def fill_empty_episodes(table: Table, actions: Sequence[str] | None) -> Table:
    """Add a placeholder decision for each student who has no recorded decision.

    Args:
        table: The log table.
        actions: The `actions` option.

    Returns:
        The table with `PLACEHOLDER_STEP`, an arbitrary action and propensity 1 on those rows.
    """
    placeholder = next(filter(None, [*(actions or ()), *table.get_text("action").labels]), "none")
    sources = list(table.sources)
    for i, source in enumerate(sources):
        subtable = Table.from_sources(source)
        if (
            is_export(source.names)
            and not (has_action := subtable.get_text("action").map_labels(bool)).all()
        ):
            column = subtable.get_text("action").rename_labels(lambda label: label or placeholder)
            source = source.replace_column("action", column)
            for name, default in (("step", PLACEHOLDER_STEP), ("propensity", 1)):
                values = np.where(has_action, subtable.get_numbers(name), default)
                source = source.replace_column(name, values)
            sources[i] = source
    return replace(table, sources=sources)


def exclude_unstarted_students(
    episodes: Episodes, is_censored: NDArray
) -> tuple[NDArray, list[str]]:
    """Remove students who never started from the censoring mask: no action caused their attrition.

    If enough students without steps have outcomes, the tutor does not report its steps, and the
    mask is unchanged.

    Args:
        episodes: The sorted log table, with placeholder decisions.
        is_censored: (students,) whether the student left before the outcome.

    Returns:
        The new (students,) mask, and notes for the user.
    """
    table = episodes.table
    is_placeholder = table.get_text("step").map_labels(str(PLACEHOLDER_STEP).__eq__)
    is_empty = (table.has_column("plan") & is_placeholder)[episodes.ends]
    unstarted_count = (is_empty & is_censored).sum()
    if (
        not unstarted_count
        or (is_empty & ~is_censored).sum() >= censoring.SETTINGS.min_student_count
    ):
        return is_censored, []
    note = f"{format_count(unstarted_count, 'student')} got a policy but never began."
    return is_censored & ~is_empty, [note]
