"""Finds the patch that makes an element equal to its source, within one snapshot.

One scan gives the source's checksum. The patch then grows until it would bring our digests to that
checksum. It gets, in this order:

    1. the rows that are known to have changed, by their versions or else by `changed_at`
    2. the keys that were deleted, if rows have versions and we would keep too many
    3. the rows of each bucket of keys whose checksum still differs
    4. all rows

An ordinary day ends with the first or the second. A source without versions has no second, so
where the last sync needed buckets, the one scan sums them at once.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches.hashes import NO_KEY_HASHES, NULL_KEY_HASH, Numbers, not_in
from dq_assets.extract import Scan
from dq_assets.model.ledger import Checksum, Entry, Horizon
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.sync.plan import Plan
from dq_assets.warehouse.elements.buckets import BucketDiff, bucket_shift, compare_buckets
from dq_assets.warehouse.elements.patch import Patch, checksum_after

SMALL_TABLE = 5000  # rows, up to which it is quickest to read everything
BUCKET_ROWS = 64  # a quarter of that if no change is known, so that buckets must find them all
_MAX_BUCKETS = 800_000  # in a table
_MAX_FETCHED_BUCKETS = 200_000
_LARGE_SHARE = 0.3  # of a table. If more has changed, it is quickest to read everything


@dataclass(frozen=True)
class Fetched:
    patch: Patch | None  # None if nothing has changed
    source_checksum: Checksum | None = None  # which the patch must reach. None if not verifying
    timestamped: Numbers | None = None  # the keys that `changed_at` showed, if there may be others
    needed_buckets: bool = False  # whether the known changes were not all
    rebuild: bool = False  # whether it is quicker to write all rows than those that differ


@dataclass(frozen=True)
class _Buckets:
    """The source's checksum of each bucket, which is `key hash >> shift`."""

    shift: int
    checksums: pa.Table

    @property
    def total(self) -> Checksum:
        return Checksum(*(int(pc.sum(self.checksums[c]).as_py() or 0) for c in ("n", "digest")))

    @property
    def most_to_fetch(self) -> int:
        """If more buckets than this differ, it is quicker to read everything."""
        return min(int(_LARGE_SHARE * len(self.checksums)), _MAX_FETCHED_BUCKETS)


def fetch(plan: Plan, scan: Scan, context: SyncContext, spools: ExitStack) -> Fetched:
    """Reads what a plan needs of the source. The rows are spooled until `spools` is closed."""
    if plan.entry is None or plan.resync:
        patch = PatchBuilder(scan, context, spools).read_all()
        return Fetched(patch, patch.checksum)
    search = _Search(plan, plan.entry, scan, context, spools)
    return search.all_changes() if plan.verify else search.changes_in_period()


def continued_horizon(entry: Entry, scan: Scan) -> Horizon | None:
    """The horizon of the last verification, if this snapshot's row versions go on from there."""
    versions = scan.query.versions
    if not (versions and entry.horizon and versions.continues(entry.horizon)):
        return None
    # A catch-up may store rows of a partition that the last verification did not see.
    layouts = {**entry.horizon.layouts, **versions.horizon.layouts}
    return Horizon(entry.horizon.server, entry.horizon.oldest, layouts)


class _Search:
    def __init__(
        self, plan: Plan, entry: Entry, scan: Scan, context: SyncContext, spools: ExitStack
    ) -> None:
        self._plan = plan
        self._element = plan.element
        self._entry = entry
        self._scan = scan
        self._new_builder = partial(PatchBuilder, scan, context, spools)
        self._tables = partial(context.tables, plan.element, entry)
        self._horizon = continued_horizon(entry, scan)
        self._rows = entry.source_checksum.rows
        self._most_changes = int(_LARGE_SHARE * self._rows)
        self._has_stamps = plan.element.changed_at is not None
        self._is_small = self._rows <= SMALL_TABLE

    def changes_in_period(self) -> Fetched:
        """Fetches the keys whose `changed_at` is in the plan's period. This proves nothing."""
        start, end = self._plan.period.start, self._plan.period.end
        if not len(keys := _without_null(self._scan.changed_keys(start, end))):
            return Fetched(None)
        return Fetched(self._stamped_rows(self._new_builder(), keys, start, end))

    def all_changes(self) -> Fetched:
        """Fetches all that may have changed, or everything if that is quicker or the only way."""
        element, query = self._element, self._scan.query
        # Whether a 1:1 link's rejected row is still rejected can depend on any other key.
        needs_all = element.cardinality == "1:1" and self._entry.invalid > 0
        if needs_all or (query.versions and not self._horizon):
            return self._everything(may_differ=True)
        if self._plan.reads_all or not query.snapshot.digester:
            return self._everything(may_differ=self._horizon is not None)
        if self._horizon:
            return self._by_versions(self._horizon)
        return self._everything() if self._is_small else self._by_values()

    def _by_versions(self, horizon: Horizon) -> Fetched:
        scan, limit = self._scan, self._most_changes + 1
        checksum, written = scan.checksum_and_written(horizon, limit, self._caught_up())
        # A row's version can recur after 2^32 transactions, so a new one counts by itself.
        if checksum == self._entry.source_checksum and not written.rows:
            return Fetched(None)
        if written.rows > self._most_changes:
            return self._everything(may_differ=True, rebuild=True)
        if self._has_shrunk_much(checksum) or (self._is_small and not self._has_filter):
            return self._everything(may_differ=True)
        builder, no_key = self._new_builder(), np.array([NULL_KEY_HASH])  # see `_without_null`
        known = builder.patch_of(builder.add(b.without(no_key) for b in scan.rows_at(written)))
        patch, ours = known, self._checksum_after(known)
        if ours.rows > checksum.rows:
            patch = builder.patch_of(known.keys, self._deleted(known, ours.rows - checksum.rows))
            ours = self._checksum_after(patch)
        if ours != checksum:
            return self._by_buckets(builder, known, self._buckets(BUCKET_ROWS), None)
        since = self._entry.verified_until
        stamped = scan.stamped_keys_at(written, since) if self._has_stamps else None
        return Fetched(patch, checksum, stamped)

    def _caught_up(self) -> tuple[datetime, datetime] | None:
        """The periods whose rows a catch-up has applied, and which need not be fetched again.

        The checksum shows whether it has missed any, unless their versions can recur.
        """
        entry, versions = self._entry, self._scan.query.versions
        is_safe = self._has_stamps and versions and not versions.can_recur
        is_catching_up = entry.verified_until < entry.done_until
        return (entry.verified_until, entry.done_until) if is_safe and is_catching_up else None

    def _by_values(self) -> Fetched:
        entry, has_stamps = self._entry, self._has_stamps
        bucket_rows = BUCKET_ROWS if has_stamps else BUCKET_ROWS // 4
        buckets = self._buckets(bucket_rows) if entry.needed_buckets else None
        if entry.needed_buckets and buckets is None:
            return self._everything()
        checksum = buckets.total if buckets else self._scan.checksum()
        if checksum == entry.source_checksum:
            return Fetched(None)
        if self._has_shrunk_much(checksum):
            return self._everything()
        keys = self._scan.changed_keys(entry.done_until, None) if has_stamps else NO_KEY_HASHES
        if len(keys) > self._most_changes:
            return self._everything(rebuild=True)
        is_same_span = has_stamps and entry.verified_until == entry.done_until
        known = self._stamped_rows(builder := self._new_builder(), keys, entry.done_until)
        if self._checksum_after(known) == checksum:
            return Fetched(known, checksum)
        buckets = buckets or self._buckets(bucket_rows)
        return self._by_buckets(builder, known, buckets, keys if is_same_span else None)

    def _deleted(self, known: Patch, count: int) -> Numbers:
        """The keys that we have, and the source has not. It can tell that from an index."""
        bucket_rows = min(max(self._rows // (4 * count), BUCKET_ROWS), 64 * BUCKET_ROWS)
        if (buckets := self._buckets(bucket_rows, of_keys=True)) is None:
            return NO_KEY_HASHES
        diff = self._compare(known, buckets, of_keys=True)
        kept = self._scan.bucket_keys(buckets.shift, diff.buckets)
        return diff.stale_keys[not_in(diff.stale_keys, kept)]

    def _by_buckets(
        self, builder: PatchBuilder, known: Patch, buckets: _Buckets | None, stamped: Numbers | None
    ) -> Fetched:
        """Adds the buckets that differ to the `known` changes, or else reads everything.

        `stamped` is the result of `_timestamped`, if the caller has read that already.
        """
        diff = self._compare(known, buckets) if buckets else None
        if buckets and diff and len(diff.buckets) <= buckets.most_to_fetch:
            batches = self._scan.bucket_rows(buckets.shift, diff.buckets)
            fetched = builder.add(batch.without(known.keys) for batch in batches)
            patch = builder.patch_of(known.keys, diff.stale_keys, fetched)
            if self._checksum_after(patch) == buckets.total:
                stamped = self._timestamped() if stamped is None else stamped
                return Fetched(patch, buckets.total, stamped, needed_buckets=True)
        return self._everything(may_differ=True)

    def _everything(self, may_differ: bool = False, rebuild: bool = False) -> Fetched:
        """Reads all rows. With `may_differ`, they are a patch even if their checksum is ours."""
        patch = self._new_builder().read_all()
        if not may_differ and patch.checksum == self._entry.source_checksum:
            return Fetched(None)
        rebuild |= self._element.is_table and self._is_small
        return Fetched(patch, patch.checksum, self._timestamped(), rebuild=rebuild)

    def _stamped_rows(
        self, builder: PatchBuilder, keys: Numbers, start: datetime, end: datetime | None = None
    ) -> Patch:
        """The patch for the `keys` whose `changed_at` is in the interval."""
        # A collation can match more keys than those. It then matches all their rows, so they join.
        matched = builder.add(self._scan.changed_rows(start, end) if len(keys) else ())
        return builder.patch_of(_without_null(keys), matched)

    def _buckets(self, bucket_rows: int, of_keys: bool = False) -> _Buckets | None:
        """Has the source sum its buckets. Returns None if it has far more of them than we do."""
        with self._tables() as tables:
            shift = bucket_shift(tables, self._rows, max(bucket_rows, self._rows // _MAX_BUCKETS))
        checksums = self._scan.bucket_checksums(shift, 3 * _MAX_BUCKETS, of_keys)
        return None if checksums is None else _Buckets(shift, checksums)

    def _compare(self, known: Patch, source: _Buckets, of_keys: bool = False) -> BucketDiff:
        with self._tables() as tables:
            return compare_buckets(tables, known, source.shift, source.checksums, of_keys)

    def _checksum_after(self, patch: Patch) -> Checksum:
        with self._tables() as tables:
            return checksum_after(tables, patch)

    def _has_shrunk_much(self, source: Checksum) -> bool:
        return self._rows - source.rows > self._most_changes

    @property
    def _has_filter(self) -> bool:
        """Whether few rows may be all that a `where` leaves of a large table."""
        return bool(self._element.table and self._element.table.where)

    def _timestamped(self) -> Numbers | None:
        """The keys that `changed_at` shows to have changed since the last verification."""
        since = self._entry.verified_until
        return self._scan.changed_keys(since, None) if self._has_stamps else None


def _without_null(key_hashes: Numbers) -> Numbers:
    """A row without a key cannot be looked up, so it is left for the buckets to find."""
    return key_hashes.compress(key_hashes != NULL_KEY_HASH)
