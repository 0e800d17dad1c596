"""One run of ingestion: files one after another, each by itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from dq_assets.errors import DqError, UsageError
from dq_assets.ingest import feeds, inbox, manifests
from dq_assets.ingest.arrivals import (
    Arrival,
    failed_paths,
    forget_strays,
    new_arrivals,
    note_failure,
    note_taken,
)
from dq_assets.ingest.context import IngestContext, post_whole
from dq_assets.ingest.formats.content import content_of, raw_of
from dq_assets.ingest.losses import record_losses
from dq_assets.ingest.ordering import next_place
from dq_assets.ingest.stream import take_stream
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.maintenance.publish import publish
from dq_assets.model.feeds import NOTHING_NEW, UNCLAIMED, Feed, Ingested, UnusableFile
from dq_assets.model.outcomes import Failure
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.warehouse import deliveries

OnRecords = Callable[[str, int], None]


def ingest_context(context: ProjectContext, on_records: OnRecords | None = None) -> IngestContext:
    config = context.config
    context.journal.store.make_folder()
    return IngestContext(
        warehouse=context.warehouse,
        home=config.path.parent,
        scratch=context.journal.folder,
        environment=config.environment,
        zone=config.zone,
        clock=context.now,
        on_records=on_records or (lambda *_: None),
    )


def ingest_files(
    context: ProjectContext, arrivals: Sequence[Arrival], on_records: OnRecords | None
) -> Iterator[Ingested]:
    """No error in one file stops another, and a file that failed keeps its place before them."""
    run = _Run(context, arrivals, on_records)
    try:
        yield from map(run.take, arrivals)
        with suppress(DqError):  # the next run keeps the receipts, or reports the error
            record_losses(context, {arrival.name for arrival in arrivals})
    finally:
        context.warehouse.release()
    publish(context)


class _Run:
    def __init__(
        self, context: ProjectContext, arrivals: Sequence[Arrival], on_records: OnRecords | None
    ) -> None:
        self._context = context
        self._dock = ingest_context(context, on_records)
        self._retrier = Retrier()
        self._own = set(arrivals)
        self._failed: list[Arrival] = []
        self._others: dict[str, list[Path]] = {}  # by name, the files that wait for another run
        self._seen_files = context.journal.seen_files.all()

    def take(self, arrival: Arrival) -> Ingested:
        context, name, label = self._context, arrival.name, self._dock.label(arrival.path)
        try:
            ingested = self._retrier.call(name, partial(self._take, arrival))
        except inbox.StillWritingError:
            return Ingested(name, label, "waiting")
        except Exception as error:  # noqa: BLE001 - not even a bug may stop the other files
            self._failed.append(arrival)
            note_failure(context, arrival, failure := Failure.of(error))
            return Ingested(name, label, "failed", failure=failure, error=error)
        if not (any(one.name == name for one in self._failed) or failed_paths(context, name)):
            context.journal.last_failures.remove(name)
        return ingested

    def _take(self, arrival: Arrival) -> Ingested:
        context, name, path = self._context, arrival.name, arrival.path
        intake = context.config.intakes.get(name)
        inbox.wait_until_settled(path, intake.inbox.settle if intake else inbox.SETTLE)
        stat = inbox.file_stat(path)
        if intake is None:
            ingested, digest = _take_unclaimed(path, self._dock)
            forget_strays(context, ingested.file, but=digest)
        else:
            ahead, seen_file = self._ahead_of(arrival), self._seen_files.get(arrival.key)
            dock = replace(self._dock, ahead=lambda: ahead, seen_file=seen_file)
            if isinstance(intake, Feed):
                ingested, digest = feeds.take_file(intake, path, dock)
            else:
                ingested, digest = manifests.take_manifest(intake, path, dock)
            _note_if_unusable(context, ingested, size=stat[0])
        note_taken(context, arrival, stat, digest)
        return ingested

    def _ahead_of(self, arrival: Arrival) -> list[Path]:
        """The files that came before this one, and have failed or wait for another run."""
        name = arrival.name
        if name not in self._others:
            self._others[name] = _waiting(self._context, name)
        waiting = self._others[name]
        if arrival.path in waiting:
            waiting = waiting[: waiting.index(arrival.path)]
        others = [path for path in waiting if Arrival(name, path) not in self._own]
        return [*others, *(one.path for one in self._failed if one.name == name)]


def _waiting(context: ProjectContext, name: str) -> list[Path]:
    """The files that failed before, and then the other new ones."""
    new = [arrival.path for arrival in new_arrivals(context, [name])]
    return [*(path for path in failed_paths(context, name) if path not in new), *new]


def _note_if_unusable(context: ProjectContext, ingested: Ingested, size: int) -> None:
    """Keeps why a file was not the day's delivery, for the alert of a feed that is late."""
    if ingested.outcome in ("refused", "rejected"):
        why = f"was {ingested.outcome}"
    elif not size:
        why = "is empty"
    elif ingested.outcome == "known":
        why = "repeats an earlier file"
    elif NOTHING_NEW in ingested.notes:
        why = "brings no new record"
    else:
        return
    day = context.now().astimezone(context.config.zone).date()
    note = UnusableFile(day, f"{ingested.file} came on {day}, but it {why}.")
    IntakeJournal(context.journal).unusable.put({ingested.name: note})


def _take_unclaimed(path: Path, dock: IngestContext) -> tuple[Ingested, str]:
    earlier = dock.earlier(UNCLAIMED)
    with inbox.unchanged(path):
        content, raw = content_of(path), raw_of(path)
    delivery = replace(dock.arrival(UNCLAIMED, path, content), status="rejected", invalid=1, open=1)
    if any(known.digest == content.digest for known in earlier):
        return Ingested(UNCLAIMED, delivery.file, "known"), content.digest
    with dock.admitting(UNCLAIMED, earlier) as session:
        delivery = next_place(session, delivery, dock)
        if deliveries.select(session, "digest = $1", content.digest):  # a feed's file, archived
            deliveries.record(session, replace(delivery, status="landed", invalid=0, open=0))
            dock.warehouse.commit_intake(session)
            return Ingested(UNCLAIMED, delivery.file, "known"), content.digest
        error = "no feed's `path` matches this file, so it has no schema"
        post_whole(session, delivery, "no_schema", raw, [error])
        deliveries.record(session, delivery)
        dock.warehouse.commit_intake(session)
    return Ingested(UNCLAIMED, delivery.file, "no_schema"), content.digest


def ingest_stream(context: ProjectContext, name: str, stream: IO[bytes]) -> Iterator[Ingested]:
    if not isinstance(feed := context.config.intakes[name], Feed):
        raise UsageError(
            f"{name} is a manifest set, and only a feed takes a stream.", "Name a file."
        )
    try:
        waiting = _waiting(context, name)
        dock = replace(
            ingest_context(context), ahead=lambda: [*waiting, *failed_paths(context, name)]
        )
        yield from take_stream(feed, stream, dock)
        record_losses(context, [name])
    finally:
        context.warehouse.release()
    publish(context)
