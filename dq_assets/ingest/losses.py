"""Detects the files whose records the warehouse has lost, by comparing it with the journal."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from dq_assets.errors import StorageError
from dq_assets.model.deliveries import Receipt
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, losses


def record_losses(
    project: ProjectContext, names: Collection[str], wait: float | None = None
) -> None:
    """Marks what a restore or a dropped table has lost as missing, and stores new receipts."""
    if not (names := [name for name in names if name in project.config.intakes]):
        return
    receipts = project.journal.receipts
    expected = {key: receipt for key, receipt in receipts.all().items() if receipt.name in names}
    with project.warehouse.read_session(wait) as session:
        stored = _receipts(session, names) if session else {}
        dropped = {*names} & {*deliveries.dropped(session)} if session else ()
    if dropped or _lost(expected, stored):
        with project.warehouse.transaction(*names) as session:
            for name in {*names} & {*deliveries.dropped(session)}:
                losses.record_dropped_table(session, name)
            for receipt in _lost(expected, _receipts(session, names)):
                losses.record(session, receipt.as_lost())
            stored = _receipts(session, names)
            project.warehouse.commit_intake(session)
    with suppress(StorageError):  # the next call stores them
        receipts.put(dict(stored.items() - expected.items()))


def _receipts(session: Session, names: Collection[str]) -> dict[str, Receipt]:
    return {r.key: r for r in deliveries.receipts(session) if r.name in names}


def _lost(expected: Mapping[str, Receipt], stored: Mapping[str, Receipt]) -> list[Receipt]:
    """Returns the receipts in the journal that the warehouse lacks, or has only an older one of."""
    return [
        receipt
        for key, receipt in expected.items()
        if key not in stored or stored[key].received_at < receipt.received_at
    ]
