"""Stores of format 1 migrate with nothing lost, also if the migration is killed."""

import multiprocessing
import os
import signal
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy as sql

from planner_plugin.serving.storage.records import Assignment, Outcome, Step
from planner_plugin.serving.storage.store import Store

TABLE_BY_TYPE = {
    Assignment: "eduplanner_assignments",
    Step: "eduplanner_steps",
    Outcome: "eduplanner_outcomes",
}


def create_engine(db):
    url = f"sqlite:///{db}" if isinstance(db, Path) else db.replace("://", "+psycopg://", 1)
    return sql.create_engine(url, poolclass=sql.NullPool)


def read_tables(db):
    metadata = sql.MetaData()
    with create_engine(db).connect() as connection:
        metadata.reflect(connection)
        return {
            name: [dict(row) for row in connection.execute(table.select()).mappings()]
            for name, table in metadata.tables.items()
        }


@pytest.fixture
def version_1_tables(db, repository):
    """Copy the stored format 1 file into `db`, add an unnamed semester, and return all rows."""
    path = repository / "tests/stored/store-1.sqlite"
    metadata = sql.MetaData()
    source_engine = sql.create_engine(f"sqlite:///file:{path}?immutable=1&uri=true")
    with source_engine.connect() as source, create_engine(db).begin() as target:
        metadata.reflect(source)
        for table in metadata.sorted_tables:
            for column in table.columns:
                column.type = column.type.as_generic()
            rows = [dict(row) for row in source.execute(table.select()).mappings()]
            if "student" in table.c:
                semester = f"plan-{rows[0].get('plan', '')[:8]}"
                rows += [row | {"student": "unnamed", "semester": semester} for row in rows]
            table.create(target)
            target.execute(table.insert(), rows)
    source_engine.dispose()
    return read_tables(db)


def assert_migrated(db, version_1_tables):
    with closing(Store(db, create=False)) as store:
        for entry_type, name in TABLE_BY_TYPE.items():
            rows, entries = version_1_tables[name], store.read_entries(entry_type)
            assert len(rows) == len(entries) >= 2
            for row in rows:
                assert any(vars(entry).items() >= row.items() for entry in entries)
            assert {(e.student, e.term) for e in entries} == {("007", "spring"), ("unnamed", "")}
        [plan] = version_1_tables["eduplanner_plans"]
        assert store.get_plan(plan["sha256"]) == plan["content"]


def test_store_migrates_version_1_with_cascading_deletion(db, version_1_tables):
    assert_migrated(db, version_1_tables)
    with closing(Store(db)) as store:
        assert store.erase("unnamed") == 1
        assert {step.student for step in store.read_entries(Step)} == {"007"}
    assert not [name for name in read_tables(db) if name.endswith("_v1")]


def migrate_until_killed(db, statement_prefix, occurrence):
    counter = count(1)

    @sql.event.listens_for(sql.Engine, "after_cursor_execute")
    def kill_process(_connection, _cursor, statement, *_):
        if statement.startswith(statement_prefix) and next(counter) == occurrence:
            os.kill(os.getpid(), signal.SIGKILL)

    Store(db)


def test_killed_migration_leaves_version_1_intact(db, version_1_tables):
    for kill_point in [("ALTER", 2), ("INSERT", 2), ("DROP", 3), ("UPDATE", 1)]:
        process = multiprocessing.get_context("fork").Process(
            target=migrate_until_killed, args=(db, *kill_point)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert read_tables(db) == version_1_tables
    assert_migrated(db, version_1_tables)
