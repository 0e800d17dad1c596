"""Remembers which tables of a warehouse file are intact, until somebody else writes to the file.

While the file is closed, their names are in a small file beside it, with the state that we left:
its headers, which count its checkpoints, and a random mark that tells it from any other copy with
the same count. Any write changes the headers or leaves a write-ahead log. So does a killed process.

While we have it open, only this process can write, and that takes a connection. DuckDB numbers its
connections, so a gap in the numbers shows one that is not ours.
"""

import hashlib
import json
import os
import struct
import uuid
from contextlib import suppress
from pathlib import Path

import duckdb

_HEADERS = 3 * 4096  # bytes: one header for the file, and two that checkpoints write in turn
_CHECKPOINT_COUNTS = struct.Struct("<4104xQ4088xQ")
# A user's trigger would write through our own connections.
_IS_ALONE = "SELECT (FROM duckdb_connection_count()) = 1 AND NOT EXISTS (FROM duckdb_triggers())"
_MARK = "FROM _dq.settings WHERE name = 'seal'"


def seal_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.seal")


class Seal:
    """Lasts from one opening of the file to its closing. Its caller serialises all calls."""

    def __init__(self, path: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.tables: set[str] = set()
        self._path, self._connection = path, connection
        self._cursors = 0
        self._headers = b""
        self._others: int | None = None  # see `_count_others`; None once we cannot tell
        with suppress(duckdb.Error, OSError, TypeError, ValueError):
            others = self._count_others()
            if connection.execute(_IS_ALONE).fetchall() == [(True,)]:
                self._others, self._headers = others, _headers(path)
                state, tables = json.loads(seal_path(path).read_text())
                if state == self._state() and not self._has_log():
                    self.tables = set(tables)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection of our own. Any other breaks the seal."""
        cursor = self._connection.cursor()
        self._cursors += 1
        return cursor

    def break_(self) -> None:
        self._others = None

    def is_unbroken(self) -> bool:
        """Whether nobody else has connected since we opened the file."""
        with suppress(duckdb.Error, OSError):
            return self._others is not None and self._others == self._count_others()
        return False

    def save(self) -> None:
        """Seals what we have written, just before the file closes. A failure only costs sums."""
        with suppress(duckdb.Error, OSError):
            is_written = self._has_log() or _headers(self._path) != self._headers
            if self.tables and is_written and self.is_unbroken():
                mark = f"INSERT INTO _dq.settings VALUES ('seal', '{uuid.uuid4().hex}')"
                self._connection.execute(f"BEGIN; DELETE {_MARK}; {mark}; COMMIT; CHECKPOINT")
                state = self._state()
                if self.is_unbroken():
                    seal_path(self._path).write_text(json.dumps([state, sorted(self.tables)]))

    def _count_others(self) -> int:
        """The connections so far that were neither ours nor a checkpoint's, plus some constant."""
        with self.cursor() as cursor:
            [(number,)] = cursor.execute("SELECT current_connection_id()").fetchall()
        checkpoints = max(_CHECKPOINT_COUNTS.unpack_from(_headers(self._path)))
        return int(number - self._cursors - checkpoints)

    def _state(self) -> str:
        marks = self._connection.execute(f"SELECT value {_MARK}").fetchall()
        return hashlib.sha256(_headers(self._path) + repr(marks).encode()).hexdigest()

    def _has_log(self) -> bool:
        logs = (Path(f"{self._path}.wal{suffix}") for suffix in ("", ".checkpoint", ".recovery"))
        return any(log.exists() for log in logs)


def _headers(path: Path) -> bytes:
    """Reads through DuckDB's own descriptor, since closing another would drop its lock.

    Raises `OSError` where descriptors cannot be listed, as on Windows.
    """
    wanted = path.stat()
    for descriptor in (int(each.name) for each in Path("/dev/fd").iterdir()):
        with suppress(OSError):  # it is closed by now
            is_it = os.path.samestat(os.fstat(descriptor), wanted)
            if is_it and len(headers := os.pread(descriptor, _HEADERS, 0)) == _HEADERS:
                return headers
    raise FileNotFoundError(path)
