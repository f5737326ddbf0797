"""Writing tables as CSV, TSV, Parquet or JSON Lines."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from planner_plugin.tables.duckdb_io import connect_in_memory
from planner_plugin.tables.formula_escape import escape_formula
from planner_plugin.tables.readers import JSON_SUFFIXES, PARQUET_SUFFIXES
from planner_plugin.tables.text_column import format_cell
from policies.io.atomic import write_atomically

FORMAT_BY_SUFFIX = {".csv": "CSV", ".txt": "CSV", ".tsv": "CSV, DELIMITER '\t'"}
FORMAT_BY_SUFFIX |= dict.fromkeys(PARQUET_SUFFIXES, "PARQUET") | dict.fromkeys(
    JSON_SUFFIXES, "JSON"
)


def write_table(columns: Mapping[str, ArrayLike], path: str | Path) -> None:
    """Write columns as CSV, TSV, Parquet or JSON Lines, according to the suffix of `path`.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is prefixed with an
    apostrophe, which the reader removes.

    Args:
        columns: (rows,) values by header. NaN, None and "" are missing values.
        path: The output file, which is replaced atomically.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     path = Path(directory, "scores.csv")
        ...     write_table({"student": ["007"], "pretest": [0.5]}, path)
        ...     path.read_text().splitlines()
        ['student,pretest', '007,0.5']
    """
    import duckdb

    path = Path(path)
    if (file_format := FORMAT_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} cannot be written: end it in .csv, .tsv, .parquet or .jsonl.")
    escape_text = cache(escape_formula) if file_format.startswith("CSV") else str
    arrays, projections = {}, []
    for i, (name, column) in enumerate(columns.items()):
        values, expression = np.asarray(column), f"c{i}"
        if values.dtype.kind not in "fiub":
            cells = np.asarray(column, dtype=object)
            values = np.array(list(map(escape_text, map(format_cell, cells))), dtype=object)
            expression = f"nullif(c{i}::VARCHAR, '')"
        arrays[f"c{i}"] = np.ascontiguousarray(values)
        projections.append(f"{expression} AS {quote_sql(escape_text(name), chr(34))}")
    arrays["row_index"] = np.arange(len(arrays["c0"]))
    query = f"SELECT {', '.join(projections)} FROM arrays ORDER BY arrays.row_index"
    with write_atomically(path) as temporary_path, connect_in_memory() as connection:
        connection.register("arrays", arrays)
        target = quote_sql(str(temporary_path.resolve()), "'")
        try:
            connection.execute(f"COPY ({query}) TO {target} (FORMAT {file_format})")
        except duckdb.IOException as error:
            raise OSError(f"{path} cannot be written: {error}") from None


def quote_sql(text: str, quote_character: str) -> str:
    """Quote `text` as an SQL identifier or string literal, by `quote_character`."""
    return quote_character + text.replace(quote_character, quote_character * 2) + quote_character
