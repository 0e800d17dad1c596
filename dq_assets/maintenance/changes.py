"""Updates the stamps behind `changes: true` when a wide view changes outside a sync's commit."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from dq_assets.model.ledger import Entry
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session, ledger, views
from dq_assets.warehouse.changes import state
from dq_assets.warehouse.changes.key_log import KeyLog
from dq_assets.warehouse.ledger import table_of

if TYPE_CHECKING:
    from dq_assets.warehouse.changes.stamps import Stamps


def key_log(context: ProjectContext, anchor: str) -> KeyLog:
    return KeyLog(context.journal.folder, context.config.environment, anchor)


def stamps_of(context: ProjectContext, session: Session, anchor: Entry) -> "Stamps":
    from dq_assets.warehouse.changes.stamps import Stamps  # slow to import

    return Stamps(session, anchor, _parts(context, anchor.element))


def _parts(context: ProjectContext, anchor: str) -> list[str]:
    """The other elements of a wide view that have a table of their own."""
    view = context.config.view_of.get(anchor)
    return [part.name for part in view.elements[1:] if not part.table] if view else []


def outdated(context: ProjectContext, session: Session) -> list[str]:
    """The anchors whose stamps may not be true, or whose readers a restore has left ahead."""
    entries, states = ledger.entries(session), state.read_all(session)
    anchors = [name for name, entry in entries.items() if entry.has_changes]

    def is_outdated(anchor: str, query: str) -> bool:
        noted = states.get(anchor, state.State())
        read = {n: entries[n] for n in (anchor, *_parts(context, anchor)) if n in entries}
        is_true = noted.fingerprint == state.fingerprint(query, read)
        return not is_true or key_log(context, anchor).is_ahead_of(noted)

    return [
        a for a, query in state.shown_queries(session, anchors).items() if is_outdated(a, query)
    ]


def lock(context: ProjectContext, session: Session, anchors: Collection[str]) -> list["Stamps"]:
    """Locks the stamps of those of the anchors that have any."""
    names = sorted(_with_changes(session, anchors))
    for name in names:
        session.lock(state.lock_name(name))
    found = [stamps_of(context, session, e) for e in _with_changes(session, names).values()]
    for stamps in found:
        stamps.create_if_missing()
    return found


def _with_changes(session: Session, anchors: Collection[str]) -> Mapping[str, Entry]:
    return {name: e for name, e in ledger.entries(session, anchors).items() if e.has_changes}


def update(context: ProjectContext, session: Session, anchors: Collection[str]) -> None:
    """Stamps what this transaction, or any earlier one, has changed in these anchors' views."""
    for stamps in lock(context, session, anchors):
        stamps.update(key_log(context, stamps.name), context.real_time())


def commit_drops(context: ProjectContext, session: Session, dropped: Collection[str]) -> None:
    """Commits a `dq drop`, with stamps for the rows that have lost a value by it."""
    if kept := {name for name, entry in ledger.entries(session).items() if entry.has_changes}:
        update(context, session, outdated(context, session))
    context.warehouse.commit_intake(session)
    for name in {*dropped, *map(views.anchor_of, dropped)} - kept:
        key_log(context, name).remove()


def update_after_erasure(context: ProjectContext, session: Session, names: Collection[str]) -> None:
    """Stamps the rows that `dq forget` has changed in the tables of these elements.

    It writes only to tables that no sync keeps, and leaves their checksums, so the views that read
    those are compared in full. The stamps of a view that is gone lose all their hashes.
    """
    entries, declared = ledger.entries(session), context.config.elements
    synced = {table_of(e) for name, e in entries.items() if name in declared and not e.is_member}
    written = {table_of(entries[name]) for name in names if name in entries} - synced
    anchors = [name for name, entry in entries.items() if entry.has_changes]
    queries = state.shown_queries(session, anchors) if anchors else {}

    def is_affected(anchor: str) -> bool:
        query = queries.get(anchor, f" {table_of(entries[anchor])} AS ")
        return any(f" {table} AS " in query for table in written)

    for stamps in lock(context, session, list(filter(is_affected, anchors))):
        stamps.distrust()
        if not stamps.update(key_log(context, stamps.name), context.real_time()):
            stamps.erase_hashes()
