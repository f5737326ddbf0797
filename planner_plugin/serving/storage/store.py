"""Durable records in SQLite or PostgreSQL, with first-write-wins semantics."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sql

from planner_plugin.serving.storage import schema
from planner_plugin.serving.storage.database import open_database
from planner_plugin.serving.storage.migration import migrate_from_version_1
from planner_plugin.serving.storage.records import (
    Assignment,
    Conflict,
    Control,
    Entry,
    Override,
    Step,
    StepReward,
    StoreBusyError,
    StoreError,
    get_utc_timestamp,
)

EntryT = TypeVar("EntryT", bound=Entry)

PROBE_BYTES = 1 << 16  # Exceeds a request's write, so that a full disk fails the probe first.
PROBE_INTERVAL_SECONDS = 1.0


def select_by_columns(table: sql.Table, *names: str) -> sql.Select:
    """Select the rows of `table` whose columns `names` equal the parameters of those names."""
    return table.select().filter_by(**{name: sql.bindparam(name) for name in names})


EPISODES_QUERY = select_by_columns(schema.assignments, "student", "course").order_by("recorded_at")
OUTCOMES_QUERY = select_by_columns(schema.outcomes, *schema.EPISODE_KEY)
STEP_QUERY = select_by_columns(schema.steps, *schema.EPISODE_KEY, "step")


class Store:
    """A thread-safe store of episodes, their plans, and pauses. Opening migrates format 1.

    Args:
        db: A SQLite file, or a `sqlite:///` or `postgresql://` URL.
        create: Whether to create the store if it does not exist.
    """

    def __init__(self, db: str | Path, *, create: bool = True) -> None:
        self.database = open_database(db, create)
        self.file, self.name = self.database.file, self.database.name
        self._inserts = {
            table: self.database.insert(table)
            .on_conflict_do_nothing()
            .returning(*table.primary_key)
            for table in (schema.plans, *schema.TABLES.values())
        }
        self._has_failed_write, self._probed_at = False, -math.inf
        self._initialize_schema(create)

    def add_entries(self, entries: Sequence[EntryT], *, blocking: bool = True) -> list[EntryT]:
        """Insert entries in one transaction, keeping any existing entry with the same key.

        Args:
            entries: One or more entries of the same type.
            blocking: Whether to wait for a lock, instead of raising StoreBusyError at once.

        Returns:
            The entry stored under the key of each of `entries`: the same object if it is new.
        """
        with self._begin_write(blocking) as connection:
            return self._insert_entries(connection, entries)

    def add_step(
        self, step: Step, override: str | None, reward: float | None, *, must_match: bool = False
    ) -> Step:
        """Insert a step, its override and its reward, all or none.

        Args:
            step: Stored unless its step number already is.
            override: The action with which a teacher replaced that of the step, if any.
            reward: The step's reward, if known.
            must_match: Whether an already stored step must have the action of `step`.

        Returns:
            The stored step.

        Raises:
            Conflict: If `step` is new and follows the outcome, or another action, `override` or
                `reward` is stored.
        """
        key: dict = {**step.episode_key, "step": step.step}
        with self._begin_write() as connection:
            [stored] = self._insert_entries(connection, [step])
            if stored is step and connection.execute(OUTCOMES_QUERY, step.episode_key).first():
                raise Conflict(
                    f"Step {step.step} follows the episode's outcome. Send every step before the "
                    "outcome, and give each retake a new course."
                )
            if must_match and stored.action != step.action:
                raise Conflict(
                    f"Step {step.step} is already recorded with the action {stored.action!r}. Give "
                    "each decision a new step, and set override if a teacher replaced the action."
                )
            if override is not None:
                [stored_override] = self._insert_entries(
                    connection, [Override(**key, action=override)]
                )
                if stored_override.action != override:
                    raise Conflict(f"Step {step.step} already has another override.")
            if reward is not None:
                [stored_reward] = self._insert_entries(
                    connection, [StepReward(**key, reward=reward)]
                )
                if stored_reward.reward != reward:
                    raise Conflict(f"Step {step.step} already has another reward.")
        return stored

    def find_entries(self, entries: Sequence[EntryT]) -> list[EntryT | None]:
        """Return the entry stored under the key of each of `entries`, or None."""
        entry_type = type(entries[0])
        keys = list(map(make_key_getter(entry_type), entries))
        with self.database.read() as connection:
            stored = read_by_keys(connection, entry_type, keys)
        return [stored.get(key) for key in keys]

    def get_step(self, assignment: Assignment, step: int) -> Step | None:
        """Return step number `step` of the episode of `assignment`, or None."""
        with self.database.read() as connection:
            row = connection.execute(STEP_QUERY, {**assignment.episode_key, "step": step}).first()
        return Step(**row._mapping) if row else None

    def list_assignments(self, student: str, course: str) -> list[Assignment]:
        """List the assignments of `student` in `course`, one per term, the latest last."""
        with self.database.read() as connection:
            rows = connection.execute(EPISODES_QUERY, {"student": student, "course": course})
            return [Assignment(**row) for row in rows.mappings()]

    def has_student(self, student: str) -> bool:
        """Return whether `student` has an assignment in any course."""
        query = sql.select(sql.exists().where(schema.assignments.c.student == student))
        with self.database.read() as connection:
            return bool(connection.scalar(query))

    def read_entries(self, entry_type: type[EntryT]) -> list[EntryT]:
        """Read all entries of one type, ordered by primary key."""
        table = schema.TABLES[entry_type]
        with self.database.read() as connection:
            rows = connection.execute(table.select().order_by(*table.primary_key))
            return [entry_type(**row) for row in rows.mappings()]

    def get_latest_term(self) -> str:
        """Return the term of the latest assignment, or "" if there is none."""
        columns = schema.assignments.c
        query = sql.select(columns.term).order_by(columns.recorded_at.desc()).limit(1)
        with self.database.read() as connection:
            return connection.execute(query).scalar() or ""

    def add_plan(self, sha256: str, content: bytes) -> None:
        """Store the serialized plan `content` under `sha256`, unless it is already stored."""
        with self._begin_write() as connection:
            connection.execute(self._inserts[schema.plans], {"sha256": sha256, "content": content})

    def get_plan(self, sha256: str) -> bytes:
        """Return the serialized plan stored under `sha256`."""
        query = sql.select(schema.plans.c.content).where(schema.plans.c.sha256 == sha256)
        with self.database.read() as connection:
            return connection.execute(query).scalar_one()

    def list_plan_hashes(self) -> list[str]:
        """List the SHA-256 of every stored plan."""
        with self.database.read() as connection:
            return list(connection.execute(sql.select(schema.plans.c.sha256)).scalars())

    def list_active_policies(self, term: str) -> list[tuple[str, str]]:
        """List the distinct (plan hash, policy name) of the unfinished episodes of `term`."""
        assignments = schema.assignments
        has_outcome = sql.exists().where(match_episode(schema.outcomes, assignments))
        query = sql.select(assignments.c.plan, assignments.c.policy).distinct()
        with self.database.read() as connection:
            rows = connection.execute(query.where(assignments.c.term == term, ~has_outcome))
            return sorted((plan, policy) for plan, policy in rows)

    def add_control(self, control: Control) -> None:
        """Append a pause or a resume."""
        with self._begin_write() as connection:
            connection.execute(schema.controls.insert(), vars(control))

    def list_controls(self) -> list[Control]:
        """List every pause and resume, in the order of insertion."""
        columns = (schema.controls.c[field.name] for field in fields(Control))
        with self.database.read() as connection:
            rows = connection.execute(sql.select(*columns).order_by(schema.controls.c.id))
            return [Control(**row) for row in rows.mappings()]

    def erase(self, student: str) -> int:
        """Delete all records of `student`, and return the number of episodes."""
        with self._begin_write() as connection:
            connection.execute(schema.controls.delete().filter_by(scope="student", target=student))
            result = connection.execute(schema.assignments.delete().filter_by(student=student))
        self.database.reclaim_space()
        return result.rowcount

    def check_health(self) -> None:
        """Raise StoreError unless the database accepts writes. It waits for no write lock.

        A held lock is a failure only once a write has timed out on it.
        """
        with self.database.read() as connection:
            self._check_version(read_version(connection))
        is_recent = time.monotonic() - self._probed_at < PROBE_INTERVAL_SECONDS
        if is_recent and not self._has_failed_write:
            return
        probe = {"task": "probe", "recorded_at": get_utc_timestamp(), "content": bytes(PROBE_BYTES)}
        try:
            with self._begin_write(blocking=False) as connection:
                connection.execute(schema.maintenance.insert(), probe)
            with self._begin_write(blocking=False) as connection:
                connection.execute(schema.maintenance.delete().filter_by(task="probe"))
        except StoreBusyError:
            if self._has_failed_write:
                raise
        self._probed_at = time.monotonic()

    def close(self) -> None:
        """Close all pooled connections."""
        self.database.close()

    def _initialize_schema(self, create: bool) -> None:
        with self.database.read() as connection:
            version = read_version(connection)
        if version is None and not create:
            raise ValueError(f"{self.name} holds no store. Give the --db that was served.")
        if version in (None, 1):
            with self.database.lock_schema() as connection:
                version = read_version(connection)  # Another instance may have held the lock.
                if version is None:
                    schema.metadata.create_all(connection)
                    connection.execute(schema.versions.insert(), {"version": schema.SCHEMA_VERSION})
                elif version == 1:
                    migrate_from_version_1(connection)
                version = read_version(connection)
        self._check_version(version)

    def _check_version(self, version: int | None) -> None:
        if version != schema.SCHEMA_VERSION:
            raise StoreError(
                f"{self.name} has schema version {version}, and this release reads up to "
                f"{schema.SCHEMA_VERSION}. Upgrade EduPlanner."
            )

    def _insert_entries(
        self, connection: sql.Connection, entries: Sequence[EntryT]
    ) -> list[EntryT]:
        entry_type = type(entries[0])
        get_key = make_key_getter(entry_type)
        stored = {get_key(entry): entry for entry in reversed(entries)}
        # Instances that insert in the same order cannot deadlock.
        rows = [vars(stored[key]) for key in sorted(stored)]
        inserted_keys = connection.execute(self._inserts[schema.TABLES[entry_type]], rows).all()
        if existing_keys := stored.keys() - set(map(tuple, inserted_keys)):
            stored |= read_by_keys(connection, entry_type, existing_keys)
        return [stored[get_key(entry)] for entry in entries]

    @contextmanager
    def _begin_write(self, blocking: bool = True) -> Iterator[sql.Connection]:
        """Open a write transaction, and record its result for `check_health`."""
        try:
            with self.database.write(blocking=blocking) as connection:
                yield connection
        except StoreError as error:
            self._has_failed_write |= blocking or not isinstance(error, StoreBusyError)
            raise
        self._has_failed_write = False


def read_version(connection: sql.Connection) -> int | None:
    """Return the store's schema version, or None if the database holds no store."""
    if not sql.inspect(connection).has_table(schema.versions.name):
        return None
    return connection.execute(schema.versions.select()).scalar_one()


def make_key_getter(entry_type: type[Entry]) -> attrgetter:
    """Return a function from an entry to its primary key."""
    return attrgetter(*(column.name for column in schema.TABLES[entry_type].primary_key))


def read_by_keys(
    connection: sql.Connection, entry_type: type[EntryT], keys: Collection[tuple]
) -> dict[tuple, EntryT]:
    """Read entries by primary key. The extra filter on `student` lets SQLite use its index."""
    table, get_key = schema.TABLES[entry_type], make_key_getter(entry_type)
    query = table.select().where(
        table.c.student.in_([key[0] for key in keys]), sql.tuple_(*table.primary_key).in_(keys)
    )
    entries = (entry_type(**row) for row in connection.execute(query).mappings())
    return {get_key(entry): entry for entry in entries}


def match_episode(left: sql.FromClause, right: sql.FromClause) -> sql.ColumnElement[bool]:
    """Return the condition that rows of `left` and `right` belong to the same episode."""
    return sql.and_(*(left.c[name] == right.c[name] for name in schema.EPISODE_KEY))
