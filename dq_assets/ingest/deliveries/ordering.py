"""Assigns a delivery its place in the order of arrival, which decides whose record wins a key.

The place is its `received_at`, or for a fixed file that of its original.

A delivery that overtakes files which could not be ingested reserves a microsecond for each, in its
`detail`. That is committed with the rows, so nothing has to be written at the time of the failure,
when the disk may be full.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from dq_assets.ingest.context import IncomingFile, IngestContext
from dq_assets.ingest.inbox import file_stat
from dq_assets.model.feeds import Delivery
from dq_assets.privacy.file_names import clear_name
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters, feed_letters

_TICK = timedelta(microseconds=1)


def place(
    session: Session, delivery: Delivery, file: IncomingFile, replaced: Sequence[Delivery] = ()
) -> Delivery:
    """Returns a file's delivery with its day and arrival time, and closes the `replaced` ones.

    Content that was refused, rejected or lost gets the day and the place that it had then. Any
    other file is a new arrival, though `in_place_of` may then move its records back.
    """
    if attempt := earlier_attempt(file):
        places = {key: at for key, at in attempt.detail.items() if key in ("reserved", "place")}
        delivery = replace(delivery, day=attempt.day, received_at=attempt.received_at)
        delivery = delivery.with_detail(**places, sent_as=attempt.sent_as)
        replaced = [*replaced, attempt]
    elif at := _reservations(session, delivery.name).get(
        _file_id(file.path, file.stat, file.context)
    ):
        delivery = replace(delivery, day=file.context.day_of(at), received_at=at)
    else:
        delivery = place_last(session, delivery, file.context)
    for old in replaced:
        feed_letters.close_delivery(session, old)
    return delivery


def place_last(session: Session, delivery: Delivery, context: IngestContext) -> Delivery:
    """Returns the delivery timed after all others, and after the files that are still waiting."""
    at = deliveries.next_arrival(session, delivery.name, delivery.received_at)
    waiting = [_file_id(path, file_stat(path), context) for path in context.waiting]
    reserved = _reservations(session, delivery.name) if waiting else {}
    unreserved = [file_id for file_id in dict.fromkeys(waiting) if file_id not in reserved]
    places = {file_id: (at + n * _TICK).isoformat() for n, file_id in enumerate(unreserved)}
    delivery = replace(delivery, received_at=at + len(places) * _TICK)
    return delivery.with_detail(reserved=places) if places else delivery


def moves_back_to(session: Session, file: IncomingFile, original: Delivery) -> bool:
    """Whether a file needs the place of `original`, supposing that it is a fixed copy of that.

    It does not if nothing has arrived in between. A lost file gets only the place that it had.
    """
    if (attempt := earlier_attempt(file)) and attempt.status == "missing":
        return attempt.place == original.place
    is_latest = deliveries.latest(session, original.name) == original and not file.context.waiting
    return "place" in original.detail or not is_latest


def in_place_of(original: Delivery, delivery: Delivery) -> Delivery:
    """Returns the delivery of a fixed file, whose records count as having come with `original`."""
    return delivery.with_detail(place=original.place.isoformat())


def earlier_attempt(file: IncomingFile) -> Delivery | None:
    """Returns a refused, rejected or lost delivery of this content, by preference of this name."""
    failed = ("refused", "rejected", "missing")
    attempts = [d for d in file.earlier if d.status in failed and d.has_content_of(file.delivery)]
    return min(attempts, key=lambda d: d.file != file.delivery.file, default=None)


def _file_id(path: Path, stat: tuple[int, int], context: IngestContext) -> str:
    """Hashes the path itself, so that a file keeps its place if its stored name changes."""
    file = clear_name(path, context.project.config.path.parent)
    return dead_letters.letter_id(file, str(stat[1]))


def _reservations(session: Session, name: str) -> dict[str, datetime]:
    """Returns the reserved arrival times that are still unused, by file id."""
    places = {
        file_id: datetime.fromisoformat(at)
        for holder in deliveries.with_reservations(session, name)
        for file_id, at in holder.detail.get("reserved", {}).items()
    }
    used = {d.received_at for d in deliveries.files_of(session, name)} if places else ()
    return {file_id: at for file_id, at in places.items() if at not in used}
