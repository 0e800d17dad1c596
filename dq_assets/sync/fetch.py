"""Gets from a snapshot the patch that a step needs, reading as few rows as will prove it."""

from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa

from dq_assets.db.spool import Spool
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry, Total
from dq_assets.model.periods import Period
from dq_assets.sources import Numbers, Rows, Snapshot, total_of
from dq_assets.sync.workshop import Workshop
from dq_assets.validation.elements import RowValidator
from dq_assets.warehouse.tables import Patch, patch_schema

BUCKET_ROWS = 32
MOST_BUCKETS = 500_000  # in a table
MOST_FETCHED_BUCKETS = 200_000
WORTH_NARROWING = 0.3  # the share of a table past which reading all of it is quicker

_NO_SLOTS: Numbers = np.empty(0, np.int64)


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
        self._start_over()

    def everything(self) -> Patch:
        self._start_over()
        self._take(self._snapshot.rows())
        return Patch(self._rows, None)

    def stamped(self, period: Period) -> Patch:
        slots = self._snapshot.stamped_slots(period.start, period.end)
        return self._with_stamped(slots, period.start, period.end)

    def proven(self, entry: Entry) -> tuple[Patch | None, Numbers | None]:
        """A patch after which every digest is the source's, or None if that is so already.

        Also the slots whose change `changed_at` has shown; None if that is all, or it is not set.
        """
        theirs = self._snapshot.total()
        # Whether a 1:1 link's dead row is still dead can hang on any other key.
        entangled = self._element.cardinality == "1:1" and entry.invalid > 0
        if theirs == entry.read and not entangled:
            return None, None
        if theirs is not None and not entangled:
            stamped = self._stamped_since(entry.done_until)
            if len(stamped) <= WORTH_NARROWING * theirs.rows:
                patch = self._with_stamped(stamped, entry.done_until, None)
                if self._proves(patch, entry, theirs):
                    return patch, None
                narrowed = self._narrowed(patch, entry)
                if narrowed and self._proves(narrowed, entry, theirs):
                    is_same = entry.verified_until == entry.done_until
                    return narrowed, self._shown(entry, stamped if is_same else None)
        patch = self.everything()
        if self._total == entry.read and not entangled:
            return None, None
        return patch, self._shown(entry, None)

    def _shown(self, entry: Entry, known: Numbers | None) -> Numbers | None:
        if self._element.changed_at is None:
            return None
        return self._stamped_since(entry.verified_until) if known is None else known

    def _stamped_since(self, start: datetime) -> Numbers:
        return self._snapshot.stamped_slots(start, None) if self._element.changed_at else _NO_SLOTS

    def _with_stamped(self, slots: Numbers, start: datetime, end: datetime | None) -> Patch:
        if not len(slots):
            return Patch(self._rows, slots)
        # A collation can match more keys than were stamped, and then it matches all their rows.
        fetched = self._take(self._snapshot.stamped_rows(start, end), keep_slots=True)
        return Patch(self._rows, np.union1d(slots, fetched))

    def _proves(self, patch: Patch, entry: Entry, theirs: Total) -> bool:
        assert patch.slots is not None
        with self._tables() as tables:
            if entry.read - tables.total_read(patch.slots) + self._total != theirs:
                return False
            return not (self._element.cardinality == "1:1" and tables.reaches_outside(patch))

    def _narrowed(self, patch: Patch, entry: Entry) -> Patch | None:
        """The patch, widened by the buckets of slots whose totals still differ."""
        assert patch.slots is not None
        with self._tables() as tables:
            shift = tables.bucket_shift(max(BUCKET_ROWS, entry.read.rows // MOST_BUCKETS))
        theirs = self._snapshot.bucket_totals(shift, most=4 * MOST_BUCKETS)
        if theirs is None:
            return None
        with self._tables() as tables:
            buckets = tables.differing_buckets(patch, shift, theirs)
            if not 0 < len(buckets) <= min(WORTH_NARROWING * len(theirs), MOST_FETCHED_BUCKETS):
                return None
            ours = tables.slots_in(shift, buckets)
        rows = (
            _without(batch, patch.slots) for batch in self._snapshot.bucket_rows(shift, buckets)
        )
        fetched = self._take(rows, keep_slots=True)
        return Patch(self._rows, np.unique(np.concatenate([patch.slots, ours, fetched])))

    def _start_over(self) -> None:
        spool = Spool(patch_schema(self._snapshot.columns), self._workshop.scratch)
        self._rows = self._spools.enter_context(spool)
        self._total = Total()

    def _take(self, batches: Iterable[Rows], keep_slots: bool = False) -> Numbers:
        slots = [_NO_SLOTS]
        for batch in batches:
            values = [cells.values for cells in batch.cells]
            arrays = [batch.slots, batch.digests, *values, self._validator.flaws(batch.cells)]
            self._rows.add(pa.record_batch(arrays, schema=self._rows.schema))
            self._total += total_of(batch.digests)
            self._workshop.on_rows(self._element.name, len(batch.slots))
            if keep_slots:
                slots.append(batch.slots.copy())
        return np.concatenate(slots)


def _without(batch: Rows, slots: Numbers) -> Rows:
    wanted = ~np.isin(batch.slots, slots)
    return Rows(batch.slots[wanted], batch.digests[wanted], [c.filter(wanted) for c in batch.cells])
