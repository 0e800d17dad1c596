"""Gives a delivery its place in the order of arrival, which decides whose record wins a key.

The place is its `received_at`. A delivery that overtakes files which could not be ingested leaves
a microsecond free for each, and notes in its `detail` whose it is. That note is committed with the
rows, so it needs no write at the time of the failure, when the disk may be full.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.inbox import file_stat
from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import Session, dead_letters, deliveries, losses

_TICK = timedelta(microseconds=1)


def place(
    session: Session,
    delivery: Delivery,
    earlier: Sequence[Delivery],
    dock: IngestContext,
    ended: Sequence[Delivery] = (),
) -> Delivery:
    """The file's delivery in its place. Closes the `ended` deliveries, which it replaces.

    Content that was turned away or lost gets the day and the place that it had then. Any other
    file is a new arrival, even if it mends an earlier one.
    """
    if former := former_of(delivery, earlier):
        kept = {key: value for key, value in former.detail.items() if key == "reserved"}
        delivery = replace(delivery, day=former.day, received_at=former.received_at)
        delivery = delivery.noting(**kept, sent_as=sent_as(former))
    elif at := _reserved(session, delivery.name).get(
        _mark(delivery.file, delivery.detail["mtime"])
    ):
        delivery = replace(delivery, day=at.astimezone(dock.zone).date(), received_at=at)
    else:
        delivery = next_place(session, delivery, dock)
    for one in [*ended, *filter(None, [former])]:
        losses.delete_letter(session, one)
        dead_letters.resolve_delivery(session, one)
        deliveries.clear(session, one)
    return delivery


def next_place(session: Session, delivery: Delivery, dock: IngestContext) -> Delivery:
    """The delivery after all others, and after the files that are still waiting ahead of it."""
    at = deliveries.next_arrival(session, delivery.name, delivery.received_at)
    marks = dict.fromkeys(_mark(dock.label(path), file_stat(path)[1]) for path in dock.ahead())
    taken = _reserved(session, delivery.name) if marks else {}
    new = [mark for mark in marks if mark not in taken]
    places = {mark: (at + number * _TICK).isoformat() for number, mark in enumerate(new)}
    delivery = replace(delivery, received_at=at + len(places) * _TICK)
    return delivery.noting(reserved=places) if places else delivery


def _mark(file: str, mtime: int) -> str:
    return dead_letters.letter_id(file, str(mtime))


def _reserved(session: Session, name: str) -> dict[str, datetime]:
    """The places that are still free, by the mark of the file that each is kept for."""
    holders = deliveries.select(session, """name = $1 AND detail LIKE '%"reserved":%'""", name)
    places = {
        mark: datetime.fromisoformat(at)
        for holder in holders
        for mark, at in holder.detail.get("reserved", {}).items()
    }
    used = {d.received_at for d in deliveries.files_of(session, name)} if places else ()
    return {mark: at for mark, at in places.items() if at not in used}


def former_of(delivery: Delivery, earlier: Sequence[Delivery]) -> Delivery | None:
    """The delivery of this very content that was turned away or lost."""
    waiting = ("refused", "rejected", "missing")
    found = [d for d in earlier if d.status in waiting and d.has_content_of(delivery)]
    return min(found, key=lambda d: d.file != delivery.file, default=None)


def sent_as(delivery: Delivery) -> str:
    """The name that its content first came under. A lost file may come again under another."""
    return str(delivery.detail.get("sent_as", delivery.file))
