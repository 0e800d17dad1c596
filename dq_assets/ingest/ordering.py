"""Gives a delivery its place in the order of arrival, which decides whose record wins a key.

The place is its `received_at`. A delivery that overtakes files which could not be ingested leaves
a microsecond free for each, and notes in its `detail` whose it is. That note is committed with the
rows, so it needs no write at the time of the failure, when the disk may be full.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.ingest.dock import Dock
from dq_assets.ingest.inbox import stamp_of
from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import Session, dead_letters, deliveries, losses

_TICK = timedelta(microseconds=1)


def place(
    session: Session,
    delivery: Delivery,
    earlier: Sequence[Delivery],
    dock: Dock,
    ended: Sequence[Delivery] = (),
    is_mend: bool = False,
) -> Delivery:
    """The file's delivery in its place. Closes the `ended` deliveries, which it replaces.

    Content that was turned away or lost gets the day and the place that it had then. If it
    `is_mend`, it gets the place of the file that it mends, so that it overwrites no later record.
    """
    if former := _same_content(delivery, earlier):
        delivery = _in_place_of(former, replace(delivery, day=former.day))
    elif is_mend and (former := _mended(delivery, earlier, ended)):
        delivery = _in_place_of(former, delivery)
    elif at := _reserved(session, delivery.name).get(
        _mark(delivery.file, delivery.detail["mtime"])
    ):
        delivery = replace(delivery, day=at.astimezone(dock.zone).date(), received_at=at)
    else:
        delivery = next_place(session, delivery, dock)
    for one in [*ended, *filter(None, [former])]:
        losses.delete_letter(session, one)
        dead_letters.resolve_delivery(session, one)
        # The content of a corrected file stays known, so that it does not land again.
        deliveries.clear(session, [one], "landed" if one.status == "landed" else "replaced")
    return delivery


def next_place(session: Session, delivery: Delivery, dock: Dock) -> Delivery:
    """The delivery after all others, and after the files that are still waiting ahead of it."""
    at = deliveries.next_arrival(session, delivery.name, delivery.received_at)
    marks = dict.fromkeys(_mark(dock.label(path), stamp_of(path)[1]) for path in dock.ahead())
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


def _same_content(delivery: Delivery, earlier: Sequence[Delivery]) -> Delivery | None:
    waiting = ("refused", "rejected", "missing")
    found = [d for d in earlier if d.status in waiting and d.has_content_of(delivery)]
    return min(found, key=lambda d: d.file != delivery.file, default=None)


def _mended(
    delivery: Delivery, earlier: Sequence[Delivery], ended: Sequence[Delivery]
) -> Delivery | None:
    """The last file of this name, if it ends with all its letters open, and others followed."""
    last = next((d for d in reversed(earlier) if d.file == delivery.file), None)
    is_ended = last is not None and last in ended and last.open == last.invalid > 0
    return last if is_ended and last is not earlier[-1] else None


def _in_place_of(former: Delivery, delivery: Delivery) -> Delivery:
    kept = {key: value for key, value in former.detail.items() if key == "reserved"}
    return replace(delivery, received_at=former.received_at).noting(**kept)
