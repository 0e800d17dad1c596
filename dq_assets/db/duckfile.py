"""A DuckDB file as the warehouse: sharing it between processes, and the SQL that is its own.

The file takes one writer or many readers. So it is opened only while it is worked on, closed after
a moment's idleness, and handed over at once when another process queues for it.
"""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from filelock import FileLock, Timeout

from dq_assets.errors import DqError, PermanentError, StorageError, UsageError, WarehouseBusyError

if TYPE_CHECKING:
    import pyarrow as pa

_SETTINGS = "SET autoinstall_known_extensions = false; SET enable_progress_bar = false"
_LINGER = 1.0  # seconds; reopening costs more than the work on a small element
_POLL = 0.02
_OWN_TYPES = {"TEXT": "VARCHAR", "REAL": "FLOAT", "TIMESTAMPTZ": "TIMESTAMP WITH TIME ZONE"}


def connect(path: Path, read_only: bool, memory_limit: str) -> duckdb.DuckDBPyConnection:
    try:
        connection = duckdb.connect(path, read_only=read_only)
    except duckdb.ConnectionException:
        if not read_only:
            raise
        connection = duckdb.connect(path)  # this process has it open for writing already
    return connection.execute(f"{_SETTINGS}; SET memory_limit = '{memory_limit}'")


def arrow_stream(
    connection: duckdb.DuckDBPyConnection, sql: str, rows: int
) -> "pa.RecordBatchReader":
    return connection.sql(sql).to_arrow_reader(rows)


def out_of_memory(error: Exception) -> PermanentError:
    return PermanentError(
        f"DuckDB ran out of memory: {first_line(error)}", "Raise `memory_limit` in dq.yaml."
    )


def is_locked(error: Exception) -> bool:
    signs = ("lock on file", "used by another process", "different configuration")
    return any(sign in str(error) for sign in signs)


def first_line(error: Exception) -> str:
    text = re.sub(r"^[A-Za-z ]+ Error: ", "", str(error)).partition("\n\nLINE")[0]
    return " ".join(text.split("\n")[:2]).strip().rstrip(".!") + "."


class DuckSession:
    """One connection. The warehouse's SQL is standard but for what is asked of this class."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    @staticmethod
    def quote(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def run(self, sql: str, *values: object) -> None:
        self.connection.execute(sql, values or None)

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, values or None).fetchall()

    def batches(self, sql: str, rows: int = 65_536) -> "Iterator[pa.RecordBatch]":
        yield from arrow_stream(self.connection, sql, rows)

    def stage(self, name: str, rows: object) -> None:
        """Makes Arrow data readable as the table `name`, for as long as the session lasts."""
        self.connection.register(name, rows)

    def table_names(self) -> set[str]:
        """Of the tables and views that users see, in lower case."""
        here = "database_name = current_database() AND schema_name = 'main'"
        found = self.rows(
            f"SELECT table_name FROM duckdb_tables() WHERE {here} "
            f"UNION ALL SELECT view_name FROM duckdb_views() WHERE {here}"
        )
        return {name.lower() for (name,) in found}

    def has_table(self, name: str) -> bool:
        return name.lower() in self.table_names()

    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        """The names and types of a table's columns. None, for no table, spoils a transaction."""
        try:
            found = self.connection.execute(f"SELECT * FROM {table} LIMIT 0").description
        except duckdb.CatalogException:
            return None
        return [(name, str(type_)) for name, type_, *_ in found]

    def own_type(self, type_name: str) -> str:
        """One of our types, as `columns_of` spells it."""
        return _OWN_TYPES.get(type_name, type_name)

    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        """Whether every value of a column survives a cast to `wanted` and back."""
        back = f"TRY_CAST(TRY_CAST({column} AS {wanted}) AS {stored})"
        return not self.rows(
            f"SELECT 1 FROM {table} WHERE {back} IS DISTINCT FROM {column} LIMIT 1"
        )

    def row_hash(self, columns: Sequence[str]) -> str:
        return f"CAST(hash(hash({', '.join(columns)})) >> 1 AS BIGINT)"

    @contextmanager
    def select(self, sql: str) -> "Iterator[pa.RecordBatchReader]":
        """Runs a user's query. Read-only alone still runs COPY ... TO, even in a WITH."""
        try:
            statements = self.connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise UsageError("only one SELECT can be run here.", "Write a SELECT.")
            self.run("SET TimeZone = 'UTC'; SET enable_external_access = false")
            self.run("BEGIN TRANSACTION READ ONLY")
            yield arrow_stream(self.connection, sql, 8192)
        except BrokenPipeError:
            raise
        except (duckdb.Error, OSError) as error:  # Arrow passes a late error on as an OSError
            raise UsageError(first_line(error), "Mend the query.") from error


class DuckFile:
    """The one handle that this process has on a warehouse file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.memory_limit = "400MB"
        self.lock_timeout = 30.0
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._writable = False
        self._users = 0
        self._closer: threading.Thread | None = None
        self._used_at = self._asked_at = 0.0
        self.is_checked = False  # whether its format was found current since it was opened
        self._lock = threading.RLock()
        self._queue_path = path.with_name(f".{path.name}.queue")

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def session(self, write: bool, wait: float) -> Iterator[DuckSession]:
        """A session, while this process's other threads wait: they share one memory limit."""
        with self._lock, self.shared(write, wait) as connection:
            try:
                yield DuckSession(connection)
            except duckdb.Error as error:
                self._writable = self._writable and not isinstance(error, duckdb.FatalException)
                raise self._explain(error) from error

    @contextmanager
    def shared(self, write: bool, wait: float) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that keeps the file open for as long as the block lasts."""
        with self._lock:
            if write and not self._writable:
                self.close()
            if self._connection is None:
                self._connection, self._writable = self._open(write, wait), write
            try:
                connection = self._connection.cursor()
            except duckdb.Error as error:
                self.close()
                raise self._explain(error) from error
            self._users += 1
        try:
            yield connection
        finally:
            with self._lock:
                connection.close()
                self._users -= 1
                self._linger()

    def close(self) -> None:
        """Lets go of the file, unless it is in use."""
        with self._lock:
            if self._connection is not None and not self._users:
                connection, self._connection, self.is_checked = self._connection, None, False
                with suppress(duckdb.Error):  # what a checkpoint cannot write stays in the log
                    connection.close()

    def _linger(self) -> None:
        self._used_at = time.monotonic()
        if self._used_at - self._asked_at > 2 * _POLL:
            self._asked_at = self._used_at
            if self._somebody_queues():
                self.close()
        if self._closer is None and self._connection is not None:
            self._closer = threading.Thread(target=self._close_when_idle, daemon=True)
            self._closer.start()

    def _close_when_idle(self) -> None:
        while True:
            time.sleep(0.1)
            with self._lock:
                if time.monotonic() - self._used_at > _LINGER or self._somebody_queues():
                    self.close()
                if self._connection is None:
                    self._closer = None
                    return

    def _somebody_queues(self) -> bool:
        if not self._queue_path.exists():
            return False
        try:
            with FileLock(self._queue_path, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def _open(self, write: bool, wait: float) -> duckdb.DuckDBPyConnection:
        deadline = time.monotonic() + wait
        try:
            if write and not self.exists():
                self._create(wait)
            if not self._somebody_queues():
                with suppress(WarehouseBusyError):
                    return self._connect(write, deadline=0)
            with suppress(Timeout), FileLock(self._queue_path, timeout=wait, poll_interval=_POLL):
                return self._connect(write, deadline)
            return self._connect(write, deadline)
        except OSError as error:
            raise StorageError(f"cannot open {self.path}: {error.strerror}.") from error

    def _connect(self, write: bool, deadline: float) -> duckdb.DuckDBPyConnection:
        while True:
            try:
                return connect(self.path, not write, self.memory_limit)
            except duckdb.Error as error:
                if not is_locked(error) or time.monotonic() >= deadline:
                    raise self._explain(error) from error
            time.sleep(_POLL)

    def _create(self, wait: float) -> None:
        """Makes the file under another name, since half a header could never be opened again."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f"{self.path.name}.new")
        with suppress(Timeout), FileLock(self._queue_path, timeout=wait, poll_interval=_POLL):
            if not self.exists():
                draft.unlink(missing_ok=True)
                try:
                    duckdb.connect(draft).close()
                except duckdb.Error as error:
                    raise self._explain(error) from error
                draft.replace(self.path)

    def _explain(self, error: duckdb.Error) -> DqError:
        message = first_line(error)
        if is_locked(error):
            named = re.search(r"held in (.*?\(PID \d+\))", str(error))
            holder = named[1] if named else "another connection"
            return WarehouseBusyError(
                f"{self.path.name} is held open by {holder}.",
                "Close it there. Set `publish` to give analysts a copy that blocks nothing.",
            )
        if "not a valid DuckDB" in message or "is a SQLite" in message:
            return PermanentError(f"{self.path} is not a DuckDB file.", "Check `warehouse`.")
        if isinstance(error, duckdb.OutOfMemoryException) and "offload" not in message:
            return out_of_memory(error)
        passing = (duckdb.IOException, duckdb.TransactionException, duckdb.OutOfMemoryException)
        if isinstance(error, (*passing, duckdb.FatalException)):
            return StorageError(f"the warehouse says: {message}")
        return PermanentError(f"the warehouse says: {message}", "Run again with --debug for more.")


@cache
def duck_file(path: Path) -> DuckFile:
    return DuckFile(path)
