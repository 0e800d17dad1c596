"""The stored digests of an element's source rows, valid or not, as they were last read.

They are kept as a log of differences, since appending rows is much quicker than deleting scattered
ones. A row's `n` says how many times its digest was added, or removed if it is negative. The stored
table calls the key hash `slot`.
"""

import uuid

from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse.store import Session, digests_table

WEIGHTED_DIGEST = "n * CAST(digest AS DECIMAL(38,0))"  # what a row of the log adds to a checksum


class Digests:
    """The log of one element. Relations here have `key_hash`, `digest` and `key`."""

    def __init__(self, session: Session, element: str, key: Column) -> None:
        self._session = session
        self._key = key
        self._key_type = session.native_type(key.type)
        self._stored = "key_hash, digest, n" if key.is_integer else "key_hash, digest, n, key"
        self.table = digests_table(element)
        key_sql = self.integer_key("slot") or "key"
        self.log = f"(SELECT slot AS key_hash, digest, n, {key_sql} AS key FROM {self.table})"

    def integer_key(self, key_hash: str) -> str | None:
        """SQL for the key, if it is an integer. It is then its own hash, and not stored again."""
        if self._key.type == "BIGINT":
            return key_hash
        narrower = f"CAST(nullif({key_hash}, {NULL_KEY_HASH}) AS {self._key_type})"
        return narrower if self._key.is_integer else None

    def current(self, condition: str) -> str:
        """SQL for the digests that have not been removed, among those that meet a condition."""
        return _net(f"SELECT * FROM {self.log} AS log WHERE {condition}")

    def diff(self, rows: str, scope: str) -> str:
        """A temporary table of what to append, for the log to hold just `rows` within `scope`."""
        both_sides = (
            f"SELECT key_hash, digest, 1 AS n, key FROM {rows} AS source "
            f"UNION ALL SELECT key_hash, digest, -n, key FROM {self.log} AS log WHERE {scope}"
        )
        return self._session.temp_table("diff", _net(both_sides))

    def checksum_of(self, diff: str) -> Checksum:
        """What a diff adds to the checksum of the log."""
        [sums] = self._session.rows(f"SELECT sum(n), sum({WEIGHTED_DIGEST}) FROM {diff}")
        return Checksum(*(int(value or 0) for value in sums))

    def append(self, diff: str) -> None:
        self._session.run(
            f"INSERT INTO {self.table} SELECT {self._stored} FROM {diff} WHERE n <> 0"
        )

    def replace(self, rows: str) -> None:
        self._session.run(f"DROP TABLE IF EXISTS {self.table}")
        self._create(self.table, f"SELECT *, 1 AS n FROM {rows} AS source")

    def compact(self) -> None:
        """Rewrites the log without the digests that were removed."""
        has_removal = f"key_hash IN (SELECT slot FROM {self.table} WHERE n < 0)"
        untouched = f"SELECT * FROM {self.log} AS log WHERE NOT ({has_removal})"
        compacted, name = f"_dq.compacted_{uuid.uuid4().hex}", self.table.removeprefix("_dq.")
        self._create(compacted, f"{untouched} UNION ALL {self.current(has_removal)}")
        self._session.run(f"DROP TABLE {self.table}; ALTER TABLE {compacted} RENAME TO {name}")

    def _create(self, table: str, select: str) -> None:
        session = self._session
        key_column = "" if self._key.is_integer else f", key {self._key_type}"
        session.run(f"CREATE TABLE {table} ({session.digest_columns}{key_column})")
        session.fill(table, f"SELECT {self._stored} FROM ({select}) AS log")
        session.index(table, "slot")


def _net(select: str) -> str:
    """Adds up `n` for each digest, and leaves out the digests for which it comes to zero."""
    return (
        f"SELECT key_hash, digest, CAST(sum(n) AS INTEGER) AS n, key FROM ({select}) AS parts "
        "GROUP BY key_hash, digest, key HAVING sum(n) <> 0"
    )
