"""The service under locks, slow policies, a full disk and compaction."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import numpy as np
import psycopg
import pytest
import sqlalchemy as sql

from planner_plugin.serving.storage import database
from planner_plugin.serving.storage.records import StoreBusyError
from planner_plugin.serving.tutor import Tutor

FLAG_PATH = "/ofrep/v1/evaluate/flags/pedagogical-policy"
OBSERVATION = {"pretest": 0.1, "hints": 3}


def evaluate_flag(client, student):
    return client.post(FLAG_PATH, json={"context": {"targetingKey": student, **OBSERVATION}})


@contextmanager
def hold_write_lock(db):
    is_postgres = isinstance(db, str)
    with closing(psycopg.connect(db) if is_postgres else sqlite3.connect(db)) as connection:
        connection.execute(
            "LOCK eduplanner_assignments IN EXCLUSIVE MODE" if is_postgres else "BEGIN IMMEDIATE"
        )
        yield


def test_reads_succeed_while_a_write_waits_for_a_lock(plan, db, serve):
    with Tutor(plan, db) as tutor, ThreadPoolExecutor() as pool:
        client = serve(tutor)
        evaluate_flag(client, "enrolled")
        with hold_write_lock(db):
            enrollment = pool.submit(evaluate_flag, client, "new")
            wait([enrollment], timeout=0.1)
            assert evaluate_flag(client, "enrolled").json()["value"] == "novice"
            assert client.get("/health").status_code == 200
            assert not enrollment.done()
        assert enrollment.result().json()["value"] == "novice"


def test_write_times_out_on_a_lock(plan, db, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    with Tutor(plan, db) as tutor, hold_write_lock(db), pytest.raises(StoreBusyError):
        tutor.start("s", OBSERVATION)


def test_write_outlasts_the_timeout_during_compaction(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.02)
    with Tutor(plan, db := tmp_path / "db") as tutor, ThreadPoolExecutor() as pool:
        enrollments = []

        @sql.event.listens_for(tutor.store.database._writer, "before_cursor_execute")
        def prolong_vacuum(_connection, _cursor, statement, *_):
            if statement == "VACUUM":
                with hold_write_lock(db):
                    enrollments.append(pool.submit(tutor.start, "s", OBSERVATION))
                    wait(enrollments, timeout=0.3)

        tutor.store.erase("other")
        assert enrollments[0].result().policy == "novice"


def test_erase_outlasts_a_reader_of_the_write_ahead_log(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.02)
    with Tutor(plan, tmp_path / "db") as tutor, ThreadPoolExecutor() as pool:
        tutor.start("s", OBSERVATION)
        with tutor.store.database.read_snapshot() as connection:
            connection.exec_driver_sql("SELECT * FROM eduplanner_schema").all()
            wait([erasure := pool.submit(tutor.store.erase, "s")], timeout=0.3)
            assert not erasure.done()
        assert erasure.result() == 1


def test_health_and_flags_respond_while_policies_block(make_plan, tmp_path, serve):
    is_released, entered = threading.Event(), threading.Semaphore(0)

    class BlockingCandidate:
        def __call__(self, observations):
            entered.release()
            is_released.wait(30)
            return np.tile([1.0, 0.0], (len(observations), 1))

    with Tutor(plan := make_plan(), tmp_path / "db") as tutor, ThreadPoolExecutor(40) as pool:
        client = serve(tutor)
        evaluate_flag(client, "s")
        plan.candidates["novice"] = BlockingCandidate()
        bodies = [{"student": "s", "step": step, "observation": OBSERVATION} for step in range(40)]
        actions = [pool.submit(client.post, "/v1/actions", json=body) for body in bodies]
        assert all(entered.acquire(timeout=20) for _ in bodies)
        assert client.get("/health").status_code == evaluate_flag(client, "t").status_code == 200
        assert not any(action.done() for action in actions)
        is_released.set()


@pytest.mark.parametrize(
    ("fault", "repair"),
    [("query_only = ON", "query_only = OFF"), ("max_page_count = 1", "max_page_count = 100000")],
)
def test_health_fails_while_the_database_is_read_only_or_full(tutor, serve, fault, repair):
    def set_pragma(pragma):
        for engine in (tutor.store.database._writer, tutor.store.database._nonblocking_writer):
            with engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA {pragma}")

    client = serve(tutor)
    set_pragma(fault)
    assert client.get("/health").status_code == 503
    set_pragma(repair)
    assert client.get("/health").status_code == 200
