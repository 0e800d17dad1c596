"""Reads a large PostgreSQL table in packs, which is faster than reading it row by row.

A pack is all rows on a range of the table's pages, sent as a single result row: `string_agg` joins
each column's values into one string, which NumPy or Arrow splits again in one call. That saves the
cost per row on both sides, which is most of a full read.

`string_agg` skips NULLs, so a row with a NULL is left out of its pack, and so is a row with a long
value. If there were any, a second, ordinary query fetches them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dq_assets import queries
from dq_assets.batches.columns import ColumnBatch, convert
from dq_assets.engines.base import FullRead
from dq_assets.engines.postgres.connection import Connection, execute, plan_of
from dq_assets.engines.postgres.copy import copy_out
from dq_assets.model.logs import muted

PAGES = 512  # in a pack. The server has one pack in memory at a time
MAX_VALUE_BYTES = 500
_LEFT_OUT = "dq_assets.left_out"  # a setting that the server turns on when it leaves a row out

# For each type of a fixed width: PostgreSQL's function for its binary form, and NumPy's type.
_FIXED_WIDTH = {
    "BOOLEAN": ("boolsend", "?"),
    "SMALLINT": ("int2send", "i2"),
    "INTEGER": ("int4send", "i4"),
    "BIGINT": ("int8send", "i8"),
    "REAL": ("float4send", "f4"),
    "DOUBLE": ("float8send", "f8"),
}

# A table's number of pages now, which covers every row of our snapshot. It is 0 for anything but a
# plain table that we may read whole.
_PAGE_COUNT = """
SELECT coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int FROM pg_class
WHERE oid = to_regclass($1) AND relkind IN ('r', 'm') AND NOT relhassubclass
  AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND has_table_privilege(oid, 'SELECT')
"""


class PackReader:
    """Reads all rows of one query in packs."""

    def __init__(self, connection: Connection, read: FullRead) -> None:
        self._connection = connection
        self._read = read
        self._names = [f"v{position}" for position in range(len(read.types))]
        self._is_wanted = " AND ".join([f"v{n} IS NOT NULL" for n in read.optional] or ["TRUE"])
        self._fits = " AND ".join(
            f"v{n} IS NOT NULL"
            if type_ in _FIXED_WIDTH
            else f"octet_length(v{n}) <= {MAX_VALUE_BYTES}"
            for n, type_ in enumerate(read.types[: read.width])
        )

    def statement(self) -> str | None:
        """Returns SQL for all packs, or None if packs would give other rows or read more pages."""
        connection, query = self._connection, self._read.query
        is_utf8 = connection.info.parameter_status("server_encoding") == "UTF8"
        if not is_utf8 or "BLOB" in self._read.types or (table := _only_table(query)) is None:
            return None
        [(pages,)] = execute(connection, _PAGE_COUNT, table)
        if pages < PAGES:
            return None
        plan = plan_of(connection, query)
        if "Relation Name" not in plan:  # a step on top of the scan may need or make other rows
            return None
        if plan["Total Cost"] < pages:  # a page costs 1, so this plan skips pages with an index
            return None
        first_pages = f"generate_series(0::bigint, {pages}, {PAGES}) AS _dq_page"
        sql = f"SELECT pack.* FROM {first_pages}, LATERAL ({self._one_pack()}) AS pack"
        return sql if "Tid Range Scan" in str(plan_of(connection, sql)) else None  # version 14 on

    def batches(self, statement: str) -> Iterator[list[ColumnBatch]]:
        """Yields a batch for each pack, and then the rows that were left out."""
        connection, types = self._connection, self._read.types
        with connection.cursor() as cursor:
            for pack in cursor.stream(statement.encode(), binary=True):
                yield list(map(_unpack, pack, types))
        if execute(connection, "SELECT current_setting($1, true)", _LEFT_OUT) == [("on",)]:
            yield from copy_out(connection, self._left_out_rows(), types)

    def _one_pack(self) -> str:
        """SQL for the pack that starts at the page `_dq_page`."""
        rows = self._read.select(_on_pages(self._read.query, self._read.width))
        columns = ", ".join(map(_pack, self._names, self._read.types))
        # This is false. Setting a flag is faster than one more aggregate over every row.
        flag = f"set_config('{_LEFT_OUT}', 'on', true) IS NULL"
        return (
            f"SELECT {columns} FROM ({rows}) AS r({', '.join(self._names)}) "
            f"WHERE CASE WHEN {self._fits} THEN TRUE WHEN {self._is_wanted} THEN {flag} END"
        )

    def _left_out_rows(self) -> str:
        rows = self._read.select(self._read.query)
        return (
            f"SELECT * FROM ({rows} OFFSET 0) AS r({', '.join(self._names)}) "
            f"WHERE {self._is_wanted} AND ({self._fits}) IS NOT TRUE"
        )


@muted("sqlglot")
def _only_table(query: str) -> str | None:
    """Returns the table's name, if the query is just `SELECT ... FROM table [WHERE ...]`."""
    select = queries.parse(query, "postgres")
    if not isinstance(select, exp.Select) or select.find(exp.AggFunc):
        return None
    first, second, *_ = (token.token_type for token in queries.tokenize(query, "postgres"))
    if first is not TokenType.SELECT or second is TokenType.ALL:  # no place to insert `ctid`
        return None
    clauses = {name for name, clause in select.args.items() if clause} - {"where"}
    if clauses != {"expressions", "from_"} or len([*select.find_all(exp.Select)]) > 1:
        return None
    table = select.args["from_"].this
    if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier):
        return None
    return ".".join(part.sql("postgres", comments=False) for part in table.parts[-2:])


def _on_pages(query: str, width: int) -> str:
    """Limits a query to `PAGES` pages from `_dq_page` on, by each row's address, its `ctid`."""
    after_select = queries.tokenize(query, "postgres")[0].end + 1
    with_ctid = f"{query[:after_select]} ctid AS _dq_added, {query[after_select:]}"
    names = ", ".join(f"c{position}" for position in range(width))
    start, end = (f"(SELECT format('(%s,0)', _dq_page + {n})::tid)" for n in (0, PAGES))
    return (
        f"SELECT {names} FROM (\n{with_ctid}\n) AS addressed(address, {names}) "
        f"WHERE address >= {start} AND address < {end}"
    )


def _pack(name: str, type_: str) -> str:
    """SQL that joins a column's values into one."""
    if type_ in _FIXED_WIDTH:
        return f"string_agg({_FIXED_WIDTH[type_][0]}({name}), NULL)"
    if type_ == "TEXT":
        return f"string_agg(textsend({name}), decode('00', 'hex'))"  # no text contains NUL
    return f"string_agg({name}, ';')"  # and no number, time or uuid contains a semicolon


def _unpack(joined: Any, type_: str) -> ColumnBatch:
    """The reverse of `_pack`. A pack without rows has NULL in each column."""
    if type_ in _FIXED_WIDTH:
        dtype = _FIXED_WIDTH[type_][1]
        return convert(pa.array(np.frombuffer(joined or b"", f">{dtype}").astype(dtype)), type_)
    values = pc.split_pattern(pa.array([joined], pa.binary()), "\0" if type_ == "TEXT" else ";")
    return convert(values.flatten().cast(pa.string()), type_)
