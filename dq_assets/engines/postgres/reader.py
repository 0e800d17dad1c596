"""PostgreSQL as a source."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import psycopg
import pyarrow as pa

from dq_assets.batches.columns import ColumnBatch
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import (
    DigestingReader,
    Inspection,
    RowVersions,
    ValueColumn,
    in_utc,
    refused,
    unreachable,
)
from dq_assets.engines.postgres.catalog import CATALOG
from dq_assets.engines.postgres.columns import (
    READ_AS_IS,
    READ_AS_TEXT,
    ResultColumn,
    column_of,
    describe,
)
from dq_assets.engines.postgres.connection import (
    Rows,
    bind,
    connect,
    execute,
    execute_all,
    execute_if_supported,
    is_refusal,
    is_transient,
    server_message,
    set_local,
    sqlstate,
)
from dq_assets.engines.postgres.copy import copy_out
from dq_assets.engines.postgres.definitions import end_snapshot
from dq_assets.engines.postgres.standby import require_current_standby
from dq_assets.engines.postgres.subscriptions import SubscriptionCheck
from dq_assets.engines.postgres.versions import versions_of
from dq_assets.errors import DqError, QueryError, SourceTimeoutError, TransientError
from dq_assets.model.elements import Column, Source
from dq_assets.model.identity import ServerIds

_SESSION = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "jit_above_cost": "-1",  # until a scan is known to repay it
    "max_parallel_workers_per_gather": "0",  # so that `max_concurrent` bounds our load
    "random_page_cost": "1.1",  # so that a day's keys are looked up, and not scanned for
    "work_mem": "48MB",  # so that checksums by bucket are not sorted on disk
}
_JIT_SETTINGS = {
    "jit_above_cost": "100000",
    "jit_optimize_above_cost": "100000",
    "jit_inline_above_cost": "-1",
}
_MAX_JIT_PLAN = 1500  # characters. A longer plan takes seconds to compile

_NAME_ERRORS = ("0A", "3F", "42")  # classes of SQLSTATE
_BARE_COLUMN = re.compile(r'(?:[\w.]|"[^"]*")+')

_TYPES = """
SELECT oid, typname,
       typcategory IN ('A', 'C') OR typname IN ('json', 'jsonb', 'hstore', 'record', '_record')
FROM pg_type WHERE oid = ANY($1::oid[])
"""
_START = """
SELECT extract(epoch FROM now())::float8, pg_is_in_recovery(),
       EXISTS (SELECT FROM pg_subscription_rel)
"""
# Sets our timeout $1, in milliseconds. Unless $2 insists on it, the server's stays if shorter.
_TIMEOUT = """
SELECT chosen, set_config(name, chosen::text, true)
FROM pg_settings, least($1, CASE WHEN NOT $2 THEN nullif(setting::int, 0) END) AS chosen
WHERE name = 'statement_timeout'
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


class PostgresReader(DigestingReader):
    digest_version = "postgres 2"
    optimization_barrier = "OFFSET 0"
    driver_errors = (psycopg.Error, pa.ArrowException, OSError)
    catalog = CATALOG
    _access = "READ ONLY"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._timeout = 0.0  # seconds
        self._interrupted = threading.Event()
        self._subscriptions: SubscriptionCheck | None = None  # if this snapshot needs the check
        self._closed_at: datetime | None = None
        self._types: dict[int, tuple[str, bool]] = {}  # by oid: a name, and whether it is nested
        self._should_compile = False  # whether the next scan should turn JIT on

    def begin(self, closed_at: datetime | None) -> None:
        is_new = self.connection is None
        if is_new:
            self.connection = connect(self.source.address)
        self._closed_at, self._should_compile = closed_at, False
        name, check = self.source.name, None
        if closed_at is not None:
            check = SubscriptionCheck(self.connection, name, closed_at, self.evidence)
        begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ {self._access}"
        seconds, is_standby, is_subscriber = self._start(begin)
        self._subscriptions = check if is_subscriber else None
        self.clock = datetime.fromtimestamp(seconds, UTC)
        if is_new:
            [[ids]] = execute_if_supported(self.connection, _IDS) or [[()]]
            self.server_ids = ServerIds(*ids)
        if is_standby and closed_at is not None:
            require_current_standby(self.connection, name, closed_at)
            self._start("ROLLBACK AND CHAIN")  # takes a new snapshot, later than that check

    def _start(self, begin: str) -> tuple[Any, ...]:
        """Begins a transaction with our settings, and returns the row of `_START`."""
        source = self.source
        settings = {
            **_SESSION,
            "TimeZone": source.zone.key,
            "row_security": source.row_security,  # if off, a policy raises and hides nothing
        }
        wanted = min(int(source.timeout.total_seconds() * 1000), 2**31 - 1)
        limit = bind(_TIMEOUT, wanted, source.is_timeout_set)
        [state], [(timeout, _)], _ = execute_all(
            self.connection, begin, _START, limit, set_local(settings)
        )
        self._timeout = timeout / 1000
        return state

    def _has_awaited_subscriptions(self) -> bool:
        """Waits for the subscriptions that feed the tables read so far. That ends the snapshot."""
        check = self._subscriptions
        if check is None or not (unproven := check.unproven()):
            return False
        check.wait(unproven, self._interrupted)
        return True

    def end(self) -> bool:
        if self._has_awaited_subscriptions():  # for a table that only a function reads
            raise TransientError(
                "the query read a table that a subscription fills, before dq knew that the "
                "subscription was up to date.",
                "The next run catches up.",
            )
        end_snapshot(self.connection)
        return True

    def interrupt(self) -> None:
        self._interrupted.set()
        if self.connection is not None:
            self.connection.cancel_safe(timeout=2)

    def explain(self, error: Exception) -> DqError:
        message = server_message(error)
        if self.connection is None:
            return (refused if is_refusal(message) else unreachable)(self.source, message)
        if sqlstate(error) == "57014" and "user request" not in message:
            return SourceTimeoutError(self._timeout)
        if is_transient(error):
            return TransientError(f"the source says: {message}", "The next run catches up.")
        if isinstance(error, psycopg.Error) and error.diag.source_function == "check_enable_rls":
            return QueryError(
                f"row-level security may hide rows from dq: {error.diag.message_primary}.",
                "Give the source's user BYPASSRLS. If you want only the rows that this user can "
                "see, set `row_security: true` on the source.",
            )
        refusal = QueryError(f"the source says: {message}")
        # The planner runs stable functions, and those may read rows.
        is_in_function = isinstance(error, psycopg.Error) and error.diag.context
        refusal.quotes_rows = bool(is_in_function) or not sqlstate(error).startswith(_NAME_ERRORS)
        refusal.is_unknown_name = sqlstate(error) in ("42703", "42P01")  # a column, a table
        return refusal

    def inspect(self, query: str, tables: Sequence[str]) -> Inspection:
        columns = describe(self.connection, query)
        # Describing has locked the query's tables, also through views, which tells us their names.
        if self._has_awaited_subscriptions():
            self._rows("ROLLBACK")
            self.begin(self._closed_at)
            return self.inspect(query, tables)
        types, schemas, [(plans,)], plan_lines = execute_all(
            self.connection,
            bind(_TYPES, [column.type_oid for column in columns]),
            bind(_SCHEMAS, [*tables, *(name.lower() for name in tables)]),
            f"EXPLAIN (VERBOSE, FORMAT JSON) {query}",
            f"EXPLAIN VERBOSE {query}",
            "SAVEPOINT inspected",
        )
        self._should_compile = sum(len(line) for (line,) in plan_lines) <= _MAX_JIT_PLAN
        repeats_work = _computes_columns(json.loads(plans)[0]["Plan"])
        return Inspection(self._typed(columns, types), dict(schemas), repeats_work)

    def describe(self, query: str) -> list[Column]:
        try:
            columns = describe(self.connection, query)
        except psycopg.ProgrammingError:
            self._rows("ROLLBACK TO inspected")  # the snapshot can go on without this query
            raise
        unknown = [column.type_oid for column in columns if column.type_oid not in self._types]
        return self._typed(columns, self._rows(_TYPES, unknown) if unknown else [])

    def _typed(self, columns: Sequence[ResultColumn], new_types: Rows) -> list[Column]:
        self._types |= {oid: (name, is_nested) for oid, name, is_nested in new_types}
        return [column_of(column, *self._types[column.type_oid]) for column in columns]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        return copy_out(self.connection, sql, types)

    def row_versions(
        self, relation: str, columns: Sequence[str], key: Sequence[str], has_where: bool
    ) -> RowVersions | None:
        return versions_of(self.connection, relation, columns, key, has_where)

    def select(self, column: Column, ref: str) -> str:
        if column.type == "JSON":  # `to_jsonb` would raise for some of what `json` can hold
            return f"to_json({ref})::text"
        if column.source_type in READ_AS_IS:
            return ref
        if column.type == "TIMESTAMPTZ":
            return in_utc(ref)
        if column.source_type == "money":
            return f"{ref}::numeric::text"
        if column.source_type in READ_AS_TEXT:
            return f"{ref}::text"
        # As psql shows it. A cast would add a netmask to every inet.
        return f"CASE WHEN {ref} IS NOT NULL THEN concat({ref}) END"

    def transfer(self, column: Column, ref: str) -> str:
        """COPY formats most values as a cast to text would, and is quicker without the cast."""
        is_in_utc = column.type == "TIMESTAMPTZ" and self.source.zone.key == "UTC"
        is_plain = column.source_type in ("numeric", "uuid", "date", "time", "timestamp")
        return ref if is_plain or is_in_utc else self.select(column, ref)

    def key_hash(self, column: Column, ref: str) -> str:
        if column.is_integer:
            return f"coalesce({ref}::bigint, {NULL_KEY_HASH})"
        if column.source_type == "numeric":
            ref = f"trim_scale({ref})"  # 1.0 and 1.00 are one key
        elif column.type in ("REAL", "DOUBLE"):
            ref = f"({ref} + 0)"  # and so are 0 and -0
        key = ValueColumn(column, ref, self.select(column, ref))
        return f"coalesce({_hash(key, '0')}, {NULL_KEY_HASH})"

    def digest(self, key_hash: str, value: ValueColumn | None) -> str:
        return _hash(value, key_hash) if value else f"hashint4extended(1, {key_hash})"

    def row_digest(self, key_hash: str, values: Sequence[ValueColumn]) -> str:
        if not values:
            return self.digest(key_hash, None)
        # Each column has a seed of its own, so that values cannot change places unnoticed. The
        # seeds are far apart, since the hash of a `numeric` zero is its seed minus one.
        hashes = (f"coalesce({_hash(value, str(n << 16))}, 0)" for n, value in enumerate(values, 1))
        return f"hashint4extended(2, {' # '.join(hashes)} # hashint4extended(1, {key_hash}))"

    def expect_scan(self) -> None:
        if self._should_compile:
            self._rows(set_local(_JIT_SETTINGS))
            self._should_compile = False  # the settings last as long as the snapshot

    def is_in(self, number: str, values: Sequence[int]) -> str:
        return f"{number} IN (SELECT unnest('{{{','.join(map(str, values))}}}'::bigint[]))"

    def _rows(self, sql: str, *values: object) -> Rows:
        return execute(self.connection, sql, *values)


def _computes_columns(plan: Any) -> bool:
    while "Output" not in plan and "Plans" in plan:  # partitions
        plan = plan["Plans"][0]
    return not all(map(_BARE_COLUMN.fullmatch, plan.get("Output", ())))


def _hash(value: ValueColumn, seed: str) -> str:
    """SQL for a value's hash. Hashing its text is slow, but few types have an exact hash."""
    column, ref, selected = value
    if column.type == "BIGINT":  # its own hash folds it to 32 bits, so it goes in as the seed
        return f"hashint4extended(2, {ref} # hashint4extended(1, {seed}))"
    match column.source_type:
        case "bool" | "int2" | "int4":
            return f"hashint4extended({ref}::int, {seed})"
        case "uuid":
            return f"uuid_hash_extended({ref}, {seed})"
        case "numeric" if not column.is_scale_open:  # an open one may be infinite, hashed as NaN
            # Its own hash drops the sign, and only XORs the exponent in.
            return f"hashint4extended(numeric_cmp({ref}, 0), hash_numeric_extended({ref}, {seed}))"
    return f'hashtextextended(({selected})::text COLLATE "C", {seed})'
