"""One run of ingestion: files one after another, each by itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from dq_assets.errors import DqError, UsageError
from dq_assets.files.content import content_of, raw_of
from dq_assets.ingest import feeds, inbox, manifests
from dq_assets.ingest.dock import Dock, post_whole
from dq_assets.ingest.stream import take_stream
from dq_assets.model.feeds import UNCLAIMED, Feed, Ingested
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import Setback
from dq_assets.project.arrivals import Arrival, note_taken
from dq_assets.project.publishing import publish
from dq_assets.project.retries import Retrier
from dq_assets.project.site import Site
from dq_assets.warehouse import deliveries

OnRecords = Callable[[str, int], None]


def dock_of(site: Site, on_records: OnRecords | None = None) -> Dock:
    config = site.config
    site.journal.notes.make_folder()
    return Dock(
        warehouse=site.warehouse,
        home=config.path.parent,
        scratch=site.journal.folder,
        environment=config.environment,
        zone=config.zone,
        clock=site.now,
        on_records=on_records or (lambda *_: None),
    )


def ingest_files(
    site: Site, arrivals: Iterable[Arrival], on_records: OnRecords | None
) -> Iterator[Ingested]:
    dock, retrier, failed = dock_of(site, on_records), Retrier(), set[str]()
    try:
        for arrival in arrivals:
            name, label = arrival.name, dock.label(arrival.path)
            try:
                yield retrier.call(name, partial(_take, site, dock, arrival))
                if name not in failed:
                    site.journal.setbacks.remove(name)
            except inbox.StillWritingError:
                yield Ingested(name, label, "waiting")
            except DqError as error:
                failed.add(name)
                failure = Failure.of(error)
                named = replace(failure, cause=f"{label}: {failure.cause}")
                site.journal.note_setback(name, Setback(named, site.now(), False))
                yield Ingested(name, label, "failed", failure=failure)
    finally:
        site.warehouse.release()
    publish(site)


def _take(site: Site, dock: Dock, arrival: Arrival) -> Ingested:
    intake, path = site.config.intakes.get(arrival.name), arrival.path
    inbox.wait_until_settled(path, intake.inbox.settle if intake else inbox.SETTLE)
    stamp = inbox.stamp_of(path)
    _start_over_if_dropped(site, arrival.name)
    if intake is None:
        ingested, digest = _take_unclaimed(path, dock)
    elif isinstance(intake, Feed):
        ingested, digest = feeds.take_file(intake, path, dock)
    else:
        ingested, digest = manifests.take_manifest(intake, path, dock)
    note_taken(site, arrival, stamp, digest)
    return ingested


def _start_over_if_dropped(site: Site, name: str) -> None:
    with site.warehouse.changing(name) as session:
        if name in deliveries.dropped(session):
            deliveries.forget_all(session, name)
            site.warehouse.commit_intake(session)


def _take_unclaimed(path: Path, dock: Dock) -> tuple[Ingested, str]:
    earlier = dock.earlier(UNCLAIMED)
    with inbox.unchanged(path):
        content, raw = content_of(path), raw_of(path)
    delivery = replace(dock.arrival(UNCLAIMED, path, content), status="rejected", invalid=1, open=1)
    if any(known.digest == content.digest for known in earlier):
        return Ingested(UNCLAIMED, delivery.file, "known"), content.digest
    with dock.admitting(delivery, earlier) as (session, delivery):
        if deliveries.select(session, "digest = $1", content.digest):  # a feed's file, archived
            deliveries.record(session, replace(delivery, status="landed", invalid=0, open=0))
            dock.warehouse.commit_intake(session)
            return Ingested(UNCLAIMED, delivery.file, "known"), content.digest
        error = "no feed's `path` matches this file, so it has no schema"
        post_whole(session, delivery, "no_schema", raw, [error])
        deliveries.record(session, delivery)
        dock.warehouse.commit_intake(session)
    return Ingested(UNCLAIMED, delivery.file, "no_schema"), content.digest


def ingest_stream(site: Site, name: str, stream: IO[bytes]) -> Iterator[Ingested]:
    if not isinstance(feed := site.config.intakes[name], Feed):
        raise UsageError(
            f"{name} is a manifest set, and only a feed takes a stream.", "Name a file."
        )
    try:
        _start_over_if_dropped(site, name)
        yield from take_stream(feed, stream, dock_of(site))
    finally:
        site.warehouse.release()
    publish(site)
