"""Writing of one private table from batches of rows, without holding them all in memory."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import cast

import numpy as np
import orjson
from numpy.typing import NDArray

from planner_plugin.tables.formula_escape import escape_formula
from planner_plugin.tables.text_column import CategoricalColumn, Column
from planner_plugin.tables.writer import FORMAT_BY_SUFFIX
from policies.io.atomic import write_atomically

Columns = dict[str, Column]  # (rows,) values by header. A missing value is "" or NaN.

QUOTED_CHARACTER_PATTERN = re.compile(r'[",\t\r\n#]')
CHUNK_ROW_COUNT = 128  # Rows of numbers formatted at once, so that their text stays in CPU cache.


def write_batches(batches: Iterable[Columns], path: Path) -> None:
    """Write batches as `write_table` would write their concatenation, but with mode 0600.

    Args:
        batches: One or more, with the same headers and types.
        path: The output file, whose suffix selects the format.
    """
    suffix = path.suffix.lower()
    if suffix not in FORMAT_BY_SUFFIX:
        raise ValueError(f"{path} cannot be written: end it in .csv, .tsv, .parquet or .jsonl.")
    write_text = partial(write_delimited_text, delimiter=b"\t" if suffix == ".tsv" else b",")
    writer_by_format = {"PARQUET": write_parquet, "JSON": write_json_lines}
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        writer_by_format.get(FORMAT_BY_SUFFIX[suffix], write_text)(batches, temporary_path)


def write_parquet(batches: Iterable[Columns], path: Path) -> None:
    """Write one row group for each batch."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def convert_column(column: Column) -> pa.Array:
        if isinstance(column, CategoricalColumn):
            labels = pa.array([label or None for label in column.labels], pa.string())
            return labels.take(column.codes)
        is_missing = np.isnan(column)
        return pa.array(column, mask=is_missing if is_missing.any() else None)

    tables = (pa.table({n: convert_column(v) for n, v in columns.items()}) for columns in batches)
    first_table = next(tables)
    text_names = [field.name for field in first_table.schema if field.type == pa.string()]
    with (
        path.open("wb") as file,
        ParquetWriter(
            file, first_table.schema, use_dictionary=text_names, write_statistics=False
        ) as writer,
    ):
        for table in chain([first_table], tables):
            writer.write_table(table)


def write_json_lines(batches: Iterable[Columns], path: Path) -> None:
    """Write one JSON object for each row, with null for a missing value."""
    option = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    with path.open("wb") as file:
        for columns in batches:
            for row in zip(*map(decode_column, columns.values()), strict=True):
                file.write(orjson.dumps(dict(zip(columns, row, strict=True)), option=option))


def decode_column(column: Column) -> NDArray:
    """Return (rows,) numbers, or strings with None for a missing value."""
    if isinstance(column, CategoricalColumn):
        return column.map_labels(lambda label: label or None, object)
    return column


def write_delimited_text(batches: Iterable[Columns], path: Path, delimiter: bytes) -> None:
    """Write CSV or TSV. Formatting floats dominates, and orjson does it faster than DuckDB."""
    with path.open("wb", buffering=1 << 20) as file:
        for index, columns in enumerate(batches):
            if index == 0:
                file.write(delimiter.join(map(format_text_cell, columns)) + b"\n")
            cell_columns = format_columns(columns.values(), delimiter)
            file.writelines(
                delimiter.join(cells) + b"\n" for cells in zip(*cell_columns, strict=True)
            )


def format_columns(columns: Iterable[Column], delimiter: bytes) -> Iterator[Iterable[bytes]]:
    """Yield the cells of each text column, and of each run of numeric columns of one dtype."""
    for scalar_type, group in groupby(columns, key=get_scalar_type):
        if scalar_type is str:
            for column in group:
                yield cast(CategoricalColumn, column).map_labels(format_text_cell, object).tolist()
        else:
            yield format_number_rows(np.array(list(group)).T, delimiter)


def get_scalar_type(column: Column) -> type:
    """Return `str` for a text column, otherwise the NumPy scalar type."""
    return str if isinstance(column, CategoricalColumn) else column.dtype.type


def format_number_rows(matrix: NDArray, delimiter: bytes) -> Iterator[bytes]:
    """Format each row of `matrix` as delimited cells, with NaN as an empty cell."""
    for start in range(0, len(matrix), CHUNK_ROW_COUNT):
        chunk = np.ascontiguousarray(matrix[start : start + CHUNK_ROW_COUNT])
        text = orjson.dumps(chunk, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
        if np.isnan(chunk).any():
            text = text.replace(b"null", b"")
        rows = text.split(b"],[")
        yield from rows if delimiter == b"," else (row.replace(b",", delimiter) for row in rows)


def format_text_cell(text: str) -> bytes:
    """Escape a formula, and quote as in RFC 4180."""
    text = escape_formula(text)
    if QUOTED_CHARACTER_PATTERN.search(text):
        text = '"{}"'.format(text.replace('"', '""'))
    return text.encode()
