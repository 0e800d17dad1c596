"""An element's two tables: its own, and the digests of its source's rows as last read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dq_assets.db.cells import arrow_type
from dq_assets.db.spool import Spool
from dq_assets.errors import PermanentError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry, Total
from dq_assets.warehouse.store import Session, quote

Slots = NDArray[np.int64]


@dataclass(frozen=True)
class Patch:
    """Every source row of some slots, judged. A slot without a row has none in the source."""

    rows: Spool
    slots: Slots | None  # None stands for all
    total: Total
    has_flaws: bool
    is_unique: bool  # if True, no slot has two rows


def patch_schema(columns: Sequence[Column]) -> pa.Schema:
    values = {f"c{position}": arrow_type(c.type) for position, c in enumerate(columns)}
    return pa.schema({"slot": pa.int64(), "digest": pa.int64(), **values, "flaw": pa.string()})


class ElementTables:
    """In the SQL here, an element's columns go by position: `c0` and `c1`."""

    def __init__(self, session: Session, element: Element, columns: Sequence[Column]) -> None:
        self.session = session
        self.element = element
        self.columns = columns
        self.table = quote(element.name)
        self.digests = f"_dq.{quote(f'digests__{element.name}')}"
        self.refs = [f"c{position}" for position in range(len(columns))]
        self.values = ", ".join(self.refs)
        self.key = self.refs[element.key]
        self.held = f"(SELECT * FROM {self.table} AS t({self.values}))"

    def is_intact(self, entry: Entry) -> bool:
        """Whether the table is as our last commit left it. If not, the session may be spoiled."""
        if not self.has_shape(entry) or self.seal(self.held) != entry.held:
            return False
        return not entry.invalid or not self.session.rows(
            "SELECT 1 FROM _dq.dead_rows WHERE element = $1 "
            "AND id NOT IN (SELECT id FROM dead_letters WHERE name = $1) LIMIT 1",
            self.element.name,
        )

    def has_shape(self, entry: Entry) -> bool:
        return self.has_columns(entry) and self.session.columns_of(self.digests) is not None

    def has_columns(self, entry: Entry) -> bool:
        wanted = [
            (self.session.own_name(c.name), self.session.own_type(c.type)) for c in entry.columns
        ]
        return self.session.columns_of(self.table) == wanted

    def seal(self, relation: str) -> Total:
        return self.total(self.session.row_hash(self.refs), f"{relation} AS sealed")

    def refuse_stranger(self) -> None:
        """A first load must not replace a table that somebody else made."""
        if self.session.has_table(self.element.name):
            raise PermanentError(
                f"the warehouse has a table {self.table} that is not in the ledger.",
                "Rename the element, or drop or rename that table.",
            )

    def empty(self, keeps_shape: bool) -> bool:
        """Leaves both tables without rows. True if the element's own is a new one."""
        session, key_type = self.session, self.columns[self.element.key].type
        session.run(
            f"""
            DROP TABLE IF EXISTS {self.digests};
            CREATE TABLE {self.digests}
            (slot BIGINT, digest BIGINT, key {session.own_type(key_type)})
            """
        )
        if keeps_shape and session.clear(self.table):
            return False
        session.run(f"DROP TABLE IF EXISTS {self.table}")
        session.run(f"CREATE TABLE {self.table} ({session.declared(self.columns)})")
        return True

    def index(self, is_new: bool) -> None:
        self.session.index(self.digests, "slot")
        if is_new and (key := self.columns[self.element.key]).is_indexable:
            self.session.index(self.table, quote(key.name))

    def stage(self, patch: Patch) -> str:
        """Makes the patch's rows the view `dq_incoming`, and gives the condition on its slots."""
        self.session.stage("dq_spool", patch.rows)
        typed = (
            f"CAST(c{i} AS {self.session.own_type(c.type)}) AS c{i}"
            for i, c in enumerate(self.columns)
        )
        self.session.run(
            "CREATE OR REPLACE TEMP VIEW dq_incoming AS "
            f"SELECT slot, digest, {', '.join(typed)}, flaw FROM dq_spool"
        )
        return self._among(patch.slots)

    def total_read(self, slots: Slots) -> Total:
        return self.total("digest", f"{self.digests} WHERE {self._among(slots)}")

    def bucket_shift(self, rows_each: int) -> int:
        """By how many bits to shift a slot for buckets of about `rows_each` rows."""
        [(rows, low, high)] = self.session.rows(
            f"SELECT count(*), min(slot), max(slot) FROM {self.digests} WHERE key IS NOT NULL"
        )
        span = (high - low + 1) * rows_each // rows if rows else 0
        return min(max(span.bit_length() - 1, 1), 62)

    def differences(
        self, patch: Patch, shift: int, source: pa.Table, most: int
    ) -> tuple[Slots, Slots] | None:
        """The buckets to fetch if the patch is to give the source's totals, and our slots to drop.

        A bucket that is over by one row, and by just that row's digest, need not be fetched.
        None means that more than `most` buckets differ in other ways.
        """
        in_patch, session = self.stage(patch), self.session
        session.stage("dq_theirs", source)
        session.run(
            f"""
            CREATE TEMP TABLE dq_uneven AS SELECT bucket, sum(n) AS n, sum(digest) AS digest FROM (
                SELECT slot >> {shift} AS bucket, count(*) AS n, sum(digest) AS digest
                FROM {self.digests} WHERE NOT ({in_patch}) GROUP BY 1
                UNION ALL SELECT slot >> {shift}, 1, digest FROM dq_incoming
                UNION ALL SELECT bucket, -n, -digest FROM dq_theirs
            ) AS both_sides GROUP BY bucket HAVING sum(n) <> 0 OR sum(digest) <> 0
            """
        )
        [(to_fetch,)] = session.rows("SELECT count(*) FROM dq_uneven WHERE n <> 1")
        if to_fetch > most:
            return None
        session.run(
            f"""
            CREATE TEMP TABLE dq_near AS SELECT slot, ours.digest, bucket,
                n = 1 AND ours.digest = dq_uneven.digest AS is_surplus
            FROM {self.digests} AS ours JOIN dq_uneven ON slot >> {shift} = bucket;
            CREATE TEMP TABLE dq_lost AS SELECT slot, min(bucket) AS bucket FROM dq_near
            WHERE slot IN (SELECT slot FROM dq_near WHERE is_surplus)
            GROUP BY slot HAVING count(*) = 1
            """
        )
        unexplained = "bucket NOT IN (SELECT bucket FROM dq_lost)"
        return (
            self._numbers(f"SELECT bucket FROM dq_uneven WHERE {unexplained}"),
            self._numbers(
                f"SELECT slot FROM dq_lost UNION ALL SELECT slot FROM dq_near WHERE {unexplained}"
            ),
        )

    def reaches_outside(self, patch: Patch) -> bool:
        """Whether a 1:1 link's patch names a second id that a row outside the patch has."""
        in_patch = self.stage(patch)
        return bool(
            self.session.rows(
                f"""
                SELECT 1 FROM {self.held} AS held WHERE c1 IN (SELECT c1 FROM dq_incoming)
                AND c0 NOT IN (SELECT key FROM {self.digests} WHERE {in_patch} AND key IS NOT NULL)
                LIMIT 1
                """
            )
        )

    def _among(self, slots: Slots | None) -> str:
        if slots is None:
            return "TRUE"
        self.session.stage("dq_scope", pa.table({"slot": slots}))
        return "slot IN (SELECT slot FROM dq_scope)"

    def total(self, digest: str, relation: str) -> Total:
        return self.totals((digest, relation))[0]

    def totals(self, *parts: tuple[str, str]) -> list[Total]:
        """For each (digest, relation), in one statement."""
        each = (f"SELECT {n}, count(*), sum({d}) FROM {rows}" for n, (d, rows) in enumerate(parts))
        found = sorted(self.session.rows(" UNION ALL ".join(each)))
        return [Total(rows, int(digest or 0)) for _, rows, digest in found]

    def _numbers(self, sql: str) -> Slots:
        parts = [batch.column(0).to_numpy() for batch in self.session.batches(sql)]
        return np.concatenate([np.empty(0, np.int64), *parts])
