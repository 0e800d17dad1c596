"""Compares an element with its source, and writes nothing."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

from dq_assets.batches.hashes import checksum_of
from dq_assets.config.definition import is_redefined
from dq_assets.errors import NotComparableError, OutdatedError
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.sync.context import SyncContext
from dq_assets.sync.fetch import Fetcher
from dq_assets.warehouse.comparison import compare


def compare_with_source(element: Element, context: SyncContext, now: datetime) -> CrossCheck:
    entry = context.warehouse.entry(element.name)
    if entry is None or is_redefined(element, entry.definition):
        why = "it is not loaded yet" if entry is None else "its definition changed"
        raise NotComparableError(why)
    with ExitStack() as spools:
        with context.snapshot(element, entry.done_until) as snapshot:
            snapshot.require_same_source(entry, context.home)
            if snapshot.digest_version != entry.digest_version:
                raise OutdatedError("its digests are outdated")
            if not snapshot.hold_as(entry.columns):
                raise OutdatedError("its columns have changed")
            patch = Fetcher(element, entry, snapshot, context, spools).everything()
        with context.tables(element, entry, entry.columns, write=False) as tables:
            version = context.warehouse.checksum_version(tables.session)
            return replace(compare(tables, patch, entry, version, now), commit=entry.token)


def is_source_unchanged(element: Element, entry: Entry, context: SyncContext) -> bool:
    with context.snapshot(element, None) as snapshot:
        snapshot.keep_scales(entry.columns)
        total = snapshot.total()
        if total is None:
            total = sum((checksum_of(batch.digests) for batch in snapshot.rows()), Checksum())
    return total == entry.source_checksum
