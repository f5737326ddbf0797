"""Row order and values are independent of DuckDB's scan order."""

from itertools import count

import duckdb
import numpy as np
import pandas as pd
import pytest

from planner_plugin.logs import write_table
from planner_plugin.tables import duckdb_io
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.readers import read_source

ROW_COUNT = 50


@pytest.fixture
def columns():
    index = np.arange(ROW_COUNT)
    return {
        "student": [f"s{i:02}" for i in index],
        "action": ["WE", "PS"] * (ROW_COUNT // 2),
        "propensity": np.full(ROW_COUNT, 0.5),
        "reward": index / 100,
        "file_row_number": -index,  # These two headers collide with the sort keys' names.
        "row_index": index % 7,
    }


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_read_source_is_independent_of_scan_order(tmp_path, monkeypatch, columns, suffix):
    path = tmp_path / f"tutor's log{suffix}"
    write_table(columns, path)
    select, seeds = duckdb.DuckDBPyRelation.select, count()

    def select_shuffled(relation, projection):
        return select(relation, projection).order(f"hash(row_index + {next(seeds)})")

    monkeypatch.setattr(duckdb.DuckDBPyRelation, "select", select_shuffled)
    monkeypatch.setattr(duckdb_io, "MAX_NUMERIC_CELLS_PER_SCAN", 2 * ROW_COUNT)
    monkeypatch.setattr(duckdb_io, "MAX_COLUMNAR_CELLS_PER_SCAN", 2 * ROW_COUNT)

    table = read_source(path, ColumnSchema(["student"]), [])

    assert next(seeds) >= 3
    assert list(table.names.values()) == list(columns)
    for actual, expected in zip(table.columns.values(), columns.values(), strict=True):
        assert [actual[i] for i in range(ROW_COUNT)] == list(expected)


def test_write_table_is_independent_of_scan_order(tmp_path, monkeypatch, columns):
    register = duckdb.DuckDBPyConnection.register

    def register_shuffled(connection, name, arrays):
        register(connection, name, pd.DataFrame(arrays).sample(frac=1, random_state=0))

    monkeypatch.setattr(duckdb.DuckDBPyConnection, "register", register_shuffled)
    write_table(columns, tmp_path / "log.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "log.csv"), pd.DataFrame(columns))
