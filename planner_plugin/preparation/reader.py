"""Reading and validation of event files of any format."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planner_plugin.events.fields import (
    MAX_NUMERIC_VALUE,
    NUMERIC_FIELDS,
    OUTCOME_HINT,
    TIME_HINT,
    Events,
    convert_to_unix_seconds,
    parse_outcome,
    split_skills,
)
from planner_plugin.events.xapi import StatementConverter
from planner_plugin.preparation import datashop
from planner_plugin.preparation.schema import EventSchema
from planner_plugin.preparation.statements import (
    drop_voided_statements,
    has_statements,
    read_statements,
)
from planner_plugin.tables.archives import extract_file
from planner_plugin.tables.readers import Source, SourceTable, read_file, read_frame
from planner_plugin.tables.sources import check_mapped_columns
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import CategoricalColumn
from planner_plugin.tables.timestamps import read_timestamps
from planner_plugin.text.names import format_count
from planner_plugin.text.numbers import is_missing, parse_number

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / the golden ratio.


def read_events(
    sources: Sequence[Source], schema: EventSchema, notes: list[str]
) -> tuple[Table, Events]:
    """Read events, without those that repeat an earlier file or DataShop sample.

    Args:
        sources: Paths or data frames.
        schema: The expected columns.
        notes: List to which notes for the user are appended.

    Returns:
        The table, which locates errors and holds the columns to copy, and its rows as events.
    """
    table = _read_table(sources, schema, notes)
    check_mapped_columns(schema, [table])
    events = _parse_events(table)
    samples = table.get_text("sample")
    origins = table.source_indices * len(samples.labels) + samples.codes
    _, first_rows, inverse = np.unique(_hash_events(events), return_index=True, return_inverse=True)
    retained = np.flatnonzero(origins == origins[first_rows][inverse])
    rows_per_event = 2 if "start" in table else 1
    if duplicate_count := (len(table) - len(retained)) // rows_per_event:
        notes.append(
            f"Skipped {format_count(duplicate_count, 'event')} also in an earlier file or sample."
        )
    if "start" not in table and (repeat_count := len(retained) - len(first_rows)):
        notes.append(f"Kept {format_count(repeat_count, 'event')} equal to another in every field.")
    if len(retained) == len(table):
        return table, events
    return table.reorder_rows(retained), events.subset(retained)


def read_labels(table: Table, name: str) -> CategoricalColumn:
    """Return the column `name` with one spelling per label, and "" for missing values."""
    column = table.get_text(name).rename_labels(lambda label: "" if is_missing(label) else label)
    return column.unify_labels()


def _read_table(sources: Sequence[Source], schema: EventSchema, notes: list[str]) -> Table:
    converter, tables = StatementConverter(schema.mapped, schema.is_known), []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            tables.append(read_frame(source, schema, notes))
            continue
        with extract_file(Path(source)) as path:
            is_xapi = has_statements(path)
            tables.append(
                read_statements(path, schema, converter)
                if is_xapi
                else read_file(path, schema, notes)
            )
    if not (tables := drop_voided_statements(tables, converter, notes)):
        raise ValueError("There are no events. Name a file with at least one that is not voided.")
    return Table.from_sources(*(_convert_source(table, schema, notes) for table in tables))


def _convert_source(table: SourceTable, schema: EventSchema, notes: list[str]) -> SourceTable:
    """Return `table` with numeric times and, if it is from DataShop, with an event's fields."""
    for name in filter(table.columns.__contains__, ("time", "start")):
        table = table.replace_column(name, _read_times(Table.from_sources(table), name))
    if datashop.is_export(list(table.headers.values())):
        return datashop.convert_export(table, schema.mapped.get("action"), notes)
    return table


def _read_times(table: Table, name: str) -> NDArray:
    """Return the (rows,) Unix times of a column of numbers or timestamps."""
    if table.is_text(name):
        example = next((cell for cell in table.get_text(name).labels if not is_missing(cell)), "")
        if parse_number(example, ".") is None:
            return read_timestamps(table, name, TIME_HINT)
    return convert_to_unix_seconds(table.get_numbers(name, TIME_HINT))


def _parse_events(table: Table) -> Events:
    students, problems = table.get_text("student"), read_labels(table, "problem")
    times = table.get_numbers("time")
    for name, is_empty in (
        ("student", students.map_labels(is_missing)),
        ("time", np.isnan(times)),
        ("problem", problems.map_labels(is_missing)),
    ):
        table.raise_if_any(is_empty, name, lambda _: "it is missing. Fill it in or delete the row.")
    semesters = read_labels(table, "semester")
    if all(semesters.labels):
        students = CategoricalColumn.combine_columns([students, semesters], "\t".join)

    outcomes = table.get_text("outcome")
    scores = outcomes.map_labels(parse_outcome)
    table.raise_if_any(
        np.isinf(scores),
        "outcome",
        lambda row: f"{outcomes[row][:60]!r} is not an outcome. {OUTCOME_HINT}",
    )
    actions, skills = read_labels(table, "action"), table.get_text("skill")
    action_names = sorted(filter(None, actions.labels))
    code_by_action = {name: code for code, name in enumerate(action_names)}
    return Events(
        student=students.codes,
        time=times,
        problem=problems.codes,
        view=read_labels(table, "view").codes,
        action=actions.map_labels(lambda label: code_by_action.get(label, -1), np.int32),
        skill=skills.codes,
        score=scores,
        **{name: _read_amounts(table, name) for name in NUMERIC_FIELDS},
        problem_names=list(problems.labels),
        action_names=action_names,
        skill_sets=list(map(split_skills, skills.labels)),
    )


def _read_amounts(table: Table, name: str) -> NDArray:
    values = table.get_numbers(name)
    table.raise_if_any(
        (values < 0) | (values > MAX_NUMERIC_VALUE),
        name,
        lambda row: (
            f"{values[row]:g} is not from 0 to {MAX_NUMERIC_VALUE:,.0f}. "
            "Correct it, or leave the cell empty."
        ),
    )
    return values


def _hash_events(events: Events) -> NDArray:
    """Return an (events,) 64-bit hash of every field."""
    hashes = np.zeros(len(events), dtype=np.uint64)
    for values in vars(events).values():
        if isinstance(values, np.ndarray):
            hashes ^= np.nan_to_num(values.astype(float), copy=False, nan=-2).view(np.uint64)
            hashes *= HASH_MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return hashes
