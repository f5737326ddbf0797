"""Connections and transactions, and everything else in which SQLite and PostgreSQL differ."""

import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from planner_plugin.serving.storage import schema
from planner_plugin.serving.storage.records import (
    StoreBusyError,
    StoreError,
    format_timestamp,
    get_utc_timestamp,
)

TIMEOUT_SECONDS = 5  # Connection and lock timeout.
COMPACTION_TIMEOUT = timedelta(minutes=10)  # The lock timeout while `erase` rewrites the file.
CHECKPOINT_TIMEOUT_SECONDS = 60
MIN_SQLITE_VERSION = (3, 35)  # For RETURNING. ON CONFLICT needs 3.24, and row values 3.15.
SCHEMA_LOCK_ID = 0xED0  # The PostgreSQL advisory lock that serializes schema changes.
LOCK_NOT_AVAILABLE = "55P03"  # PostgreSQL's SQLSTATE for a lock timeout.


class Database(ABC):
    """A database with separate connection pools, so that blocked writers do not delay readers.

    Attributes:
        name: The path or URL, without a password.
        file: The SQLite file, or None.
        insert: The dialect's constructor of INSERT statements.
    """

    name: str
    file: Path | None = None
    insert: Any
    _reader: sql.Engine
    _writer: sql.Engine
    _nonblocking_writer: sql.Engine

    def read(self) -> AbstractContextManager[sql.Connection]:
        """Open a connection for independent queries."""
        return self._connect(self._reader)

    @abstractmethod
    def read_snapshot(self) -> AbstractContextManager[sql.Connection]:
        """Open a transaction whose queries all see the same state."""

    @abstractmethod
    def write(self, *, blocking: bool = True) -> AbstractContextManager[sql.Connection]:
        """Open a transaction that commits on exit. Unless `blocking`, it waits for no lock."""

    @abstractmethod
    def lock_schema(self) -> AbstractContextManager[sql.Connection]:
        """Open a write transaction that excludes other schema changes."""

    @abstractmethod
    def reclaim_space(self) -> None:
        """Reclaim the space of deleted rows."""

    def close(self) -> None:
        """Close all pooled connections."""
        for engine in (self._reader, self._nonblocking_writer, self._writer):
            engine.dispose()

    @contextmanager
    def _connect(self, engine: sql.Engine, *statements: str) -> Iterator[sql.Connection]:
        """Execute `statements`, yield the connection and commit. Errors become StoreError."""
        try:
            with engine.connect() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement)
                yield connection
                connection.commit()
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            is_busy = (
                isinstance(error, PoolTimeoutError)
                or getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                or getattr(cause, "sqlstate", None) == LOCK_NOT_AVAILABLE
            )
            summary = str(cause).partition("\n")[0]  # The other lines quote rows.
            error_type = StoreBusyError if is_busy else StoreError
            raise error_type(f"The store {self.name} failed: {summary}") from error


class SqliteDatabase(Database):
    """A SQLite file in WAL mode, in which readers never wait for the single writer.

    Args:
        path: The file.
        create: Whether to create it if it does not exist.
    """

    insert = staticmethod(sqlite.insert)

    def __init__(self, path: Path, create: bool) -> None:
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise StoreError(
                f"The store requires SQLite {'.'.join(map(str, MIN_SQLITE_VERSION))} or later, but "
                f"this Python uses SQLite {sqlite3.sqlite_version}. Upgrade SQLite or use "
                "PostgreSQL."
            )
        if not path.exists():
            if not create:
                raise ValueError(f"{path} does not exist. Give the --db that was served.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        self.file, self.name = path, str(path)

        def create_engine(timeout: float, max_overflow: int) -> sql.Engine:
            def connect() -> sqlite3.Connection:
                connection = sqlite3.connect(path, timeout=timeout, check_same_thread=False)
                if create:  # A backup made with VACUUM INTO is not in WAL mode.
                    connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")  # Commits survive power loss.
                connection.execute("PRAGMA foreign_keys = ON")
                return connection

            return sql.create_engine(
                "sqlite://",
                creator=connect,
                poolclass=sql.QueuePool,
                pool_size=8 if max_overflow else 1,
                max_overflow=max_overflow,
                pool_timeout=timeout,
                hide_parameters=True,
            )

        self._reader = create_engine(TIMEOUT_SECONDS, max_overflow=-1)
        # Threads queue more fairly for one connection than for SQLite's lock.
        self._writer = create_engine(TIMEOUT_SECONDS, max_overflow=0)
        self._nonblocking_writer = create_engine(0, max_overflow=0)

    def read_snapshot(self) -> AbstractContextManager[sql.Connection]:
        return self._connect(self._reader, "BEGIN")

    @contextmanager
    def write(self, *, blocking: bool = True) -> Iterator[sql.Connection]:
        engine = self._writer if blocking else self._nonblocking_writer
        has_lock = False
        while not has_lock:
            try:
                with self._connect(engine, "BEGIN IMMEDIATE") as connection:
                    has_lock = True
                    yield connection
            except StoreBusyError:
                if has_lock or not blocking or not self._is_compacting():
                    raise

    def lock_schema(self) -> AbstractContextManager[sql.Connection]:
        return self._connect(self._writer, "BEGIN IMMEDIATE")

    def reclaim_space(self) -> None:
        """Rewrite the file and empty its write-ahead log: both retain bytes of deleted rows."""
        table = schema.maintenance
        with self.write() as connection:
            connection.execute(
                table.insert().values(task="compaction", recorded_at=get_utc_timestamp())
            )
        try:
            with self._connect(self._writer, "VACUUM") as connection:
                is_truncated = truncate_write_ahead_log(connection)
        finally:
            with self.write() as connection:
                connection.execute(table.delete().filter_by(task="compaction"))
        if not is_truncated:
            raise StoreError(
                f"The records are deleted, but another program is reading {self.name}, so "
                "copies remain in its write-ahead log. Erase again when it has finished."
            )

    def _is_compacting(self) -> bool:
        table, cutoff = schema.maintenance, format_timestamp(datetime.now(UTC) - COMPACTION_TIMEOUT)
        query = table.select().where(table.c.task == "compaction", table.c.recorded_at > cutoff)
        with self.read() as connection:
            return connection.execute(query).first() is not None


class PostgresqlDatabase(Database):
    """A PostgreSQL database, with connection, TCP, pool and lock timeouts.

    Args:
        url: Its URL.
    """

    insert = staticmethod(postgresql.insert)

    def __init__(self, url: sql.URL) -> None:
        self.name = str(url.set(query={}))  # A URL prints without its password.

        def create_engine(lock_timeout_seconds: float) -> sql.Engine:
            engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={
                    "connect_timeout": TIMEOUT_SECONDS,
                    "tcp_user_timeout": round(1000 * TIMEOUT_SECONDS),
                },
                isolation_level="READ COMMITTED",  # A conflicting insert must see the winning row.
                pool_pre_ping=True,
                pool_timeout=TIMEOUT_SECONDS,
                hide_parameters=True,
            )

            @sql.event.listens_for(engine, "connect")
            def set_lock_timeout(connection: Any, _record: object) -> None:
                connection.execute(f"SET lock_timeout = {round(1000 * lock_timeout_seconds)}")
                connection.commit()

            return engine

        self._reader, self._writer = create_engine(TIMEOUT_SECONDS), create_engine(TIMEOUT_SECONDS)
        self._nonblocking_writer = create_engine(0.001)  # 0 would disable the timeout.

    def read_snapshot(self) -> AbstractContextManager[sql.Connection]:
        return self._connect(self._reader, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def write(self, *, blocking: bool = True) -> AbstractContextManager[sql.Connection]:
        return self._connect(self._writer if blocking else self._nonblocking_writer)

    def lock_schema(self) -> AbstractContextManager[sql.Connection]:
        return self._connect(self._writer, f"SELECT pg_advisory_xact_lock({SCHEMA_LOCK_ID})")

    def reclaim_space(self) -> None:
        with self._connect(self._writer) as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM {', '.join(schema.metadata.tables)}")


def truncate_write_ahead_log(connection: sql.Connection) -> bool:
    """Checkpoint and empty SQLite's log, and return whether that succeeded before the timeout.

    It retries, since a checkpoint fails at once while another connection runs one.
    """
    deadline = time.monotonic() + CHECKPOINT_TIMEOUT_SECONDS
    while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def open_database(db: str | Path, create: bool) -> Database:
    """Open the database at a path or URL; raise ValueError if it is unsupported or in-memory."""
    hint = "Give a file, sqlite:///FILE or postgresql://USER@HOST/DATABASE."
    try:
        url = (
            sql.make_url(str(db))
            if "://" in str(db)
            else sql.URL.create("sqlite", database=str(db))
        )
    except (ArgumentError, ValueError):
        raise ValueError(f"The database URL cannot be parsed. {hint}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgresqlDatabase(url)
    if url.get_backend_name() != "sqlite":
        raise ValueError(f"{url.drivername} is neither SQLite nor PostgreSQL. {hint}")
    if not url.database or url.database == ":memory:":
        raise ValueError(f"An in-memory database would lose its assignments. {hint}")
    return SqliteDatabase(Path(url.database), create)
