"""SQLite as a source. Any column can hold any value, and there is no server to make digests."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from dq_assets import queries
from dq_assets.batches.columns import ColumnBatch, convert_objects
from dq_assets.engines.base import Reader, require_file, row_batches
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column

_AFFINITIES = (
    (("INT",), "BIGINT"),
    (("CHAR", "CLOB", "TEXT"), "TEXT"),
    (("REAL", "FLOA", "DOUB"), "DOUBLE"),
)
_UNSETTLED = "by its values"
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_UNUSABLE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_CORRUPT)
_LOCK_WAIT = 10.0
_YEAR = 366 * 86_400  # seconds
_FETCHING = threading.Lock()


class SqliteReader(Reader):
    digest_version = "local 1"
    driver_errors = (sqlite3.Error,)
    _connection: sqlite3.Connection | None = None

    def begin(self, closed_at: datetime | None) -> None:
        connection = self._connection = sqlite3.connect(
            f"{require_file(self.source).as_uri()}?mode=ro",
            uri=True,
            isolation_level=None,
            timeout=min(_LOCK_WAIT, self.source.timeout.total_seconds()),
        )
        # Text that is not UTF-8 must become a dead letter, and not stop the other rows.
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection.create_function("dq_epoch", 1, self._epoch, deterministic=True)
        connection.execute("BEGIN")
        connection.execute(
            "SELECT count(*) FROM sqlite_master"
        )  # the first read takes the snapshot

    def interrupt(self) -> None:
        if self._connection is not None:
            self._connection.interrupt()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        code, name = getattr(error, "sqlite_errorcode", 0) & 0xFF, self.source.name
        if code in _PASSING:
            return SourceUnavailableError(
                f"cannot read the source {name}: {error}.", "The next run catches up."
            )
        if code in _UNUSABLE:
            return SourceRefusedError(f"cannot open the source {name}: {error}.", "Check its URL.")
        return QueryError(f"the source says: {error}.")

    def own_text(self, query: str) -> str:
        return queries.with_strict_names(query)

    def describe(self, query: str) -> list[Column]:
        # Only a view reveals the declared types of a query's columns.
        self._execute(f"SELECT * FROM (\n{query}\n) LIMIT 0")
        self._execute(f"CREATE TEMP VIEW _dq_described AS\n{query}\n")
        found = self._execute("SELECT name, upper(type) FROM pragma_table_info('_dq_described')")
        columns = [Column(name, _affinity(type_), type_) for name, type_ in found.fetchall()]
        self._execute("DROP VIEW temp._dq_described")
        return columns

    def settle(self, query: str, columns: list[Column]) -> list[Column]:
        names = ", ".join(f"c{position}" for position in range(len(columns)))
        settled = list(columns)
        for position, column in enumerate(columns):
            if column.type == _UNSETTLED:
                census = self._execute(
                    f"WITH _dq_query({names}) AS (\n{query}\n) "
                    f"SELECT typeof(c{position}), count(*) FROM _dq_query GROUP BY 1"
                )
                settled[position] = replace(column, type=_commonest(column, dict(census)))
        return settled

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        with _turn():
            batches = row_batches(self._execute(sql), convert_objects, types)
        while True:
            with _turn():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def stamped(self, stamp: Column, start: datetime, end: datetime | None) -> str:
        # The first test can use an index, and leaves few rows for the exact one in Python.
        first, last = int(start.timestamp()), int(end.timestamp()) if end else 9_999_999_999
        first_day = f"{start - timedelta(days=1):%Y-%m-%d}"
        last_day = f"{end + timedelta(days=2):%Y-%m-%d}" if end else "9999-12-31"
        # In a column of text, every date would lie below 9999999999.
        near = min(last, int(time.time()) + _YEAR)
        is_epoch = f"stamp BETWEEN {first} AND {near} AND NOT instr(stamp, '-')"
        return (
            f"(stamp BETWEEN '{first_day}' AND '{last_day}' OR {is_epoch}) "
            f"AND dq_epoch(stamp) BETWEEN {first} AND {last - 1}"
        )

    def _epoch(self, stamp: object) -> float | None:
        """Whole seconds. SQLite's own functions round 23:59:59.9999 into the next day."""
        try:
            if not isinstance(stamp, str) or "-" not in stamp:
                return float(str(stamp)) // 1
            instant = datetime.fromisoformat(stamp.strip()).replace(microsecond=0)
        except ValueError:
            return None
        return instant.replace(tzinfo=instant.tzinfo or self.source.zone).timestamp()

    def _execute(self, sql: str) -> sqlite3.Cursor:
        assert self._connection is not None
        return self._connection.execute(sql)


@contextmanager
def _turn() -> Iterator[None]:
    """The driver drops Python's lock at every row, and two threads that do so crawl.

    A slow query keeps the others waiting for only a moment.
    """
    is_ours = _FETCHING.acquire(timeout=0.5)
    try:
        yield
    finally:
        if is_ours:
            _FETCHING.release()


def _affinity(declared: str) -> str:
    matches = (type_ for marks, type_ in _AFFINITIES if any(mark in declared for mark in marks))
    return next(matches, _UNSETTLED)


def _commonest(column: Column, census: dict[str, int]) -> str:
    """The type that holds most of a column's values. The others become dead letters."""
    has_fractions = "real" in census or "," in column.source_type
    number = "DOUBLE" if has_fractions else "BIGINT"
    if column.source_type.startswith(("NUM", "DEC")) and census.keys() & {"integer", "real"}:
        return number
    counts = {
        "TEXT": census.get("text", 0),
        number: census.get("integer", 0) + census.get("real", 0),
        "BLOB": census.get("blob", 0),
    }
    return max(counts, key=lambda type_: counts[type_])
