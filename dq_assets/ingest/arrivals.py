"""Finds the files in the inboxes that are yet to be ingested, and notes attempts in the journal."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.errors import DqError, StorageError, WarehouseBusyError
from dq_assets.ingest import inbox
from dq_assets.ingest.losses import record_losses
from dq_assets.model.feeds import UNCLAIMED, FailedFile, Feed, partition_of
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import LastFailure, SeenFile
from dq_assets.runtime.backoff import FAILURE_GRACE, is_ready, next_attempt
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import dead_letters, deliveries

# The file and status of each delivery, by name and digest.
_Statuses = Mapping[tuple[str, str], Sequence[tuple[str, str]]]


@dataclass(frozen=True)
class Arrival:
    """A file to be ingested."""

    name: str  # of the feed or manifest set, or UNCLAIMED
    path: Path

    @property
    def key(self) -> str:
        """The file's key in the journal."""
        return f"{self.name} {str(self.path)!a}"


def new_arrivals(
    project: ProjectContext, names: Iterable[str], wait: float | None = None
) -> list[Arrival]:
    """Returns the files to ingest, oldest first, going by their file stats and not their content.

    Also records what has gone: files from the inboxes, and rows from the warehouse.
    """
    names = set(names)
    present, seen_files = _present(project, names), project.journal.seen_files.all()
    seen = {arrival: seen_files[arrival.key] for arrival in present if arrival.key in seen_files}
    unchanged = {arrival for arrival in seen if seen[arrival].stat == inbox.file_stat(arrival.path)}
    try:
        record_losses(project, names, wait)
        statuses = _statuses(project, names, present, wait)
    except DqError as error:
        is_polling = wait == 0 and isinstance(error, WarehouseBusyError)
        for arrival in present:
            if arrival not in unchanged:
                note_failure(project, arrival, Failure.of(error), is_polling)
        raise
    finally:
        project.warehouse.release()
    new = [a for a in present if not (a in unchanged and _is_done(project, a, seen[a], statuses))]
    absent = seen_files.keys() - {arrival.key for arrival in present}
    _note_gone(project, names, {key: seen_files[key] for key in absent})
    up_to_date = names - {arrival.name for arrival in new}
    project.journal.last_failures.remove(*up_to_date)
    project.journal.unfinished_runs.remove(*up_to_date)
    return new


def claim_arrivals(project: ProjectContext, names: Iterable[str]) -> list[Arrival]:
    """Returns each name's oldest complete new file that is not backing off. Notes the attempt."""
    journal, now = project.journal, project.now()
    attempts, last_failures = journal.attempts.all(), journal.last_failures.all()
    claimed: dict[str, Arrival] = {}
    for arrival in new_arrivals(project, names, wait=0):
        name, attempt = arrival.name, attempts.get(arrival.key)
        if name in claimed or not inbox.is_settled(arrival.path, project.config.intakes.get(name)):
            continue
        inputs = fingerprint(inbox.file_stat(arrival.path), _settings_fingerprint(project, name))
        if is_ready(attempt, inputs, last_failures.get(name), now):
            claimed[name] = arrival
            journal.attempts.put({arrival.key: next_attempt(attempt, inputs, now)})
    return list(claimed.values())


def waiting_paths(project: ProjectContext, name: str) -> list[Path]:
    """Returns the files that are yet to land: those that failed, and those new in the inbox."""
    new = [arrival.path for arrival in new_arrivals(project, [name])]
    return [*(path for path in failed_paths(project, name) if path not in new), *new]


def failed_paths(project: ProjectContext, name: str) -> list[Path]:
    """Returns the files that could not be ingested and have not changed since, oldest first."""
    failed = [f for f in project.journal.failed_files.all().values() if f.name == name]
    failed.sort(key=lambda file: (file.since, file.stat[1]))
    return [Path(file.path) for file in failed if inbox.file_stat(Path(file.path)) == file.stat]


def note_failure(
    project: ProjectContext, arrival: Arrival, failure: Failure, is_polling: bool = False
) -> None:
    """Notes a file as failed. A poll that finds the warehouse busy alerts only once that lasts."""
    failed_files = project.journal.failed_files
    since = now = project.now()
    with suppress(StorageError):  # the failure may be a full disk
        if before := failed_files.all().get(arrival.key):
            since = min(now, before.since)
        path = str(arrival.path).encode(errors="backslashreplace").decode()
        failed = FailedFile(arrival.name, path, inbox.file_stat(arrival.path), since)
        failed_files.put({} if failed == before else {arrival.key: failed})
    if not is_polling or now - since >= FAILURE_GRACE:
        file = inbox.label(arrival.path, project.config)
        cause, public_cause = f"{file}: {failure.cause}", f"{file}: {failure.public_cause}"
        failure = replace(failure, cause=cause, public_cause=public_cause)
        project.journal.record_failure(arrival.name, LastFailure(failure, now, False))


def note_ingested(
    project: ProjectContext, arrival: Arrival, stat: tuple[int, int], digest: str
) -> None:
    """Notes a file as seen, so that it is not read again while its file stat stays the same."""
    settings = _settings_fingerprint(project, arrival.name)
    project.journal.seen_files.put({arrival.key: SeenFile(stat, digest, settings)})
    project.journal.attempts.remove(arrival.key)
    project.journal.failed_files.remove(arrival.key)


def forget_unclaimed(project: ProjectContext, file: str, keep_digest: str = "") -> None:
    """Resolves the dead letters of an unclaimed file that has been removed or overwritten."""
    with project.warehouse.transaction(UNCLAIMED) as session:
        unclaimed = deliveries.files_of(session, UNCLAIMED)
        if gone := [d for d in unclaimed if d.file == file and d.open and d.digest != keep_digest]:
            for delivery in gone:
                dead_letters.resolve_delivery(session, delivery)
                deliveries.forget(session, delivery)
            project.warehouse.commit_intake(session)


def _settings_fingerprint(project: ProjectContext, name: str) -> str:
    """Hashes the settings whose change may let a feed's refused file land."""
    if not isinstance(feed := project.config.intakes.get(name), Feed):
        return ""
    schemas = (feed.schema.document, *feed.schema.referred.values())
    rules = (feed.key, feed.environment_field, feed.on_invalid, feed.mode, feed.max_delete)
    reading = (feed.csv, feed.records, feed.sheet, feed.skip_rows, feed.total, feed.skip_lists)
    return fingerprint(schemas, rules, reading, project.config.environment, project.config.zone)


def _present(project: ProjectContext, names: Collection[str]) -> list[Arrival]:
    """Returns all files in the inboxes of these names, ingested or not."""
    config = project.config
    inboxes = [intake.inbox for intake in config.intakes.values()]
    present = [Arrival(box.name, path) for box in inboxes for path in inbox.files_in(box)]
    if UNCLAIMED in names:
        nearby = inbox.files_around(inboxes, config.path.parent)
        unclaimed = nearby - {arrival.path for arrival in present} - config.own_files()
        present += [Arrival(UNCLAIMED, path) for path in sorted(unclaimed)]
    return [arrival for arrival in present if arrival.name in names]


def _statuses(
    project: ProjectContext, names: Collection[str], present: Sequence[Arrival], wait: float | None
) -> _Statuses:
    """Reads the status of each delivery, and forgets the unclaimed files that were removed."""
    with project.warehouse.read_session(wait) as session:
        rows = deliveries.statuses(session) if session else []
    config, statuses = project.config, dict[tuple[str, str], list[tuple[str, str]]]()
    unclaimed = {inbox.label(a.path, config) for a in present if a.name == UNCLAIMED}
    for name, file, digest, status, open_letters in rows:
        is_open_unclaimed = name == UNCLAIMED and name in names and open_letters
        if is_open_unclaimed and not (file in unclaimed or (config.path.parent / file).exists()):
            forget_unclaimed(project, file)
        else:
            statuses.setdefault((name, digest), []).append((file, status))
    return statuses


def _is_done(project: ProjectContext, arrival: Arrival, seen: SeenFile, known: _Statuses) -> bool:
    """Whether reading a file again, unchanged since it was `seen`, would change nothing."""
    file = inbox.label(arrival.path, project.config)
    copies = known.get((arrival.name, seen.digest), ())
    if (file, "missing") in copies:
        return False
    is_unclaimed, partition = arrival.name == UNCLAIMED, partition_of(file)
    states = {status for copy, status in copies if is_unclaimed or partition_of(copy) == partition}
    if "refused" in states:
        return seen.setup == _settings_fingerprint(project, arrival.name)
    return "landed" in states or (bool(states) and "missing" not in states)


def _note_gone(project: ProjectContext, names: Iterable[str], absent: dict[str, SeenFile]) -> None:
    """Notes the files that have left, so that the same name and content is then a new delivery."""
    prefixes, failed = tuple(f"{name} " for name in names), project.journal.failed_files
    left = [key for key in absent if key.startswith(prefixes) and absent[key].stat != inbox.GONE]
    with suppress(StorageError):
        project.journal.seen_files.put({key: replace(absent[key], stat=inbox.GONE) for key in left})
        failed.put({}, [key for key, file in failed.all().items() if not Path(file.path).exists()])
