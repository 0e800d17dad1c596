"""Reads a large PostgreSQL table in packs: a range of its pages a row, each column as one value.

Sending and decoding rows one by one is most of what a full read costs. A pack is decoded at once.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PAGES = 512  # to a pack. The server holds one at a time
LONGEST = 500  # bytes. A row with a longer value travels alone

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
    """For rows of these `types`. One with a NULL in an `optional` column is no row."""

    def __init__(self, types: Sequence[str], optional: Sequence[int]) -> None:
        self._columns = {f"v{position}": type_ for position, type_ in enumerate(types)}
        self._is_set = " AND ".join([f"v{n} IS NOT NULL" for n in optional] or ["TRUE"])
        self._fits = " AND ".join(
            f"{name} IS NOT NULL" + f" AND octet_length({name}) <= {LONGEST}" * (t not in _FIXED)
            for name, t in self._columns.items()
        )

    def pack(self, rows: str) -> str:
        """SQL for one pack. Its last column says whether a row had to be left out."""
        columns = [f"{packed(*pair)} FILTER (WHERE {self._fits})" for pair in self._columns.items()]
        return f"SELECT {', '.join(columns)}, bool_or(NOT ({self._fits})) {self._from(rows)}"

    def left_out(self, rows: str) -> str:
        return f"SELECT * {self._from(rows)} AND NOT ({self._fits})"

    def unpack(self, packs: pa.RecordBatch) -> tuple[list[pa.Array], bool]:
        """The columns, and whether rows were left out."""
        *columns, left_out = packs.columns
        return list(map(unpacked, columns, self._columns.values())), bool(left_out.true_count)

    def _from(self, rows: str) -> str:
        # OFFSET keeps our tests from running before the filter that shields a user's cast.
        return f"FROM ({rows} OFFSET 0) AS r({', '.join(self._columns)}) WHERE {self._is_set}"


def packed(name: str, type_: str) -> str:
    if type_ in _FIXED:
        return f"string_agg({_FIXED[type_][0]}({name}), '')"
    return f"string_agg(textsend({name}), decode('00', 'hex'))"  # which no text can hold


def unpacked(packs: pa.Array, type_: str) -> pa.Array:
    if type_ not in _FIXED:
        return pc.split_pattern(packs, b"\0").flatten().cast(pa.string())
    code = _FIXED[type_][1]
    parts = [np.frombuffer(pack.as_buffer(), f">{code}") for pack in packs.drop_null()]
    return pa.array(np.concatenate([np.empty(0, code), *parts], dtype=code))
