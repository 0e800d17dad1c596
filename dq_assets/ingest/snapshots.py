"""Ingests a file of a feed with `mode: snapshot`, whose table holds only its latest file."""

import shlex
from dataclasses import replace

from dq_assets.errors import RowsRefusedError, SnapshotShrinkError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.cut_off import how_cut_off
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.outcomes import is_large_loss
from dq_assets.model.plurals import count
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing
from dq_assets.warehouse.letters import dead_letters, feed_letters


def write_snapshot(
    session: Session, delivery: Delivery, records: RecordSplitter, file: IncomingFile
) -> tuple[Delivery, list[str]]:
    """Replaces the table's rows with the records, and returns the delivery and notes on it.

    With a key, the shrink guard counts the keys that are gone. Without one it compares sizes.
    """
    feed, table = records.feed, records.table(session)
    before = session.count(table.table)
    delivery = records.write(session, delivery)
    is_blank = delivery.nothing_new and not records.read
    if records.halts or (is_blank and not before):
        return delivery, []
    is_forced = file.context.force or any(
        d.is_accepted and d.status == "refused" and d.has_content_of(delivery) for d in file.earlier
    )
    if not is_forced:
        _refuse_incomplete(session, delivery, before)
    elif is_blank:  # it empties the table, which is news
        delivery = replace(delivery, nothing_new=False)
    deleted = landing.delete_earlier_rows(session, delivery)
    removed = deleted if feed.key else max(before - records.valid, 0)
    has_only_letters = before and records.invalid and not records.valid
    is_guarded = has_only_letters or is_large_loss(before, before - removed, feed.max_delete)
    if is_guarded and not is_forced:
        raise SnapshotShrinkError(delivery.name, delivery.file, before, removed, records.invalid)
    for old in deliveries.current(session, delivery.name):
        if old.received_at < delivery.received_at:
            _retire(session, old, delivery)
    gone = f", and {removed:,} of their keys are gone" if feed.key else ""
    notes = [f"It replaces the table's {count(before, 'row')}{gone}."] if before else []
    return replace(delivery, deleted=removed), notes


def _refuse_incomplete(session: Session, delivery: Delivery, rows: int) -> None:
    """Raises if the file has no record for a table of so many `rows`, or looks cut off."""
    held = deliveries.held(session, delivery.name)
    if rows and not delivery.valid + delivery.invalid:
        refusal = "it has no records, and would empty the table"
    elif held and (how := how_cut_off(delivery, held[-1])):
        refusal = f"it looks cut off: {how}. The file before it did not end that way"
    else:
        return
    force = f"dq ingest {delivery.name} {shlex.quote(delivery.file)} --force"
    raise RowsRefusedError(
        refusal, None, f"Ask for the whole file. Only if this file is complete, run `{force}`."
    )


def _retire(session: Session, old: Delivery, new: Delivery) -> None:
    """Resolves an earlier file's dead letters, since a replay would bring back an old record."""
    if old.status == "landed":
        dead_letters.resolve_delivery(session, old)
        deliveries.record(session, replace(old, open=0, corrected_by=new.received_at))
    else:
        feed_letters.close_delivery(session, old)
