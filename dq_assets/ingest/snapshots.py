"""Ingests a file of a feed with `mode: snapshot`, whose table holds only its latest file."""

from dataclasses import replace

from dq_assets.errors import SnapshotShrinkError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import Delivery
from dq_assets.model.outcomes import is_large_loss
from dq_assets.warehouse import Session, dead_letters, deliveries, feed_letters, landing


def later_snapshot(session: Session, delivery: Delivery) -> Delivery | None:
    """Returns the file that the table holds, if it arrived after this one."""
    current = deliveries.current(session, delivery.name)
    later = (d for d in current if d.status == "landed" and d.received_at > delivery.received_at)
    return next((d for d in later if "nothing_new" not in d.detail), None)


def write_snapshot(
    session: Session, delivery: Delivery, records: RecordSplitter, file: IncomingFile
) -> tuple[Delivery, list[str]]:
    """Replaces the table's rows with the records, and returns the delivery and notes on it.

    With a key, the shrink guard counts the keys that are gone. Without one it compares sizes.
    """
    feed, table = records.feed, records.table(session)
    before = session.count(table.table)
    delivery = records.write(session, delivery)
    if records.halts or ("nothing_new" in delivery.detail and not records.read):
        return delivery, []
    deleted = landing.delete_earlier_rows(session, delivery)
    removed = deleted if feed.key else max(before - records.valid, 0)
    has_only_letters = before and records.invalid and not records.valid
    is_guarded = has_only_letters or is_large_loss(before, before - removed, feed.max_delete)
    if is_guarded and not file.context.force:
        raise SnapshotShrinkError(delivery.name, delivery.file, before, removed, records.invalid)
    for old in deliveries.current(session, delivery.name):
        if old.received_at < delivery.received_at:
            _retire(session, old, delivery)
    gone = f", and {removed:,} of their keys are gone" if feed.key else ""
    return delivery, [f"It replaces the table's {before:,} rows{gone}."] if before else []


def _retire(session: Session, old: Delivery, new: Delivery) -> None:
    """Resolves an earlier file's dead letters, since a replay would bring back an old record."""
    if old.status == "landed":
        dead_letters.resolve_delivery(session, old)
        retired = replace(old, open=0).with_detail(corrected_by=new.received_at.isoformat())
        deliveries.record(session, retired)
    else:
        feed_letters.close_delivery(session, old)
