"""The warehouse's SQL that is PostgreSQL's own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import adbc_driver_manager
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from dq_assets import queries
from dq_assets.db.pgwire import (
    read_batches,
    server_message,
)
from dq_assets.db.session import Session
from dq_assets.errors import (
    ConfigError,
    UsageError,
)

ERRORS = (adbc_driver_manager.Error, OSError)
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_GRANTS = """
SELECT format('GRANT %s ON %s TO %s%s', privilege_type, c.oid::regclass,
              CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
              CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM pg_class c, aclexplode(relacl) WHERE c.oid = to_regclass($1) AND grantee <> relowner
"""


class PgSession(Session):
    own_types: ClassVar[dict[str, str]] = {
        **{name: name.lower() for name in ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL")},
        **{name: name.lower() for name in ("TEXT", "UUID", "DATE", "JSON")},
        "UBIGINT": "numeric(20,0)",
        "DOUBLE": "double precision",
        "BLOB": "bytea",
        "TIME": "time without time zone",
        "TIMESTAMP": "timestamp without time zone",
        "TIMESTAMPTZ": "timestamp with time zone",
    }

    def __init__(self, connection: dbapi.Connection) -> None:
        self.connection = connection
        self._staged: dict[str, object] = {}

    def own_type(self, type_name: str) -> str:
        return super().own_type(type_name).replace("DECIMAL", "numeric")

    def own_name(self, name: str) -> str:
        return name.encode()[:63].decode(errors="ignore")

    def begin(self, locks: Sequence[str] | None = None) -> None:
        self.run(
            "BEGIN ISOLATION LEVEL " + ("REPEATABLE READ" if locks is None else "READ COMMITTED")
        )
        for name in sorted(locks or ()):
            self.lock(name)

    def lock(self, name: str) -> None:
        self.rows(f"SELECT 1 FROM pg_advisory_xact_lock({_lock_number(name)})")

    def try_lock(self, name: str) -> bool:
        return bool(self.rows(f"SELECT pg_try_advisory_lock({_lock_number(name)})")[0][0])

    def index(self, table: str, column: str) -> None:
        self.run(f"CREATE INDEX ON {table} ({column}); ANALYZE {table}")

    def clear(self, table: str) -> bool:
        # Grants and users' views stay, and readers see the old rows until we commit.
        self.run(f"DELETE FROM {table}")
        return True

    @contextmanager
    def keeping_grants(self, *names: str) -> Iterator[None]:
        grants = {name: self.rows(_GRANTS, self.quote(name)) for name in names}
        yield
        for name, statements in grants.items():
            for (statement,) in statements if self.has_table(name) else ():
                self.run(statement)

    def run(self, sql: str, *values: object) -> None:
        with self.connection.cursor() as cursor:
            for statement in re.findall(rf"""(?:{_QUOTED}|[^;'"]+)+""", sql):
                if statement.strip():
                    cursor.adbc_statement.set_sql_query(_filled(statement, values))
                    cursor.adbc_statement.execute_update()

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        batches = self.batches(_filled(sql, values))
        return [
            row for b in batches for row in zip(*(c.to_pylist() for c in b.columns), strict=True)
        ]

    def batches(self, sql: str, rows: int = 65_536) -> Iterator[pa.RecordBatch]:
        with self.connection.cursor() as cursor:
            for batch in read_batches(cursor, sql):
                yield pa.record_batch(
                    list(map(_plain, batch.schema, batch.columns)), batch.schema.names
                )

    def stage(self, name: str, rows: Any) -> None:
        if self._staged.get(name) is rows:
            return
        self.run(f"DROP TABLE IF EXISTS pg_temp.{name} CASCADE")
        # ADBC has no unsigned numbers.
        fields = [
            f.with_type(pa.decimal128(20)) if f.type == pa.uint64() else f for f in rows.schema
        ]
        reader = pa.RecordBatchReader.from_stream(rows).cast(pa.schema(fields))
        with self.connection.cursor() as cursor:
            count = cursor.adbc_ingest(name, reader, temporary=True)
        self._staged[name] = rows
        if count > 1000:
            self.run(f"ANALYZE {name}")

    def table_names(self) -> set[str]:
        found = self.rows(
            "SELECT lower(relname::text) FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') "
            "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
        )
        return {name for (name,) in found}

    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        found = self.rows(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            table,
        )
        return [(name, type_) for name, type_ in found] or None

    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        back = f"CAST(CAST({column} AS {wanted}) AS {stored})::text"
        try:
            return not self.rows(f"SELECT 1 FROM {table} WHERE {back} <> {column}::text LIMIT 1")
        except (adbc_driver_manager.DataError, adbc_driver_manager.ProgrammingError):
            return False  # which ends the transaction, as our refusal will

    def row_hash(self, types: Mapping[str, str]) -> str:
        digest = "0"
        for column in types:
            digest = f"""hashtextextended(coalesce({column}::text, '') COLLATE "C", {digest})"""
        return f"({digest} >> 1)"

    @contextmanager
    def select(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        try:
            query = f"SELECT * FROM (\n{queries.single_select(sql, 'postgres')}\n) AS q"
            self.run("BEGIN READ ONLY")
            with self.connection.cursor() as cursor:
                cursor.execute(query)
                result = cursor.fetch_arrow_table().combine_chunks()
        except ConfigError as error:
            raise UsageError(error.cause, "Write a SELECT.") from None
        except ERRORS as error:
            raise UsageError(server_message(error), "Mend the query.") from None
        columns = [
            _plain(f, c.combine_chunks())
            for f, c in zip(result.schema, result.columns, strict=True)
        ]
        yield pa.table(columns, result.schema.names).to_reader()


def _lock_number(name: str) -> str:
    return f"hashtextextended({_literal(f'dq-assets {name}')}, 0)"


def _filled(sql: str, values: Sequence[object]) -> str:
    """ADBC types a parameter by its value and not by its place, so values go in as literals."""
    if not values:
        return sql
    return re.sub(
        rf"{_QUOTED}|\$(\d+)", lambda m: _literal(values[int(m[1]) - 1]) if m[1] else m[0], sql
    )


def _literal(value: object) -> str:
    if value is None or isinstance(value, int | float):
        return "NULL" if value is None else repr(value)
    text = value.isoformat() if isinstance(value, date) else str(value)
    return "'" + text.replace("'", "''").replace("\0", r"\x00") + "'"


def _plain(field: pa.Field, array: pa.Array) -> pa.Array:
    """ADBC gives numbers as text, and uuids as bytes."""
    source_type = (field.metadata or {}).get(b"POSTGRESQL:type")
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if source_type == b"uuid":
        return pa.array([v and str(UUID(bytes=v)) for v in array.to_pylist()], pa.string())
    if source_type == b"numeric":
        with suppress(pa.ArrowInvalid, TypeError):  # NaN, and more than 76 digits
            numbers = [text and Decimal(text) for text in array.to_pylist()]
            return pa.array(numbers, None if array.null_count < len(array) else pa.decimal128(1))
    return array
