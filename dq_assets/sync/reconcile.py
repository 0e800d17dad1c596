"""Fetches the patch that makes an element equal to its source, reading as few rows as it can.

There are three strategies, from the cheapest to the dearest:

    GUESS       the rows of the keys that `changed_at` shows to have changed
    BUCKETS     those, and the rows of each bucket of keys whose checksum still differs
    EVERYTHING  all rows

The commit accepts a patch only if it brings the stored digests to the source's checksum. Otherwise
the step is tried again with the next strategy, so a wrong guess costs time, and nothing else.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pyarrow.compute as pc

from dq_assets.batches.hashes import NO_KEY_HASHES, NULL_KEY_HASH, Numbers
from dq_assets.extract import Scan
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.sync.plan import Plan, Strategy
from dq_assets.warehouse.buckets import bucket_shift, compare_buckets
from dq_assets.warehouse.patch import Patch

SMALL_TABLE = 5000  # rows, up to which it is quickest to read everything
BUCKET_ROWS = 64  # a quarter of that without `changed_at`, when buckets must find every change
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


def fetch(plan: Plan, scan: Scan, context: SyncContext, spools: ExitStack) -> FetchResult:
    if plan.entry is None or plan.resync:
        patch = PatchBuilder(scan, context, spools).read_all()
        return FetchResult(patch, Strategy.EVERYTHING, patch.checksum)
    fetcher = _Fetcher(plan, plan.entry, scan, context, spools)
    return fetcher.all_changes() if plan.verify else fetcher.changes_in_period()


class _Fetcher:
    def __init__(
        self, plan: Plan, entry: Entry, scan: Scan, context: SyncContext, spools: ExitStack
    ) -> None:
        self._plan = plan
        self._element = plan.element
        self._entry = entry
        self._scan = scan
        self._new_builder = partial(PatchBuilder, scan, context, spools)
        self._tables = partial(context.tables, plan.element, entry, scan.columns, write=False)

    def changes_in_period(self) -> FetchResult:
        """Fetches the keys whose `changed_at` is in the plan's period. This proves nothing."""
        start, end = self._plan.period.start, self._plan.period.end
        keys = _without_null(self._scan.changed_keys(start, end))
        if not len(keys):
            return FetchResult(None)
        return FetchResult(self._patch_of(self._new_builder(), keys, start, end))

    def all_changes(self) -> FetchResult:
        """Fetches all that may have changed, by the cheapest strategy that can succeed."""
        entry, strategy, rows = self._entry, self._plan.strategy, self._entry.source_checksum.rows
        # Whether a 1:1 link's rejected row is still rejected can depend on any other key.
        needs_all = self._element.cardinality == "1:1" and entry.invalid > 0
        is_large = self._scan.query.snapshot.digester and rows > SMALL_TABLE
        changed, rebuild = None, False
        if strategy < Strategy.EVERYTHING and is_large and not needs_all:
            changed = self._changed_since(entry.done_until)
            rebuild = len(changed) > _LARGE_SHARE * rows
            # If the last guess failed, as it does where rows are deleted, this one would too.
            if not rebuild and strategy == Strategy.GUESS and not entry.needed_buckets:
                return self._guess(changed)
            if not rebuild and (result := self._buckets(changed)):
                return result
        patch = self._new_builder().read_all()
        if patch.checksum == entry.source_checksum and not needs_all:
            return FetchResult(None)
        timestamped = self._timestamped(changed)
        return FetchResult(patch, Strategy.EVERYTHING, patch.checksum, timestamped, rebuild=rebuild)

    def _guess(self, changed: Numbers) -> FetchResult:
        if (checksum := self._scan.checksum()) == self._entry.source_checksum:
            return FetchResult(None)
        patch = self._patch_of(self._new_builder(), changed, self._entry.done_until)
        return FetchResult(patch, Strategy.GUESS, checksum)

    def _buckets(self, changed: Numbers) -> FetchResult | None:
        """Returns None if so much differs that reading everything is quicker."""
        scan, entry, rows = self._scan, self._entry, self._entry.source_checksum.rows
        bucket_rows = BUCKET_ROWS if self._element.changed_at else BUCKET_ROWS // 4
        with self._tables() as tables:
            shift = bucket_shift(tables, rows, max(bucket_rows, rows // _MAX_BUCKETS))
        if (buckets := scan.bucket_checksums(shift, limit=3 * _MAX_BUCKETS)) is None:
            return None
        checksum = Checksum(*(int(pc.sum(buckets[name]).as_py() or 0) for name in ("n", "digest")))
        if rows - checksum.rows > _LARGE_SHARE * rows:
            return None
        if checksum == entry.source_checksum:
            return FetchResult(None)
        guess = self._patch_of(builder := self._new_builder(), changed, entry.done_until)
        assert guess.key_hashes is not None
        limit = min(int(_LARGE_SHARE * len(buckets)), _MAX_FETCHED_BUCKETS)
        with self._tables() as tables:
            if (diff := compare_buckets(tables, guess, shift, buckets, limit)) is None:
                return None
        batches = scan.bucket_rows(shift, diff.buckets) if len(diff.buckets) else ()
        fetched = builder.add(batch.without(guess.key_hashes) for batch in batches)
        patch = builder.patch_of(guess.key_hashes, diff.stale_keys, fetched)
        found_more = len(diff.stale_keys) + len(diff.buckets) > 0
        return FetchResult(
            patch, Strategy.BUCKETS, checksum, self._timestamped(changed), found_more
        )

    def _patch_of(
        self, builder: PatchBuilder, keys: Numbers, start: datetime, end: datetime | None = None
    ) -> Patch:
        """The patch for the `keys` whose `changed_at` is in the interval."""
        # A collation can match more keys than those. It then matches all their rows, so they join.
        matched = builder.add(self._scan.changed_rows(start, end) if len(keys) else ())
        return builder.patch_of(_without_null(keys), matched)

    def _changed_since(self, start: datetime) -> Numbers:
        return self._scan.changed_keys(start, None) if self._element.changed_at else NO_KEY_HASHES

    def _timestamped(self, changed_since_done: Numbers | None) -> Numbers | None:
        """The keys that `changed_at` shows to have changed since the last verification."""
        if self._element.changed_at is None:
            return None
        if changed_since_done is not None and self._entry.verified_until == self._entry.done_until:
            return changed_since_done
        return self._changed_since(self._entry.verified_until)


def _without_null(key_hashes: Numbers) -> Numbers:
    """A row without a key cannot be looked up, so it is left for the buckets to find."""
    return key_hashes.compress(key_hashes != NULL_KEY_HASH)
