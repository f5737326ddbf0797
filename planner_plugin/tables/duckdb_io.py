"""DuckDB access: fast conversion of columns to arrays, and Parquet I/O."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables.headers import ColumnType
from planner_plugin.tables.text_column import CategoricalColumn, Column, convert_to_numbers
from planner_plugin.text.numbers import NUMERIC_MISSING_MARKERS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

MAX_NUMERIC_CELLS_PER_SCAN = 100_000_000  # Bounds peak memory.
MAX_COLUMNAR_CELLS_PER_SCAN = 20_000_000  # Lower, because another scan costs nothing.
MAX_TEXT_CELLS_PER_SCAN = 4_000_000
FLOAT_TYPES = ("float", "double", "decimal")
NUMERIC_TYPES = (*FLOAT_TYPES, "boolean", "tinyint", "smallint", "integer", "bigint")


@contextmanager
def connect_in_memory() -> Iterator["DuckDBPyConnection"]:
    """Open an in-memory database with extension downloads and disk spilling disabled."""
    import duckdb

    with duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    ) as connection:
        connection.execute("SET enable_progress_bar = false")
        yield connection


def fetch_columns(
    connection: "DuckDBPyConnection",
    relation: "DuckDBPyRelation",
    row_count: int,
    column_types: Sequence[ColumnType],
    decimal_mark: str | None,
    is_columnar: bool = False,
) -> list[Column | None]:
    """Fetch each column as numbers or as text.

    DuckDB casts unformatted numbers. Only columns with any other cell are fetched as text.

    Args:
        connection: The connection of `relation`.
        relation: Its last column must be a unique sort key named `row_index`.
        row_count: Number of rows in `relation`.
        column_types: How to read each column.
        decimal_mark: The file's decimal mark, or None if unknown.
        is_columnar: Whether a scan of `relation` reads only the columns that it selects.

    Returns:
        The columns other than `row_index`, with None for each that is skipped.
    """
    sql_types = [sql_type.id for sql_type in relation.types[:-1]]

    def build_casts(column_type: ColumnType) -> dict[int, str]:
        return {
            i: build_text_sql(i, sql_types[i])
            if column_type == "text"
            else build_number_sql(i, sql_types[i], decimal_mark)
            for i in range(len(sql_types))
            if column_types[i] == column_type
        }

    columns: dict[int, Column] = {}
    unparsed = {}
    scan = partial(scan_columns, connection, relation, row_count, is_columnar)
    for i, values in scan(build_casts("auto"), build_casts("text")):
        if column_types[i] == "text":
            columns[i] = CategoricalColumn.from_values(values)
        elif np.isinf(values).any():
            unparsed[i] = build_text_sql(i, sql_types[i])
        else:
            columns[i] = values
    for i, values in scan({}, unparsed):
        columns[i] = convert_to_numbers(CategoricalColumn.from_values(values), decimal_mark)
    return [columns.get(i) for i in range(len(sql_types))]


def scan_columns(
    connection: "DuckDBPyConnection",
    relation: "DuckDBPyRelation",
    row_count: int,
    is_columnar: bool,
    numeric_expressions: dict[int, str],
    text_expressions: dict[int, str],
) -> Iterator[tuple[int, NDArray]]:
    """Evaluate SQL expressions in batches of columns, and sort their values by `row_index`.

    Two scans can return their rows in different orders. NumPy sorts one column at a time, whereas
    ORDER BY would hold a second copy of the batch.

    Args:
        connection: The connection of `relation`.
        relation: A relation with a `row_index` column.
        row_count: Number of rows in `relation`.
        is_columnar: If False, several batches share one scan, through a temporary table.
        numeric_expressions: SQL expressions of type DOUBLE or FLOAT, by column index.
        text_expressions: SQL expressions of type VARCHAR, by column index.

    Yields:
        A column index and its (rows,) values.
    """
    expressions = numeric_expressions | text_expressions
    numeric_limit = MAX_COLUMNAR_CELLS_PER_SCAN if is_columnar else MAX_NUMERIC_CELLS_PER_SCAN
    batches: list[list[int]] = []
    load = math.inf  # The size of the last batch, as a fraction of the limit.
    for i in expressions:
        limit = MAX_TEXT_CELLS_PER_SCAN if i in text_expressions else numeric_limit
        if (load := load + row_count / limit) > 1:
            batches.append([])
            load = row_count / limit
        batches[-1].append(i)
    projection = ", ".join([*(f"{sql} AS v{i}" for i, sql in expressions.items()), "row_index"])
    relation = relation.project(projection)
    if len(batches) > 1 and not is_columnar:
        connection.execute("DROP TABLE IF EXISTS scanned")
        relation.create("scanned")
        relation = connection.table("scanned")
    for batch in batches:
        arrays = relation.select(", ".join([*(f"v{i}" for i in batch), "row_index"])).fetchnumpy()
        is_sorted = (np.diff(arrays["row_index"]) > 0).all()
        order = slice(None) if is_sorted else np.argsort(arrays["row_index"], kind="stable")
        columns = ((i, arrays.pop(f"v{i}")[order]) for i in batch)
        yield from _pack_columns(dict(columns)).items() if is_columnar else columns


def _pack_columns(columns: dict[int, NDArray]) -> dict[int, NDArray]:
    """Copy the columns of each numeric type into one array.

    Once freed, a large array returns to the operating system, whereas its many small columns
    would stay in the heap for the rest of the process.
    """
    packed = dict(columns)
    for dtype in (np.float32, np.float64):
        indices = [i for i, values in columns.items() if values.dtype == dtype]
        packed.update(zip(indices, np.array([columns[i] for i in indices]), strict=True))
    return packed


def build_number_sql(index: int, sql_type: str, decimal_mark: str | None) -> str:
    """Return SQL that casts column `index` to a float: NaN if missing, infinity if unparsed."""
    if sql_type == "float":
        return f"coalesce(#{index + 1}, 'nan'::FLOAT)"
    if sql_type in NUMERIC_TYPES:
        return f"coalesce(#{index + 1}::DOUBLE, 'nan')"
    cell = f"#{index + 1}::VARCHAR"
    # The cast would parse 1_2 as 12, and with decimal commas 1.234 may mean 1234.
    sanitized, is_ambiguous = cell, f"contains({cell}, '_')"
    if decimal_mark == ",":
        sanitized = f"replace({cell}, ',', '.')"
        is_ambiguous += f" OR (contains({cell}, '.') AND {cell} <> '.')"
    missing_markers = ", ".join(f"'{marker}'" for marker in NUMERIC_MISSING_MARKERS)
    return (
        f"if({is_ambiguous}, 'inf'::DOUBLE, coalesce(try_cast({sanitized} AS DOUBLE), "
        f"if(lower(coalesce({cell}, '')) IN ({missing_markers}), 'nan', 'inf')::DOUBLE))"
    )


def build_text_sql(index: int, sql_type: str) -> str:
    """Return SQL that casts column `index` to text: "7" for 7.0, "" for a missing value."""
    cell = f"coalesce(#{index + 1}::VARCHAR, '')"
    return rf"regexp_replace({cell}, '\.0+$|^nan$', '')" if sql_type in FLOAT_TYPES else cell
