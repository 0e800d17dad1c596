"""Takes one file of a feed, in one transaction."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from dq_assets.errors import DqError, UnreadableError
from dq_assets.ingest.context import IngestContext, post_whole
from dq_assets.ingest.formats import Batch, read_records
from dq_assets.ingest.formats.content import Content, content_of, raw_of
from dq_assets.ingest.formats.partitions import partition_values, with_values
from dq_assets.ingest.growth import Growth, growth_of
from dq_assets.ingest.inbox import StillWritingError, file_stat, unchanged
from dq_assets.ingest.ordering import place
from dq_assets.ingest.repeats import is_skipped, numbered, repeats_last
from dq_assets.ingest.replacing import Replacement
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import NOTHING_NEW, Delivery, Feed, Ingested
from dq_assets.model.outcomes import Failure
from dq_assets.warehouse import Session, dead_letters, deliveries
from dq_assets.warehouse.landing import Landing


def take_file(feed: Feed, path: Path, dock: IngestContext) -> tuple[Ingested, str]:
    """What came of the file, and its digest."""
    name, earlier = feed.inbox.name, dock.earlier(feed.inbox.name)
    with ExitStack() as spools:
        with unchanged(path), _without_collector():
            content = content_of(path, [delivery.size for delivery in earlier])
            delivery = numbered(dock.arrival(name, path, content), earlier)
            if is_skipped(delivery, earlier, dock, is_keyed=bool(feed.key)):
                return Ingested(name, delivery.file, "known"), content.digest
            try:
                file = _ReadFile(feed, path, content, delivery, earlier, dock, spools)
            except UnreadableError as error:
                return _refuse(feed, path, delivery, earlier, error, dock), content.digest
        with dock.admitting(name, earlier) as session:
            return file.write(session), content.digest


class _ReadFile:
    """A file whose records are validated and spooled. Only `write` holds the warehouse."""

    def __init__(
        self,
        feed: Feed,
        path: Path,
        content: Content,
        delivery: Delivery,
        earlier: Sequence[Delivery],
        dock: IngestContext,
        spools: ExitStack,
    ) -> None:
        self._feed, self._path, self._earlier, self._dock = feed, path, earlier, dock
        self._content = content
        self._folder_values = partition_values(delivery.file, dock.guide(feed))
        siblings = [d for d in earlier if d.shares_partition(delivery)]
        landed = [d for d in siblings if d.status == "landed"]
        self._growth = growth = growth_of(feed, path, content, landed, dock)
        self._delivery = _continuing(delivery, growth)
        validator = dock.validator(feed)
        self._sorter = sorter = RecordSplitter(feed, validator, self._delivery, dock, spools)
        for batch in self._batches():
            dock.on_records(delivery.name, sorter.take(batch, growth.known))
        self._start = None
        if growth.cut and feed.key:  # a cut line may have displaced an earlier one
            self._start = RecordSplitter(feed, validator, growth.cut[-1], dock, spools)
            for batch in self._batches():
                self._start.take(batch, 0, growth.known)
        self._replacement = Replacement(
            feed, delivery, content, siblings, growth, sorter, self._batches, dock
        )
        if not (sorter.valid or sorter.invalid) and (growth.start or not raw_of(path).strip()):
            self._delivery = self._delivery.noting(nothing_new=True)

    def _batches(self) -> Iterator[Batch]:
        for batch in read_records(self._path, self._dock.guide(self._feed)):
            if values := self._folder_values:
                batch.records = [with_values(record, values) for record in batch.records]
            yield batch
        if file_stat(self._path)[1] != self._delivery.detail["mtime"]:  # `write` may read it again
            raise StillWritingError

    def write(self, session: Session) -> Ingested:
        feed, sorter, growth = self._feed, self._sorter, self._growth
        replacement = self._replacement
        replacement.compare(session)
        delivery = place(session, self._delivery, self._earlier, self._dock, replacement.ended)
        delivery = replacement.write(session, sorter.write(session, delivery))
        if repeats_last(delivery, self._content, self._earlier):
            delivery = delivery.noting(nothing_new=True)
        if sorter.halts:
            delivery = refused_for(delivery, halt_error(delivery.invalid))
        elif growth.cut:
            for cut in growth.cut:
                Landing(session, delivery.name, feed.columns).retract(cut, after=growth.known)
            deliveries.recount(session, delivery.name)
            if self._start:
                self._start.restore(session)
        ingested = commit(session, feed, delivery, self._dock)
        return replace(ingested, notes=tuple(self._notes(delivery)))

    def _notes(self, delivery: Delivery) -> Iterator[str]:
        if (start := self._growth.start) and self._growth.known:
            yield f"Up to line {self._growth.known:,} it had landed already, from {start.file}."
        for line in self._sorter.totals:
            yield f"Line {line:,} is a total, and did not land."
        yield from notes_of(delivery, self._replacement.replaced)
        yield from self._replacement.notes


def notes_of(delivery: Delivery, ended: Sequence[Delivery]) -> Iterator[str]:
    if ended:
        yield f"It replaces {ended[-1].file} of {ended[-1].day}."
    if "nothing_new" in delivery.detail:
        yield NOTHING_NEW


def _continuing(delivery: Delivery, growth: Growth) -> Delivery:
    link = {"extends": growth.start.received_at.isoformat()} if growth.start else {}
    return replace(delivery, last_line=growth.known).noting(**link)


@contextmanager
def _without_collector() -> Iterator[None]:
    """Records make no cycles, and searching them for some would take a third of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def halt_error(invalid: int) -> DqError:
    records = "1 record is" if invalid == 1 else f"{invalid:,} records are"
    return DqError(
        f"{records} invalid and on_invalid is halt, so nothing landed.",
        "Read the dead letters, send it again mended, and dismiss those that stay open.",
    )


def commit(
    session: Session, feed: Feed, delivery: Delivery, dock: IngestContext, after: str | None = None
) -> Ingested:
    deliveries.record(session, delivery, after)
    dead_letters.resolve_unclaimed(session, delivery.digest)
    validity = dead_letters.validity_of_delivery(session, delivery, feed.inbox.min_valid)
    dock.warehouse.commit_intake(session)
    if delivery.status == "refused":
        failure = Failure("permanent", delivery.detail["cause"], delivery.detail["remedy"])
        return Ingested(delivery.name, delivery.file, "refused", validity, failure)
    return Ingested(delivery.name, delivery.file, "landed", validity)


def _refuse(
    feed: Feed,
    path: Path,
    delivery: Delivery,
    earlier: Sequence[Delivery],
    error: DqError,
    dock: IngestContext,
) -> Ingested:
    with dock.admitting(delivery.name, earlier) as session:
        delivery = place(session, delivery, earlier, dock)
        post_whole(session, delivery, "unreadable", raw_of(path), [f"{error.cause} {error.remedy}"])
        refused = refused_for(replace(delivery, invalid=1, open=1), error)
        return commit(session, feed, refused, dock)


def refused_for(delivery: Delivery, error: DqError) -> Delivery:
    refused = replace(delivery, status="refused", valid=0)
    return refused.noting(cause=error.cause, remedy=error.remedy)
