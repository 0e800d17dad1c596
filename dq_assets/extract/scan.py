"""A scan: the statements that read an element's rows, digests and checksums from a snapshot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from dq_assets.batches.columns import ColumnBatch, arrow_type
from dq_assets.batches.hashes import NULL_KEY_HASH, Numbers, checksum_of, distinct, not_in
from dq_assets.engines.base import DigestingReader, FullRead, ValueColumn
from dq_assets.extract.digests import digests_of, key_hashes_of
from dq_assets.extract.query import Query
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum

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


class Scan:
    """Reads a query's rows as the types of `columns`.

    The source computes each row's digest and key hash if it can, and otherwise we do.
    """

    def __init__(self, query: Query, columns: tuple[Column, ...]) -> None:
        self.query = query
        self.columns = columns
        self.is_scale_exceeded = False  # whether a decimal was read that its column cannot hold
        self._element = query.element
        self._snapshot = query.snapshot
        self._digester = query.snapshot.digester
        self._key, self._key_ref = columns[query.element.key], query.refs[query.element.key]
        self._selected = list(map(query.snapshot.reader.select, columns, query.refs))

    def all_rows(self) -> Iterator[RowBatch]:
        width, optional = self._element.width, self._element.optional
        read = FullRead(self.query.text, self._select_rows, self._row_types, width, optional)
        batches = self._snapshot.reader.all_batches(read)
        return map(self._row_batch, self._snapshot.stream(batches))

    def changed_keys(self, start: datetime, end: datetime | None) -> Numbers:
        """The hashes of the keys with a `changed_at` in the interval, even those filtered out."""
        if self._digester:
            sql = self.query.select_changed(self._digester.key_hash(self._key, "k"), start, end)
            batches = self._snapshot.read(sql, ["BIGINT"])
            return distinct(*(hashes.values.to_numpy() for (hashes,) in batches))
        batches = self._snapshot.read(self.query.select_changed("k", start, end), [self._key.type])
        return distinct(*(key_hashes_of(keys) for (keys,) in batches))

    def changed_rows(self, start: datetime, end: datetime | None) -> Iterator[RowBatch]:
        """All rows of the keys with a `changed_at` in the interval."""
        return self._rows(f"{self._key_ref} IN ({self.query.select_changed('k', start, end)})")

    def checksum(self) -> Checksum:
        """The checksum of all rows. A source that cannot compute digests has to send the rows."""
        if not self._digester:
            return sum((checksum_of(batch.digests) for batch in self.all_rows()), Checksum())
        sql = self.query.select(self._sums(self._digester))
        [sums] = self._aggregate(self._digester, sql, ["BIGINT", _SUM])
        return Checksum(*(int(column.values[0].as_py()) for column in sums))

    def bucket_checksums(self, shift: int, limit: int) -> pa.Table | None:
        """The checksum of each bucket, `key hash >> shift`. None if there are over `limit`."""
        digester = self._digester
        assert digester
        bucket = digester.bucket(self._key_hash(digester), shift)
        sql = self.query.select(f"{bucket}, {self._sums(digester)}")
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
        digester = self._digester
        assert digester
        if self._key.is_integer and len(buckets) << shift <= _MAX_LISTED_KEYS:
            keys = (buckets[:, None] << shift) + np.arange(1 << shift)
            if NULL_KEY_HASH not in keys:  # keys that are listed can be found through an index
                return self._rows(digester.is_in(self._key_ref, keys.ravel().tolist()))
        bucket = digester.bucket(self._key_hash(digester), shift)
        return self._rows(digester.is_in(bucket, buckets.tolist()))

    def _rows(self, condition: str) -> Iterator[RowBatch]:
        sql = self._select_rows(self.query.text, condition)
        return map(self._row_batch, self._snapshot.read(sql, self._row_types))

    def _select_rows(self, text: str, condition: str = "TRUE") -> str:
        """SQL for the columns, and for the digest and key hash if the source computes those."""
        digester, selected, refs = self._digester, self._selected, self.query.refs
        if digester is None:
            return self.query.select(", ".join(selected), condition, text)
        key_hash, value = self._key_hash(digester), self._value
        if not digester.optimization_barrier or (self._key.is_integer and selected == refs):
            hashes = self._hashes(digester, key_hash, value)
            return self.query.select(", ".join([*selected, *hashes]), condition, text)
        # Formatting and hashing are much of the source's work, so a subquery does each just once.
        value_ref = value.ref if value else "NULL"
        inner = self.query.select(", ".join([*selected, key_hash, value_ref]), condition, text)
        barrier = digester.optimization_barrier
        once = f"({inner} {barrier}) AS once({', '.join(refs)}, key_hash, given)"
        value = value and ValueColumn(value.column, "given", value_ref)
        return (
            f"SELECT {', '.join([*refs, *self._hashes(digester, 'key_hash', value)])} FROM {once}"
        )

    def _hashes(
        self, digester: DigestingReader, key_hash: str, value: ValueColumn | None
    ) -> list[str]:
        """SQL for the digest and the key hash. An integer key, its own hash, is not sent again."""
        digest = digester.digest(key_hash, value)
        return [digest] if self._key.is_integer else [digest, key_hash]

    @property
    def _row_types(self) -> list[str]:
        """The types of the columns that `_select_rows` selects."""
        types = [column.type for column in self.columns]
        if not self._digester:
            return types
        return [*types, "BIGINT"] if self._key.is_integer else [*types, "BIGINT", "BIGINT"]

    def _row_batch(self, batch: list[ColumnBatch]) -> RowBatch:
        # Filtered here, since a source might run our WHERE before the filter that guards a cast.
        for position in self._element.optional:
            if batch[position].values.null_count:
                is_set = batch[position].is_set()
                batch = [column.filter(is_set) for column in batch]
        values, keys = batch[: len(self.columns)], batch[self._element.key]
        for column, read in zip(self.columns, values, strict=True):
            self.is_scale_exceeded |= column.is_scale_open and read.unrepresentable is not None
        if not self._digester:
            return RowBatch(key_hashes_of(keys), digests_of(values), values)
        digests = batch[len(values)].values.to_numpy()
        key_hashes = keys.values.cast(pa.int64()) if self._key.is_integer else batch[-1].values
        return RowBatch(key_hashes.fill_null(NULL_KEY_HASH).to_numpy(), digests, values)

    def _key_hash(self, digester: DigestingReader) -> str:
        return digester.key_hash(self._key, self._key_ref)

    @property
    def _value(self) -> ValueColumn | None:
        """The column that is not the key. An anchor has none."""
        if self._element.width == 1:
            return None
        position = 1 - self._element.key
        return ValueColumn(
            self.columns[position], self.query.refs[position], self._selected[position]
        )

    def _sums(self, digester: DigestingReader) -> str:
        """SQL for the count and the sum of digests, of the rows that are set."""
        # A NULL value makes a NULL digest, so the aggregates skip its row without a test.
        counted = self._value.ref if self._value else "*"
        digest = digester.digest(self._key_hash(digester), self._value)
        if self._element.key in self._element.optional:
            has_key = f"CASE WHEN {self._key_ref} IS NOT NULL THEN"
            counted, digest = f"{has_key} {counted} END", f"{has_key} {digest} END"
        return f"count({counted}), {digester.as_text(f'coalesce(sum({digest}), 0)')}"

    def _aggregate(
        self, digester: DigestingReader, sql: str, types: Sequence[str]
    ) -> Iterator[list[ColumnBatch]]:
        self._snapshot.call(lambda: digester.expect_scan(self.query.text))
        return self._snapshot.read(sql, types)
