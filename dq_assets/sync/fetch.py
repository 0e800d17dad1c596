"""Gets from a snapshot the patch that a step needs, reading as few rows as will prove it.

To verify, ever costlier patches are tried until one brings the digests to the source's total.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import partial

import numpy as np

from dq_assets.batches.hashes import NO_KEY_HASHES, NULL_KEY_HASH, Numbers, added_up, without
from dq_assets.batches.spool import Spool
from dq_assets.extract import Rows, Snapshot
from dq_assets.extract.snapshot import MOST_LISTED
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.periods import Period
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.sync.roll import Roll
from dq_assets.warehouse.tables import Patch, patch_schema

BUCKET_ROWS = 64  # a quarter of that where no stamps take out most of the changes first
MOST_BUCKETS = 800_000  # in a table
MOST_FETCHED_BUCKETS = 200_000
SMALL = 5000  # rows, which are read quicker than they are narrowed down
LIGHT_BYTES = 2 * 2**20
WORTH_NARROWING = 0.3  # the share of a table past which reading all of it is quicker


class Strategy(IntEnum):
    GUESS = 0  # the stamped keys and those that the anchor lost, or the anchor's roll call
    NARROW = 1  # the stamped keys, and the buckets of slots whose totals differ
    EVERYTHING = 2  # all rows, of which those that differ are written
    ANEW = 3  # all rows, and all are written. That needs no proof


@dataclass(frozen=True)
class FetchResult:
    patch: Patch | None  # None if nothing has changed
    effort: Strategy = Strategy.EVERYTHING
    total: Checksum | None = None  # the source's, which the patch must reach to be a proof
    stamped: Numbers | None = None  # the slots that `changed_at` showed, if the patch has others
    narrowed: bool = False
    is_light: bool = False  # whether the whole table is little work for the warehouse


class Fetcher:
    def __init__(
        self,
        element: Element,
        entry: Entry | None,
        snapshot: Snapshot,
        context: SyncContext,
        spools: ExitStack,
    ) -> None:
        self._element = element
        self._snapshot = snapshot
        self._context = context
        self._spools = spools
        self._are_few = entry is not None and entry.source_checksum.rows <= SMALL
        self._tables = partial(context.tables, element, entry, snapshot.columns, write=False)

    def everything(self) -> Patch:
        return self._haul().take_all(self._snapshot.rows(self._are_few))

    def stamped(self, period: Period) -> Patch | None:
        haul, slots = self._haul(), _keyed(self._snapshot.stamped_slots(period.start, period.end))
        if not len(slots):
            return None
        # A collation can match more keys than were stamped, and then it matches all their rows.
        return haul.patch(
            slots, haul.take_some(self._snapshot.stamped_rows(period.start, period.end))
        )

    def changes(self, entry: Entry, least: Strategy) -> FetchResult:
        """All that may have changed since `entry`, found with at least this effort."""
        # Whether a 1:1 link's dead row is still dead can hang on any other key.
        entangled = self._element.cardinality == "1:1" and entry.invalid > 0
        is_large = self._snapshot.has_totals and not self._are_few
        stamped, is_few = None, True
        if least < Strategy.EVERYTHING and is_large and not entangled:
            stamped = self._stamped_since(entry.done_until)
            is_few = len(stamped) <= WORTH_NARROWING * entry.source_checksum.rows
            if is_few and (catch := self._in_part(entry, stamped, least)):
                return catch
        patch = self.everything()
        effort = max(least, Strategy.EVERYTHING) if is_few else Strategy.ANEW
        is_light = self._are_few and effort < Strategy.ANEW and patch.rows.size <= LIGHT_BYTES
        if patch.total == entry.source_checksum and not entangled:
            return FetchResult(None, is_light=is_light)
        return FetchResult(
            patch, effort, patch.total, self._shown(entry, stamped), is_light=is_light
        )

    def _in_part(self, entry: Entry, stamped: Numbers, least: Strategy) -> FetchResult | None:
        element = self._element
        # Where a guess is bound to fail again, the buckets' totals give the total too.
        is_hopeless = entry.narrowed and (element.kind == "anchor" or not element.changed_at)
        if least == Strategy.GUESS and is_hopeless and (catch := self._by_roll(entry, stamped)):
            return catch
        if least > Strategy.GUESS or is_hopeless:
            return self._narrowed(entry, stamped, least)
        if (total := self._snapshot.total()) == entry.source_checksum:
            return FetchResult(None)
        return FetchResult(self._since(entry, stamped, least, self._haul()), Strategy.GUESS, total)

    def _since(self, entry: Entry, stamped: Numbers, least: Strategy, haul: PatchBuilder) -> Patch:
        """The patch for the keys that were `stamped` since `entry`."""
        if not len(stamped):
            return haul.patch()
        has_no_repeats = entry.source_checksum.rows == entry.table_checksum.rows + entry.invalid
        if least == Strategy.GUESS and self._element.unique and has_no_repeats:
            stamped_rows = self._snapshot.rows_stamped_since(entry.done_until)
            rows: Iterable[Rows] = (
                _outside(one, np.array([NULL_KEY_HASH])) for one in stamped_rows
            )
        else:
            rows = self._snapshot.stamped_rows(entry.done_until, None)
        return haul.patch(_keyed(stamped), haul.take_some(rows))

    def _by_roll(self, entry: Entry, stamped: Numbers) -> FetchResult | None:
        """The ids that an anchor gained or lost, where a roll call can tell them."""
        if self._element.kind != "anchor" or not self._snapshot.columns[0].is_integer:
            return None
        with self._tables() as tables:
            roll = Roll.around(*tables.digests.ends(), entry.source_checksum.rows)
        if roll is None or (answers := self._snapshot.roll_call(roll.mask)) is None:
            return None
        with self._tables() as tables:
            roll.expect(tables.digests.counted_slots())
        total = Checksum()
        for part, places in answers:
            total += part
            roll.hear(places)
        if total == entry.source_checksum:
            return FetchResult(None)
        came, went = roll.came_and_went()
        if len(came) > MOST_LISTED or len(went) > WORTH_NARROWING * entry.source_checksum.rows:
            return None
        self._context.rumours.tell(self._element, went)
        haul = self._haul()
        haul.take_some(self._snapshot.bucket_rows(0, came) if len(came) else ())
        has_others = bool(without(came, stamped).any())
        shown = self._shown(entry, stamped) if has_others else None
        narrowed = has_others or len(went) > 0
        return FetchResult(haul.patch(came, went), Strategy.GUESS, total, shown, narrowed)

    def _narrowed(self, entry: Entry, stamped: Numbers, least: Strategy) -> FetchResult | None:
        """The stamped keys, and the buckets of slots whose totals differ even so."""
        rows = entry.source_checksum.rows
        rows_each = BUCKET_ROWS if self._element.changed_at else BUCKET_ROWS // 4
        with self._tables() as tables:
            shift = tables.digests.bucket_shift(max(rows_each, rows // MOST_BUCKETS), rows)
        totals = self._snapshot.bucket_totals(shift, most=3 * MOST_BUCKETS)
        if totals is None:
            return None
        if rows - (total := added_up(totals["n"], totals["digest"])).rows > WORTH_NARROWING * rows:
            return None
        if total == entry.source_checksum:
            return FetchResult(None)
        patch = self._since(entry, stamped, least, haul := self._haul())
        assert patch.slots is not None
        most = min(int(WORTH_NARROWING * len(totals)), MOST_FETCHED_BUCKETS)
        with self._tables() as tables:
            if (found := tables.differences(patch, shift, totals, most)) is None:
                return None
        buckets, ours = found
        batches = self._snapshot.bucket_rows(shift, buckets) if len(buckets) else ()
        fetched = haul.take_some(_outside(batch, patch.slots) for batch in batches)
        self._context.rumours.tell(self._element, ours[without(ours, fetched)])
        wider, shown = haul.patch(patch.slots, ours, fetched), self._shown(entry, stamped)
        return FetchResult(
            wider, Strategy.NARROW, total, shown, narrowed=bool(len(ours) + len(buckets))
        )

    def _shown(self, entry: Entry, since_done: Numbers | None) -> Numbers | None:
        if self._element.changed_at is None:
            return None
        if since_done is not None and entry.verified_until == entry.done_until:
            return since_done
        return self._stamped_since(entry.verified_until)

    def _stamped_since(self, start: datetime) -> Numbers:
        return (
            self._snapshot.stamped_slots(start, None) if self._element.changed_at else NO_KEY_HASHES
        )

    def _haul(self) -> PatchBuilder:
        # Pandera is slow to import, and by now the source has something to work on.
        from dq_assets.validation.elements import RowValidator

        spool = Spool(patch_schema(self._snapshot.columns), self._context.scratch)
        on_rows = partial(self._context.on_rows, self._element.name)
        return PatchBuilder(
            self._spools.enter_context(spool),
            RowValidator(self._element, self._snapshot.columns),
            on_rows,
            self._context.warehouse.database.holds_nul,
        )


def _keyed(slots: Numbers) -> Numbers:
    """A row without an id cannot be looked up, so only narrowing down finds it."""
    return slots.compress(slots != NULL_KEY_HASH)


def _outside(batch: Rows, slots: Numbers) -> Rows:
    wanted = without(batch.slots, slots)
    return Rows(batch.slots[wanted], batch.digests[wanted], [c.filter(wanted) for c in batch.cells])
