"""Ingests a list of files, each in a transaction of its own, or a stream."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from dq_assets.errors import DqError, UsageError
from dq_assets.ingest import arrivals, feeds, inbox, manifests, polls, repeats
from dq_assets.ingest.arrivals import Arrival, failed_paths
from dq_assets.ingest.context import IncomingFile, IngestContext, OnRecords
from dq_assets.ingest.crashes import CrashGuard
from dq_assets.ingest.deliveries import classifier
from dq_assets.ingest.deliveries.ordering import place_last
from dq_assets.ingest.deliveries.verdicts import Extends, Repeat
from dq_assets.ingest.formats.content import raw_of
from dq_assets.ingest.losses import record_losses
from dq_assets.ingest.sheets.runner import ingest_if_sheet
from dq_assets.ingest.stream import StreamWriter
from dq_assets.model.deliveries import UnusableFile
from dq_assets.model.feeds import UNCLAIMED, Feed, Intake, ManifestSet
from dq_assets.model.ingested import NOTHING_NEW, Ingested
from dq_assets.model.locations import Location
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import SeenFile
from dq_assets.outputs.publish import publish
from dq_assets.privacy import forgotten
from dq_assets.privacy.disclosure import without_data
from dq_assets.privacy.file_names import is_hidden
from dq_assets.remote.files import StillWritingError, fetched
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import feed_letters


def ingest_new(
    project: ProjectContext, names: Sequence[str], on_records: OnRecords | None
) -> Iterator[Ingested]:
    """Ingests what is new in these inboxes. A server that cannot be asked stops no other inbox."""
    remote = [name for name in names if polls.is_remote(project, name)]
    new = arrivals.new_arrivals(project, {*names} - {*remote})
    for name in remote:
        try:
            new += Retrier(attempts=2).call(name, partial(arrivals.new_arrivals, project, [name]))
        except DqError as error:
            folder = str(project.config.intakes[name].inbox.folder)
            yield Ingested(name, folder, "failed", failure=Failure.of(error), error=error)
    yield from ingest_files(project, new, on_records, force=False)


def ingest_files(
    project: ProjectContext, files: Sequence[Arrival], on_records: OnRecords | None, force: bool
) -> Iterator[Ingested]:
    """Ingests files in order. One that fails stops no other, and keeps its place before them."""
    project.journal.store.make_folder()
    run = _Run(project, files, on_records, force)
    try:
        yield from map(run.ingest, run.files)
        with suppress(DqError):  # the next run keeps the receipts, or reports the error
            record_losses(project, {arrival.name for arrival in files})
    finally:
        run.guard.close()
        project.warehouse.release()
    publish(project)


def ingest_stream(project: ProjectContext, name: str, stream: IO[bytes]) -> Iterator[Ingested]:
    """Ingests JSON Lines, and yields a result for each committed batch."""
    if not isinstance(feed := project.config.intakes[name], Feed):
        raise UsageError(
            f"{name} is a manifest set, and only a feed can read from stdin.", "Name a file."
        )
    if feed.mode == "snapshot":
        raise UsageError(
            f"{name} has `mode: snapshot`, so it cannot read from stdin.",
            "Save the snapshot as a file, and name that file.",
        )
    try:
        context = IngestContext(project, waiting=arrivals.waiting_paths(project, name))
        project.journal.store.make_folder()
        yield from StreamWriter(feed, context).ingest(stream)
        record_losses(project, [name])
    finally:
        project.warehouse.release()
    publish(project)


class _Run:
    """One call of `ingest_files`, which remembers the files that have failed in it."""

    def __init__(
        self,
        project: ProjectContext,
        files: Sequence[Arrival],
        on_records: OnRecords | None,
        force: bool,
    ) -> None:
        self._force = force
        self._project = project
        self.guard = CrashGuard(project)
        postponed = self.guard.postpone(files)
        self.files = [*(file for file in files if file not in postponed), *postponed]
        self._in_turn = {*files} - {*postponed}
        self._on_records = on_records
        self._retrier = Retrier()
        self._failed: list[Arrival] = []
        self._waiting: dict[str, list[Location]] = {}  # by feed, the new files that are not in turn
        self._places: dict[Arrival, int] = {}  # of the new files, in their feed's order of arrival
        self._seen_files = project.journal.seen_files.all()

    def ingest(self, arrival: Arrival) -> Ingested:
        project, name = self._project, arrival.name
        try:
            ingested = self._retrier.call(name, lambda: self._attempt(arrival))
        except StillWritingError:
            return Ingested(name, file_names.known(project).of(name, arrival.path), "waiting")
        except Exception as caught:  # noqa: BLE001 - not even a bug may stop the other files
            self._failed.append(arrival)
            label = file_names.known(project).of(name, arrival.path)
            is_private = name in project.config.sensitive_feeds or is_hidden(label)
            error = without_data(caught) if is_private else caught
            arrivals.note_failure(project, arrival, failure := Failure.of(error))
            return Ingested(name, label, "failed", failure=failure, error=error)
        with suppress(DqError):  # if a server cannot be asked now, the failure stays
            if not (any(f.name == name for f in self._failed) or any(failed_paths(project, name))):
                project.journal.last_failures.remove(name)
        return ingested

    def _attempt(self, arrival: Arrival) -> Ingested:
        project, intake = self._project, self._project.config.intakes.get(arrival.name)
        if isinstance(arrival.path, Path):
            inbox.wait_until_settled(arrival.path, intake)
        else:
            polls.wait_until_settled(project, arrival.name, arrival.path)
        waiting = self._waiting_before(arrival) if intake else []
        seen_file = self._seen_files.get(arrival.key(file_names.known(project)))
        work = partial(_read, arrival, waiting, seen_file, self._force)
        ingested, stat, digest = self.guard.read(
            arrival, partial(work, on_records=self._on_records), in_child=work
        )
        arrivals.note_ingested(project, arrival, stat, digest)
        if arrival.path in self._waiting.get(arrival.name, ()):
            self._waiting[arrival.name].remove(arrival.path)
        return ingested

    def _waiting_before(self, arrival: Arrival) -> list[Location]:
        """Returns the files that came before this one, and have failed or wait for a later turn."""
        name = arrival.name
        if name not in self._waiting:
            paths = arrivals.waiting_paths(self._project, name)
            self._places |= {Arrival(name, path): place for place, path in enumerate(paths)}
            self._waiting[name] = [p for p in paths if Arrival(name, p) not in self._in_turn]
        place = self._places.get(arrival, math.inf)
        others = [*self._waiting[name], *(f.path for f in self._failed if f.name == name)]
        return [path for path in others if self._places.get(Arrival(name, path), -1) < place]


def _read(
    arrival: Arrival,
    waiting: Sequence[Location],
    seen_file: SeenFile | None,
    force: bool,
    project: ProjectContext,
    on_records: OnRecords | None = None,
) -> tuple[Ingested, tuple[int, int], str]:
    """Ingests one file. Returns the result, and the file stat and digest of what was read."""
    context = IngestContext(project, on_records, waiting, seen_file, force)
    intake = project.config.intakes.get(arrival.name)
    with fetched(arrival.path, project.journal.folder) as path:
        file = context.identify(arrival.name, arrival.path, path)
        ingested = _ingest(intake, file)
    if intake:
        _note_if_unusable(ingested, file)
    else:
        arrivals.forget_unclaimed(project, ingested.file, keep_digest=file.content.digest)
    return ingested, file.stat, file.content.digest


def _ingest(intake: Intake | None, file: IncomingFile) -> Ingested:
    if isinstance(intake, Feed) and (replayed := ingest_if_sheet(intake, file)):
        return replayed
    match classifier.by_bytes(file, intake), intake:
        case Repeat(is_recorded), _:
            if is_recorded:
                with file.transaction() as session:
                    repeated = replace(file.delivery, status="repeated")
                    deliveries.record(session, place_last(session, repeated, file.context))
            return repeats.skipped(file)
        case Extends() as extends, Feed() as feed:
            return feeds.ingest_file(feed, file, extends)
        case _, Feed() as feed:
            return feeds.ingest_file(feed, file)
        case _, ManifestSet() as manifest_set:
            return manifests.ingest_file(manifest_set, file)
    return _ingest_unclaimed(file)


def _ingest_unclaimed(file: IncomingFile) -> Ingested:
    """Makes a dead letter of a file that no feed's `path` matches."""
    with inbox.unchanged(file.path, file.stat):
        raw = raw_of(file.path)
    with file.transaction() as session:
        delivery = place_last(session, file.delivery, file.context)
        if deliveries.with_digest(session, delivery.digest):  # a feed's file, archived
            deliveries.record(session, delivery)
            return Ingested(UNCLAIMED, delivery.file, "known")
        error = "no feed's `path` matches this file, so it has no schema"
        errors, intakes = [error], file.context.project.config.intakes
        if any(forgotten.read(session, name).may_be_in(raw) for name in intakes):
            raw, errors = "", [error, forgotten.WITHHELD]
        feed_letters.add_for_file(session, delivery, "no_schema", raw, errors)
        deliveries.record(session, replace(delivery, status="rejected", invalid=1, open=1))
    return Ingested(UNCLAIMED, delivery.file, "no_schema")


def _note_if_unusable(ingested: Ingested, file: IncomingFile) -> None:
    """Notes why a file did not count as the day's delivery, for the alert of a late feed."""
    if ingested.outcome in ("refused", "rejected"):
        why = f"was {ingested.outcome}"
    elif not file.stat[0]:
        why = "is empty"
    elif ingested.outcome == "known":
        why = "repeats an earlier file"
    elif NOTHING_NEW in ingested.notes:
        why = "brings no new record"
    else:
        return
    day = file.context.day_of(file.context.project.now())
    note = UnusableFile(day, f"{ingested.file} came on {day}, but it {why}.")
    file.context.project.journal.unusable_files.put({ingested.name: note})
