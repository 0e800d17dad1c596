"""Takes one file of a feed, in one transaction."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from dq_assets.errors import DqError, UnreadableError
from dq_assets.files import read_records
from dq_assets.files.content import content_of, raw_of
from dq_assets.ingest.dock import Dock, post_whole
from dq_assets.ingest.growth import growth_of
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.sorting import Sorter
from dq_assets.model.feeds import Delivery, Feed, Ingested
from dq_assets.model.outcomes import Failure
from dq_assets.warehouse import Session, dead_letters, deliveries
from dq_assets.warehouse.landing import Landing


def take_file(feed: Feed, path: Path, dock: Dock) -> tuple[Ingested, str]:
    """What came of the file, and its digest."""
    name, earlier = feed.inbox.name, dock.earlier(feed.inbox.name)
    landed = [delivery for delivery in earlier if delivery.status == "landed"]
    with ExitStack() as spools:
        with unchanged(path), _without_collector():
            content = content_of(path, [delivery.size for delivery in landed])
            delivery = dock.arrival(name, path, content)
            if any(known.digest == content.digest for known in landed):
                return Ingested(name, delivery.file, "known"), content.digest
            validator, guide = dock.validator(feed), dock.guide(feed)
            try:
                growth = growth_of(feed, path, content, landed, dock)
                delivery = replace(delivery, last_line=growth.known)
                sorter = Sorter(feed, validator, delivery, dock, spools)
                for batch in read_records(path, guide):
                    dock.on_records(name, sorter.take(batch, growth.known))
                if growth.cut and feed.key:  # a cut line may have displaced an earlier one
                    start = Sorter(feed, validator, growth.cut[-1], dock, spools)
                    for batch in read_records(path, guide):
                        start.take(batch, 0, growth.known)
            except UnreadableError as error:
                return _refuse(feed, path, delivery, earlier, error, dock), content.digest
        with dock.admitting(delivery, earlier) as (session, delivery):
            delivery = sorter.write(session, delivery)
            if sorter.halts:
                delivery = refused_for(delivery, halt_error(delivery.invalid))
            elif growth.cut:
                for cut in growth.cut:
                    Landing(session, name, feed.columns).retract(cut, after=growth.known)
                deliveries.recount(session, name)
                if feed.key:
                    start.restore(session)
            return commit(session, feed, delivery, dock), content.digest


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
    session: Session, feed: Feed, delivery: Delivery, dock: Dock, after: str | None = None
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
    dock: Dock,
) -> Ingested:
    with dock.admitting(delivery, earlier) as (session, delivery):
        post_whole(session, delivery, "unreadable", raw_of(path), [f"{error.cause} {error.remedy}"])
        refused = refused_for(replace(delivery, invalid=1, open=1), error)
        return commit(session, feed, refused, dock)


def refused_for(delivery: Delivery, error: DqError) -> Delivery:
    why = {"cause": error.cause, "remedy": error.remedy}
    return replace(delivery, status="refused", valid=0, detail=why)
