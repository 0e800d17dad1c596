"""SQLite as a source. Any column can hold any value, and there is no server to compute digests."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sqlglot.tokenizer_core import TokenType

from dq_assets import queries
from dq_assets.batches.columns import ColumnBatch
from dq_assets.engines.base import Reader, require_file, row_batches
from dq_assets.engines.sqlite.catalog import CATALOG
from dq_assets.engines.sqlite.columns import (
    UNKNOWN_TYPE,
    affinity,
    candidates,
    choose_type,
    convert_values,
    form_of,
    most_common_type,
)
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column

_TRANSIENT = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_UNUSABLE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_CORRUPT)
_READS_JSONB = sqlite3.sqlite_version_info >= (3, 45)
_LOCK_WAIT = 10.0
_YEAR = 366 * 86_400  # seconds
_FETCHING = threading.Lock()


class SqliteReader(Reader):
    digest_version = "local 1"
    driver_errors = (sqlite3.Error,)
    catalog = CATALOG

    def begin(self, closed_at: datetime | None) -> None:
        connection = self.connection = sqlite3.connect(
            f"{require_file(self.source).as_uri()}?mode=ro",
            uri=True,
            isolation_level=None,
            timeout=min(_LOCK_WAIT, self.source.timeout.total_seconds()),
        )
        # Text that is not UTF-8 must become a dead letter, and not stop the other rows.
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection.create_function("dq_epoch", 1, self._epoch, deterministic=True)
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master")  # a read takes the snapshot

    def interrupt(self) -> None:
        if self.connection is not None:
            self.connection.interrupt()

    def explain(self, error: Exception) -> DqError:
        code, name = getattr(error, "sqlite_errorcode", 0) & 0xFF, self.source.name
        if code in _TRANSIENT:
            return SourceUnavailableError(
                f"cannot read the source {name}: {error}.", "The next run catches up."
            )
        if code in _UNUSABLE:
            return SourceRefusedError(
                f"cannot open the source {name}: {error}.", "Check the source's URL."
            )
        refusal = QueryError(f"the source says: {error}.")
        refusal.is_unknown_name = str(error).startswith(("no such column", "no such table"))
        return refusal

    def prepare_query(self, query: str) -> str:
        """Rewrites "name" as `name`, since SQLite takes an unknown "name" for a string."""
        for token in reversed(queries.tokenize(query, "sqlite")):
            if token.token_type is TokenType.IDENTIFIER and query[token.start] == '"':
                name = token.text.replace("`", "``")
                query = f"{query[: token.start]}`{name}`{query[token.end + 1 :]}"
        return query

    def describe(self, query: str) -> list[Column]:
        # Only a view reveals the declared types of a query's columns.
        self.connection.execute(f"SELECT * FROM (\n{query}\n) LIMIT 0")
        self.connection.execute(f"CREATE TEMP VIEW _dq_described AS\n{query}\n")
        declared = "SELECT name, upper(type) FROM pragma_table_info('_dq_described')"
        rows = self.connection.execute(declared).fetchall()
        self.connection.execute("DROP VIEW temp._dq_described")
        return [Column(name, affinity(type_), type_) for name, type_ in rows]

    def table_types(self, query: str, columns: list[Column]) -> list[Column]:
        return [
            replace(c, type="JSON") if c.source_type in ("JSON", "JSONB") else c for c in columns
        ]

    def infer_types(
        self, query: str, columns: list[Column], is_table: bool, known: Sequence[Column] = ()
    ) -> list[Column]:
        names = ", ".join(f"c{position}" for position in range(len(columns)))
        known_types = {(column.name, column.source_type): column.type for column in known}

        def count_by(expression: str) -> dict[str, int]:
            select = f"SELECT {expression}, count(*) FROM _dq_query GROUP BY 1"
            return dict(
                self.connection.execute(f"WITH _dq_query({names}) AS (\n{query}\n) {select}")
            )

        def type_of(column: Column, ref: str) -> str:
            if column.type != UNKNOWN_TYPE:
                return column.type
            if not (is_table and candidates(column)):
                return most_common_type(column, count_by(f"typeof({ref})"))
            known_type = known_types.get((column.name, column.source_type))
            return choose_type(column, count_by(form_of(ref)), known_type)

        return [replace(c, type=type_of(c, f"c{n}")) for n, c in enumerate(columns)]

    def select(self, column: Column, ref: str) -> str:
        if column.type == "JSON" and _READS_JSONB:
            is_jsonb = f"typeof({ref}) = 'blob' AND json_valid({ref}, 8)"
            return f"CASE WHEN {is_jsonb} THEN json({ref}) ELSE {ref} END"
        return ref

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        convert = partial(convert_values, zone=self.source.zone)
        with _fetch_lock():
            batches = row_batches(self.connection.execute(sql), convert, types)
        while True:
            with _fetch_lock():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def changed_between(self, column: Column, start: datetime, end: datetime | None) -> str:
        # The first test can use an index, and leaves few rows for the exact one in Python.
        first, last = int(start.timestamp()), int(end.timestamp()) if end else 9_999_999_999
        first_day = f"{start - timedelta(days=1):%Y-%m-%d}"
        last_day = f"{end + timedelta(days=2):%Y-%m-%d}" if end else "9999-12-31"
        # In a TEXT column every date sorts below 9999999999, so epoch seconds get a nearer limit.
        near = min(last, int(time.time()) + _YEAR)
        ref = "change_timestamp"
        is_epoch = f"{ref} BETWEEN {first} AND {near} AND NOT instr({ref}, '-')"
        return (
            f"({ref} BETWEEN '{first_day}' AND '{last_day}' OR {is_epoch}) "
            f"AND dq_epoch({ref}) BETWEEN {first} AND {last - 1}"
        )

    def _epoch(self, value: object) -> float | None:
        """Parses a time as epoch seconds. SQLite would round 23:59:59.9999 into the next day."""
        try:
            if not isinstance(value, str) or "-" not in value:
                return float(str(value)) // 1
            instant = datetime.fromisoformat(value.strip()).replace(microsecond=0)
        except ValueError:
            return None
        return instant.replace(tzinfo=instant.tzinfo or self.source.zone).timestamp()


@contextmanager
def _fetch_lock() -> Iterator[None]:
    """Lets one thread fetch at a time: sqlite3 releases the GIL at every row, so two would crawl.

    The timeout keeps one slow query from blocking the others.
    """
    is_acquired = _FETCHING.acquire(timeout=0.5)
    try:
        yield
    finally:
        if is_acquired:
            _FETCHING.release()
