"""Assigns a delivery its place in the order of arrival, which decides whose record wins a key.

The place is its `received_at`, or for a fixed file that of its original.

A delivery that overtakes files which could not be ingested reserves a microsecond for each. That
is committed with the rows, so nothing has to be written at the time of the failure, when the disk
may be full.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.ingest.context import IncomingFile, IngestContext
from dq_assets.model.deliveries import Delivery
from dq_assets.model.locations import Location, Stat
from dq_assets.privacy.file_names import clear_name
from dq_assets.remote.files import file_stat
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters, feed_letters

_TICK = timedelta(microseconds=1)


def place(session: Session, delivery: Delivery, file: IncomingFile) -> Delivery:
    """Returns a file's delivery with its day and arrival time.

    Content that was refused, rejected or lost gets the day and the place that it had then, and that
    attempt is closed. Any other file is a new arrival, though a correction may then be moved back.
    """
    if old := _earlier_attempt(file):
        feed_letters.close_delivery(session, old)
        delivery = replace(delivery, day=old.day, received_at=old.received_at, place=old.place)
        return replace(
            delivery, sent_as=old.first_name, reserved=old.reserved, copies_until=old.copies_until
        )
    file_id = _file_id(file.location, file.stat, file.context)
    if at := _reservations(session, delivery.name).get(file_id):
        return replace(delivery, day=file.context.day_of(at), received_at=at)
    return place_last(session, delivery, file.context)


def place_last(session: Session, delivery: Delivery, context: IngestContext) -> Delivery:
    """Returns the delivery timed after all others, and after the files that are still waiting."""
    at = deliveries.next_arrival(session, delivery.name, delivery.received_at)
    waiting = [_file_id(path, file_stat(path), context) for path in context.waiting]
    reserved = _reservations(session, delivery.name) if waiting else {}
    unreserved = [file_id for file_id in dict.fromkeys(waiting) if file_id not in reserved]
    places = {file_id: at + n * _TICK for n, file_id in enumerate(unreserved)}
    return replace(delivery, received_at=at + len(places) * _TICK, reserved=places)


def may_take_place_of(original: Delivery, file: IncomingFile) -> bool:
    """A lost file gets only the place that it had."""
    lost = _earlier_attempt(file)
    return not lost or lost.status != "missing" or lost.ingested_at == original.ingested_at


def is_overtaken(session: Session, file: IncomingFile, original: Delivery) -> bool:
    """Whether a fixed copy of `original` needs its place, since something came in between."""
    if (lost := _earlier_attempt(file)) and lost.status == "missing":
        return may_take_place_of(original, file)
    latest = deliveries.latest(session, original.name)
    is_latest = latest and latest.received_at == original.received_at and not file.context.waiting
    return original.place is not None or not is_latest


def as_first_sent(file: IncomingFile, with_landed: bool) -> IncomingFile:
    """Returns the file with the name, the day and the earlier files of its first attempt."""
    delivery = file.delivery
    earlier = [d for d in file.earlier if d.shares_partition(delivery)]
    if attempt := _earlier_attempt(file):
        delivery = replace(delivery, file=attempt.first_name, day=attempt.day)
        earlier = [d for d in earlier if d.received_at < attempt.received_at]
    earlier = [d for d in earlier if with_landed or d.status != "landed"]
    return replace(file, delivery=delivery, earlier=earlier)


def _earlier_attempt(file: IncomingFile) -> Delivery | None:
    """Returns a refused, rejected or lost delivery of this content, by preference of this name."""
    failed = ("refused", "rejected", "missing")
    attempts = [d for d in file.earlier if d.status in failed and d.has_content_of(file.delivery)]
    return min(attempts, key=lambda d: d.file != file.delivery.file, default=None)


def _file_id(path: Location, stat: Stat, context: IngestContext) -> str:
    """Hashes the path itself, so that a file keeps its place if its stored name changes."""
    file = clear_name(path, context.project.config.path.parent)
    return dead_letters.letter_id(file, str(stat[1]))


def _reservations(session: Session, name: str) -> dict[str, datetime]:
    """Returns the reserved arrival times that are still unused, by file id."""
    holders = deliveries.with_reservations(session, name)
    places = {file_id: at for holder in holders for file_id, at in holder.reserved.items()}
    used = {d.received_at for d in deliveries.files_of(session, name)} if places else ()
    return {file_id: at for file_id, at in places.items() if at not in used}
