"""Ingests one file of a feed: validates its records, and then writes them in one transaction."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from dq_assets.errors import DqError, NoHeaderError, RowsRefusedError, UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries import classifier, fixed_files
from dq_assets.ingest.deliveries.classifier import ParsedFile
from dq_assets.ingest.deliveries.ordering import place
from dq_assets.ingest.deliveries.replacing import notes_of, write_correction
from dq_assets.ingest.deliveries.verdicts import Corrects, Extends, New, Outdated
from dq_assets.ingest.formats.content import raw_of
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.snapshots import write_snapshot
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import Feed
from dq_assets.model.ingested import Ingested
from dq_assets.model.outcomes import Failure
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing
from dq_assets.warehouse.letters import dead_letters, feed_letters


def ingest_file(feed: Feed, file: IncomingFile, extends: Extends | None = None) -> Ingested:
    """Validates and spools the records before the warehouse is locked, and then writes them."""
    delivery = file.delivery
    if extends:
        start, known_lines = extends.start.received_at, extends.known_lines
        delivery = replace(delivery, extends=start, last_line=known_lines)
    with ExitStack() as spools:
        with unchanged(file.path, file.stat), _rare_garbage_collection():
            try:
                parsed = classifier.examine(file, _validate(feed, file, delivery, spools), extends)
                displaced = _displaced(feed, file, extends, spools) if extends else None
            except UnreadableError as error:
                return _refuse(feed, file, error, "unreadable")
        try:
            with file.transaction() as session:
                return _write(session, parsed, place(session, delivery, file), displaced)
        except RowsRefusedError as error:
            return _refuse(feed, file, error, "invalid")


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Records have no reference cycles, and searching them for some slows ingestion by a sixth."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _validate(
    feed: Feed, file: IncomingFile, delivery: Delivery, spools: ExitStack
) -> RecordSplitter:
    """Validates and spools the file's records past the delivery's `last_line`."""
    records = RecordSplitter(feed, delivery, file.context, spools, file.forgotten)
    for batch in file.batches(feed):
        count = records.add(batch.within(after=delivery.last_line))
        if file.context.on_records:
            file.context.on_records(delivery.name, count)
    return records


def _displaced(
    feed: Feed, file: IncomingFile, extends: Extends, spools: ExitStack
) -> RecordSplitter | None:
    """Spools the known lines, if a half-written one may have displaced a record with its key."""
    if not (extends.cut and feed.key):
        return None
    records = RecordSplitter(feed, extends.cut[-1], file.context, spools, file.forgotten)
    for batch in file.batches(feed):
        records.add(batch.within(0, last=extends.known_lines))
    return records


def _write(
    session: Session, parsed: ParsedFile, delivery: Delivery, displaced: RecordSplitter | None
) -> Ingested:
    records, extends = parsed.records, parsed.extends
    if extends and not records.halts:
        for cut in extends.cut:
            landing.retract_lines(session, cut, after=extends.known_lines)
    match classifier.by_records(session, parsed, delivery):
        case Outdated(later):
            deliveries.record(session, replace(delivery, status="replaced"))
            note = f"The later snapshot {later.file} stays in the table."
            return Ingested(delivery.name, delivery.file, "known", notes=(note,))
        case New(nothing_new) if records.feed.mode == "snapshot":
            delivery = replace(delivery, nothing_new=nothing_new)
            delivery, notes = write_snapshot(session, delivery, records, parsed.file)
            notes += notes_of(delivery)
        case New(nothing_new):
            delivery = records.write(session, replace(delivery, nothing_new=nothing_new))
            notes = notes_of(delivery)
        case Corrects() as verdict:
            delivery, notes = write_correction(session, verdict, delivery, records)
    if displaced and not records.halts:
        displaced.restore(session)
    if extends and (line := extends.known_lines):
        notes.insert(0, f"Its lines up to {line:,} were already loaded from {extends.start.file}.")
    ingested = record_delivery(session, records.feed, _for_its_fix(session, parsed, delivery))
    return replace(ingested, notes=tuple(notes), left_out=records.left_out)


def _for_its_fix(session: Session, parsed: ParsedFile, delivery: Delivery) -> Delivery:
    """Adds to a delivery what a later file needs to be recognized as its fix."""
    records = parsed.records
    if records.feed.mode == "snapshot" or not records.invalid:
        return delivery
    if records.feed.key and not parsed.extends:
        delivery = replace(delivery, checksum=fixed_files.checksum(session, records))
    is_unended = records.ends_line is False and delivery.last_line in records.invalid_lines
    return replace(delivery, cut_off=is_unended and parsed.file.expects_line_break())


def record_delivery(
    session: Session, feed: Feed, delivery: Delivery, after: str | None = None
) -> Ingested:
    """Stores a delivery whose rows and dead letters are written, and returns its result."""
    deliveries.record(session, delivery, after)
    if delivery.open and after is None:  # a file that is read again may have dismissed letters
        deliveries.recount(session, delivery.name, f"received_at = '{delivery.received_at}'")
    dead_letters.resolve_unclaimed(session, delivery.digest)
    validity = dead_letters.validity_of_delivery(session, delivery, feed.inbox.min_valid)
    if feed.inbox.sensitive:
        fields = [field.name for field in feed.fields]
        validity = replace(validity, samples=tuple(s.hidden(fields) for s in validity.samples))
    if delivery.status == "refused":
        failure = Failure("permanent", delivery.cause, delivery.remedy)
        return Ingested(delivery.name, delivery.file, "refused", validity, failure)
    return Ingested(delivery.name, delivery.file, "landed", validity)


def _refuse(feed: Feed, file: IncomingFile, error: DqError, reason: str) -> Ingested:
    """Records a file of which nothing may land as one dead letter."""
    if (
        feed.inbox.sensitive
        and isinstance(error, UnreadableError)
        and not isinstance(error, NoHeaderError)
    ):
        why = "`dq schema infer` says why, on the path that `dq locate` gives"
        error = DqError(f"it cannot be read; {why}.", error.remedy)
    with file.transaction() as session:
        delivery = place(session, file.delivery, file)
        errors = [f"{error.cause} {error.remedy}"]
        raw = "" if file.is_in_forgotten_folder else raw_of(file.path)
        feed_letters.add_for_file(session, delivery, reason, raw, errors)
        delivery = replace(delivery, cause=error.cause, remedy=error.remedy)
        refused = replace(delivery, status="refused", invalid=1, open=1)
        return record_delivery(session, feed, refused)
