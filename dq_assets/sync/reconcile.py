"""Fetches the patch that makes an element equal to its source, reading as few rows as it can.

There are three strategies, from the cheapest to the dearest:

    GUESS       the rows that their versions, or else `changed_at`, show to have changed
    BUCKETS     those, and the rows of each bucket of keys whose checksum still differs
    EVERYTHING  all rows

The commit accepts a patch only if it brings the stored digests to the source's checksum. Otherwise
the step is tried again with the next strategy, so a wrong guess costs time, and nothing else.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool

import numpy as np
import pyarrow.compute as pc

from dq_assets.batches.hashes import NO_KEY_HASHES, NULL_KEY_HASH, Numbers
from dq_assets.extract import Scan
from dq_assets.model.ledger import Checksum, Entry, Horizon
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.sync.plan import Plan, Strategy
from dq_assets.warehouse.buckets import bucket_shift, compare_buckets
from dq_assets.warehouse.patch import Patch
from dq_assets.warehouse.tables import is_intact

SMALL_TABLE = 5000  # rows, up to which it is quickest to read everything
BUCKET_ROWS = 64  # a quarter of that without a guess, when buckets must find every change
_MAX_BUCKETS = 800_000  # in a table
_MAX_FETCHED_BUCKETS = 200_000
_LARGE_SHARE = 0.3  # of a table. If more has changed, it is quickest to read everything


@dataclass(frozen=True)
class FetchResult:
    patch: Patch | None  # None if nothing has changed
    strategy: Strategy = Strategy.GUESS
    source_checksum: Checksum | None = None  # which the patch must reach. None if not verifying
    timestamped: Numbers | None = None  # the keys that `changed_at` showed, if there may be others
    needed_buckets: bool = False  # whether the guess alone would have failed
    rebuild: bool = False  # whether it is quicker to write all rows than those that differ
    is_intact: AsyncResult[bool] | None = None  # the check for outside edits, if it has begun


def fetch(plan: Plan, scan: Scan, context: SyncContext, spools: ExitStack) -> FetchResult:
    if plan.entry is None or plan.resync:
        patch = PatchBuilder(scan, context, spools).read_all()
        return FetchResult(patch, Strategy.EVERYTHING, patch.checksum)
    fetcher = _Fetcher(plan, plan.entry, scan, context, spools)
    result = fetcher.all_changes() if plan.verify else fetcher.changes_in_period()
    return replace(result, is_intact=fetcher.is_intact)


def continued_horizon(entry: Entry, scan: Scan) -> Horizon | None:
    """The horizon of the last verification, if this snapshot's row versions go on from there."""
    versions = scan.query.versions
    if not (versions and entry.horizon and versions.continues(entry.horizon)):
        return None
    # A catch-up may store rows of a partition that the last verification did not see.
    return replace(entry.horizon, layouts={**entry.horizon.layouts, **versions.horizon.layouts})


class _TooManyChangesError(Exception):
    """So many rows have changed that it is quicker to read and write them all."""


class _Fetcher:
    def __init__(
        self, plan: Plan, entry: Entry, scan: Scan, context: SyncContext, spools: ExitStack
    ) -> None:
        self._plan = plan
        self._element = plan.element
        self._entry = entry
        self._scan = scan
        self._new_builder = partial(PatchBuilder, scan, context, spools)
        self._tables = partial(context.tables, plan.element, entry)
        self._context = context
        self._spools = spools
        self.is_intact: AsyncResult[bool] | None = None
        self._horizon = continued_horizon(entry, scan)
        self._changed: Numbers | None = None  # the keys with a `changed_at` since the last commit

    def changes_in_period(self) -> FetchResult:
        """Fetches the keys whose `changed_at` is in the plan's period. This proves nothing."""
        start, end = self._plan.period.start, self._plan.period.end
        keys = _without_null(self._scan.changed_keys(start, end))
        if not len(keys):
            return FetchResult(None)
        return FetchResult(self._patch_of(self._new_builder(), keys, start, end))

    def all_changes(self) -> FetchResult:
        """Fetches all that may have changed, by the cheapest strategy that can succeed."""
        entry, strategy, query = self._entry, self._plan.strategy, self._scan.query
        # Whether a 1:1 link's rejected row is still rejected can depend on any other key.
        needs_all = self._element.cardinality == "1:1" and entry.invalid > 0
        needs_all |= query.versions is not None and self._horizon is None
        is_large = query.snapshot.digester and entry.source_checksum.rows > SMALL_TABLE
        rebuild = self._element.is_table and entry.source_checksum.rows <= SMALL_TABLE
        try:
            if strategy < Strategy.EVERYTHING and is_large and not needs_all:
                # If the last guess failed, as it does where rows are deleted, this one would too.
                if strategy == Strategy.GUESS and not entry.needed_buckets:
                    return self._by_guess()
                if result := self._by_buckets():
                    return result
        except _TooManyChangesError:
            rebuild = True
        patch = self._new_builder().read_all()
        if not needs_all and self._is_unchanged(patch.checksum):
            return FetchResult(None)
        timestamped = self._timestamped()
        return FetchResult(patch, Strategy.EVERYTHING, patch.checksum, timestamped, rebuild=rebuild)

    def _by_guess(self) -> FetchResult:
        self._begin_check_for_edits()
        if self._is_unchanged(checksum := self._scan.checksum()):
            return FetchResult(None)
        guess = self._guess(self._new_builder())
        timestamped = self._timestamped() if self._horizon else None
        return FetchResult(guess, Strategy.GUESS, checksum, timestamped)

    def _by_buckets(self) -> FetchResult | None:
        """Returns None if so much differs that reading everything is quicker."""
        scan, rows = self._scan, self._entry.source_checksum.rows
        has_guess = self._horizon or self._element.changed_at
        bucket_rows = BUCKET_ROWS if has_guess else BUCKET_ROWS // 4
        with self._tables() as tables:
            shift = bucket_shift(tables, rows, max(bucket_rows, rows // _MAX_BUCKETS))
        self._begin_check_for_edits()
        if (buckets := scan.bucket_checksums(shift, limit=3 * _MAX_BUCKETS)) is None:
            return None
        checksum = Checksum(*(int(pc.sum(buckets[name]).as_py() or 0) for name in ("n", "digest")))
        if rows - checksum.rows > _LARGE_SHARE * rows:
            return None
        if self._is_unchanged(checksum):
            return FetchResult(None)
        guess = self._guess(builder := self._new_builder())
        assert guess.key_hashes is not None
        limit = min(int(_LARGE_SHARE * len(buckets)), _MAX_FETCHED_BUCKETS)
        with self._tables() as tables:
            if (diff := compare_buckets(tables, guess, shift, buckets, limit)) is None:
                return None
        batches = scan.bucket_rows(shift, diff.buckets) if len(diff.buckets) else ()
        fetched = builder.add(batch.without(guess.key_hashes) for batch in batches)
        patch = builder.patch_of(guess.key_hashes, diff.stale_keys, fetched)
        found_more = len(diff.stale_keys) + len(diff.buckets) > 0
        return FetchResult(patch, Strategy.BUCKETS, checksum, self._timestamped(), found_more)

    def _begin_check_for_edits(self) -> None:
        """Has the warehouse sum its table while the source sums its own, which takes as long."""

        def check() -> bool:
            with self._tables() as tables:
                version = self._context.warehouse.checksum_version(tables.session)
                return is_intact(tables.session, self._entry, version)

        self.is_intact = self._spools.enter_context(ThreadPool(1)).apply_async(check)

    def _is_unchanged(self, checksum: Checksum) -> bool:
        """A row's version can recur after 2^32 transactions, so a new one counts by itself."""
        if checksum != self._entry.source_checksum:
            return False
        written = self._scan.written_rows(self._horizon, limit=1) if self._horizon else ()
        return not sum(len(batch.digests) for batch in written)

    def _guess(self, builder: PatchBuilder) -> Patch:
        """The patch for the keys that are known to have changed."""
        limit = int(_LARGE_SHARE * self._entry.source_checksum.rows)
        if self._horizon:
            batches = self._scan.written_rows(self._horizon, limit + 1)
            no_key = np.array([NULL_KEY_HASH])  # see `_without_null`
            keys = builder.add(batch.without(no_key) for batch in batches)
        else:
            keys = self._changed = self._changed_since(self._entry.done_until)
        if len(keys) > limit:
            raise _TooManyChangesError
        if self._horizon:
            return builder.patch_of(keys)
        return self._patch_of(builder, keys, self._entry.done_until)

    def _patch_of(
        self, builder: PatchBuilder, keys: Numbers, start: datetime, end: datetime | None = None
    ) -> Patch:
        """The patch for the `keys` whose `changed_at` is in the interval."""
        # A collation can match more keys than those. It then matches all their rows, so they join.
        matched = builder.add(self._scan.changed_rows(start, end) if len(keys) else ())
        return builder.patch_of(_without_null(keys), matched)

    def _changed_since(self, start: datetime) -> Numbers:
        return self._scan.changed_keys(start, None) if self._element.changed_at else NO_KEY_HASHES

    def _timestamped(self) -> Numbers | None:
        """The keys that `changed_at` shows to have changed since the last verification."""
        if self._element.changed_at is None:
            return None
        if self._changed is not None and self._entry.verified_until == self._entry.done_until:
            return self._changed
        return self._changed_since(self._entry.verified_until)


def _without_null(key_hashes: Numbers) -> Numbers:
    """A row without a key cannot be looked up, so it is left for the buckets to find."""
    return key_hashes.compress(key_hashes != NULL_KEY_HASH)
