"""Collects rows from a source into a patch: each batch is validated, summed and spooled."""

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from dq_assets.batches.columns import without_nul
from dq_assets.batches.hashes import NO_KEY_HASHES, Numbers, checksum_of, distinct
from dq_assets.batches.spool import Spool
from dq_assets.extract import RowBatch, Scan
from dq_assets.model.ledger import Checksum
from dq_assets.sync.context import SyncContext
from dq_assets.warehouse.patch import Patch, patch_schema


class PatchBuilder:
    """The rows are spooled to a file that lasts until `spools` is closed."""

    def __init__(self, scan: Scan, context: SyncContext, spools: ExitStack) -> None:
        from dq_assets.validation.elements import RowValidator  # Pandera is slow to import

        self._scan = scan
        self._context = context
        self._validator = RowValidator(scan.query.element, scan.columns)
        self._spool = spools.enter_context(Spool(patch_schema(scan.columns), context.scratch))
        self._checksum = Checksum()
        self._has_errors = False

    def add(self, batches: Iterable[RowBatch]) -> Numbers:
        """Validates and spools the batches, and returns their key hashes."""
        return np.concatenate([NO_KEY_HASHES, *(self._add(batch).copy() for batch in batches)])

    def patch_of(self, *key_hashes: Numbers) -> Patch:
        """The patch for these keys, all of whose rows must have been added."""
        return Patch(self._spool, distinct(*key_hashes), self._checksum, self._has_errors)

    def read_all(self) -> Patch:
        """Reads the whole query, and returns the patch for all keys."""
        for batch in self._scan.all_rows():
            self._add(batch)
        return Patch(self._spool, None, self._checksum, self._has_errors)

    def _add(self, batch: RowBatch) -> Numbers:
        columns = batch.columns
        if not self._context.warehouse.database.allows_nul:
            columns = list(map(without_nul, columns))
        errors = self._validator.row_errors(columns)
        self._has_errors |= errors.null_count < len(errors)
        arrays = [batch.key_hashes, batch.digests, *(column.values for column in columns), errors]
        self._spool.add(pa.record_batch(arrays, schema=self._spool.schema))
        self._checksum += checksum_of(batch.digests)
        self._context.report_rows(self._scan.query.element.name, len(batch.digests))
        return batch.key_hashes
