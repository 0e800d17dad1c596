"""A DuckDB file as the warehouse, shared between processes.

The file takes one writer or many readers. So it is opened only while it is worked on, closed after
a moment's idleness, and handed over at once when another process queues for it. A process queues
by locking a small file beside the warehouse.
"""

import re
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock, Timeout
from pydantic import ByteSize, TypeAdapter

from dq_assets.engines.duckdb.copy import copy_whole
from dq_assets.engines.duckdb.seal import Seal
from dq_assets.engines.duckdb.session import (
    DeleteMarkers,
    DuckSession,
    configure,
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
from dq_assets.model.elements import Address

_IDLE_TIMEOUT = 1.0  # seconds; reopening costs more than the work on a small element
_POLL = 0.02
_BLOCK_SIZE = 131_072  # half the default, since even the smallest table takes a block
_SIZE = TypeAdapter(ByteSize)
_BYTES_PER_MARKER = 13  # DuckDB keeps 8 bytes for each delete marker, and the rest is headroom


class DuckFile:
    """The one handle that this process has on a warehouse file."""

    allows_nul = True
    _seal: Seal  # while the file is open

    def __init__(self, path: Path) -> None:
        self.path = path
        self.memory_limit = "400MB"
        self.lock_timeout = 30.0
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._writable = False
        self._users = 0
        self._markers = DeleteMarkers()
        self._closer: threading.Thread | None = None
        self._used_at = self._queue_checked_at = 0.0
        self.is_format_checked = False
        self.environment: str | None = None
        self._has_waiter = False  # another process that queues for the file
        self._user_queries = 0
        self._lock = threading.Condition()
        self._queue_path = path.with_name(f".{path.name}.queue")
        self._new_file = path.with_name(f"{path.name}.new")

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def session(self, write: bool, wait: float) -> Iterator[DuckSession]:
        """Threads take turns, since they share one memory limit."""
        with self._lock, self.shared(write, wait) as connection:
            session = DuckSession(connection, self._markers, self._seal)
            try:
                yield session
            except duckdb.Error as error:
                # After a fatal error, the next write reopens the file.
                self._writable = self._writable and not isinstance(error, duckdb.FatalException)
                raise self._explain(error) from error
            finally:
                session.reset()

    @contextmanager
    def user_session(self, wait: float) -> Iterator[DuckSession]:
        """A session that only reads, for as long as its user likes. Writers wait for it."""
        with self._lock:
            self._user_queries += 1
        try:
            with self.shared(False, wait) as connection, self._user_settings(connection, {}):
                yield DuckSession(connection)
        finally:
            with self._lock:
                self._user_queries -= 1
                self.close()  # a user's query turns file access off until the database is reopened
                self._lock.notify_all()

    @contextmanager
    def driver_connection(self, settings: Mapping[str, Any]) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with (
                self.shared(True, self.lock_timeout) as connection,
                self._user_settings(connection, settings),
            ):
                self._seal.break_()
                yield connection
        finally:
            self.close()

    @contextmanager
    def _user_settings(
        self, connection: duckdb.DuckDBPyConnection, settings: Mapping[str, Any]
    ) -> Iterator[None]:
        """Lifts the pipeline's memory limit and applies `settings`, until the block ends."""
        with connection.cursor() as cursor:
            try:
                cursor.execute("RESET memory_limit")
                for name, value in settings.items():
                    _set_global(cursor, name, value)
                yield
            finally:
                for name in settings:
                    with suppress(duckdb.Error):  # then it lasts until the file is closed
                        cursor.execute(f"RESET GLOBAL {DuckSession.quote(name)}")
                with suppress(duckdb.Error):
                    configure(cursor, self.memory_limit)

    @contextmanager
    def shared(self, write: bool, wait: float) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that keeps the file open for as long as the block lasts."""
        with self._lock:
            if write and not self._lock.wait_for(lambda: not self._user_queries, wait):
                raise WarehouseBusyError(
                    f"{self.path.name} is held open by a select() in this process.",
                    "End its `with` block first, or read the whole result with sql().",
                )
            if write and not self._writable:
                self.close()
            if self._connection is None:
                self._connection, self._writable = self._open(write, wait), write
                self._seal = Seal(self.path, self._connection)
                limit = _SIZE.validate_python(self.memory_limit)
                self._markers = DeleteMarkers(capacity=limit // _BYTES_PER_MARKER)
            try:
                connection = self._seal.cursor()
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
                self._schedule_close()

    def erase_deleted(self, tables: Sequence[str] = (), wait: float = 0) -> list[str]:
        """Replaces the file with a copy, since its free blocks and statistics keep deleted values.

        The old file is locked until the new one has its name, so no other process writes between.
        """
        new_file = self._new_file
        with self._lock:
            self.close()  # so that the files that it has spilled to are gone
            with self.session(True, self.lock_timeout) as session:
                if session.rows("FROM duckdb_connection_count()") != [(2,)]:
                    raise WarehouseBusyError(
                        f"{self.path.name} is held open elsewhere in this process.",
                        "Close the other connection to that file.",
                    )
                self._seal.break_()
                session.run("CHECKPOINT")
                self._remove_scratch_files()
                copy_whole(session, new_file, _BLOCK_SIZE)
                shutil.copymode(self.path, new_file)
                # Closing the old file would otherwise touch the new file's log.
                session.run("PRAGMA disable_checkpoint_on_shutdown")
                with suppress(PermissionError):  # Windows replaces no open file
                    new_file.replace(self.path)
            self.close()
            if new_file.exists():
                new_file.replace(self.path)
        return []

    def _remove_scratch_files(self) -> None:
        """Removes what a killed process may have left: half a copy, and rows spilled to disk."""
        for stale in (
            self._new_file,
            Path(f"{self._new_file}.wal"),
            *Path(f"{self.path}.tmp").glob("*"),
        ):
            stale.unlink(missing_ok=True)

    def close(self) -> None:
        """Closes the file, unless it is in use."""
        with self._lock:
            if self._connection is not None and not self._users:
                connection, self._connection = self._connection, None
                self.is_format_checked = self._has_waiter = False
                # If closing fails, the write-ahead log keeps the commits.
                with suppress(duckdb.Error), closing(connection):
                    self._seal.save()

    def _schedule_close(self) -> None:
        """Closes the file now if another process waits for it, and otherwise once it is idle."""
        self._used_at = time.monotonic()
        if self._used_at - self._queue_checked_at > 10 * _POLL:
            self._queue_checked_at, self._has_waiter = self._used_at, self.is_awaited()
        if self._has_waiter:
            self.close()
        if self._closer is None and self._connection is not None:
            self._closer = threading.Thread(target=self._close_when_idle, daemon=True)
            self._closer.start()

    def _close_when_idle(self) -> None:
        while True:
            time.sleep(0.1)
            with self._lock:
                if time.monotonic() - self._used_at > _IDLE_TIMEOUT or self.is_awaited():
                    self.close()
                if self._connection is None:
                    self._closer = None
                    return

    def is_awaited(self) -> bool:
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
        """Connects at once if the file is free and nobody queues, or else joins the queue."""
        deadline = time.monotonic() + wait
        try:
            if write and not self.exists():
                self._create(wait)
            if not self.is_awaited():
                with suppress(WarehouseBusyError):
                    return self._connect(write, deadline=0)
            with suppress(Timeout), FileLock(self._queue_path, timeout=wait, poll_interval=_POLL):
                return self._connect(write, deadline)
            return self._connect(write, deadline)  # once more, for an error that names the holder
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
        """Creates the file under another name, since a half-written one could never be opened."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        new_file = self._new_file
        with suppress(Timeout), FileLock(self._queue_path, timeout=wait, poll_interval=_POLL):
            if not self.exists():
                new_file.unlink(missing_ok=True)
                try:
                    duckdb.connect(new_file, config={"default_block_size": _BLOCK_SIZE}).close()
                except duckdb.Error as error:
                    raise self._explain(error) from error
                new_file.replace(self.path)

    def _explain(self, error: duckdb.Error) -> DqError:
        message = first_line(error)
        if is_locked(error):
            match = re.search(r"held in (.*?\(PID \d+\))", str(error))
            holder = match[1] if match else "another connection"
            return WarehouseBusyError(
                f"{self.path.name} is held open by {holder}.",
                "Close that connection. To let analysts read without blocking a sync, set "
                "`publish` in dq.yaml and give them the published copy.",
            )
        if "not a valid DuckDB" in message or "is a SQLite" in message:
            return SetupError(f"{self.path} is not a DuckDB file.", "Check `warehouse` in dq.yaml.")
        if isinstance(error, duckdb.OutOfMemoryException) and "offload" not in message:
            return out_of_memory(error)
        cause = f"the warehouse says: {message}"
        if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException):
            return StorageError(cause)
        if isinstance(error, duckdb.TransactionException | duckdb.FatalException):
            return TransientError(cause, StorageError.REMEDY).caused_by(error)  # it may quote a key
        return PermanentError(cause, "Run again with --debug to see the details.").caused_by(error)


def _set_global(connection: duckdb.DuckDBPyConnection, name: str, value: object) -> None:
    try:
        connection.execute(f"SET GLOBAL {DuckSession.quote(name)} = $1", [value])
    except duckdb.Error as error:
        raise SetupError(
            f"the DuckDB setting {name!r} cannot be applied to the warehouse: {first_line(error)}",
            "Use only settings that `SET GLOBAL` can change on an open database.",
        ) from None


@cache
def duck_file(path: Path) -> DuckFile:
    return DuckFile(path)


def open_warehouse(address: Address, lock_timeout: float, memory_limit: str) -> DuckFile:
    file = duck_file(address.path)
    file.lock_timeout, file.memory_limit = lock_timeout, memory_limit
    return file
