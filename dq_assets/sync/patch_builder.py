"""Rows on their way from a source: validated, added up and set aside, a batch at a time."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dq_assets.batches.columns import without_nul
from dq_assets.batches.hashes import NO_KEY_HASHES, Numbers, checksum_of, distinct
from dq_assets.batches.spool import Spool
from dq_assets.extract import Rows
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse.tables import Patch

if TYPE_CHECKING:
    from dq_assets.validation.elements import RowValidator

_MARKS = 2**26  # the slots that can be ticked off; memory is taken only where one is


class PatchBuilder:
    def __init__(
        self,
        spool: Spool,
        validator: "RowValidator",
        on_rows: Callable[[int], None],
        holds_nul: bool,
    ) -> None:
        self.total = Checksum()
        self._spool = spool
        self._validator = validator
        self._on_rows = on_rows
        self._holds_nul = holds_nul
        self._has_flaws = False

    def take_some(self, batches: Iterable[Rows]) -> Numbers:
        """Gives their slots."""
        return np.concatenate([NO_KEY_HASHES, *(self._take(batch).copy() for batch in batches)])

    def take_all(self, batches: Iterable[Rows]) -> Patch:
        ticks, top = np.zeros(_MARKS, np.bool_), 0
        for slots in map(self._take, batches):
            if top < _MARKS and len(slots):
                top = _MARKS if slots.min() < 0 else max(top, int(slots.max()))
                ticks[slots if top < _MARKS else []] = True
        # Small whole numbers that are all different spare the warehouse its costliest step.
        is_unique = top < _MARKS and np.count_nonzero(ticks[: top + 1]) == self.total.rows
        return Patch(self._spool, None, self.total, self._has_flaws, is_unique)

    def patch(self, *slots: Numbers) -> Patch:
        return Patch(self._spool, distinct(*slots), self.total, self._has_flaws, False)

    def _take(self, batch: Rows) -> Numbers:
        columns = batch.cells if self._holds_nul else list(map(without_nul, batch.cells))
        flaws = self._validator.flaws(columns)
        self._has_flaws |= flaws.null_count < len(flaws)
        arrays = [batch.slots, batch.digests, *(cells.values for cells in columns), flaws]
        self._spool.add(pa.record_batch(arrays, schema=self._spool.schema))
        self.total += checksum_of(batch.digests)
        self._on_rows(len(batch.slots))
        return batch.slots
