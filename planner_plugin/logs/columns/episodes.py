"""Grouping of rows into episodes: one for each student, semester and course."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.schema import is_export
from planner_plugin.logs.columns.steps import read_steps
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import CategoricalColumn
from planner_plugin.text.names import format_count, make_natural_sort_key


@dataclass(frozen=True)
class DuplicateSettings:
    """Thresholds at which one source counts as a duplicate of another.

    Attributes:
        min_episode_count: Number of its episodes that the other source also has.
        min_episode_fraction: The same, as a fraction of its episodes.
    """

    min_episode_count: int = 5
    min_episode_fraction: float = 0.8


SETTINGS = DuplicateSettings()


@dataclass(frozen=True)
class Episodes:
    """A log table partitioned into episodes.

    Attributes:
        table: Rows sorted by episode, then by step.
        starts: (episodes,) index of each episode's first row.
    """

    table: Table
    starts: NDArray

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def lengths(self) -> NDArray:
        """(episodes,) row counts."""
        return np.diff(self.starts, append=len(self.table))

    @cached_property
    def ends(self) -> NDArray:
        """(episodes,) index of each episode's last row."""
        return self.starts + self.lengths - 1

    def repeat_per_row(self, values: NDArray) -> NDArray:
        """Expand (episodes,) `values` to (rows,)."""
        return np.repeat(values, self.lengths)

    def get_constant_values(self, name: str, values: NDArray) -> NDArray:
        """Reduce a column that must be constant within each episode.

        Args:
            name: Column name, for the error message.
            values: (rows,), NaN where missing.

        Returns:
            (episodes,) values, NaN where every row of the episode is missing.

        Raises:
            ValueError: If an episode has two different values.
        """
        maxima = np.fmax.reduceat(values, self.starts)
        self.table.raise_if_any(
            values < self.repeat_per_row(maxima),
            name,
            lambda row: (
                f"{self.table.get_text(name)[row]!r} differs from the student's other rows. "
                "Use one value per student, or distinguish retakes with a semester column."
            ),
        )
        return maxima

    def get_constant_labels(self, name: str, unify: bool = False) -> NDArray:
        """Reduce a text column that must be constant within each episode.

        Args:
            name: Column name.
            unify: Whether to merge labels that are equal after normalization.

        Returns:
            (episodes,) labels, "" where every row of the episode is empty.
        """
        column = self.table.get_text(name).unify_labels() if unify else self.table.get_text(name)
        row_codes = np.where(column.map_labels(bool), column.codes, np.nan)
        codes = np.nan_to_num(self.get_constant_values(name, row_codes), nan=-1).astype(int)
        return np.array([*column.labels, ""], dtype=object)[codes]


def fill_semesters(table: Table) -> Table:
    """Default the semester to the file name, if there are several sources.

    Args:
        table: The log table.

    Returns:
        The table with those defaults.

    Raises:
        ValueError: If a student has a semester on only some rows, outside an export.
    """
    stems = [PurePath(source.name).stem for source in table.sources]
    sources = []
    for source, stem in zip(table.sources, stems, strict=True):
        subtable = Table.from_sources(source)
        semesters, ids = subtable.get_text("semester"), subtable.get_text("student")
        if not is_export(source.names):
            has_semester = semesters.map_labels(bool)
            subtable.raise_if_any(
                ~has_semester & np.isin(ids.codes, ids.codes[has_semester]),
                "semester",
                lambda _: (
                    "the semester is missing, but set on the student's other rows. Fill it in."
                ),
            )
        if len(stems) > 1:
            default = stem if stems.count(stem) == 1 else source.name
            labels = [label or default for label in semesters.labels]
            source = source.replace_column("semester", CategoricalColumn(labels, semesters.codes))
        sources.append(source)
    return replace(table, sources=sources)


def read_student_ids(table: Table) -> CategoricalColumn:
    """Return the `student` column of `table`, or raise ValueError if an id is missing."""
    ids = table.get_text("student")
    table.raise_if_any(
        ~ids.map_labels(bool),
        "student",
        lambda _: "the id is missing. Fill it in, or delete the row if it is not a student's.",
    )
    return ids


def sort_episodes(table: Table) -> tuple[Episodes, list[str]]:
    """Sort rows by semester, student and step, so that the result is independent of file order.

    Args:
        table: The log table.

    Returns:
        The episodes, and notes for the user.

    Raises:
        ValueError: If an episode has a duplicate step.
    """
    ids, notes = read_student_ids(table), []
    if case_variant_count := len(ids.labels) - len({label.casefold() for label in ids.labels}):
        notes.append(
            f"{format_count(case_variant_count, 'id')} differ from another only in letter case. "
            "They were read as different students."
        )
    keys = [_rank_labels(ids)]
    if "semester" in table:
        keys.append(_rank_labels(table.get_text("semester").unify_labels()))
    if export_indices := [i for i, source in enumerate(table.sources) if is_export(source.names)]:
        is_exported = np.isin(table.source_indices, export_indices)
        keys.insert(0, _rank_labels(table.get_text("course")) * is_exported)
    steps = np.concatenate([read_steps(Table.from_sources(source)) for source in table.sources])
    order = np.lexsort((steps, *keys))
    table, steps = table.reorder_rows(order), steps[order]
    is_start = np.diff(np.array(keys)[:, order], prepend=-1).any(axis=0)
    table.raise_if_any(
        ~is_start & (steps == np.roll(steps, 1)),
        "step",
        lambda row: (
            f"student {ids[order[row]]!r} has step {table.get_text('step')[row]} "
            f"twice, here and in {table.format_location(row - 1)}. "
            "Delete one row, or distinguish retakes with a semester column."
        ),
    )
    return Episodes(table, np.flatnonzero(is_start)), notes


def check_duplicate_sources(logs: Logs, episodes: Episodes) -> None:
    """Reject a source that another nearly contains, as a later export contains an earlier one.

    Args:
        logs: The parsed episodes, with observations.
        episodes: The table that `logs` was parsed from.
    """
    sources, source_indices = episodes.table.sources, episodes.table.source_indices[episodes.starts]
    if len(sources) == 1:
        return
    checksums = np.nansum(logs.initial_observations, axis=1, dtype=float).round(3)
    keys = np.column_stack([logs.id_fingerprints >> 12, logs.returns().round(6), checksums])
    codes = np.unique(keys, axis=0, return_inverse=True)[1]
    for i, j in permutations(range(len(sources)), 2):
        is_shared = np.isin(codes[source_indices == i], codes[source_indices == j])
        threshold = max(SETTINGS.min_episode_count, SETTINGS.min_episode_fraction * len(is_shared))
        if is_shared.sum() >= threshold:
            raise ValueError(
                f"{format_count(is_shared.sum(), 'episode')} of {sources[i].name} are also in "
                f"{sources[j].name}, and would count twice. Leave {sources[i].name} out."
            )


def read_assignments(episodes: Episodes) -> tuple[NDArray | None, NDArray | None, list[str]]:
    """Read the `policy` and `policy_propensity` columns.

    Args:
        episodes: The sorted log table.

    Returns:
        The (episodes,) assigned policies, their (episodes,) assignment probabilities, and notes for
        the user. Both arrays are None without a `policy` column.
    """
    table, name = episodes.table, "policy_propensity"
    if "policy" not in table:
        if name in table:
            raise ValueError(
                f"{table.title} has {name} but no policy column. "
                f'Name it with --column policy="HEADER", or pass --ignore {name}.'
            )
        return None, None, []
    policies, notes = episodes.get_constant_labels("policy"), []
    row_probabilities = read_probabilities(table, name, "the student's policy")
    probabilities = episodes.get_constant_values(name, row_probabilities)
    if missing_count := ((policies != "") & np.isnan(probabilities)).sum():
        notes.append(
            f"The policy of {format_count(missing_count, 'student')} has no {name}, "
            "so it is not taken to have been drawn at random."
        )
    return policies, np.where((policies == "") | np.isnan(probabilities), 1.0, probabilities), notes


def read_probabilities(table: Table, name: str, event_description: str) -> NDArray:
    """Read a column of probabilities of observed events, which must be in (0, 1].

    Args:
        table: The log table.
        name: Column name.
        event_description: The event, for the error message.

    Returns:
        (rows,) probabilities, NaN where missing.
    """
    hint = f"Record the probability of {event_description}."
    values = table.get_numbers(name, hint)
    table.raise_if_any(
        (values <= 0) | (values > 1 + 1e-6),
        name,
        lambda row: f"{values[row]:g} is outside (0, 1]. {hint}",
    )
    return np.minimum(values, 1)


def _rank_labels(column: CategoricalColumn) -> NDArray:
    """Return the (rows,) rank of each row's label in natural sort order."""
    ranks = {label: i for i, label in enumerate(sorted(column.labels, key=make_natural_sort_key))}
    return column.map_labels(ranks.__getitem__)
