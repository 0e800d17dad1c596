"""The digests of an element's source rows, as last read.

They are a log of differences, since adding rows is much quicker than deleting scattered ones. A
row's `n` says how many times its digest came, or went if it is negative.
"""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dq_assets.batches.hashes import NO_KEY_HASHES, NULL_KEY_HASH, Numbers, checksum_of, distinct
from dq_assets.batches.spool import Spool
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse.store import Session, digests_table

_WEIGHT = "n * CAST(digest AS DECIMAL(38,0))"
_MOST_BUCKETS = 4_194_301  # a prime, so that ids in even steps spread too
_ONE_ROW = 0x5851F42D4C957F2D  # so that a row counts even if its digest is 0, as DuckDB's of 0 is


@dataclass(frozen=True)
class Moved:
    total: Checksum  # what it adds
    length: int
    gained: Numbers  # the slot of each digest that came


class Digests:
    """`rows` in these methods names a relation with `slot`, `digest` and `key`."""

    def __init__(self, session: Session, element: str, key: Column) -> None:
        self._session = session
        self._key_type = session.own_type(key.type)
        self.table = digests_table(element)
        self.key = "key"  # SQL for a row's key. An integer is its own slot, and is not stored again
        if key.is_integer:
            is_wide = key.type == "BIGINT"
            self.key = (
                "slot" if is_wide else f"CAST(nullif(slot, {NULL_KEY_HASH}) AS {self._key_type})"
            )
        self._stored = "slot, digest, n" + ("" if key.is_integer else ", key")
        self._keyed = f"FROM {self.table} WHERE slot <> {NULL_KEY_HASH}"
        self._log = f"(SELECT slot, digest, n, {self.key} AS key FROM {self.table}) AS log"

    def net(self, condition: str) -> str:
        """The digests that have not gone again, of the slots that meet a condition."""
        return _added_up(f"SELECT * FROM {self._log} WHERE {condition}")

    def replace(self, rows: str) -> None:
        self._session.run(f"DROP TABLE IF EXISTS {self.table}")
        self._fill(self.table, f"(SELECT *, 1 AS n FROM {rows}) AS anew")

    def compact(self) -> None:
        touched = f"slot IN (SELECT slot FROM {self.table} WHERE n < 0)"
        live = f"SELECT * FROM {self._log} WHERE NOT ({touched}) UNION ALL {self.net(touched)}"
        self._fill(draft := f"_dq.draft_{uuid.uuid4().hex}", f"({live}) AS live")
        name = self.table.removeprefix("_dq.")
        self._session.run(f"DROP TABLE {self.table}; ALTER TABLE {draft} RENAME TO {name}")

    def _fill(self, table: str, rows: str) -> None:
        key = f", key {self._key_type}" * (self.key == "key")
        session = self._session
        session.run(f"CREATE TABLE {table} ({session.digest_columns}{key})")
        session.fill(table, f"SELECT {self._stored} FROM {rows}")
        session.index(table, "slot")

    def find_moved(self, rows: str, condition: str) -> None:
        """Makes `_dq_moved`: what the log lacks if it is to hold `rows` where `condition` holds."""
        both_sides = (
            f"SELECT slot, digest, 1 AS n, key FROM {rows} "
            f"UNION ALL SELECT slot, digest, -n, key FROM {self._log} WHERE {condition}"
        )
        self._session.run(f"CREATE TEMP TABLE _dq_moved AS {_added_up(both_sides)}")

    def moved(self) -> Moved:
        total, length, gained = Checksum(), 0, [NO_KEY_HASHES]
        for batch in self._session.batches("SELECT slot, digest, n FROM _dq_moved"):
            slots, digests, n = (column.to_numpy() for column in batch.columns)
            total += checksum_of(digests, n)
            length += len(n)
            gained.append(slots[n > 0])
        return Moved(total, length, np.concatenate(gained))

    def add_moved(self) -> None:
        self._session.run(
            f"INSERT INTO {self.table} SELECT {self._stored} FROM _dq_moved WHERE n <> 0"
        )

    def uneven(self, rows: Spool) -> str:
        """A condition that leaves out the many slots whose buckets add up as in `rows`."""
        buckets = min(rows.rows | 1, _MOST_BUCKETS)
        surplus = np.zeros(buckets, np.int64)  # each sum wraps around

        def add(batch: pa.RecordBatch, times: Numbers | int) -> None:
            slots, digests = batch["slot"].to_numpy(), batch["digest"].to_numpy()
            np.add.at(surplus, np.abs(np.fmod(slots, buckets)), (digests + _ONE_ROW) * times)

        for batch in rows:
            add(batch, 1)
        for batch in self._session.batches(f"SELECT slot, digest, n FROM {self.table}"):
            add(batch, -batch["n"].to_numpy())
        self._session.stage("_dq_off", pa.table({"bucket": np.flatnonzero(surplus)}))
        return f"abs(slot % {buckets}) IN (SELECT bucket FROM _dq_off)"

    def bucket_shift(self, rows_each: int, length: int) -> int:
        """By how many bits to shift the slots of `length` rows, for about `rows_each` a bucket."""
        lowest, highest = self.ends()
        span = (highest - lowest + 1) * rows_each // max(length, 1)
        return min(max(span.bit_length() - 1, 1), 62)

    def ends(self) -> tuple[int, int]:
        """The lowest and the highest slot of a key."""
        [(lowest, highest)] = self._session.rows(f"SELECT min(slot), max(slot) {self._keyed}")
        return lowest or 0, highest or 0

    def counted_slots(self) -> Iterator[tuple[Numbers, Numbers]]:
        """The slots of keys, each with how many times it came. One slot may be there again."""
        for batch in self._session.batches(f"SELECT slot, n {self._keyed}"):
            yield batch["slot"].to_numpy(), batch["n"].to_numpy()

    def differences(
        self, rows: str, condition: str, shift: int, source: pa.Table, most: int
    ) -> tuple[Numbers, Numbers] | None:
        """Which buckets to fetch and which slots to drop, to reach the source's bucket totals.

        `rows` are fetched already, for the slots that meet `condition`. A bucket need not be
        fetched if it is over by just the slots that look lost: those whose bit is not among its
        `members`, or whose digest is all that it is over by. None stands for over `most` buckets.
        """
        session, bucket = self._session, f"slot >> {shift}"
        self.find_moved(rows, condition)
        session.stage("_dq_theirs", source)
        session.run(
            f"""
            CREATE TEMP TABLE _dq_uneven AS
            SELECT bucket, sum(n) AS over, sum(digest) AS surplus,
                   CAST(sum(members) AS BIGINT) AS members
            FROM (
                SELECT *, 0 AS members FROM ({self._bucket_totals(shift)}) AS ours
                UNION ALL SELECT {bucket}, n, {_WEIGHT}, 0 FROM _dq_moved
                UNION ALL SELECT bucket, -n, -digest, members FROM _dq_theirs
            ) AS both_sides GROUP BY bucket HAVING sum(n) <> 0 OR sum(digest) <> 0;
            CREATE TEMP TABLE _dq_doubted AS
            SELECT slot FROM {self.table} JOIN _dq_uneven ON {bucket} = bucket AND over > 0
            WHERE (members >> CAST(slot & 63 AS INTEGER)) & 1 = 0 OR digest = surplus;
            CREATE TEMP TABLE _dq_lost AS SELECT slot, n, digest, {bucket} AS bucket
            FROM ({self.net("slot IN (SELECT slot FROM _dq_doubted)")}) AS doubted
            WHERE NOT ({condition});
            CREATE TEMP TABLE _dq_unexplained AS SELECT bucket FROM (
                SELECT bucket, over AS n, surplus AS digest FROM _dq_uneven
                UNION ALL SELECT bucket, -n, -{_WEIGHT} FROM _dq_lost
            ) AS both_sides GROUP BY bucket HAVING sum(n) <> 0 OR sum(digest) <> 0
            """
        )
        buckets = self._numbers("SELECT bucket FROM _dq_unexplained")
        if len(buckets) > most:
            return None
        near = f"SELECT slot FROM {self.table} WHERE {bucket} IN (SELECT * FROM _dq_unexplained)"
        return buckets, self._numbers(f"SELECT slot FROM _dq_lost UNION ALL {near}")

    def _bucket_totals(self, shift: int) -> str:
        # Nearly all rows count once, and are spared a slow multiplication.
        return f"""
            SELECT slot >> {shift} AS bucket, count(*) AS n, sum(digest) AS digest
            FROM {self.table} WHERE n = 1 GROUP BY 1
            UNION ALL SELECT slot >> {shift}, n, {_WEIGHT} FROM {self.table} WHERE n <> 1
        """

    def _numbers(self, sql: str) -> Numbers:
        return distinct(*(batch.column(0).to_numpy() for batch in self._session.batches(sql)))


def _added_up(rows: str) -> str:
    return (
        f"SELECT slot, digest, CAST(sum(n) AS INTEGER) AS n, key FROM ({rows}) AS parts "
        "GROUP BY slot, digest, key HAVING sum(n) <> 0"
    )
