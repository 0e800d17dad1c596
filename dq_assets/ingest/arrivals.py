"""Which files in the inboxes have not been taken yet."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.errors import DqError, StorageError, WarehouseBusyError
from dq_assets.ingest import inbox
from dq_assets.ingest.losses import record_losses
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.model.feeds import UNCLAIMED, FailedFile, Feed, Intake, partition_of
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import LastFailure, SeenFile
from dq_assets.runtime.backoff import FAILURE_GRACE, is_ready, next_attempt
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import dead_letters, deliveries


@dataclass(frozen=True)
class Arrival:
    name: str  # of the feed or manifest set, or UNCLAIMED
    path: Path

    @property
    def key(self) -> str:
        return f"{self.name} {str(self.path)!a}"


def setup_of(context: ProjectContext, intake: Intake | None) -> str:
    """Changes when an edit may let a refused file in."""
    if not isinstance(intake, Feed):
        return ""
    schemas = (intake.schema.document, *intake.schema.referred.values())
    rules = (intake.key, intake.environment_field, intake.on_invalid, intake.csv)
    return fingerprint(schemas, rules, context.config.environment, context.config.zone)


def new_arrivals(
    context: ProjectContext, names: Iterable[str], wait: float | None = None
) -> list[Arrival]:
    """The files to take, oldest first. One that is as it was when it was taken is not read again.

    It also records what has gone: files from the inboxes, and rows from the warehouse.
    """
    names = set(names)
    present, seen_files = _present(context, names), context.journal.seen_files.all()
    try:
        record_losses(context, names, wait)
        statuses = _statuses(context, names, present, wait)
    except DqError as error:
        is_polling = wait == 0 and isinstance(error, WarehouseBusyError)
        for arrival in (a for a in present if not _is_unchanged(a, seen_files)):
            note_failure(context, arrival, Failure.of(error), is_polling)
        raise
    finally:
        context.warehouse.release()
    new = [arrival for arrival in present if not _is_taken(context, arrival, seen_files, statuses)]
    _note_gone(context, names, present, seen_files)
    context.journal.last_failures.remove(
        *names - {arrival.name for arrival in new}
    )  # their cause is gone
    return new


def _present(context: ProjectContext, names: Collection[str]) -> list[Arrival]:
    intakes = context.config.intakes
    present = [Arrival(n, path) for n, one in intakes.items() for path in inbox.files_in(one.inbox)]
    if UNCLAIMED in names:
        around = inbox.files_around(
            [one.inbox for one in intakes.values()], context.config.path.parent
        )
        unclaimed = around - {arrival.path for arrival in present} - context.config.own_files()
        present += [Arrival(UNCLAIMED, path) for path in sorted(unclaimed)]
    return [arrival for arrival in present if arrival.name in names]


# The file and status of each delivery, by name and digest.
_Statuses = Mapping[tuple[str, str], Sequence[tuple[str, str]]]


def _statuses(
    context: ProjectContext, names: Collection[str], present: Sequence[Arrival], wait: float | None
) -> _Statuses:
    """A stray that has been removed is resolved first."""
    with context.warehouse.read_session(wait) as session:
        found = deliveries.statuses(session) if session else []
    home, statuses = context.config.path.parent, dict[tuple[str, str], list[tuple[str, str]]]()
    strays = {inbox.label(arrival.path, home) for arrival in present if arrival.name == UNCLAIMED}
    for name, file, digest, status, open_letters in found:
        is_open_stray = name == UNCLAIMED and name in names and open_letters
        if is_open_stray and not (file in strays or (home / file).exists()):
            forget_strays(context, file)
        else:
            statuses.setdefault((name, digest), []).append((file, status))
    return statuses


def forget_strays(context: ProjectContext, file: str, but: str = "") -> None:
    """Resolves the strays of this name, `but` the one with that digest."""
    with context.warehouse.transaction(UNCLAIMED) as session:
        gone = "name = $1 AND file = $2 AND digest <> $3 AND open > 0"
        if strays := deliveries.select(session, gone, UNCLAIMED, file, but):
            for stray in strays:
                dead_letters.resolve_delivery(session, stray)
                deliveries.forget(session, stray)
            context.warehouse.commit_intake(session)


def _is_unchanged(arrival: Arrival, seen_files: Mapping[str, SeenFile]) -> bool:
    return arrival.key in seen_files and seen_files[arrival.key].stat == inbox.file_stat(
        arrival.path
    )


def _is_taken(
    context: ProjectContext,
    arrival: Arrival,
    seen_files: Mapping[str, SeenFile],
    statuses: _Statuses,
) -> bool:
    if not _is_unchanged(arrival, seen_files):
        return False
    seen, file = seen_files[arrival.key], inbox.label(arrival.path, context.config.path.parent)
    alike = statuses.get((arrival.name, seen.digest), ())
    if (file, "missing") in alike:
        return False
    is_stray, partition = arrival.name == UNCLAIMED, partition_of(file)
    known = {status for other, status in alike if is_stray or partition_of(other) == partition}
    if "refused" in known:
        return seen.setup == setup_of(context, context.config.intakes.get(arrival.name))
    return "landed" in known or (bool(known) and "missing" not in known)


def _note_gone(
    context: ProjectContext,
    names: Collection[str],
    present: Sequence[Arrival],
    seen: Mapping[str, SeenFile],
) -> None:
    """After a file has left, one of its name and content is a new delivery."""
    prefixes, keys = tuple(f"{name} " for name in names), {arrival.key for arrival in present}
    left = [key for key in seen.keys() - keys if key.startswith(prefixes)]
    failed = IntakeJournal(context.journal).failed
    with suppress(StorageError):
        context.journal.seen_files.put(
            {k: replace(seen[k], stat=inbox.GONE) for k in left if seen[k].stat != inbox.GONE}
        )
        failed.put({}, [k for k, one in failed.all().items() if not Path(one.path).exists()])


def failed_paths(context: ProjectContext, name: str) -> list[Path]:
    """The files that are still as they were when they could not be ingested, oldest first."""
    failed = [
        one for one in IntakeJournal(context.journal).failed.all().values() if one.name == name
    ]
    ordered = sorted(failed, key=lambda one: (one.since, one.stat[1]))
    return [Path(one.path) for one in ordered if inbox.file_stat(Path(one.path)) == one.stat]


def note_failure(
    context: ProjectContext, arrival: Arrival, failure: Failure, is_polling: bool = False
) -> None:
    """A poll often finds the warehouse busy, which is a failure only once it has lasted."""
    shelf, now, since = IntakeJournal(context.journal).failed, context.now(), context.now()
    with suppress(StorageError):  # the failure may be a full disk
        since = min(now, before.since) if (before := shelf.all().get(arrival.key)) else now
        path = str(arrival.path).encode(errors="backslashreplace").decode()
        failed = FailedFile(arrival.name, path, inbox.file_stat(arrival.path), since)
        shelf.put({} if failed == before else {arrival.key: failed})
    if not is_polling or now - since >= FAILURE_GRACE:
        file = inbox.label(arrival.path, context.config.path.parent)
        cause, public_cause = f"{file}: {failure.cause}", f"{file}: {failure.public_cause}"
        named = replace(failure, cause=cause, public_cause=public_cause)
        context.journal.record_failure(arrival.name, LastFailure(named, now, False))


def note_taken(
    context: ProjectContext, arrival: Arrival, stat: tuple[int, int], digest: str
) -> None:
    setup = setup_of(context, context.config.intakes.get(arrival.name))
    context.journal.seen_files.put({arrival.key: SeenFile(stat, digest, setup)})
    context.journal.attempts.remove(arrival.key)
    IntakeJournal(context.journal).failed.remove(arrival.key)


def claim_arrivals(context: ProjectContext, names: Iterable[str]) -> list[Arrival]:
    """The oldest complete new file of each name, unless it is backing off. Notes its start."""
    intakes, journal, now = context.config.intakes, context.journal, context.now()
    attempts, last_failures, claimed = (
        journal.attempts.all(),
        journal.last_failures.all(),
        dict[str, Arrival](),
    )
    for arrival in new_arrivals(context, names, wait=0):
        intake = intakes.get(arrival.name)
        if not inbox.is_settled(arrival.path, intake.inbox.settle if intake else inbox.SETTLE):
            continue
        setup = setup_of(context, intake)
        basis = fingerprint(inbox.file_stat(arrival.path), setup)
        launch = attempts.get(arrival.key)
        if arrival.name not in claimed and is_ready(
            launch, basis, last_failures.get(arrival.name), now
        ):
            claimed[arrival.name] = arrival
            journal.attempts.put({arrival.key: next_attempt(launch, basis, now)})
    return list(claimed.values())
