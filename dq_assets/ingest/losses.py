"""Notices the files whose records the warehouse has lost, by comparing it with the journal."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from dq_assets.errors import StorageError
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.model.feeds import Receipt
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session, deliveries, losses


def record_losses(
    context: ProjectContext, names: Collection[str], wait: float | None = None
) -> None:
    """Marks what a restore or a dropped table has lost as missing, and keeps the new receipts."""
    if not (names := [name for name in names if name in context.config.intakes]):
        return
    shelf = IntakeJournal(context.journal).receipts
    kept = {key: receipt for key, receipt in shelf.all().items() if receipt.name in names}
    with context.warehouse.read_session(wait) as session:
        held = _receipts(session, names) if session else {}
        dropped = {*names} & {*deliveries.dropped(session)} if session else ()
    if dropped or _lost(kept, held):
        with context.warehouse.transaction(*names) as session:
            for name in {*names} & {*deliveries.dropped(session)}:
                losses.record_dropped_table(session, name)
            for receipt in _lost(kept, _receipts(session, names)):
                losses.record(session, receipt.as_lost())
            held = _receipts(session, names)
            context.warehouse.commit_intake(session)
    with suppress(StorageError):  # the next call keeps them
        shelf.put({key: receipt for key, receipt in held.items() if kept.get(key) != receipt})


def _receipts(session: Session, names: Collection[str]) -> dict[str, Receipt]:
    return {r.key: r for r in deliveries.receipts(session) if r.name in names}


def _lost(kept: Mapping[str, Receipt], held: Mapping[str, Receipt]) -> list[Receipt]:
    return [
        r for key, r in kept.items() if key not in held or held[key].received_at < r.received_at
    ]
