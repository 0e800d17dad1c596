"""Gets from a snapshot the patch that a step needs, reading as few rows as will prove it.

To verify, ever costlier patches are tried until the digests add up to the source's total: the
stamped keys; those and the keys that the anchor lost; those and the buckets that differ; all rows.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.db.spool import Spool
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry, Total
from dq_assets.model.periods import Period
from dq_assets.sources import Numbers, Rows, Snapshot
from dq_assets.sync.haul import NO_SLOTS, Haul, distinct, without
from dq_assets.sync.workshop import Workshop
from dq_assets.validation.elements import RowValidator
from dq_assets.warehouse.tables import Patch, patch_schema

BUCKET_ROWS = 64  # a quarter of that where no stamps take out most of the changes first
MOST_BUCKETS = 800_000  # in a table
MOST_FETCHED_BUCKETS = 200_000
SMALL = 5000  # rows, which are read quicker than they are narrowed down
WORTH_NARROWING = 0.3  # the share of a table past which reading all of it is quicker


@dataclass(frozen=True)
class Proof:
    patch: Patch | None  # after it every digest is the source's; None if that is so already
    stamped: Numbers | None = None  # the slots that `changed_at` showed, if the patch has others
    narrowed: bool = False
    rewrites: bool = False  # so much has changed that writing the table anew is quicker


class Fetcher:
    def __init__(
        self,
        element: Element,
        entry: Entry | None,
        snapshot: Snapshot,
        workshop: Workshop,
        spools: ExitStack,
    ) -> None:
        self._element = element
        self._snapshot = snapshot
        self._workshop = workshop
        self._spools = spools
        self._tables = partial(workshop.tables, element, entry, snapshot.columns, write=False)
        self._validator = RowValidator(element, snapshot.columns)

    def everything(self) -> Patch:
        return self._haul().take_all(self._snapshot.rows())

    def stamped(self, period: Period) -> Patch | None:
        haul, slots = self._haul(), self._snapshot.stamped_slots(period.start, period.end)
        if not len(slots):
            return None
        # A collation can match more keys than were stamped, and then it matches all their rows.
        return haul.patch(
            slots, haul.take_some(self._snapshot.stamped_rows(period.start, period.end))
        )

    def proven(self, entry: Entry) -> Proof:
        # Whether a 1:1 link's dead row is still dead can hang on any other key.
        entangled = self._element.cardinality == "1:1" and entry.invalid > 0
        stamped, is_few = None, True
        if self._snapshot.has_totals and not entangled and entry.read.rows > SMALL:
            stamped = self._stamped_since(entry.done_until)
            is_few = len(stamped) <= WORTH_NARROWING * entry.read.rows
            if is_few and (proof := self._in_part(entry, stamped)):
                return proof
        patch = self.everything()
        if patch.total == entry.read and not entangled:
            return Proof(None)
        return Proof(patch, self._shown(entry, stamped), rewrites=not is_few)

    def _in_part(self, entry: Entry, stamped: Numbers) -> Proof | None:
        element, haul, fetched = self._element, self._haul(), NO_SLOTS
        if len(stamped):
            fetched = haul.take_some(self._snapshot.stamped_rows(entry.done_until, None))
        patch = haul.patch(stamped, fetched)
        # Where the total is bound to differ again, the buckets' totals give it too.
        if not (entry.narrowed and (element.kind == "anchor" or not element.changed_at)):
            started, theirs = time.monotonic(), self._snapshot.total()
            if theirs == entry.read:
                return Proof(None)
            lost = self._workshop.rumours.hear(element, 1 + 5 * (time.monotonic() - started))
            for guess in [haul.patch(stamped, fetched, lost)] * bool(len(lost)) + [patch]:
                if self._proves(guess, entry, theirs):
                    return Proof(guess)
        return self._narrowed(entry, haul, patch, stamped)

    def _narrowed(self, entry: Entry, haul: Haul, patch: Patch, stamped: Numbers) -> Proof | None:
        """The patch, widened by the buckets of slots whose totals still differ."""
        assert patch.slots is not None
        rows_each = BUCKET_ROWS if self._element.changed_at else BUCKET_ROWS // 4
        with self._tables() as tables:
            shift = tables.bucket_shift(max(rows_each, entry.read.rows // MOST_BUCKETS))
        if (totals := self._snapshot.bucket_totals(shift, most=3 * MOST_BUCKETS)) is None:
            return None
        most = min(int(WORTH_NARROWING * len(totals)), MOST_FETCHED_BUCKETS)
        with self._tables() as tables:
            if (found := tables.differences(patch, shift, totals, most)) is None:
                return None
        buckets, ours = found
        batches = self._snapshot.bucket_rows(shift, buckets) if len(buckets) else ()
        fetched = haul.take_some(_outside(batch, patch.slots) for batch in batches)
        wider = haul.patch(patch.slots, ours, fetched)
        if not self._proves(wider, entry, _sum_of(totals)):
            return None
        self._workshop.rumours.tell(self._element, distinct(ours[without(ours, fetched)]))
        return Proof(wider, self._shown(entry, stamped), narrowed=bool(len(ours) + len(buckets)))

    def _proves(self, patch: Patch, entry: Entry, theirs: Total | None) -> bool:
        assert patch.slots is not None
        with self._tables() as tables:
            if entry.read - tables.total_read(patch.slots) + patch.total != theirs:
                return False
            return not (self._element.cardinality == "1:1" and tables.reaches_outside(patch))

    def _shown(self, entry: Entry, since_done: Numbers | None) -> Numbers | None:
        if self._element.changed_at is None:
            return None
        if since_done is not None and entry.verified_until == entry.done_until:
            return since_done
        return self._stamped_since(entry.verified_until)

    def _stamped_since(self, start: datetime) -> Numbers:
        return self._snapshot.stamped_slots(start, None) if self._element.changed_at else NO_SLOTS

    def _haul(self) -> Haul:
        spool = Spool(patch_schema(self._snapshot.columns), self._workshop.scratch)
        on_rows = partial(self._workshop.on_rows, self._element.name)
        return Haul(
            self._spools.enter_context(spool),
            self._validator,
            on_rows,
            self._workshop.warehouse.database.holds_nul,
        )


def _outside(batch: Rows, slots: Numbers) -> Rows:
    wanted = without(batch.slots, slots)
    return Rows(batch.slots[wanted], batch.digests[wanted], [c.filter(wanted) for c in batch.cells])


def _sum_of(totals: pa.Table) -> Total:
    return Total(*(int(pc.sum(totals[name], min_count=0).as_py()) for name in ("n", "digest")))
