"""Finds the files in the inboxes that are yet to be ingested, and notes attempts in the journal."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.errors import DqError, StorageError, UsageError, WarehouseBusyError
from dq_assets.ingest import inbox, polls
from dq_assets.ingest.losses import record_losses
from dq_assets.ingest.sheets.strays import files_and_sheets_in
from dq_assets.model.deliveries import FailedFile
from dq_assets.model.feeds import UNCLAIMED, Feed, Inbox, partition_of
from dq_assets.model.locations import Location, RemotePath, split_url
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import LastFailure, SeenFile
from dq_assets.outputs.rejects.names import is_in_rejects
from dq_assets.privacy.erasure.file_names import update_file_names
from dq_assets.privacy.file_names import FileNames
from dq_assets.privacy.marking import apply_new_marks
from dq_assets.remote.files import GONE, file_stat, is_file, remove_abandoned_copies
from dq_assets.runtime import file_names
from dq_assets.runtime.backoff import FAILURE_GRACE
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters

# The file and status of each delivery, by name and digest.
_Statuses = Mapping[tuple[str, str], Sequence[tuple[str, str]]]


@dataclass(frozen=True)
class Arrival:
    """A file to be ingested."""

    name: str  # of the feed or manifest set, or UNCLAIMED
    path: Location

    def key(self, files: FileNames) -> str:
        """Returns the file's key in the journal."""
        return files.journal_key(self.name, self.path)


def new_arrivals(
    project: ProjectContext, names: Iterable[str], wait: float | None = None
) -> list[Arrival]:
    """Returns the files to ingest, oldest first, going by their file stats and not their content.

    Also records what has gone: files from the inboxes, and rows from the warehouse. A server
    that cannot be asked is an error, so give each remote inbox a call of its own.
    """
    names = set(names)
    present = _present(project, names)
    try:
        hide_stored_values(project, wait)
        record_losses(project, names, wait)
        statuses = _statuses(project, names, present, wait)
    except DqError as error:
        is_polling = wait == 0 and isinstance(error, WarehouseBusyError)
        unchanged = _unchanged(project, present)
        for arrival in present:
            if arrival not in unchanged:
                note_failure(project, arrival, Failure.of(error), is_polling)
        raise
    finally:
        project.warehouse.release()
    files, seen = file_names.known(project), _unchanged(project, present)
    done = {a for a in seen if _is_done(project, a, files.of(a.name, a.path), seen[a], statuses)}
    new = [arrival for arrival in present if arrival not in done]
    _note_gone(project, names, present)
    for name in (name for name in names if polls.is_remote(project, name)):
        polls.note_new(project, name, [arrival.path for arrival in new if arrival.name == name])
    up_to_date = names - {arrival.name for arrival in new}
    project.journal.last_failures.remove(*up_to_date)
    project.journal.unfinished_runs.remove(*up_to_date)
    return new


def named(project: ProjectContext, name: str, file: str | Location) -> Arrival:
    """Returns the file that a user has named by its path, its URL or its hidden name."""
    url = split_url(file)
    path = file_names.known(project).locate(str(file) if url else Path(str(file)).resolve())
    if isinstance(path, RemotePath):
        path = replace(path, listed=file_stat(path))
    elif url:  # which is not repeated, since it may have a password
        remedy = "Write the URL as `dq ingest` prints it, without a password. Or download the file."
        raise UsageError("this URL is not on the server of any inbox.", remedy)
    if not is_file(path):
        raise UsageError(
            f"there is no file {path}.",
            "Check the path. To read from a pipe, write - in place of the file.",
        )
    return Arrival(name, path)


def hide_stored_values(project: ProjectContext, wait: float | None = None) -> None:
    """Rewrites what was stored before a feed was marked sensitive, or a key was forgotten."""
    remove_abandoned_copies(project.journal.folder)
    apply_new_marks(project, wait)
    update_file_names(project, wait)


def waiting_paths(project: ProjectContext, name: str) -> list[Location]:
    """Returns the files that are yet to land: those that failed, and those new in the inbox."""
    new, files = new_arrivals(project, [name]), file_names.known(project)
    others = failed_paths(project, name, but={arrival.key(files) for arrival in new})
    return [*others, *(arrival.path for arrival in new)]


def failed_paths(
    project: ProjectContext, name: str, but: Collection[str] = ()
) -> Iterator[Location]:
    """Yields the files that could not be ingested and have not changed since, oldest first.

    Each one may cost a request to a server. Those whose keys are in `but` are left out.
    """
    notes = project.journal.failed_files.all()
    failed = [file for key, file in notes.items() if file.name == name and key not in but]
    for file in sorted(failed, key=lambda file: (file.since, file.stat[1])):
        if file_stat(path := file_names.known(project).locate(file.path)) == file.stat:
            yield path


def note_failure(
    project: ProjectContext, arrival: Arrival, failure: Failure, is_polling: bool = False
) -> None:
    """Notes a file as failed. A poll that finds the warehouse busy alerts only once that lasts."""
    failed_files, files = project.journal.failed_files, file_names.known(project)
    since = now = project.now()
    with suppress(StorageError):  # the failure may be a full disk
        if before := failed_files.all().get(arrival.key(files)):
            since = min(now, before.since)
        path = files.shown_path(arrival.name, arrival.path).encode(errors="backslashreplace")
        failed = FailedFile(arrival.name, path.decode(), file_stat(arrival.path), since)
        failed_files.put({} if failed == before else {arrival.key(files): failed})
    if not is_polling or now - since >= FAILURE_GRACE:
        file = files.of(arrival.name, arrival.path)
        cause, public_cause = f"{file}: {failure.cause}", f"{file}: {failure.public_cause}"
        failure = replace(failure, cause=cause, public_cause=public_cause)
        last = LastFailure(failure, now, False)
        project.journal.record_failure(arrival.name, last, "a file could not be ingested.")


def note_ingested(
    project: ProjectContext, arrival: Arrival, stat: tuple[int, int], digest: str
) -> None:
    """Notes a file as seen, so that it is not read again while its file stat stays the same."""
    settings = settings_fingerprint(project, arrival.name)
    key = arrival.key(file_names.known(project))
    project.journal.seen_files.put({key: SeenFile(stat, digest, settings)})
    project.journal.attempts.remove(key)
    project.journal.failed_files.remove(key)


def forget_unclaimed(project: ProjectContext, file: str, keep_digest: str = "") -> None:
    """Resolves the dead letters of an unclaimed file that has been removed or overwritten."""
    with project.warehouse.transaction(UNCLAIMED) as session:
        unclaimed = deliveries.files_of(session, UNCLAIMED)
        if gone := [d for d in unclaimed if d.file == file and d.open and d.digest != keep_digest]:
            for delivery in gone:
                dead_letters.resolve_delivery(session, delivery)
                deliveries.forget(session, delivery)
            project.warehouse.commit_intake(session)


def settings_fingerprint(project: ProjectContext, name: str) -> str:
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
    listed = (box for box in inboxes if box.name in names or isinstance(box.folder, Path))
    present = [Arrival(box.name, path) for box in listed for path in _files_in(project, box)]
    if UNCLAIMED in names:
        nearby = inbox.files_around(inboxes, config.path.parent)
        unclaimed = nearby - {arrival.path for arrival in present} - config.own_files()
        present += [Arrival(UNCLAIMED, path) for path in sorted(unclaimed, key=str)]
    return [a for a in present if a.name in names and not is_in_rejects(a.path, config.feeds)]


def _files_in(project: ProjectContext, box: Inbox) -> list[Location]:
    try:
        if not (files := files_and_sheets_in(project, box)):
            inbox.refuse_folder_taken_for_file(box)
    except DqError as error:
        failure = LastFailure(Failure.of(error), project.now(), False, is_of_listing=True)
        project.journal.record_failure(box.name, failure, "its inbox could not be read.")
        raise
    return files


def _unchanged(project: ProjectContext, present: Sequence[Arrival]) -> dict[Arrival, SeenFile]:
    """Returns the journal's notes on the files whose file stats are as they were last seen."""
    files, notes = file_names.known(project), project.journal.seen_files.all()
    seen = {arrival: notes.get(arrival.key(files)) for arrival in present}
    return {a: note for a, note in seen.items() if note and note.stat == file_stat(a.path)}


def _statuses(
    project: ProjectContext, names: Collection[str], present: Sequence[Arrival], wait: float | None
) -> _Statuses:
    """Reads the status of each delivery, and forgets the unclaimed files that were removed."""
    with project.warehouse.read_session(wait) as session:
        rows = deliveries.statuses(session) if session else []
    files, statuses = file_names.known(project), dict[tuple[str, str], list[tuple[str, str]]]()
    unclaimed = {files.of(a.name, a.path) for a in present if a.name == UNCLAIMED}
    for name, file, digest, status, open_letters in rows:
        is_open_unclaimed = name == UNCLAIMED and name in names and open_letters
        if is_open_unclaimed and not (file in unclaimed or is_file(files.locate(file))):
            forget_unclaimed(project, file)
        else:
            statuses.setdefault((name, digest), []).append((file, status))
    return statuses


def _is_done(
    project: ProjectContext, arrival: Arrival, file: str, seen: SeenFile, known: _Statuses
) -> bool:
    """Whether nothing would change if dq read the file again. The file is as it was when `seen`."""
    copies = known.get((arrival.name, seen.digest), ())
    if (file, "missing") in copies:
        return False
    is_unclaimed, partition = arrival.name == UNCLAIMED, partition_of(file)
    states = {status for copy, status in copies if is_unclaimed or partition_of(copy) == partition}
    if "refused" in states:
        return seen.setup == settings_fingerprint(project, arrival.name)
    return "landed" in states or (bool(states) and "missing" not in states)


def _note_gone(project: ProjectContext, names: Collection[str], present: Sequence[Arrival]) -> None:
    """Records which files have left the inbox. If such a file returns, it is a new delivery."""
    files, seen = file_names.known(project), project.journal.seen_files.all()
    listed = {arrival.key(files) for arrival in present}
    absent = {key: seen[key] for key in seen.keys() - listed}
    prefixes, failed = tuple(f"{name} " for name in names), project.journal.failed_files
    left = [key for key in absent if key.startswith(prefixes) and absent[key].stat != GONE]

    def has_left(file: FailedFile) -> bool:
        if split_url(file.path) and file.name not in names:  # its server is not asked this time
            return file.name not in project.config.intakes
        return not is_file(files.locate(file.path))

    with suppress(StorageError):
        project.journal.seen_files.put({key: replace(absent[key], stat=GONE) for key in left})
        failed.put(
            {}, [key for key, f in failed.all().items() if key not in listed and has_left(f)]
        )
