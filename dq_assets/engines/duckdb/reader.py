"""DuckDB as a source."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import duckdb

from dq_assets.batches.columns import ColumnBatch, convert
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import DigestingReader, ValueColumn, in_utc, require_file
from dq_assets.engines.duckdb.catalog import CATALOG
from dq_assets.engines.duckdb.documents import NESTED, document_text
from dq_assets.engines.duckdb.file import duck_file
from dq_assets.engines.duckdb.session import (
    DuckSession,
    connect,
    first_line,
    hashed_parts,
    is_locked,
    out_of_memory,
)
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column, Source

_READ_AS_IS = {
    **{name: name for name in ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT", "DOUBLE")},
    **dict.fromkeys(("TINYINT", "UTINYINT"), "SMALLINT"),
    **dict.fromkeys(("USMALLINT", "UINTEGER"), "BIGINT"),
    "FLOAT": "REAL",
    "VARCHAR": "TEXT",
    "BLOB": "BLOB",
}
_HUGE_INTEGERS = ("HUGEINT", "UHUGEINT", "BIGNUM")
# Arrow has no infinite dates and no 128-bit integers, so these travel as text.
_READ_AS_TEXT = {
    **{name: name for name in ("UUID", "DATE", "TIME")},
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    **dict.fromkeys(_HUGE_INTEGERS, "DECIMAL(38,0)"),
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
}
_UNKNOWN_NAME = re.compile(
    r"(\w+ Error: )?(Referenced column|Table with name|Table .* does not have a column"
    r"|Column .* referenced that exists in the SELECT clause)"
)
_NAME_ERRORS = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


class DuckReader(DigestingReader):
    digest_version = f"duckdb {duckdb.__version__} 2"  # its hash may change with any release
    driver_errors = (duckdb.Error, OSError)
    catalog = CATALOG

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._described: dict[str, Any] = {}  # the driver's types, by their names

    def begin(self, closed_at: datetime | None) -> None:
        path = require_file(self.source)
        self.connection = connect(path, True, self.source.memory_limit)
        self.connection.execute("SET file_search_path = $1", [str(path.parent)])
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        self.connection.execute("SET TimeZone = $1", [self.source.zone.key])
        self.connection.execute("BEGIN TRANSACTION READ ONLY")

    def interrupt(self) -> None:
        if self.connection is not None:
            self.connection.interrupt()

    def explain(self, error: Exception) -> DqError:
        name, message = self.source.name, first_line(error)
        if isinstance(error, duckdb.OutOfMemoryException):
            return out_of_memory(error)
        if is_locked(error):
            return SourceUnavailableError(
                f"cannot read the source {name}: {message}", "The next run catches up."
            )
        if self.connection is None:
            return SourceRefusedError(
                f"cannot open the source {name}: {message}", "Check the source's URL."
            )
        refusal = QueryError(f"the source says: {message}")
        refusal.quotes_rows = not isinstance(error, _NAME_ERRORS)  # binding samples files
        refusal.is_unknown_name = bool(_UNKNOWN_NAME.match(message))
        return refusal

    def describe(self, query: str) -> list[Column]:
        try:
            fields = self.connection.execute(f"SELECT * FROM (\n{query}\n) LIMIT 0").description
        except _NAME_ERRORS:
            # The error aborted the transaction, in which no rows had been read yet.
            self.connection.execute("ROLLBACK; BEGIN TRANSACTION READ ONLY")
            raise
        self._described |= {str(type_): type_ for _, type_, *_ in fields}
        return [_column(name, type_) for name, type_, *_ in fields]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        batch_rows = 32_768 if "TEXT" in types or "BLOB" in types else 262_144
        if "JSON" in types:
            batch_rows = 4096
        for batch in self.connection.sql(sql).to_arrow_reader(batch_rows):
            yield [convert(array, type_) for array, type_ in zip(batch.columns, types, strict=True)]

    def select(self, column: Column, ref: str) -> str:
        if column.type == "TIMESTAMPTZ":
            return in_utc(ref)
        if column.type == "JSON":
            return document_text(ref, self._described[column.source_type])
        as_is = column.source_type in _READ_AS_IS or column.source_type.startswith("DECIMAL")
        return ref if as_is else f"CAST({ref} AS TEXT)"

    def key_hash(self, column: Column, ref: str) -> str:
        if column.type in ("REAL", "DOUBLE"):
            # 0 and -0 are one key, and so are NaN and -NaN.
            ref = f"(CASE WHEN isnan({ref}) THEN abs({ref}) ELSE {ref} + 0 END)"
        number = f"CAST({ref} AS BIGINT)" if column.is_integer else _md5(ref)
        return f"CASE WHEN {ref} IS NULL THEN {NULL_KEY_HASH} ELSE {number} END"

    def digest(self, key_hash: str, value: ValueColumn | None) -> str:
        if value is None:
            return _hash(key_hash)
        # hash(a, b) only XORs its parts, so it is hashed once more.
        column, _, ref = value
        digest = _hash(f"hash({key_hash}, {ref if column.is_integer else _md5(ref)})")
        return f"CASE WHEN {ref} IS NOT NULL THEN {digest} END"

    def row_digest(self, key_hash: str, values: Sequence[ValueColumn]) -> str:
        return _hash(f"hash({', '.join([key_hash, *map(_digest_parts, values)])})")

    def is_in(self, number: str, values: Sequence[int]) -> str:
        return f"{number} IN (SELECT unnest('[{','.join(map(str, values))}]'::BIGINT[]))"


class DuckWarehouseReader(DuckReader):
    """The warehouse as a source. It shares the process's one handle on the file."""

    def begin(self, closed_at: datetime | None) -> None:
        file, self._stack = duck_file(self.source.address.path), ExitStack()
        if file.exists():
            self.connection = self._stack.enter_context(file.shared(True, file.lock_timeout))
        else:
            self.connection = self._stack.enter_context(duckdb.connect())
        DuckSession(self.connection).create_missing_as_empty(self.source.intake_tables or {})
        self._take_snapshot()

    def close(self) -> None:
        self._stack.close()


def _md5(ref: str) -> str:
    # Not DuckDB's `hash`, in which texts that differ only in every eighth byte often collide.
    return f"CAST(md5_number(encode(CAST({ref} AS TEXT))) >> 65 AS BIGINT)"


def _hash(number: str) -> str:
    return f"CAST(hash({number}) >> 1 AS BIGINT)"


def _digest_parts(value: ValueColumn) -> str:
    """SQL for what to hash for a value. Most types need no cast to text, which is slow."""
    column, ref, selected = value
    if column.type in ("REAL", "DOUBLE"):
        return f"{ref}, signbit({ref})"  # 0 and -0 hash alike
    if column.type in ("TEXT", "JSON") or column.source_type in _HUGE_INTEGERS:
        return hashed_parts(f"encode({selected})", "BLOB")  # bytes have no collation
    return hashed_parts(ref, column.type)


def _column(name: str, type_: Any) -> Column:
    source_type = str(type_)
    if type_.id in NESTED or source_type in ("JSON", "VARIANT"):
        return Column(name, "JSON", source_type)
    if source_type.startswith("DECIMAL"):
        return Column(name, source_type.replace(" ", ""), source_type)
    return Column(name, (_READ_AS_IS | _READ_AS_TEXT).get(source_type, "TEXT"), source_type)
