"""DuckDB as a source."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import duckdb

from dq_assets.batches.columns import ColumnBatch, convert
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import DigestingReader, Value, in_utc, not_atomic, require_file
from dq_assets.engines.duckdb.file import duck_file
from dq_assets.engines.duckdb.session import (
    DuckSession,
    arrow_stream,
    connect,
    first_line,
    is_locked,
    out_of_memory,
)
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column

_READ_AS_IS = {
    **{name: name for name in ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT", "DOUBLE")},
    **dict.fromkeys(("TINYINT", "UTINYINT"), "SMALLINT"),
    **dict.fromkeys(("USMALLINT", "UINTEGER"), "BIGINT"),
    "FLOAT": "REAL",
    "VARCHAR": "TEXT",
    "BLOB": "BLOB",
}
# Arrow has no infinite dates and no 128-bit integers, so these travel as text.
_READ_AS_TEXT = {
    **{name: name for name in ("UUID", "DATE", "TIME")},
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "BIGNUM"), "DECIMAL(38,0)"),
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
}
_ABOUT_NAMES = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
_NESTED = re.compile(r"(STRUCT|TUPLE|MAP|UNION)\(.*|JSON|VARIANT|.*\]", re.DOTALL)


class DuckReader(DigestingReader):
    digest_version = f"duckdb {duckdb.__version__} 2"  # its hash may change with any release
    driver_errors = (duckdb.Error, OSError)
    _connection: duckdb.DuckDBPyConnection | None = None

    def begin(self, closed_at: datetime | None) -> None:
        path = require_file(self.source)
        self._connection = connect(path, True, self.source.memory_limit)
        self._execute(f"SET TimeZone = '{self.source.zone.key}'")
        self._connection.execute("SET file_search_path = $1", [str(path.parent)])
        self._execute("BEGIN TRANSACTION READ ONLY")

    def interrupt(self) -> None:
        if self._connection is not None:
            self._connection.interrupt()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        name, message = self.source.name, first_line(error)
        if isinstance(error, duckdb.OutOfMemoryException):
            return out_of_memory(error)
        if is_locked(error):
            return SourceUnavailableError(
                f"cannot read the source {name}: {message}", "The next run catches up."
            )
        if self._connection is None:
            return SourceRefusedError(f"cannot open the source {name}: {message}", "Check its URL.")
        refusal = QueryError(f"the source says: {message}")
        refusal.quotes_rows = not isinstance(error, _ABOUT_NAMES)  # it samples files that it binds
        return refusal

    def describe(self, query: str) -> list[Column]:
        try:
            found = self._execute(f"SELECT * FROM (\n{query}\n) LIMIT 0").description
        except _ABOUT_NAMES:
            self._execute("ROLLBACK; BEGIN TRANSACTION READ ONLY")  # no rows have been read yet
            raise
        return [_column(name, str(type_)) for name, type_, *_ in found]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        assert self._connection is not None
        for batch in arrow_stream(
            self._connection, sql, 32_768 if {"TEXT", "BLOB"} & {*types} else 262_144
        ):
            yield [convert(array, type_) for array, type_ in zip(batch.columns, types, strict=True)]

    def select(self, column: Column, ref: str) -> str:
        if column.type == "TIMESTAMPTZ":
            return in_utc(ref)
        as_is = column.source_type in _READ_AS_IS or column.source_type.startswith("DECIMAL")
        return ref if as_is else f"CAST({ref} AS TEXT)"

    def slot(self, column: Column, ref: str) -> str:
        if column.type in ("REAL", "DOUBLE"):
            ref = f"({ref} + 0)"  # 0 and -0 are one key
        number = f"CAST({ref} AS BIGINT)" if column.is_integer else _md5(ref)
        return f"CASE WHEN {ref} IS NULL THEN {NULL_KEY_HASH} ELSE {number} END"

    def digest(self, slot: str, value: Value | None) -> str:
        if value is None:
            return _hash(slot)
        # hash(a, b) only XORs its parts, so it is hashed once more.
        column, _, ref = value
        digest = _hash(f"hash({slot}, {ref if column.is_integer else _md5(ref)})")
        return f"CASE WHEN {ref} IS NOT NULL THEN {digest} END"

    def among(self, number: str, values: Sequence[Any]) -> str:
        return f"{number} IN (SELECT unnest('[{','.join(map(str, values))}]'::BIGINT[]))"

    def _execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        assert self._connection is not None
        return self._connection.execute(sql)


class OwnDuckReader(DuckReader):
    """The warehouse as a source. It shares the process's one handle on the file."""

    def begin(self, closed_at: datetime | None) -> None:
        file, self._lease = duck_file(self.source.address.path), ExitStack()
        if file.exists():
            self._connection = self._lease.enter_context(file.shared(True, file.lock_timeout))
        else:
            self._connection = self._lease.enter_context(duckdb.connect())
        session = DuckSession(self._connection)
        session.stand_in(self.source.own_tables or {})
        session.run(f"SET TimeZone = '{self.source.zone.key}'; BEGIN TRANSACTION READ ONLY")

    def close(self) -> None:
        self._lease.close()


def _md5(ref: str) -> str:
    # DuckDB's own hash gives texts that differ only in their eighth bytes one of just 256 values.
    return f"CAST(md5_number(encode(CAST({ref} AS TEXT))) >> 65 AS BIGINT)"


def _hash(number: str) -> str:
    return f"CAST(hash({number}) >> 1 AS BIGINT)"


def _column(name: str, source_type: str) -> Column:
    if _NESTED.fullmatch(source_type):
        raise not_atomic(name, source_type)
    if source_type.startswith("DECIMAL"):
        return Column(name, source_type.replace(" ", ""), source_type)
    return Column(name, (_READ_AS_IS | _READ_AS_TEXT).get(source_type, "TEXT"), source_type)
