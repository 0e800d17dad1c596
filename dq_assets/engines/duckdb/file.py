"""A DuckDB file as the warehouse, shared between processes.

The file takes one writer or many readers. So it is opened only while it is worked on, closed after
a moment's idleness, and handed over at once when another process queues for it.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout
from pydantic import ByteSize, TypeAdapter

from dq_assets.engines.duckdb.session import (
    DuckSession,
    Marks,
    connect,
    first_line,
    is_locked,
    out_of_memory,
)
from dq_assets.errors import (
    DqError,
    PermanentError,
    SetupError,
    StorageError,
    TransientError,
    WarehouseBusyError,
)

_LINGER = 1.0  # seconds; reopening costs more than the work on a small element
_POLL = 0.02
_SIZE = TypeAdapter(ByteSize)
_BYTES_A_MARK = 13  # of the memory limit: 8 for itself, and the rest for the work around it


class DuckFile:
    """The one handle that this process has on a warehouse file."""

    holds_nul = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.memory_limit = "400MB"
        self.lock_timeout = 30.0
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._writable = False
        self._users = 0
        self._marks = Marks(room=0)
        self._closer: threading.Thread | None = None
        self._used_at = self._asked_at = 0.0
        self.is_checked = False  # whether its format was found current since it was opened
        self.environment: str | None = None
        self._is_wanted = False  # by another process
        self._user_queries = 0
        self._lock = threading.Condition()
        self._queue_path = path.with_name(f".{path.name}.queue")

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def session(self, write: bool, wait: float) -> Iterator[DuckSession]:
        """This process's threads take turns, since they share one memory limit."""
        with self._lock, self.shared(write, wait) as connection:
            try:
                yield DuckSession(connection, self._marks)
            except duckdb.Error as error:
                self._writable = self._writable and not isinstance(error, duckdb.FatalException)
                raise self._explain(error) from error

    @contextmanager
    def user_session(self, wait: float) -> Iterator[DuckSession]:
        """A session that only reads, for as long as its user likes. Writers wait for it."""
        with self._lock:
            self._user_queries += 1
        try:
            with self.shared(False, wait) as connection, self.without_memory_limit(connection):
                yield DuckSession(connection)
        finally:
            with self._lock:
                self._user_queries -= 1
                self.close()  # a user's query leaves the whole database without file access
                self._lock.notify_all()

    @contextmanager
    def without_memory_limit(self, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
        """For a user's own queries, which get DuckDB's default limit and not the pipeline's."""
        with connection.cursor() as settings:
            settings.execute("RESET memory_limit")
            try:
                yield
            finally:
                with suppress(duckdb.Error):  # it is set again when the file is next opened
                    settings.execute(f"SET memory_limit = '{self.memory_limit}'")

    def _await_user_queries(self, wait: float) -> None:
        with self._lock:
            if not self._lock.wait_for(lambda: not self._user_queries, wait):
                raise WarehouseBusyError(
                    f"{self.path.name} is held open by a select() in this process.",
                    "End its `with` block first, or read the whole result with sql().",
                )

    @contextmanager
    def shared(self, write: bool, wait: float) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that keeps the file open for as long as the block lasts."""
        with self._lock:
            if write:
                self._await_user_queries(wait)
            if write and not self._writable:
                self.close()
            if self._connection is None:
                self._connection, self._writable = self._open(write, wait), write
                self._marks = Marks(_SIZE.validate_python(self.memory_limit) // _BYTES_A_MARK)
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
                connection, self._connection = self._connection, None
                self.is_checked = self._is_wanted = False
                with suppress(duckdb.Error):  # what a checkpoint cannot write stays in the log
                    connection.close()

    def _linger(self) -> None:
        self._used_at = time.monotonic()
        if self._used_at - self._asked_at > 10 * _POLL:
            self._asked_at, self._is_wanted = self._used_at, self._somebody_queues()
        if self._is_wanted:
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
            return SetupError(f"{self.path} is not a DuckDB file.", "Check `warehouse`.")
        if isinstance(error, duckdb.OutOfMemoryException) and "offload" not in message:
            return out_of_memory(error)
        said = f"the warehouse says: {message}"
        if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException):
            return StorageError(said)
        if isinstance(error, duckdb.TransactionException | duckdb.FatalException):
            return TransientError(said, StorageError.REMEDY).caused_by(error)  # it may quote a key
        return PermanentError(said, "Run again with --debug for more.").caused_by(error)


@cache
def duck_file(path: Path) -> DuckFile:
    return DuckFile(path)
