"""Compares an element with its source, and writes nothing."""

from contextlib import ExitStack
from datetime import datetime

from dq_assets.config.definition import is_redefined
from dq_assets.errors import NotComparableError, OutdatedError
from dq_assets.extract import Scan
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import Entry
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.warehouse.comparison import compare


def compare_with_source(element: Element, context: SyncContext, now: datetime) -> CrossCheck:
    """Reads all of the element's query, and compares the table with it by value."""
    with context.warehouse.read_entry(element.name) as (_, entry):
        if entry is None:
            raise NotComparableError("it is not loaded yet")
    if is_redefined(element, entry.definition):
        raise NotComparableError("its definition changed")
    with ExitStack() as spools:
        with context.query(element, entry.done_until) as query:
            query.require_same_source(entry)
            if query.snapshot.reader.digest_version != entry.digest_version:
                raise OutdatedError("its digests are outdated")
            if not query.still_declares(entry.columns):
                raise OutdatedError("its columns have changed")
            patch = PatchBuilder(Scan(query, entry.columns), context, spools).read_all()
        with context.tables(element, entry, entry.columns, write=False) as tables:
            version = context.warehouse.checksum_version(tables.session)
            return compare(tables, patch, entry, version, now)


def is_source_unchanged(element: Element, entry: Entry, context: SyncContext) -> bool:
    """Whether the element's query still returns the rows that the last commit read."""
    with context.query(element, None) as query:
        return Scan(query, query.columns(entry.columns)).checksum() == entry.source_checksum
