"""PostgreSQL as a source."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import adbc_driver_manager
import adbc_driver_postgresql
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from dq_assets import queries
from dq_assets.db import pgpack
from dq_assets.db.cells import OPEN_DECIMAL, Cells, decimal_type, hold
from dq_assets.db.pgwire import connect, is_passing, is_refusal, read_batches, server_message
from dq_assets.db.reader import (
    DigestingReader,
    Value,
    in_utc,
    not_atomic,
    refused,
    unreachable,
)
from dq_assets.db.slots import NULL_SLOT
from dq_assets.errors import (
    DqError,
    QueryError,
    SourceTimeoutError,
    SourceUnavailableError,
    TransientError,
)
from dq_assets.model.elements import Column, Element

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
# ADBC mangles money and infinite dates, and is slow on numeric, so these travel as text.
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
_MOST_PACKED = 2_000_000  # numbers in one value, which the server must hold
_MOST_COMPILED = 1500  # characters of a plan. Many partitions or a long CASE take seconds

_BARE_COLUMN = re.compile(r'(?:[\w.]|"[^"]*")+')

_STANDBY = """
SELECT pg_is_wal_replay_paused(),
       coalesce(pg_last_xact_replay_timestamp() >= '{at}', false)
       OR (pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() AND EXISTS (
           SELECT FROM pg_stat_wal_receiver
           WHERE coalesce(status = 'streaming' AND last_msg_receipt_time >= '{at}', true)))
WHERE pg_is_in_recovery()
"""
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
WHERE c.oid = ANY('{}') AND relkind NOT IN ('i', 'I')
"""


class PostgresReader(DigestingReader):
    recipe = "postgres 2"
    fence = "OFFSET 0"
    driver_errors = (adbc_driver_manager.Error, pa.ArrowException, OSError)
    _connection: dbapi.Connection | None = None

    def begin(self, closed_at: datetime | None) -> None:
        if self._connection is None:
            self._connection = connect(self.source.address)
        self._prepare()
        if closed_at is not None:
            self._refuse_stale_standby(closed_at)
        timeout = int(self.source.timeout.total_seconds() * 1000)
        settings = {
            **_SESSION,
            "TimeZone": self.source.zone.key,
            "statement_timeout": min(timeout, 2**31 - 1),
        }
        with self._cursor() as cursor:
            # ADBC's own transactions fall back to READ COMMITTED and read-write.
            cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self._set(settings)

    def _set(self, settings: Mapping[str, object]) -> None:
        self._rows(
            "SELECT " + ", ".join(f"set_config('{k}', '{v}', true)" for k, v in settings.items())
        )

    def _prepare(self) -> None:
        """Whatever must be done outside the read-only transaction."""

    def _refuse_stale_standby(self, closed_at: datetime) -> None:
        for paused, caught_up in self._rows(_STANDBY.format(at=closed_at.isoformat())):
            if paused or not caught_up:
                state = "its replay is paused" if paused else "it is behind its primary"
                raise SourceUnavailableError(
                    f"the source {self.source.name} is a standby, and {state}.",
                    "The next run catches up once the standby has.",
                )

    def end(self) -> bool:
        [(locked,)] = self._rows(_LOCKED)
        as_of_snapshot = self._rows(shapes := _SHAPES.format(locked or "{}"))
        with self._cursor() as cursor:
            cursor.execute("ROLLBACK")
        if changed := {*self._rows(shapes)} ^ {*as_of_snapshot}:
            table, _ = min(changed)
            raise TransientError(
                f"{table} was reloaded while it was being read.", "The next run catches up."
            )
        return True

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        message = server_message(error)
        state = getattr(error, "sqlstate", None)
        if self._connection is None and is_refusal(message):
            return refused(self.source, message)
        if state == "57014":
            return SourceTimeoutError(self.source.timeout.total_seconds())
        if self._connection is None:
            return unreachable(self.source, message)
        if is_passing(state):
            return TransientError(f"the source says: {message}", "The next run catches up.")
        return QueryError(f"the source says: {message}")

    def describe(self, query: str) -> list[Column]:
        with self._cursor() as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) AS q LIMIT 0")
            return [_column(field) for field in cursor.fetch_arrow_table().schema]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[Cells]]:
        with self._cursor() as cursor:
            for batch in read_batches(cursor, sql):
                yield [
                    hold(array, type_) for array, type_ in zip(batch.columns, types, strict=True)
                ]

    def all_batches(
        self, query: str, select: Callable[[str], str], types: Sequence[str], element: Element
    ) -> Iterator[list[Cells]]:
        packing = pgpack.Packing(types, element)
        packs = "BLOB" not in types and self._packs(
            query, element.width, lambda part: packing.pack(select(part))
        )
        if not packs:
            yield from self.batches(select(query), types)
            return
        self.expect_scan(query)
        with self._cursor() as cursor:
            for batch in read_batches(cursor, packs):
                yield list(map(hold, packing.unpack(batch), types))
        if self._rows(f"SELECT current_setting('{pgpack.LEFT_OUT}', true)") == [("on",)]:
            yield from self.batches(packing.left_out(select(query)), types)

    def numbers(self, sql: str) -> Iterator[pa.Array]:
        pack = (
            f"SELECT {pgpack.packed('n', 'BIGINT')} FROM ({sql} LIMIT {_MOST_PACKED}) AS some_(n)"
        )
        [(cells,)] = list(self.batches(pack, ["BLOB"]))
        numbers = pgpack.unpacked(cells.values, "BIGINT")
        yield from [numbers] if len(numbers) < _MOST_PACKED else super().numbers(sql)

    def listing(self, query: str, select: Callable[[str, str], str], number: str) -> str | None:
        listed = pgpack.packed(f"({number})::int", "INTEGER")
        return self._packs(query, 1, lambda part: select(listed, part))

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

    def has_unique_keys(self, query: str) -> bool:
        # The planner drops a join that can neither add columns nor repeat rows.
        one = f"(SELECT k FROM ({query}) AS stamps LIMIT 1)"
        return "Join" not in str(self._plan(f"SELECT FROM {one} a LEFT JOIN ({query}) b USING (k)"))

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
            return f"coalesce({ref}::bigint, {NULL_SLOT})"
        if column.source_type == "numeric":
            ref = f"trim_scale({ref})"  # 1.0 and 1.00 are one key
        elif column.type in ("REAL", "DOUBLE"):
            ref = f"({ref} + 0)"  # and so are 0 and -0
        return f"coalesce({_hash(Value(column, ref, self.select(column, ref)), '0')}, {NULL_SLOT})"

    def digest(self, slot: str, value: Value | None) -> str:
        return _hash(value, slot) if value else f"hashint4extended(1, {slot})"

    def expect_scan(self, query: str) -> None:
        if sum(len(line) for (line,) in self._rows(f"EXPLAIN VERBOSE {query}")) <= _MOST_COMPILED:
            self._set(_COMPILING)

    def bits(self, position: str) -> str:
        return f"bit_or(1::bigint << ({position})::int)"

    def among(self, number: str, values: Sequence[Any]) -> str:
        return f"{number} IN (SELECT unnest('{{{','.join(map(str, values))}}}'::bigint[]))"

    def _cursor(self) -> dbapi.Cursor:
        assert self._connection is not None
        return self._connection.cursor()

    def _rows(self, sql: str, *values: str) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            copy = adbc_driver_postgresql.StatementOptions.USE_COPY.value
            cursor.adbc_statement.set_options(**{copy: "false"})  # COPY takes only a query
            cursor.execute(sql, values or None)
            return list(cursor.fetchall())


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
        case "numeric" if column.type != OPEN_DECIMAL:  # which may be infinite, and hash as NaN
            # Its own hash drops the sign, and only XORs the exponent in.
            return f"hashint4extended(numeric_cmp({ref}, 0), hash_numeric_extended({ref}, {seed}))"
    return f'hashtextextended(({selected})::text COLLATE "C", {seed})'


def _column(field: pa.Field) -> Column:
    metadata = {k.decode(): v.decode() for k, v in (field.metadata or {}).items()}
    source_type = metadata.get("POSTGRESQL:type", str(field.type))
    if pa.types.is_nested(field.type) or source_type in ("json", "jsonb", "hstore", "record"):
        raise not_atomic(field.name, source_type)
    modifier = int(metadata.get("POSTGRESQL:typmod", -1)) - 4
    if source_type == "numeric" and modifier >= 0:
        scale = ((modifier & 0x7FF) ^ 0x400) - 0x400  # eleven bits, signed
        return Column(field.name, decimal_type(modifier >> 16, scale), source_type)
    return Column(field.name, (_READ_AS_IS | _READ_AS_TEXT).get(source_type, "TEXT"), source_type)
