"""Reading of a file of xAPI statements as an event table."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from planner_plugin.events.fields import SKILL_SEPARATOR
from planner_plugin.events.xapi import StatementConverter, is_statement
from planner_plugin.preparation.schema import EventSchema
from planner_plugin.tables.json_records import read_json_records
from planner_plugin.tables.readers import JSON_SUFFIXES, SourceTable
from planner_plugin.tables.text_column import CategoricalColumn, convert_to_numbers
from planner_plugin.text.names import format_count, format_names

BATCH_SIZE = 10_000  # Statements held as Python objects at once.
ID_COLUMN = "statement id"
PROPERTY_BY_FIELD = {
    "student": "actor",
    "time": "timestamp",
    "problem": "object.id",
    "outcome": "result",
    "seconds": "result.duration",
}


def has_statements(path: Path) -> bool:
    """Return whether `path` is JSON whose first record is an xAPI statement."""
    if path.suffix.lower() not in JSON_SUFFIXES:
        return False
    with closing(_iterate_statements(path)) as statements:
        return is_statement(next(statements, (0, None))[1])


def read_statements(path: Path, schema: EventSchema, converter: StatementConverter) -> SourceTable:
    """Read the statements that are not duplicates. Any later file may void them.

    Args:
        path: JSON Lines, a JSON array, or the `{"statements": [...]}` that a record store returns.
        schema: Its `mapped` values are the IRIs of extensions.
        converter: Shared by all files.

    Returns:
        An event table with the column `ID_COLUMN`. Rows are numbered as statements, from 1.
    """
    entries = _convert_statements(path, converter)
    row_numbers: list[int] = []
    ids: list[str] = []
    parts_by_field: dict[str, list[CategoricalColumn]] = {}
    while batch := list(islice(entries, BATCH_SIZE)):
        events = [event for _, _, event in batch]
        for field in set().union(*events, parts_by_field):
            if field not in parts_by_field:
                parts_by_field[field] = [CategoricalColumn([""], np.zeros(len(ids), np.int32))]
            values = [event.get(field) for event in events]
            if field == "skill":
                values = [_join_skills(value) for value in values]
            parts_by_field[field].append(CategoricalColumn.from_values(values))
        row_numbers += [row_number for row_number, _, _ in batch]
        ids += [statement_id for _, statement_id, _ in batch]

    source = SourceTable(path.name, np.array(row_numbers))
    for field in sorted(parts_by_field):
        header = schema.mapped.get(field) or PROPERTY_BY_FIELD.get(field, field)
        column = CategoricalColumn.concatenate(parts_by_field.pop(field))
        is_text = field in schema.text_columns
        source = source.replace_column(
            field, column if is_text else convert_to_numbers(column, "."), header
        )
    return source.replace_column(ID_COLUMN, CategoricalColumn(ids, np.arange(len(ids))))


def drop_voided_statements(
    sources: list[SourceTable], converter: StatementConverter, notes: list[str]
) -> list[SourceTable]:
    """Remove voided statements and empty tables from `sources`, and append counts to `notes`."""
    retained, voided_count = [], 0
    for source in sources:
        if isinstance(ids := source.columns.pop(ID_COLUMN, None), CategoricalColumn):
            del source.names[ID_COLUMN]
            is_voided = ids.map_labels(converter.voided_ids.__contains__, bool)
            voided_count += int(is_voided.sum())
            source = source.subset(~is_voided) if is_voided.any() else source
        retained += [source] if len(source.rows) else []
    counts = {"voided statement": voided_count, **converter.skipped_counts}
    if skipped := [format_count(count, noun) for noun, count in counts.items() if count]:
        notes.append(f"Skipped {', '.join(skipped)}.")
    if unused := converter.unused_extensions:
        notes.append(f"Extensions not read: {format_names(unused)}.")
    return retained


def _iterate_statements(path: Path) -> Generator[tuple[int, Any], None, None]:
    count = 0
    for row_number, record in read_json_records(path, from_json):
        if isinstance(page := record.get("statements"), list):
            yield from enumerate(page, count + 1)
            count += len(page)
        else:
            yield row_number, record


def _convert_statements(
    path: Path, converter: StatementConverter
) -> Iterator[tuple[int, str, dict[str, Any]]]:
    for row_number, statement in _iterate_statements(path):
        try:
            entry = converter.convert_statement(statement)
        except ValueError as error:
            raise ValueError(f"{path.name}, row {row_number}: {error}") from None
        if entry:
            yield row_number, *entry


def _join_skills(value: Any) -> Any:
    return SKILL_SEPARATOR.join(map(str, value)) if isinstance(value, list) else value
