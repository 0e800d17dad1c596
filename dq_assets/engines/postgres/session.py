"""The warehouse SQL that is specific to PostgreSQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ClassVar

import psycopg
import pyarrow as pa
from psycopg.adapt import Transformer
from psycopg.pq import Format, TransactionStatus

from dq_assets import queries
from dq_assets.batches.columns import OPEN_DECIMAL, arrow_type, convert
from dq_assets.engines.postgres import seal, views
from dq_assets.engines.postgres.columns import ResultColumn, column_of, describe
from dq_assets.engines.postgres.connection import Connection, execute, server_message, set_local
from dq_assets.engines.postgres.copy import PARSED_ON_READING, copy_in, copy_out
from dq_assets.engines.session import Session
from dq_assets.errors import ConfigError, SetupError, UsageError
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum

_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": 3,
    "bytea_output": "hex",
    "jit": "off",
    "standard_conforming_strings": "on",
    "client_min_messages": "error",
    "idle_in_transaction_session_timeout": 0,  # an open transaction is how we hold a lock
    "random_page_cost": 1.1,
    "work_mem": "128MB",  # NOT IN turns quadratic once its list no longer fits
    "hash_mem_multiplier": 32,
}
_LOCK_NUMBER = "hashtextextended('dq-assets ' || $1, 0)"
_IN_CURRENT_SCHEMA = (
    "relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
)
_MISSING_GRANTS = """
SELECT format('GRANT %s TO %I', what, current_user) FROM (VALUES
    (format('CREATE ON DATABASE %I', current_database()),
     to_regnamespace('_dq') IS NOT NULL OR has_database_privilege(current_database(), 'CREATE')),
    (format('TEMPORARY ON DATABASE %I', current_database()),
     has_database_privilege(current_database(), 'TEMPORARY')),
    (format('USAGE, CREATE ON SCHEMA %I', coalesce(current_schema(), 'public')),
     has_schema_privilege(current_schema(), 'CREATE'))
) AS needed(what, is_held) WHERE is_held IS NOT TRUE
"""


class PgSession(Session):
    """Every statement is in a transaction, which carries our settings, locks and working tables."""

    native_types: ClassVar[dict[str, str]] = {
        **{name: name.lower() for name in ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL")},
        **{name: name.lower() for name in ("TEXT", "UUID", "DATE", "JSON")},
        "UBIGINT": "numeric(20,0)",
        "DOUBLE": "double precision",
        "BLOB": "bytea",
        "TEXT[]": "text[]",
        "TIME": "time without time zone",
        "TIMESTAMP": "timestamp without time zone",
        "TIMESTAMPTZ": "timestamp with time zone",
    }

    def __init__(self, connection: Connection, lock_timeout: float) -> None:
        self.connection = connection
        self._settings = {**_SETTINGS, "lock_timeout": max(int(lock_timeout * 1000), 1000)}
        self._staged: dict[str, object] = {}

    def native_type(self, type_name: str) -> str:
        return super().native_type(type_name).replace("DECIMAL", "numeric")

    def common_type(self, native_type: str) -> str:
        return super().common_type(native_type.replace("numeric", "DECIMAL"))

    def stored_type(self, column: Column) -> str:
        # A bare `numeric` takes a wider scale without being dropped from under users' views.
        return "numeric" if column.is_scale_open else super().stored_type(column)

    def native_name(self, name: str) -> str:
        return name.encode()[:63].decode(errors="ignore")

    def begin(self, locks: Sequence[str] | None = None) -> None:
        level = "REPEATABLE READ" if locks is None else "READ COMMITTED"
        earlier = "" if self._is_idle else "ROLLBACK;"  # an open transaction has only read
        start = f"{earlier} BEGIN ISOLATION LEVEL {level}; {set_local(self._settings)}"
        execute(self.connection, start)
        self._staged.clear()
        for name in sorted(locks or ()):
            self.lock(name)

    def commit(self) -> None:
        if not self._is_idle:
            self.run("DISCARD TEMP; COMMIT")

    def release(self) -> bool:
        """Rolls back, and returns whether the connection can be reused. If not, it is closed."""
        with suppress(psycopg.Error):
            if self.connection.info.transaction_status != TransactionStatus.ACTIVE:
                self.connection.rollback()
        if not self._is_idle:
            self.connection.close()
        return not self.connection.closed

    def lock(self, name: str) -> None:
        self.run(f"SELECT pg_advisory_xact_lock({_LOCK_NUMBER})", name)

    def try_lock(self, name: str) -> bool:
        # No parameter: a statement with one keeps its snapshot open, which would block vacuum.
        number = _LOCK_NUMBER.replace("$1", psycopg.sql.quote(name, self.connection))
        return bool(self.rows(f"SELECT pg_try_advisory_xact_lock({number})")[0][0])

    def lock_table(self, table: str) -> None:
        if self.columns_of(table):
            self.run(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")

    def check_rights(self) -> None:
        if missing := [grant for (grant,) in self.rows(_MISSING_GRANTS)]:
            raise SetupError(
                "the warehouse's user lacks the right to create tables.",
                f"Have the database's owner run: {'; '.join(missing)}.",
            )

    def limit_statements(self, seconds: float) -> None:
        self.run(set_local({"statement_timeout": int(seconds * 1000)}))

    def index(self, table: str, column: str) -> None:
        self.run(f"CREATE INDEX ON {table} ({column}); ANALYZE {table}")

    def clear(self, table: str) -> bool:
        # Grants and users' views stay, and readers see the old rows until we commit.
        self.run(f"DELETE FROM {table}")
        return True

    def recreating(self, *names: str) -> AbstractContextManager[None]:
        return views.recreating(self, names)

    def extend_view(self, name: str, query: str) -> bool:
        return views.extend(self, name, query)

    def is_view_of(self, view: str, query: str) -> bool:
        return views.is_view_of(self, view, query)

    def columns_in_use(self, view: str) -> dict[str, str]:
        return views.columns_in_use(self, view)

    def check_replacing(self, names: Sequence[str], old: Column, new: Column) -> None:
        views.check_replacing(self, names, old, new)

    def check_retyping(self, table: str, column: Column) -> None:
        views.check_retyping(self, table, column)

    def run(self, sql: str, *values: object) -> None:
        self.rows(sql, *values)

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        storable = (v.replace("\0", r"\x00") if isinstance(v, str) else v for v in values)
        return execute(self._in_transaction, sql, *storable)

    def batches(self, sql: str, rows: int = 65_536) -> Iterator[pa.RecordBatch]:
        columns = describe(self._in_transaction, sql)
        types = [_type_of(column) or "TEXT" for column in columns]
        for batch in copy_out(self.connection, sql, types):
            arrays = list(map(self._parse_untyped, columns, (column.values for column in batch)))
            yield from pa.table(arrays, [column.name for column in columns]).to_batches(rows)

    def stage(self, name: str, rows: Any) -> None:
        connection = self._in_transaction
        if self._staged.get(name) is rows:
            return
        self.run(f"DROP TABLE IF EXISTS pg_temp.{name} CASCADE")
        if copy_in(connection, name, pa.RecordBatchReader.from_stream(rows)) > 1000:
            self.run(f"ANALYZE {name}")
        self._staged[name] = rows

    def table_names(self, among: Collection[str] | None = None) -> set[str]:
        names = self.rows(
            "SELECT lower(relname::text) FROM pg_class "
            f"WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {_IN_CURRENT_SCHEMA} "
            f"AND {self._is_among('relname::text', among)}"
        )
        return {name for (name,) in names}

    def own_tables(self, among: Collection[str] | None = None) -> set[str]:
        chosen = f"schemaname = '_dq' AND {self._is_among('tablename::text', among)}"
        names = self.rows(f"SELECT tablename::text FROM pg_tables WHERE {chosen}")
        return {name for (name,) in names}

    def view_fingerprints(self, among: Collection[str] | None = None) -> dict[str, str]:
        views = self.rows(
            "SELECT lower(relname::text), md5(ev_action::text) FROM pg_class c "
            f"JOIN pg_rewrite ON ev_class = c.oid AND ev_type = '1' "
            f"WHERE relkind = 'v' AND {_IN_CURRENT_SCHEMA} "
            f"AND {self._is_among('relname::text', among)}"
        )
        return dict(views)

    def view_queries(self) -> dict[str, str]:
        views = self.rows(
            "SELECT relname::text, pg_get_viewdef(c.oid) FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('v', 'm') "
            "AND nspname !~ '^(pg_|information_schema$|_dq$)'"
        )
        return {name: sql.rstrip("; ") for name, sql in views}

    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        columns = self.rows(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            table,
        )
        return columns or None

    def result_columns(self, query: str) -> list[tuple[str, str]] | None:
        return views.result_columns(self, query)

    def seal(self, table: str, checksum: Checksum) -> None:
        seal.write(self, table, checksum)

    def is_sealed(self, table: str, checksum: Checksum) -> bool:
        return seal.holds(self, table, checksum)

    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        back = f"CAST(CAST({column} AS {wanted}) AS {stored})::text"
        try:
            return not self.rows(f"SELECT 1 FROM {table} WHERE {back} <> {column}::text LIMIT 1")
        except (psycopg.DataError, psycopg.ProgrammingError):
            return False  # the transaction is aborted, and the caller raises anyway

    def row_hash(self, types: Mapping[str, str]) -> str:
        digest = "0"
        for column in types:
            seed = f"{digest} # ({column} IS NULL)::int"  # which tells NULL from any text
            digest = f"""hashtextextended(coalesce({column}::text, '') COLLATE "C", {seed})"""
        return f"({digest} >> 1)"

    @contextmanager
    def select(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        try:
            query = queries.single_select(sql, "postgres")
            self.run("SET TRANSACTION READ ONLY")
            columns = describe(self.connection, query)
            result = self._fetch_all(query, columns) if columns else []
        except ConfigError as error:
            raise UsageError(error.cause, "Write a SELECT.") from None
        except psycopg.Error as error:
            raise UsageError(server_message(error), "Fix the query.") from None
        self.connection.rollback()  # so that a slow caller holds no locks
        yield pa.table(result, [column.name for column in columns]).to_reader()

    def _fetch_all(self, query: str, columns: Sequence[ResultColumn]) -> list[pa.Array]:
        """Reads all columns. One stays text if Arrow cannot represent a value, like infinity."""
        types = [_type_of(column) or "TEXT" for column in columns]
        read_as = [type_ if type_ in PARSED_ON_READING else "TEXT" for type_ in types]
        batches = list(copy_out(self.connection, query, read_as))
        result = []
        for position, (column, type_) in enumerate(zip(columns, types, strict=True)):
            parts = [batch[position].values for batch in batches]
            array = pa.chunked_array(parts, arrow_type(read_as[position])).combine_chunks()
            with suppress(psycopg.DataError, pa.ArrowException, NotImplementedError, TypeError):
                typed = convert(array, type_)
                if not typed.unrepresentable:
                    array = self._parse_untyped(column, typed.values)
            result.append(array)
        return result

    def _parse_untyped(self, column: ResultColumn, values: pa.Array) -> pa.Array:
        """Has the driver parse the text of arrays, and of decimals with no stated scale."""
        if _type_of(column):
            return values
        load = Transformer(self.connection).get_loader(column.type_oid, Format.TEXT).load
        loaded = [text and load(text.encode()) for text in values.to_pylist()]
        is_texts = column.type_oid == psycopg.postgres.types["text"].array_oid
        return pa.array(loaded, pa.list_(pa.string()) if is_texts else None)

    @property
    def _is_idle(self) -> bool:
        return self.connection.info.transaction_status == TransactionStatus.IDLE

    @property
    def _in_transaction(self) -> Connection:
        if self._is_idle:
            self.begin(locks=())
        return self.connection


def _type_of(column: ResultColumn) -> str | None:
    """Our type for a column of a result. None for an array, or a decimal with no stated scale."""
    known = psycopg.postgres.types.get(column.type_oid)
    if known is None or known.name == "money":
        return "TEXT"
    type_ = column_of(column, known.name).type
    return None if column.type_oid == known.array_oid or type_ == OPEN_DECIMAL else type_
