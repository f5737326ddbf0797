"""Readers that convert one file or data frame to named numeric and text columns."""

import csv
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables import limits, row_readers
from planner_plugin.tables.archives import extract_file
from planner_plugin.tables.direct_csv import read_regular_csv
from planner_plugin.tables.duckdb_io import connect_in_memory, fetch_columns
from planner_plugin.tables.formula_escape import unescape_formula
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.json_records import read_json_rows
from planner_plugin.tables.statistical_files import read_statistical_columns
from planner_plugin.tables.text_column import (
    CategoricalColumn,
    Column,
    NumericCell,
    convert_typed_cells,
)
from planner_plugin.tables.typed_cells import TextCellIndex
from planner_plugin.tables.workbooks import read_workbook_rows
from planner_plugin.text.names import clean_text, format_count, format_names, normalize_name
from planner_plugin.text.numbers import detect_decimal_mark

Source = Any  # A path, a pandas or polars frame, or a mapping from header to column.

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL_SUFFIXES = (".sav", ".zsav", ".dta")


@dataclass(frozen=True)
class SourceTable:
    """The table read from one source.

    Attributes:
        name: The source's name in messages.
        rows: (rows,), each row's number in the source.
        columns: Values by normalized column name.
        names: Original spelling by normalized column name.
        headers: The source's header by normalized column name.
        sha256: The file's digest, or "" for a data frame.
    """

    name: str
    rows: NDArray
    columns: dict[str, Column] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    sha256: str = ""

    def replace_column(self, name: str, column: Column, header: str = "") -> Self:
        """Return a copy with one column added or replaced.

        Args:
            name: The column's name.
            column: (rows,), its values.
            header: Its header in messages. Defaults to the existing header, or else `name`.
        """
        key = normalize_name(name)
        return replace(
            self,
            columns=self.columns | {key: column},
            names=self.names | {key: name},
            headers=self.headers | {key: header or self.headers.get(key, name)},
        )

    def subset(self, rows: NDArray) -> Self:
        """Return a copy with only the rows that the mask or indices `rows` select."""
        columns = {
            key: column.subset(rows) if isinstance(column, CategoricalColumn) else column[rows]
            for key, column in self.columns.items()
        }
        return replace(self, rows=self.rows[rows], columns=columns)


def read_source(source: Source, column_schema: ColumnSchema, notes: list[str]) -> SourceTable:
    """Read a file or data frame.

    Args:
        source: A data frame, a mapping of columns, or a path. The suffix selects the format; an
            unknown suffix is read as delimited text.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.

    Returns:
        The source's table.
    """
    if not isinstance(source, str | os.PathLike):
        return read_frame(source, column_schema, notes)
    with extract_file(Path(source)) as path, path.open("rb") as file:
        table = read_file(path, column_schema, notes)
        return replace(table, sha256=hashlib.file_digest(file, "sha256").hexdigest())


def read_file(path: Path, column_schema: ColumnSchema, notes: list[str]) -> SourceTable:
    """Read an uncompressed file in the format of its suffix, and append to `notes`."""
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return read_parquet(path, column_schema, notes)
    if suffix in STATISTICAL_SUFFIXES:
        frame = read_statistical_columns(path, column_schema)
        return read_frame(frame, column_schema, notes, path.name)
    if suffix in JSON_SUFFIXES:
        rows = read_json_rows(path, column_schema)
        return read_rows(path.name, rows, column_schema, notes, is_typed=True)
    if suffix in WORKBOOK_SUFFIXES:
        rows = read_workbook_rows(path, column_schema, notes)
        return read_rows(path.name, rows, column_schema, notes, is_typed=True)
    if regular := read_regular_csv(path, column_schema):
        headers, row_count, columns = regular
        table = SourceTable(path.name, np.arange(row_count) + 2)
        return unescape_table(attach_columns(table, headers, columns, column_schema, notes))
    rows = row_readers.read_text_rows(path, column_schema, notes)
    return unescape_table(read_rows(path.name, rows, column_schema, notes))


def read_frame(
    frame: Any, column_schema: ColumnSchema, notes: list[str], name: str = "The data frame"
) -> SourceTable:
    """Read an in-memory table.

    Args:
        frame: A pandas or polars data frame, or a mapping from header to column.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.
        name: The table's name in messages.

    Returns:
        The table, with rows numbered from 1.
    """
    if not hasattr(frame, "items") and not hasattr(frame, "iter_columns"):
        raise ValueError(f"source must be a path or a data frame, got {type(frame).__name__}.")
    if hasattr(frame, "reset_index") and any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    items = list((frame if hasattr(frame, "items") else frame.to_dict()).items())
    headers, arrays = [str(header) for header, _ in items], [np.asarray(v) for _, v in items]
    column_schema.validate_headers(name, headers)
    if len({array.shape for array in arrays}) > 1 or arrays[0].ndim != 1:
        raise ValueError(f"{name} has columns of different shapes. Give one value for each row.")
    limits.check_table_size(name, len(arrays[0]), len(headers))
    columns: list[Column | None] = []
    for array, column_type in zip(arrays, column_schema.get_types(headers), strict=True):
        if column_type == "skip":
            columns.append(None)
        elif column_type == "text":
            columns.append(CategoricalColumn.from_values(array))
        elif array.dtype.kind in "fiub":
            columns.append(array)
        else:
            is_text = np.array([isinstance(value, str) for value in array.tolist()], dtype=bool)
            columns.append(convert_typed_cells(CategoricalColumn.from_values(array), is_text))
    return attach_columns(
        SourceTable(name, np.arange(len(arrays[0])) + 1), headers, columns, column_schema, notes
    )


def read_parquet(path: Path, column_schema: ColumnSchema, notes: list[str]) -> SourceTable:
    """Read a Parquet file.

    Args:
        path: The file.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.

    Returns:
        The table, with rows numbered from 1.
    """
    import duckdb

    try:
        with connect_in_memory() as connection:
            pattern = glob.escape(str(path.resolve()))
            relation = connection.read_parquet(pattern, hive_partitioning=False)
            headers, (row_count, _) = relation.columns, relation.shape
            column_schema.validate_headers(path.name, headers)
            limits.check_table_size(path.name, row_count, len(headers))
            # Positional aliases stop a header from shadowing the virtual column file_row_number.
            aliases = ", ".join(f"c{i}" for i in range(len(headers)))
            path_literal = duckdb.ConstantExpression(pattern)
            relation = connection.sql(
                "SELECT *, file_row_number AS row_index "
                f"FROM read_parquet({path_literal}, hive_partitioning = false) AS source({aliases})"
            )
            columns = fetch_columns(
                connection,
                relation,
                row_count,
                column_schema.get_types(headers),
                None,
                is_columnar=True,
            )
    except duckdb.Error as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"{path.name} is not readable Parquet ({reason}). Export it again."
        ) from None
    return attach_columns(
        SourceTable(path.name, np.arange(row_count) + 1), headers, columns, column_schema, notes
    )


def read_rows(
    name: str,
    rows: Iterator[row_readers.Row],
    column_schema: ColumnSchema,
    notes: list[str],
    is_typed: bool = False,
) -> SourceTable:
    """Locate the header among `rows` and parse the data, via a temporary file to save memory.

    Args:
        name: The source's name in messages.
        rows: Numbered rows of text cells.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.
        is_typed: Whether the source has numeric cells, which `rows` gives as `NumericCell`.

    Returns:
        The table below the header row.
    """
    leading_rows = list(islice(rows, row_readers.MAX_HEADER_SEARCH_ROWS))
    header_index = row_readers.find_header(name, leading_rows, column_schema)
    header = leading_rows[header_index][1]
    limits.check_limit(name, len(header), limits.MAX_COLUMN_COUNT, "columns")
    column_schema.validate_headers(name, header)
    if header_index:
        notes.append(f"{name}: skipped {format_count(header_index, 'row')} above the header.")
    data_rows = row_readers.iterate_data_rows(
        name, chain(leading_rows[header_index + 1 :], rows), header, column_schema, notes
    )
    sample = list(islice(data_rows, row_readers.MAX_SAMPLE_CELLS // len(header) + 1))
    decimal_mark = detect_decimal_mark(
        cell for _, cells in sample for cell in cells if not isinstance(cell, NumericCell)
    )
    column_types = column_schema.get_types(header)
    text_cells = TextCellIndex(column_types, decimal_mark)
    data_rows = chain(sample, data_rows)
    if is_typed:
        data_rows = text_cells.scan_rows(data_rows)
    with TemporaryDirectory() as directory, connect_in_memory() as connection:
        temporary_path = Path(directory, "table.tsv")
        row_numbers = write_rows(name, data_rows, temporary_path)
        limits.check_table_size(name, len(row_numbers), len(header))
        relation = connection.read_csv(
            glob.escape(str(temporary_path)),
            columns={f"c{i}": "VARCHAR" for i in range(len(header))} | {"row_index": "BIGINT"},
            sep="\t",
            quotechar='"',
            escapechar='"',
            header=False,
            auto_detect=False,
        )
        for i in text_cells.ambiguous_columns:
            column_types[i] = "text"
        columns = fetch_columns(
            connection, relation, len(row_numbers), column_types, "." if is_typed else decimal_mark
        )
    for i in text_cells.ambiguous_columns:
        column = columns[i]
        assert isinstance(column, CategoricalColumn)
        is_text = text_cells.build_mask(i, len(row_numbers))
        columns[i] = convert_typed_cells(column, is_text, decimal_mark)
    return attach_columns(
        SourceTable(name, np.array(row_numbers)), header, columns, column_schema, notes
    )


def write_rows(name: str, rows: Iterable[row_readers.Row], path: Path) -> list[int]:
    """Write rows as tab-separated text, with the row index as the last column.

    Args:
        name: The source's name in error messages.
        rows: Numbered rows of text cells.
        path: The output file.

    Returns:
        Each row's number in the source.
    """
    row_numbers = []
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv_writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row_index, (row_number, cells) in enumerate(rows):
            row_numbers.append(row_number)
            limits.check_limit(
                name, len(row_numbers) * len(cells), limits.MAX_CELL_COUNT, "cells or more"
            )
            line = "\t".join(cells)
            limits.check_limit(name, len(line), limits.MAX_ROW_CHARACTERS, "characters in one row")
            if line.count("\t") >= len(cells) or '"' in line or "\n" in line or "\r" in line:
                csv_writer.writerow([*cells, row_index])
            else:
                file.write(f"{line}\t{row_index}\n")  # Several times faster than csv.writer.
    return row_numbers


def attach_columns(
    table: SourceTable,
    headers: Sequence[str],
    columns: list[Column | None],
    column_schema: ColumnSchema,
    notes: list[str],
) -> SourceTable:
    """Add columns to a table under the names that `column_schema` resolves.

    Args:
        table: A table without columns.
        headers: The source's headers.
        columns: The values under each header, or None if they were skipped.
        column_schema: The expected columns.
        notes: List to which a note is appended for each non-empty column that is dropped.

    Returns:
        A copy of `table` with the retained columns.
    """
    retained = {}
    skipped: list[str] = []
    for i, name in enumerate(column_schema.resolve_names(headers)):
        column = columns[i]
        if column is None:
            skipped += filter(None, [clean_text(headers[i])])
        elif name:
            retained[normalize_name(name)] = (column, name, clean_text(headers[i]))
        elif isinstance(column, CategoricalColumn) or not np.isnan(column).all():
            reason = (
                f"({clean_text(headers[i])}) is not read"
                if clean_text(headers[i])
                else "has no name"
            )
            notes.append(f"{table.name}: column {i + 1} {reason}, and was left out.")
    if skipped:
        notes.append(f"{table.name}: columns not read: {format_names(dict.fromkeys(skipped))}.")
    return replace(
        table,
        columns={key: column for key, (column, _, _) in retained.items()},
        names={key: name for key, (_, name, _) in retained.items()},
        headers={key: header for key, (_, _, header) in retained.items()},
    )


def unescape_table(table: SourceTable) -> SourceTable:
    """Return a copy of `table` with formula escaping removed from names and text cells."""
    keys = {key: unescape_formula(key) for key in table.columns}
    return replace(
        table,
        columns={
            keys[key]: column.rename_labels(unescape_formula)
            if isinstance(column, CategoricalColumn) and "'" in "".join(column.labels)
            else column
            for key, column in table.columns.items()
        },
        names={keys[key]: unescape_formula(name) for key, name in table.names.items()},
        headers={keys[key]: header for key, header in table.headers.items()},
    )
