"""Reading of regular delimited text by DuckDB, with no pass over its rows in Python.

A file is regular if it is UTF-8, starts with its header, and has one data row on each other line.
Any other file is left to `row_readers`, which skips what is not data and locates errors.
"""

import glob
from itertools import islice
from pathlib import Path

import numpy as np

from planner_plugin.data.schema import is_export
from planner_plugin.tables import limits, row_readers
from planner_plugin.tables.duckdb_io import connect_in_memory, fetch_columns
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.text_column import CategoricalColumn, Column
from planner_plugin.text.numbers import detect_decimal_mark

BLOCK_BYTES = 2**20


def read_regular_csv(
    path: Path, column_schema: ColumnSchema
) -> tuple[list[str], int, list[Column | None]] | None:
    """Read a file if it is regular.

    Args:
        path: The file.
        column_schema: The expected columns.

    Returns:
        The headers, the row count, and the result of `fetch_columns`. None if it is irregular.
    """
    import duckdb

    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, row_readers.MAX_HEADER_SEARCH_ROWS))
    except UnicodeDecodeError:
        return None
    dialect = row_readers.detect_dialect(lines, column_schema)
    leading_rows = list(enumerate(row_readers.split_lines(lines, dialect)))
    row_count = _count_lines(path, dialect) - 1
    if row_count < 1 or row_readers.find_header(path.name, leading_rows, column_schema):
        return None
    header = leading_rows[0][1]
    if len(lines[0]) > row_readers.MAX_SAMPLE_LINE_CHARACTERS or lines[0].count('"') % 2:
        return None
    column_schema.validate_headers(path.name, header)
    limits.check_table_size(path.name, row_count, len(header))
    decimal_mark = detect_decimal_mark(
        islice((c for _, cells in leading_rows[1:] for c in cells), row_readers.MAX_SAMPLE_CELLS)
    )
    quote = "" if dialect.has_literal_quotes else '"'
    try:
        with connect_in_memory() as connection:
            relation = connection.read_csv(
                glob.escape(str(path.resolve())),
                columns={f"c{i}": "VARCHAR" for i in range(len(header))},
                sep=dialect.delimiter,
                quotechar=quote,
                escapechar=quote,
                header=True,
                auto_detect=False,
                hive_partitioning=False,
                compression="none",
                max_line_size=limits.MAX_ROW_CHARACTERS,
                parallel=False,  # One sequential scanner, so that row_number() is the file order.
            )
            cells = ", ".join(
                _build_unquote_sql(f"c{i}") if dialect.has_literal_quotes else f"c{i}"
                for i in range(len(header))
            )
            relation = relation.project(f"{cells}, row_number() OVER () AS row_index")
            columns = fetch_columns(
                connection, relation, row_count, column_schema.get_types(header), decimal_mark
            )
    except duckdb.Error:
        return None
    is_regular = _has_only_data_rows(header, columns, row_count, column_schema)
    return (header, row_count, columns) if is_regular else None


def _count_lines(path: Path, dialect: row_readers.Dialect) -> int:
    """Count the lines of a file, or return 0 if a quoted cell follows a space."""
    line_count, tail = 0, b""
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline():
            if b'"' in block and f'{dialect.delimiter} "'.encode() in block:
                return 0
            line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            tail = block[-1:]
    return line_count + (tail != b"\n")


def _build_unquote_sql(cell: str) -> str:
    """Return the SQL equivalent of `row_readers.unquote_cell`."""
    pattern = row_readers.QUOTED_CELL_PATTERN.pattern
    return (
        f"""if({cell} ^@ '"' AND regexp_full_match({cell}, '{pattern}'), """
        f"""replace({cell}[2:-2], '""', '"'), {cell}) AS {cell}"""
    )


def _has_only_data_rows(
    header: list[str], columns: list[Column | None], row_count: int, column_schema: ColumnSchema
) -> bool:
    """Test that each line gave one row, and that none can be blank, a total or a header."""
    names = column_schema.resolve_names(header)
    for role in column_schema.required[: 1 if is_export(names) else None]:
        index = names.index(role)
        column = columns[index]
        if isinstance(column, CategoricalColumn):
            labels = {label.strip(" :").lower() for label in column.labels}
            reserved = {"", header[index].strip().lower(), *row_readers.TOTAL_LABELS}
            if len(column.codes) != row_count or labels & reserved:
                return False
        elif column is None or len(column) != row_count or np.isnan(column).any():
            return False
    return True
