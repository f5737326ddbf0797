"""Readers for JSON Lines files and JSON arrays of objects."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from planner_plugin.tables import limits
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.row_readers import Row
from planner_plugin.tables.text_column import NumericCell, format_typed_cell

# Decoding numbers as text keeps long numeric ids exact.
TEXT_DECODER = json.JSONDecoder(parse_float=NumericCell, parse_int=str)


def read_json_rows(path: Path, column_schema: ColumnSchema) -> Iterator[Row]:
    """Read JSON objects as rows.

    Args:
        path: The file.
        column_schema: The expected columns.

    Yields:
        A header row of all keys that occur, then each record's number and cells.

    Raises:
        ValueError: If the whole table is nested in one object.
    """
    keys: dict[str, Any] = {}
    records = (record for _, record in read_json_records(path))
    leading_records = list(islice(records, 2))
    if len(leading_records) == 1 and _is_nested_table(leading_records[0], column_schema):
        raise ValueError(
            f"{path.name} is a single JSON object with nested values. Write one object per row, "
            'as a top-level array or as JSON Lines. In pandas, use to_json(orient="records").'
        )
    for record in chain(leading_records, records):
        keys |= record
        limits.check_limit(path.name, len(keys), limits.MAX_COLUMN_COUNT, "columns")
    if keys:
        column_schema.validate_headers(path.name, list(keys))
    yield 0, list(keys)
    for row_number, record in read_json_records(path):
        yield row_number, [format_typed_cell(record.get(key)) for key in keys]


def read_json_records(
    path: Path, decode: Callable[[str], Any] = TEXT_DECODER.decode
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Read the objects of a JSON Lines file, or of a JSON document.

    Args:
        path: The file, in UTF-8, UTF-16 or UTF-32.
        decode: Parses JSON text. By default, numbers are kept as strings.

    Yields:
        Each object, with its line number in JSON Lines or its position from 1 in an array.
    """
    with path.open("rb") as binary_file:
        encoding = json.detect_encoding(binary_file.read(4))
    try:
        with path.open(encoding=encoding) as file:
            first_line = next(filter(str.strip, file), "{}").strip()
            file.seek(0)
            if first_line.startswith("{") and first_line.endswith("}"):
                records = _decode_lines(file, decode)
            else:
                document = decode(file.read())
                records = enumerate(document if isinstance(document, list) else [document], 1)
            for row_number, record in records:
                if not isinstance(record, dict):
                    raise TypeError(f"row {row_number} is not an object")
                yield row_number, record
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path.name} is not JSON Lines or a JSON array of objects in UTF-8: {error}. "
            "Export it again if it was cut off."
        ) from None


def _is_nested_table(record: dict[str, Any], column_schema: ColumnSchema) -> bool:
    """Test whether `record` has a nested value, and no scalar value in a required column."""
    scalar_keys = [key for key, value in record.items() if not isinstance(value, dict | list)]
    return len(scalar_keys) < len(record) and not column_schema.count_required_columns(scalar_keys)


def _decode_lines(lines: Iterable[str], decode: Callable[[str], Any]) -> Iterator[tuple[int, Any]]:
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield line_number, decode(line)
            except ValueError:
                raise ValueError(f"row {line_number} is not a complete JSON object") from None
