"""PostgreSQL as a source."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import psycopg
import pyarrow as pa

from dq_assets import queries
from dq_assets.batches.columns import OPEN_DECIMAL, ColumnBatch, convert, decimal_type
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import (
    DigestingReader,
    Value,
    in_utc,
    not_atomic,
    refused,
    unreachable,
)
from dq_assets.engines.postgres import packs as pgpack
from dq_assets.engines.postgres.connection import (
    Connection,
    connect,
    execute,
    is_refusal,
    is_transient,
    server_message,
    set_local,
    sqlstate,
)
from dq_assets.engines.postgres.copy import ResultColumn, copy_out, describe
from dq_assets.errors import (
    DqError,
    QueryError,
    SourceTimeoutError,
    SourceUnavailableError,
    TransientError,
)
from dq_assets.model.elements import Column, Element
from dq_assets.model.identity import ServerIds

_READ_AS_IS = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "REAL",
    "float8": "DOUBLE",
    "text": "TEXT",
    "varchar": "TEXT",
    "bytea": "BLOB",
}
# These travel as text that is the same under any settings, and the client parses it.
_READ_AS_TEXT = {
    "bpchar": "TEXT",
    "numeric": OPEN_DECIMAL,
    "money": "DECIMAL(19,2)",
    "uuid": "UUID",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
}
_SESSION = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "jit_above_cost": "-1",  # until a scan is known to repay it
    "max_parallel_workers_per_gather": "0",  # so that `max_concurrent` bounds our load
    "random_page_cost": "1.1",  # so that a day's keys are looked up, and not scanned for
    "work_mem": "48MB",  # so that totals by bucket are not sorted on disk
}
_COMPILING = {
    "jit_above_cost": "100000",
    "jit_optimize_above_cost": "100000",
    "jit_inline_above_cost": "-1",
}
_MOST_COMPILED = 1500  # characters of a plan. Many partitions or a long CASE take seconds

_ABOUT_NAMES = ("0A", "3F", "42")  # classes of SQLSTATE
_BARE_COLUMN = re.compile(r'(?:[\w.]|"[^"]*")+')

_TYPES = """
SELECT oid, typname, typcategory IN ('A', 'C') OR typname IN ('json', 'jsonb', 'hstore', 'record')
FROM pg_type WHERE oid = ANY($1::oid[])
"""
_START = """
SELECT extract(epoch FROM now())::float8, pg_is_in_recovery(), setting::int
FROM pg_settings WHERE name = 'statement_timeout'
"""
# A clone shares all of its original's ids, so only the same running server is the same instance.
_IDS = """
SELECT system_identifier::text,
       concat_ws(' ', lineage, extract(epoch FROM pg_postmaster_start_time())),
       lineage, pg_is_in_recovery()
FROM pg_control_system(), pg_control_checkpoint(),
     concat_ws(' ', system_identifier, timeline_id, current_database()) AS lineage
"""
_SCHEMAS = """
SELECT relname::text, relnamespace::regnamespace::text FROM pg_class
WHERE relname = ANY($1::name[]) AND pg_table_is_visible(oid)
"""
# Each tells whether a standby has all that its primary had committed by $1. A standby's own
# receiver proves nothing, since the server that it streams from may be a standby that is cut off.
_HAS_REPLAYED = (
    "SELECT pg_last_xact_replay_timestamp() >= $1 AND NOT pg_is_wal_replay_paused()",
    """
    SELECT now() - replica_lag_in_msec * interval '1 ms' >= $1 FROM aurora_replica_status()
    WHERE server_id = aurora_db_instance_identifier()
      AND 'MASTER_SESSION_ID' IN (SELECT session_id FROM aurora_replica_status())
    """,
)
# A query reads tables as they are named, stored and joined now, and their rows as of its snapshot.
# Had a reload changed the former in between, we would see rows that the query never returned.
_LOCKED = """
SELECT array_agg(relation)::text FROM pg_locks
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
"""
_SHAPES = """
SELECT c.oid::regclass::text, concat_ws(' ', relname, nspname, relfilenode, relispartition,
    (SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid),
    (SELECT max(xmin::text) FROM pg_rewrite WHERE ev_class = c.oid),
    (SELECT sum(inhrelid::bigint) FROM pg_inherits WHERE inhparent = c.oid))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = ANY('{}') AND relkind NOT IN ('i', 'I') AND relpersistence <> 't'
"""


class PostgresReader(DigestingReader):
    digest_version = "postgres 2"
    fence = "OFFSET 0"
    driver_errors = (psycopg.Error, pa.ArrowException, OSError)
    _connection: Connection | None = None
    _ids = ServerIds()
    _timeout = 0.0  # seconds

    def begin(self, closed_at: datetime | None) -> None:
        is_new = self._connection is None
        if is_new:
            self._connection = connect(self.source.address)
        self._rows("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [(seconds, is_standby, own_timeout)] = self._rows(_START)
        self._clock = datetime.fromtimestamp(seconds, UTC)
        if is_new:
            self._ids = ServerIds(*next(iter(self._rows_if_supported(_IDS)), ()))
        if is_standby and closed_at is not None:
            self._refuse_stale_standby(closed_at)
            self._rows("ROLLBACK AND CHAIN")  # for a snapshot that comes after the evidence
        self._prepare()
        timeout = min(int(self.source.timeout.total_seconds() * 1000), 2**31 - 1)
        if own_timeout and not self.source.is_timeout_set:
            timeout = min(timeout, own_timeout)
        settings = {
            **_SESSION,
            "transaction_read_only": "on",
            "TimeZone": self.source.zone.key,
            "statement_timeout": timeout,
            "row_security": self.source.row_security,  # if off, a policy raises and hides nothing
        }
        self._timeout = timeout / 1000
        self._rows(set_local(settings))

    def clock(self) -> datetime:
        return self._clock

    def server_ids(self) -> ServerIds:
        return self._ids

    def schemas_of(self, tables: Sequence[str]) -> dict[str, str]:
        return dict(self._rows(_SCHEMAS, [*tables, *(name.lower() for name in tables)]))

    def _prepare(self) -> None:
        """Whatever must be done before the transaction turns read-only."""

    def _refuse_stale_standby(self, closed_at: datetime) -> None:
        if not any(self._rows_if_supported(sql, closed_at) == [(True,)] for sql in _HAS_REPLAYED):
            raise SourceUnavailableError(
                f"the source {self.source.name} is a standby that is paused, or has replayed no "
                "commit that its primary made after the period closed.",
                "The next run catches up once it has. Check its replication. An idle primary needs "
                "a commit in each period, so schedule `SELECT pg_current_xact_id()` there.",
            )

    def end(self) -> bool:
        [(locked,)] = self._rows(_LOCKED)
        as_of_snapshot = self._rows(shapes := _SHAPES.format(locked or "{}"))
        self._rows("ROLLBACK AND CHAIN")  # which keeps the same server behind a pooler
        changed = {*self._rows(shapes)} ^ {*as_of_snapshot}
        self._rows("ROLLBACK")
        if changed:
            table, _ = min(changed)
            raise TransientError(
                f"{table} was reloaded while it was being read.", "The next run catches up."
            )
        return True

    def interrupt(self) -> None:
        if self._connection is not None:
            self._connection.cancel_safe(timeout=2)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        message = server_message(error)
        if self._connection is None:
            return (refused if is_refusal(message) else unreachable)(self.source, message)
        if sqlstate(error) == "57014" and "user request" not in message:
            return SourceTimeoutError(self._timeout)
        if is_transient(error):
            return TransientError(f"the source says: {message}", "The next run catches up.")
        if isinstance(error, psycopg.Error) and error.diag.source_function == "check_enable_rls":
            return QueryError(
                f"row-level security may hide rows from us: {error.diag.message_primary}.",
                "Give our user BYPASSRLS. If the visible rows are the ones wanted, set "
                "`row_security: true` on the source.",
            )
        refusal = QueryError(f"the source says: {message}")
        # The planner runs stable functions, and those may read rows.
        is_in_function = isinstance(error, psycopg.Error) and error.diag.context
        refusal.quotes_rows = bool(is_in_function) or not sqlstate(error).startswith(_ABOUT_NAMES)
        return refusal

    def describe(self, query: str) -> list[Column]:
        self._rows("SAVEPOINT described")
        try:
            found = describe(self._open, query)
        except psycopg.ProgrammingError:
            self._rows("ROLLBACK TO described")  # the snapshot can go on without this query
            raise
        types = {oid: rest for oid, *rest in self._rows(_TYPES, [c.type_oid for c in found])}
        return [column_of(column, *types[column.type_oid]) for column in found]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        return copy_out(self._open, sql, types)

    def all_batches(
        self, query: str, select: Callable[[str], str], types: Sequence[str], element: Element
    ) -> Iterator[list[ColumnBatch]]:
        packing = pgpack.Packing(types, element)
        is_utf8 = self._open.info.parameter_status("server_encoding") == "UTF8"
        packs = (
            is_utf8
            and "BLOB" not in types
            and self._packs(query, element.width, lambda part: packing.pack(select(part)))
        )
        if not packs:
            yield from self.batches(select(query), types)
            return
        self.expect_scan(query)
        with self._open.cursor() as cursor:
            for pack in cursor.stream(packs.encode(), binary=True):
                yield list(map(convert, packing.unpack(pack), types))
        if self._rows(f"SELECT current_setting('{pgpack.LEFT_OUT}', true)") == [("on",)]:
            yield from self.batches(packing.left_out(select(query)), types)

    def _packs(self, query: str, width: int, pack: Callable[[str], str]) -> str | None:
        """SQL for a `pack` of each part of a query, if that is the same rows and no more pages."""
        if (plain := queries.with_places(query)) is None:
            return None
        with_places, table = plain
        [(pages,)] = self._rows(pgpack.PAGES_OF, table)
        if pages < pgpack.PAGES:
            return None
        own = self._plan(query)
        if "Relation Name" not in own:  # a step on top of the scan may need or make other rows
            return None
        if own["Total Cost"] < pages:  # a page costs 1, so an index spares it some
            return None
        packs = pgpack.each_range(pack(pgpack.in_range(with_places, width)), pages)
        return packs if "Tid Range Scan" in str(self._plan(packs)) else None  # since version 14

    def repeats_work(self, query: str) -> bool:
        plan = self._plan(query)
        while "Output" not in plan and "Plans" in plan:  # partitions
            plan = plan["Plans"][0]
        return not all(map(_BARE_COLUMN.fullmatch, plan.get("Output", ())))

    def _plan(self, sql: str) -> Any:
        return json.loads(self._rows(f"EXPLAIN (VERBOSE, FORMAT JSON) {sql}")[0][0])[0]["Plan"]

    def select(self, column: Column, ref: str) -> str:
        if column.source_type in _READ_AS_IS:
            return ref
        if column.type == "TIMESTAMPTZ":
            return in_utc(ref)
        if column.source_type == "money":
            return f"{ref}::numeric::text"
        if column.source_type in _READ_AS_TEXT:
            return f"{ref}::text"
        # As psql shows it. A cast would add a netmask to every inet.
        return f"CASE WHEN {ref} IS NOT NULL THEN concat({ref}) END"

    def slot(self, column: Column, ref: str) -> str:
        if column.is_integer:
            return f"coalesce({ref}::bigint, {NULL_KEY_HASH})"
        if column.source_type == "numeric":
            ref = f"trim_scale({ref})"  # 1.0 and 1.00 are one key
        elif column.type in ("REAL", "DOUBLE"):
            ref = f"({ref} + 0)"  # and so are 0 and -0
        return (
            f"coalesce({_hash(Value(column, ref, self.select(column, ref)), '0')}, {NULL_KEY_HASH})"
        )

    def digest(self, slot: str, value: Value | None) -> str:
        return _hash(value, slot) if value else f"hashint4extended(1, {slot})"

    def expect_scan(self, query: str) -> None:
        if sum(len(line) for (line,) in self._rows(f"EXPLAIN VERBOSE {query}")) <= _MOST_COMPILED:
            self._rows(set_local(_COMPILING))

    def among(self, number: str, values: Sequence[Any]) -> str:
        return f"{number} IN (SELECT unnest('{{{','.join(map(str, values))}}}'::bigint[]))"

    @property
    def _open(self) -> Connection:
        assert self._connection is not None
        return self._connection

    def _rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return execute(self._open, sql, *values)

    def _rows_if_supported(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        """No rows where the server lacks a function or keeps it from us, as hosted ones do."""
        try:
            with self._open.transaction():
                return self._rows(sql, *values)
        except (psycopg.ProgrammingError, psycopg.NotSupportedError):
            return []


def _hash(value: Value, seed: str) -> str:
    """Spelling a value is slow, but most types' own hashes equate values that we tell apart."""
    column, ref, selected = value
    match column.source_type:
        case "bool" | "int2" | "int4":
            return f"hashint4extended({ref}::int, {seed})"
        case "int8":  # its own hash folds it in half, and a seed keeps all 64 bits
            return f"hashint4extended(2, {ref} # hashint4extended(1, {seed}))"
        case "uuid":
            return f"uuid_hash_extended({ref}, {seed})"
        case "numeric" if not column.is_scale_open:  # which may be infinite, and hash as NaN
            # Its own hash drops the sign, and only XORs the exponent in.
            return f"hashint4extended(numeric_cmp({ref}, 0), hash_numeric_extended({ref}, {seed}))"
    return f'hashtextextended(({selected})::text COLLATE "C", {seed})'


def column_of(column: ResultColumn, source_type: str, is_nested: bool = False) -> Column:
    if is_nested:
        raise not_atomic(column.name, source_type)
    if source_type == "numeric" and column.precision:
        return Column(column.name, decimal_type(column.precision, column.scale), source_type)
    return Column(column.name, (_READ_AS_IS | _READ_AS_TEXT).get(source_type, "TEXT"), source_type)
