"""Finds where an element differs from its source, by comparing checksums of buckets of keys."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dq_assets.batches.hashes import NULL_KEY_HASH, Numbers, distinct, key_digest
from dq_assets.batches.spool import Spool
from dq_assets.warehouse.elements.digests import WEIGHTED_DIGEST
from dq_assets.warehouse.elements.patch import Patch, stage
from dq_assets.warehouse.elements.tables import ElementTables
from dq_assets.warehouse.store import Session

_MAX_LOCAL_BUCKETS = 4_194_301  # a prime, so that ids in even steps spread too
_PER_ROW = 0x5851F42D4C957F2D  # added to each digest, so that a digest of 0 counts too


@dataclass(frozen=True)
class BucketDiff:
    buckets: Numbers  # whose rows must be fetched
    stale_keys: Numbers  # the hashes of our keys in those buckets, and of those found deleted


def bucket_shift(tables: ElementTables, rows: int, bucket_rows: int) -> int:
    """By how many bits to shift the key hashes of `rows` rows, for `bucket_rows` in a bucket."""
    [(lowest, highest)] = tables.session.rows(
        f"SELECT coalesce(min(key_hash), 0), coalesce(max(key_hash), 0) "
        f"FROM {tables.digests.log} AS log WHERE key_hash <> {NULL_KEY_HASH}"
    )
    span: int = (highest - lowest + 1) * bucket_rows // max(rows, 1)
    return min(max(span.bit_length() - 1, 1), 62)


def compare_buckets(
    tables: ElementTables, patch: Patch, shift: int, source: pa.Table, of_keys: bool
) -> BucketDiff:
    """Compares the `source`'s bucket checksums with what ours would be after `patch`.

    A bucket that we exceed by exactly the digests of one or two rows has lost those rows, and need
    not be fetched. With `of_keys`, the checksums are of the keys alone.
    """
    session, digests, bucket = tables.session, tables.digests, f"key_hash >> {shift}"
    digest = key_digest("key_hash") if of_keys else "digest"

    def digested(rows: str) -> str:
        return f"(SELECT key_hash, {digest} AS digest, n FROM {rows} AS stored) AS log"

    log, staged = digested(digests.log), stage(tables, patch)
    changes = digested(digests.diff(staged.rows, staged.scope))
    session.stage("_dq_source_buckets", source)
    # Nearly all rows of the log count once, and are summed without a slow multiplication.
    surplus = _nonzero_sums(
        session,
        f"SELECT {bucket} AS bucket, count(*) AS n, sum(digest) AS digest "
        f"FROM {log} WHERE n = 1 GROUP BY 1",
        f"SELECT {bucket}, n, {WEIGHTED_DIGEST} FROM {log} WHERE n <> 1",
        f"SELECT {bucket}, n, {WEIGHTED_DIGEST} FROM {changes}",
        "SELECT bucket, -n, -digest FROM _dq_source_buckets",
    )
    # `rest` is what the bucket's surplus would be without this row.
    candidates = session.temp_table(
        "candidates",
        f"SELECT key_hash, bucket, log.digest, surplus.digest - log.digest AS rest "
        f"FROM {log} JOIN {surplus} AS surplus ON {bucket} = bucket "
        "WHERE surplus.n = 2 OR (surplus.n = 1 AND log.digest = surplus.digest)",
    )
    explains = f"rest = 0 OR (bucket, rest) IN (SELECT bucket, digest FROM {candidates})"
    current = digests.current(f"key_hash IN (SELECT key_hash FROM {candidates} WHERE {explains})")
    deleted = session.temp_table(
        "deleted", f"SELECT * FROM {digested(f'({current})')} WHERE NOT ({staged.scope})"
    )
    unexplained = _nonzero_sums(
        session,
        f"SELECT * FROM {surplus}",
        f"SELECT {bucket}, -n, -{WEIGHTED_DIGEST} FROM {deleted}",
    )
    buckets = _numbers(session, f"SELECT bucket FROM {unexplained}")
    in_those = f"SELECT key_hash FROM {log} WHERE {bucket} IN (SELECT bucket FROM {unexplained})"
    stale_keys = _numbers(session, f"SELECT key_hash FROM {deleted} UNION ALL {in_those}")
    return BucketDiff(buckets, stale_keys)


def differing_buckets(tables: ElementTables, all_rows: Spool) -> str:
    """A condition on `key_hash` that leaves out most keys whose digests match a full read's.

    It spares the warehouse from grouping every row of a large table that has barely changed.
    """
    buckets = min(all_rows.rows | 1, _MAX_LOCAL_BUCKETS)
    surplus = np.zeros(buckets, np.int64)  # the sums wrap around, which does no harm

    def add(batch: pa.RecordBatch, times: Numbers | int) -> None:
        key_hashes, digests = batch["key_hash"].to_numpy(), batch["digest"].to_numpy()
        np.add.at(surplus, np.abs(np.fmod(key_hashes, buckets)), (digests + _PER_ROW) * times)

    for batch in all_rows:
        add(batch, 1)
    stored = f"SELECT key_hash, digest, n FROM {tables.digests.log} AS log"
    for batch in tables.session.batches(stored):
        add(batch, -batch["n"].to_numpy())
    tables.session.stage("_dq_differing", pa.table({"bucket": np.flatnonzero(surplus)}))
    return f"abs(key_hash % {buckets}) IN (SELECT bucket FROM _dq_differing)"


def _nonzero_sums(session: Session, *selects: str) -> str:
    """A temporary table of the buckets whose `n` or `digest` do not add up to zero."""
    return session.temp_table(
        "buckets",
        "SELECT bucket, sum(n) AS n, sum(digest) AS digest "
        f"FROM ({' UNION ALL '.join(selects)}) AS parts "
        "GROUP BY bucket HAVING sum(n) <> 0 OR sum(digest) <> 0",
    )


def _numbers(session: Session, sql: str) -> Numbers:
    return distinct(*(batch.column(0).to_numpy() for batch in session.batches(sql)))
