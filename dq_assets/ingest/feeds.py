"""Ingests one file of a feed: validates its records, and then writes them in one transaction."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from dq_assets.errors import DqError, NoHeaderError, RowsRefusedError, UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.classifier import repeats_last
from dq_assets.ingest.deliveries.growth import growth_of
from dq_assets.ingest.deliveries.ordering import place
from dq_assets.ingest.deliveries.replacing import Replacement
from dq_assets.ingest.formats.content import format_of, raw_of
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.snapshots import later_snapshot, write_snapshot
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import NOTHING_NEW, Delivery, Feed, Ingested
from dq_assets.model.outcomes import Failure
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters, feed_letters


def ingest_file(feed: Feed, file: IncomingFile) -> Ingested:
    kind = _Snapshot if feed.mode == "snapshot" else _ValidatedFile
    with ExitStack() as spools:
        with unchanged(file.path, file.stat), _rare_garbage_collection():
            try:
                validated = kind(feed, file, spools)
            except UnreadableError as error:
                return _refuse(feed, file, error, "unreadable")
        try:
            with file.transaction() as session:
                return validated.write(session)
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


class _Snapshot:
    """A validated file that is to replace the table's rows, unless a later one has landed."""

    def __init__(self, feed: Feed, file: IncomingFile, spools: ExitStack) -> None:
        self._feed, self._file, self._delivery = feed, file, file.delivery
        self._records = _validate(feed, file, file.delivery, spools)
        is_blank = format_of(file.path) == "xlsx" and not self._records.has_header
        if not self._records.read and (is_blank or not raw_of(file.path).strip()):
            self._delivery = file.delivery.with_detail(nothing_new=True)

    def write(self, session: Session) -> Ingested:
        delivery = place(session, self._delivery, self._file)
        if later := later_snapshot(session, delivery):
            deliveries.record(session, replace(delivery, status="replaced"))
            note = f"{later.file} came later, and stays the table."
            return Ingested(delivery.name, delivery.file, "known", notes=(note,))
        delivery, notes = write_snapshot(session, delivery, self._records, self._file)
        ingested = record_delivery(session, self._feed, delivery)
        notes += notes_of(delivery, ())
        return replace(ingested, notes=tuple(notes), left_out=self._records.left_out)


class _ValidatedFile:
    """A file whose records are validated and spooled before the warehouse is locked."""

    def __init__(self, feed: Feed, file: IncomingFile, spools: ExitStack) -> None:
        self._feed, self._file, context = feed, file, file.context
        self._growth = growth = growth_of(feed, file)
        delivery = replace(file.delivery, last_line=growth.known_lines)
        if growth.start:
            delivery = delivery.with_detail(extends=growth.start.received_at.isoformat())
        self._records = records = _validate(feed, file, delivery, spools)
        # A half-written line may have displaced an earlier record with its key, which must return.
        self._known_records = None
        if growth.cut and feed.key:
            self._known_records = RecordSplitter(
                feed, growth.cut[-1], context, spools, file.forgotten
            )
            for batch in file.batches(feed):
                self._known_records.add(batch.within(0, last=growth.known_lines))
        self._replacement = Replacement(file, growth, records)
        if not records.read and (growth.start or not raw_of(file.path).strip()):
            delivery = delivery.with_detail(nothing_new=True)
        self._delivery = delivery

    def write(self, session: Session) -> Ingested:
        delivery = place(session, self._delivery, self._file, self._replacement.superseded)
        delivery = self._replacement.prepare(session, delivery)
        delivery = self._records.write(session, delivery)
        delivery = self._replacement.apply(session, delivery)
        if repeats_last(delivery, self._file):
            delivery = delivery.with_detail(nothing_new=True)
        if self._known_records and not self._records.halts:
            self._known_records.restore(session)
        ingested = record_delivery(session, self._feed, delivery)
        return replace(
            ingested, notes=tuple(self._notes(delivery)), left_out=self._records.left_out
        )

    def _notes(self, delivery: Delivery) -> Iterator[str]:
        if (start := self._growth.start) and (line := self._growth.known_lines):
            yield f"Up to line {line:,} it had landed already, from {start.file}."
        yield from notes_of(delivery, self._replacement.replaced)
        yield from self._replacement.notes


def notes_of(delivery: Delivery, replaced: Sequence[Delivery]) -> Iterator[str]:
    if replaced:
        yield f"It replaces {replaced[-1].file} of {replaced[-1].day}."
    if "nothing_new" in delivery.detail:
        yield NOTHING_NEW


def record_delivery(
    session: Session, feed: Feed, delivery: Delivery, after: str | None = None
) -> Ingested:
    """Stores a delivery whose rows and dead letters are written, and returns its result."""
    deliveries.record(session, delivery, after)
    dead_letters.resolve_unclaimed(session, delivery.digest)
    validity = dead_letters.validity_of_delivery(session, delivery, feed.inbox.min_valid)
    if feed.inbox.sensitive:
        fields = [field.name for field in feed.fields]
        validity = replace(validity, samples=tuple(s.hidden(fields) for s in validity.samples))
    if delivery.status == "refused":
        failure = Failure("permanent", delivery.detail["cause"], delivery.detail["remedy"])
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
        delivery = delivery.with_detail(cause=error.cause, remedy=error.remedy)
        refused = replace(delivery, status="refused", invalid=1, open=1)
        return record_delivery(session, feed, refused)
