"""A scan: the statements that read an element's rows, digests and checksums from a snapshot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

import numpy as np
import pyarrow as pa

from dq_assets.batches.columns import ColumnBatch, arrow_type
from dq_assets.batches.hashes import (
    NULL_KEY_HASH,
    Numbers,
    checksum_of,
    distinct,
    key_digest,
    not_in,
)
from dq_assets.engines.base import DigestingReader, Locations, ValueColumn
from dq_assets.extract.digests import digests_of, key_hashes_of
from dq_assets.extract.query import Query
from dq_assets.model.elements import Column, is_own_hash
from dq_assets.model.ledger import Checksum, Horizon

_MAX_LISTED_KEYS = 300_000  # in one statement
_SUM = "DECIMAL(38,0)"
_BUCKET_TYPES = {"bucket": "BIGINT", "n": "BIGINT", "digest": _SUM}


@dataclass(frozen=True)
class RowBatch:
    """A batch of a query's rows. Rows whose value is not set are left out."""

    key_hashes: Numbers
    digests: Numbers
    columns: Sequence[ColumnBatch]

    def without(self, key_hashes: Numbers) -> "RowBatch":
        kept = not_in(self.key_hashes, key_hashes)
        columns = [column.filter(kept) for column in self.columns]
        return RowBatch(self.key_hashes[kept], self.digests[kept], columns)


@dataclass(frozen=True)
class Written:
    """The rows that were written since an earlier snapshot, by where they are stored."""

    since: Horizon
    rows: int
    locations: Locations  # each once, though rows of several partitions may share it


class Scan:
    """Reads a query's rows as the types of `columns`.

    The source computes each row's digest and key hash if it can, and otherwise we do. In a table
    without a key, a row's digest is also its key hash. So identical rows count as several rows of
    one key.
    """

    def __init__(self, query: Query, columns: tuple[Column, ...]) -> None:
        self.query = query
        self.columns = columns
        self.is_scale_exceeded = False  # whether a decimal was read that its column cannot hold
        self._element = query.element
        self._snapshot = query.snapshot
        self._digester = query.snapshot.digester
        selected = map(query.snapshot.reader.select, columns, query.refs)
        self._values = list(map(ValueColumn, columns, query.refs, selected))
        self._key = [self._values[position] for position in query.element.key]
        self._key_refs = [column.ref for column in self._key]
        self._is_own_hash = is_own_hash([column.column for column in self._key])

    def all_rows(self) -> Iterator[RowBatch]:
        return self._rows("TRUE")

    def changed_keys(self, start: datetime, end: datetime | None) -> Numbers:
        """The hashes of the keys with a `changed_at` in the interval, even those filtered out."""
        refs = self._changed_key_refs
        if self._digester:
            key_hash = self._key_hash(self._digester, refs)
            return self._numbers([self.query.select_changed(key_hash, start, end)])
        sql = self.query.select_changed(", ".join(refs), start, end)
        types = [column.column.type for column in self._key]
        return distinct(*map(key_hashes_of, self._snapshot.read(sql, types)))

    def changed_rows(self, start: datetime, end: datetime | None) -> Iterator[RowBatch]:
        """All rows of the keys with a `changed_at` in the interval."""
        changed = self.query.select_changed(", ".join(self._changed_key_refs), start, end)
        return self._rows(f"({', '.join(self._key_refs)}) IN ({changed})")

    def checksum_and_written(
        self, since: Horizon, limit: int, unless_stamped: tuple[datetime, datetime] | None = None
    ) -> tuple[Checksum, Written]:
        """One scan for the checksum of all rows, and for up to `limit` that have newer versions.

        Those whose `changed_at` is in the interval `unless_stamped` are not among them.
        """
        digester, versions = self._digester, self.query.versions
        assert digester
        assert versions
        is_left_out = self.query.is_stamped(*unless_stamped) if unless_stamped else "FALSE"
        written = versions.written_since(since, f"({is_left_out}) IS NOT TRUE", limit)
        sql = self.query.select(f"{self._sums(digester)}, {written}")
        [row] = self._aggregate(digester, sql, ["BIGINT", _SUM, "BLOB"])
        rows, digest, packed = (column.values[0].as_py() for column in row)
        locations = np.frombuffer(packed, versions.location_type)
        return Checksum(rows, int(digest)), Written(since, len(locations), np.unique(locations))

    def rows_at(self, written: Written) -> Iterator[RowBatch]:
        return chain.from_iterable(map(self._rows, self._conditions_for(written)))

    def stamped_keys_at(self, written: Written, since: datetime) -> Numbers:
        """The key hashes of those written rows whose `changed_at` is not before a time."""
        assert self._digester
        key_hash, parts = self._key_hash(self._digester), self._conditions_for(written)
        is_stamped = self.query.is_stamped(since, None)
        return self._numbers(self.query.select(key_hash, f"{p} AND {is_stamped}") for p in parts)

    def checksum(self) -> Checksum:
        """The checksum of all rows. A source that cannot compute digests has to send the rows."""
        if not self._digester:
            return sum((checksum_of(batch.digests) for batch in self.all_rows()), Checksum())
        sql = self.query.select(self._sums(self._digester))
        [sums] = self._aggregate(self._digester, sql, ["BIGINT", _SUM])
        return Checksum(*(int(column.values[0].as_py()) for column in sums))

    def bucket_checksums(self, shift: int, limit: int, of_keys: bool) -> pa.Table | None:
        """The checksum of each bucket, `key hash >> shift`. None if there are over `limit`.

        With `of_keys` they are of the keys alone, which an index can give.
        """
        digester = self._digester
        assert digester
        key_hash = self._key_hash(digester)
        sums = self._sums(digester, key_digest(key_hash) if of_keys else None)
        sql = self.query.select(f"{digester.bucket(key_hash, shift)}, {sums}")
        sql += f" GROUP BY 1 LIMIT {limit + 1}"
        schema = pa.schema({name: arrow_type(type_) for name, type_ in _BUCKET_TYPES.items()})
        batches = [
            pa.record_batch([column.values for column in batch], schema=schema)
            for batch in self._aggregate(digester, sql, list(_BUCKET_TYPES.values()))
        ]
        checksums = pa.Table.from_batches(batches, schema)
        return checksums if len(checksums) <= limit else None

    def bucket_rows(self, shift: int, buckets: Numbers) -> Iterator[RowBatch]:
        """All rows of these buckets."""
        return self._rows(self._is_in_buckets(shift, buckets)) if len(buckets) else iter(())

    def bucket_keys(self, shift: int, buckets: Numbers) -> Numbers:
        """The key hashes of all rows of these buckets."""
        assert self._digester
        key_hash = self._key_hash(self._digester)
        parts = [self._is_in_buckets(shift, buckets)] if len(buckets) else []
        return self._numbers(self.query.select(key_hash, part) for part in parts)

    def _is_in_buckets(self, shift: int, buckets: Numbers) -> str:
        digester = self._digester
        assert digester
        if self._is_own_hash and len(buckets) << shift <= _MAX_LISTED_KEYS:
            keys = (buckets[:, None] << shift) + np.arange(1 << shift)
            if NULL_KEY_HASH not in keys:  # keys that are listed can be found through an index
                return digester.is_in(self._key_refs[0], keys.ravel().tolist())
        bucket = digester.bucket(self._key_hash(digester), shift)
        return digester.is_in(bucket, buckets.tolist())

    def _conditions_for(self, written: Written) -> Iterator[str]:
        """Conditions that together select the written rows, each short enough for one statement."""
        assert self.query.versions
        for start in range(0, len(written.locations), _MAX_LISTED_KEYS):
            part = written.locations[start : start + _MAX_LISTED_KEYS]
            yield self.query.versions.is_at(part, written.since)

    def _numbers(self, statements: Iterable[str]) -> Numbers:
        batches = (batch for sql in statements for batch in self._snapshot.read(sql, ["BIGINT"]))
        return distinct(*(column.values.to_numpy() for (column,) in batches))

    def _rows(self, condition: str) -> Iterator[RowBatch]:
        """Reads the columns, and the digest and key hash if the source computes those."""
        selected, hashes = map(self._snapshot.reader.transfer, self.columns, self.query.refs), []
        if digester := self._digester:
            hashes = [self._digest(digester)]
            if self._key and not self._is_own_hash:
                hashes.append(self._key_hash(digester))
        sql = self.query.select(", ".join([*selected, *hashes]), condition)
        types = [*(column.type for column in self.columns), *("BIGINT" for _ in hashes)]
        return map(self._row_batch, self._snapshot.read(sql, types))

    def _row_batch(self, batch: list[ColumnBatch]) -> RowBatch:
        # Filtered here, since a source might run our WHERE before the filter that guards a cast.
        for position in self._element.optional:
            if batch[position].values.null_count:
                is_set = batch[position].is_set()
                batch = [column.filter(is_set) for column in batch]
        values, key = batch[: len(self.columns)], [batch[n] for n in self._element.key]
        for column, read in zip(self.columns, values, strict=True):
            self.is_scale_exceeded |= column.is_scale_open and read.unrepresentable is not None
        if not self._digester:
            digests = digests_of(values)
            return RowBatch(key_hashes_of(key) if key else digests, digests, values)
        digests = batch[len(values)].values.to_numpy()
        key_hashes = key[0].values.cast(pa.int64()) if self._is_own_hash else batch[-1].values
        return RowBatch(key_hashes.fill_null(NULL_KEY_HASH).to_numpy(), digests, values)

    @property
    def _changed_key_refs(self) -> list[str]:
        return [f"k{n}" for n in range(len(self._key))]

    def _key_hash(self, digester: DigestingReader, refs: Sequence[str] = ()) -> str:
        """SQL for the hash of the key, whose columns are `refs` if not the query's own."""
        if not self._key:
            return digester.row_digest("0", self._values)
        refs = refs or self._key_refs
        hashes = list(map(digester.key_hash, (column.column for column in self._key), refs))
        if len(hashes) == 1:
            return hashes[0]
        lacks_part = " OR ".join(f"{ref} IS NULL" for ref in refs)
        combined = digester.row_digest("0", list(map(_number, hashes)))
        return f"(CASE WHEN {lacks_part} THEN {NULL_KEY_HASH} ELSE {combined} END)"

    def _digest(self, digester: DigestingReader) -> str:
        """SQL for a row's digest: a hash of its key, its version if it has one, and its values."""
        digest, versions = self._key_hash(digester), self.query.versions
        if not self._key:
            return digest
        values = [self._values[position] for position in self.query.hashed_positions]
        if not self._element.is_table:
            return digester.digest(digest, values[0] if values else None)
        if versions:
            digest = digester.digest(digest, _number(versions.version()))
        return digester.row_digest(digest, values) if values or not versions else digest

    def _sums(self, digester: DigestingReader, digest: str | None = None) -> str:
        """SQL for the count and the sum of digests, of the rows that are set."""
        # A NULL value makes a NULL digest, so the aggregates skip its row without a test.
        optional = [self.query.refs[position] for position in self._element.optional]
        counted = next((ref for ref in optional if ref not in self._key_refs), "*")
        digest = digest or self._digest(digester)
        if optional and self._key_refs[0] in optional:
            has_key = f"CASE WHEN {self._key_refs[0]} IS NOT NULL THEN"
            counted, digest = f"{has_key} {counted} END", f"{has_key} {digest} END"
        return f"count({counted}), {digester.as_text(f'coalesce(sum({digest}), 0)')}"

    def _aggregate(
        self, digester: DigestingReader, sql: str, types: Sequence[str]
    ) -> Iterator[list[ColumnBatch]]:
        self._snapshot.call(digester.expect_scan)
        return self._snapshot.read(sql, types)


def _number(sql: str) -> ValueColumn:
    return ValueColumn(Column("", "BIGINT", ""), sql, sql)
