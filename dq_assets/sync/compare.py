"""Compares an element with its source, and writes nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime

from dq_assets.config.definition import has_members, has_starred, is_redefined
from dq_assets.errors import NotComparableError, OutdatedError, QueryError, SupersededError
from dq_assets.extract import Query, Scan
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed
from dq_assets.sync.context import SyncContext
from dq_assets.sync.patch_builder import PatchBuilder
from dq_assets.sync.plan import REDEFINED
from dq_assets.sync.trials import unreadable_members
from dq_assets.warehouse import ledger, views
from dq_assets.warehouse.elements.comparison import compare
from dq_assets.warehouse.elements.tables import ElementTables
from dq_assets.warehouse.history.checksums import HistoryChecksum


def compare_with_source(
    element: Element, context: SyncContext, now: datetime
) -> list[CrossCheck | Failed]:
    """Reads all of the element's query, and compares the table with it by value.

    Returns the element's result, and then those of its members.
    """
    with context.warehouse.read_entry(element.name) as (session, entry):
        if session is None or entry is None:
            raise NotComparableError("it is not loaded yet")
        members = ledger.entries(session, [member.name for member in element.members])
    is_edited = is_redefined(element, entry.definition)
    if element.has_star and (is_edited or not has_starred(element, entry)):
        raise OutdatedError("its table or columns have changed since its last sync")
    if is_edited or not has_members(_as_stored(element, entry), entry):
        raise NotComparableError(REDEFINED)
    parts, entries = element.with_members, {element.name: entry, **members}
    try:
        results = _compare(_as_stored(element, entry), entry, context, now)
    except QueryError as error:
        unreadable = unreadable_members(
            _as_stored(element, entry), context, not error.seen_by_probe
        )
        if not unreadable:
            raise
        outdated = OutdatedError(
            f"{min(unreadable)} cannot be read, and no sync has held that column back yet"
        )
        return [Failed.of(p, entries.get(p.name), unreadable.get(p.name, outdated)) for p in parts]

    def result_of(part: Element) -> CrossCheck | Failed:
        if (own := entries.get(part.name)) and own.token == entry.token:
            return results[part.name]
        refusal = NotComparableError("it is held back" if own else "it is not loaded yet")
        refusal.remedy = "`dq status` says what stops it. Fix that, and run `dq sync`."
        return Failed.of(part, own, refusal)

    return list(map(result_of, parts))


def is_source_unchanged(element: Element, entry: Entry, context: SyncContext) -> bool:
    """Whether the element's query still returns the rows that the last commit read."""
    try:
        with context.query(_as_stored(element, entry), None) as query:
            checksum = Scan(query, query.columns(entry.source_columns)).checksum()
    except QueryError:
        if element.has_star:  # it may have been migrated, and its next sync finds out
            return False
        raise
    return checksum == entry.source_checksum


def _has_new_layout(query: Query, entry: Entry) -> bool:
    """Whether a name now means another column. That gives no row a new version, or digest."""
    now = query.versions.horizon.layouts if query.versions else {}
    then = entry.horizon.layouts if entry.horizon else {}
    return any(now.get(table, layout) != layout for table, layout in then.items())


def _as_stored(element: Element, entry: Entry) -> Element:
    """The element with only those members that its stored rows have."""
    stored = {member.element for member in entry.members or ()}
    return element.without({member.name for member in element.members} - stored)


@contextmanager
def _latest_tables(element: Element, entry: Entry, context: SyncContext) -> Iterator[ElementTables]:
    """The element's tables, even if refreshes have committed since `entry` was read.

    A long cross-check could otherwise never finish. The rows that those refreshes changed have
    other digests than the ones that it has read, so they count as pending.
    """

    def shape(of: Entry) -> object:
        members = [(member.element, member.definition) for member in of.members or ()]
        read = (of.source, of.source_columns, of.digest_version)
        return of.done_until, of.definition, members, read

    with context.warehouse.read_entry(element.name) as (session, latest):
        if session is None or latest is None or shape(latest) != shape(entry):
            raise SupersededError
        yield ElementTables(session, element, latest)


def _compare(
    element: Element, entry: Entry, context: SyncContext, now: datetime
) -> dict[str, CrossCheck]:
    with ExitStack() as spools:
        with context.query(element, entry.done_until) as query:
            query.require_same_source(entry)
            if query.digest_version != entry.digest_version:
                raise OutdatedError("its digests are outdated")
            if not query.still_declares(entry.source_columns) or _has_new_layout(query, entry):
                raise OutdatedError("its columns have changed")
            patch = PatchBuilder(Scan(query, entry.source_columns), context, spools).read_all()
        with _latest_tables(element, entry, context) as tables:
            results = compare(
                tables, patch, context.warehouse.checksum_version(tables.session), now
            )
            for part in element.histories:
                edit = HistoryChecksum(tables.session, part.name).outside_edit()
                results[part.name] = replace(results[part.name], history_edit=edit)
            # An element whose view somebody has dropped or replaced has none of the table's rows.
            lost = views.replaced_among(tables.session, results) if entry.storage else []
    rows = {part.element: max(part.valid, 1) for part in entry.members or ()}
    return results | {
        name: replace(results[name], missing=rows.get(name, entry.table_checksum.rows or 1))
        for name in lost
    }
