"""Reads a large PostgreSQL table in packs: a range of its pages a row, each column as one value.

Sending and decoding rows one by one is most of what a full read costs. A pack is decoded at once.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.model.elements import Element

PAGES = 512  # to a pack. The server holds one at a time
LONGEST = 500  # bytes. A row with a longer value travels alone
LEFT_OUT = "dq_assets.left_out"  # a setting that is on, until the snapshot ends, if there is one

_FIXED = {
    "BOOLEAN": ("boolsend", "?"),
    "SMALLINT": ("int2send", "i2"),
    "INTEGER": ("int4send", "i4"),
    "BIGINT": ("int8send", "i8"),
    "REAL": ("float4send", "f4"),
    "DOUBLE": ("float8send", "f8"),
}

# Every row that our snapshot sees is on one of these. Anything but a plain table has none.
PAGES_OF = """
SELECT coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int FROM pg_class
WHERE oid = to_regclass($1) AND relkind IN ('r', 'm') AND NOT relhassubclass
  AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND has_table_privilege(oid, 'SELECT')
"""


def in_range(with_places: str, width: int) -> str:
    """The rows of one pack, from a query that has each row's `ctid` as its first column."""
    names = ", ".join(f"c{position}" for position in range(width))
    first, last = (f"(SELECT format('(%s,0)', _dq_page + {n})::tid)" for n in (0, PAGES))
    return (
        f"SELECT {names} FROM (\n{with_places}\n) AS placed(place, {names}) "
        f"WHERE place >= {first} AND place < {last}"
    )


def each_range(pack: str, pages: int) -> str:
    """SQL that runs an aggregate over `in_range` for one range of pages after another."""
    return (
        f"SELECT pack.* FROM generate_series(0::bigint, {pages}, {PAGES}) AS _dq_page, "
        f"LATERAL ({pack}) AS pack"
    )


class Packing:
    """For rows of these `types`: the element's columns, and then numbers that are never NULL."""

    def __init__(self, types: Sequence[str], element: Element) -> None:
        self._columns = {f"v{position}": type_ for position, type_ in enumerate(types)}
        self._is_set = " AND ".join([f"v{n} IS NOT NULL" for n in element.optional] or ["TRUE"])
        self._fits = " AND ".join(
            f"v{n} IS NOT NULL" if type_ in _FIXED else f"octet_length(v{n}) <= {LONGEST}"
            for n, type_ in enumerate(types[: element.width])
        )

    def pack(self, rows: str) -> str:
        """SQL for one pack. A row that must be left out sets a flag, which is quicker than an
        aggregate that would have to see every row."""
        flag = f"set_config('{LEFT_OUT}', 'on', true) IS NULL"
        is_packed = f"CASE WHEN {self._fits} THEN TRUE WHEN {self._is_set} THEN {flag} END"
        columns = ", ".join(map(packed, self._columns, self._columns.values()))
        return f"SELECT {columns} {self._from(rows)} WHERE {is_packed}"

    def left_out(self, rows: str) -> str:
        fenced = self._from(f"{rows} OFFSET 0")
        return f"SELECT * {fenced} WHERE {self._is_set} AND ({self._fits}) IS NOT TRUE"

    def unpack(self, pack: Sequence[bytes | str | None]) -> list[pa.Array]:
        columns = (pa.array([column], pa.binary()) for column in pack)
        return list(map(unpacked, columns, self._columns.values()))

    def _from(self, rows: str) -> str:
        return f"FROM ({rows}) AS r({', '.join(self._columns)})"


def packed(name: str, type_: str) -> str:
    if type_ in _FIXED:
        return f"string_agg({_FIXED[type_][0]}({name}), NULL)"
    if type_ == "TEXT":
        return f"string_agg(textsend({name}), decode('00', 'hex'))"  # which no text can hold
    return f"string_agg({name}, ';')"  # nor has the spelling of a number, a time or a uuid this


def unpacked(packs: pa.Array, type_: str) -> pa.Array:
    if type_ not in _FIXED:
        return pc.split_pattern(packs, "\0" if type_ == "TEXT" else ";").flatten().cast(pa.string())
    code = _FIXED[type_][1]
    parts = [np.frombuffer(pack.as_buffer(), f">{code}") for pack in packs.drop_null()]
    return pa.array(np.concatenate([np.empty(0, code), *parts], dtype=code))
