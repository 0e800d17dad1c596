"""Which files in the inboxes have not been taken yet."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.errors import DqError, StorageError, WarehouseBusyError
from dq_assets.ingest import inbox
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.model.feeds import UNCLAIMED, FailedFile, Feed, Intake, partition_of
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import Setback, Sighting
from dq_assets.monitor.backoff import is_ready, next_launch
from dq_assets.monitor.intakes import FAILURE_GRACE
from dq_assets.project.losses import record_losses
from dq_assets.project.site import Site, fingerprint
from dq_assets.warehouse import dead_letters, deliveries


@dataclass(frozen=True)
class Arrival:
    name: str  # of the feed or manifest set, or UNCLAIMED
    path: Path

    @property
    def key(self) -> str:
        return f"{self.name} {str(self.path)!a}"


def setup_of(site: Site, intake: Intake | None) -> str:
    """Changes when an edit may let a refused file in."""
    if not isinstance(intake, Feed):
        return ""
    schemas = (intake.schema.document, *intake.schema.referred.values())
    rules = (intake.key, intake.environment_field, intake.on_invalid, intake.csv)
    return fingerprint(schemas, rules, site.config.environment, site.config.zone)


def new_arrivals(site: Site, names: Iterable[str], wait: float | None = None) -> list[Arrival]:
    """The files to take, oldest first. One that is as it was when it was taken is not read again.

    It also records what has gone: files from the inboxes, and rows from the warehouse.
    """
    names = set(names)
    present, sightings = _present(site, names), site.journal.sightings.all()
    try:
        record_losses(site, names, wait)
        statuses = _statuses(site, names, present, wait)
    except DqError as error:
        is_polling = wait == 0 and isinstance(error, WarehouseBusyError)
        for arrival in (a for a in present if not _is_unchanged(a, sightings)):
            note_failure(site, arrival, Failure.of(error), is_polling)
        raise
    finally:
        site.warehouse.release()
    new = [arrival for arrival in present if not _is_taken(site, arrival, sightings, statuses)]
    _note_gone(site, names, present, sightings)
    site.journal.setbacks.remove(*names - {arrival.name for arrival in new})  # their cause is gone
    return new


def _present(site: Site, names: Collection[str]) -> list[Arrival]:
    intakes = site.config.intakes
    present = [Arrival(n, path) for n, one in intakes.items() for path in inbox.files_in(one.inbox)]
    if UNCLAIMED in names:
        around = inbox.files_around(
            [one.inbox for one in intakes.values()], site.config.path.parent
        )
        unclaimed = around - {arrival.path for arrival in present} - site.config.own_files()
        present += [Arrival(UNCLAIMED, path) for path in sorted(unclaimed)]
    return [arrival for arrival in present if arrival.name in names]


# The file and status of each delivery, by name and digest.
_Statuses = Mapping[tuple[str, str], Sequence[tuple[str, str]]]


def _statuses(
    site: Site, names: Collection[str], present: Sequence[Arrival], wait: float | None
) -> _Statuses:
    """A stray that has been removed is resolved first."""
    with site.warehouse.reading(wait) as session:
        found = deliveries.statuses(session) if session else []
    home, statuses = site.config.path.parent, dict[tuple[str, str], list[tuple[str, str]]]()
    strays = {inbox.label(arrival.path, home) for arrival in present if arrival.name == UNCLAIMED}
    for name, file, digest, status, open_letters in found:
        is_open_stray = name == UNCLAIMED and name in names and open_letters
        if is_open_stray and not (file in strays or (home / file).exists()):
            forget_strays(site, file)
        else:
            statuses.setdefault((name, digest), []).append((file, status))
    return statuses


def forget_strays(site: Site, file: str, but: str = "") -> None:
    """Resolves the strays of this name, `but` the one with that digest."""
    with site.warehouse.changing(UNCLAIMED) as session:
        gone = "name = $1 AND file = $2 AND digest <> $3 AND open > 0"
        if strays := deliveries.select(session, gone, UNCLAIMED, file, but):
            for stray in strays:
                dead_letters.resolve_delivery(session, stray)
                deliveries.forget(session, stray)
            site.warehouse.commit_intake(session)


def _is_unchanged(arrival: Arrival, sightings: Mapping[str, Sighting]) -> bool:
    return arrival.key in sightings and sightings[arrival.key].stamp == inbox.stamp_of(arrival.path)


def _is_taken(
    site: Site, arrival: Arrival, sightings: Mapping[str, Sighting], statuses: _Statuses
) -> bool:
    if not _is_unchanged(arrival, sightings):
        return False
    seen, file = sightings[arrival.key], inbox.label(arrival.path, site.config.path.parent)
    alike = statuses.get((arrival.name, seen.digest), ())
    if (file, "missing") in alike:
        return False
    is_stray, partition = arrival.name == UNCLAIMED, partition_of(file)
    known = {status for other, status in alike if is_stray or partition_of(other) == partition}
    if "refused" in known:
        return seen.setup == setup_of(site, site.config.intakes.get(arrival.name))
    return "landed" in known or (bool(known) and "missing" not in known)


def _note_gone(
    site: Site, names: Collection[str], present: Sequence[Arrival], seen: Mapping[str, Sighting]
) -> None:
    """After a file has left, one of its name and content is a new delivery."""
    prefixes, keys = tuple(f"{name} " for name in names), {arrival.key for arrival in present}
    left = [key for key in seen.keys() - keys if key.startswith(prefixes)]
    failed = IntakeJournal(site.journal).failed
    with suppress(StorageError):
        site.journal.sightings.put(
            {k: replace(seen[k], stamp=inbox.GONE) for k in left if seen[k].stamp != inbox.GONE}
        )
        failed.put({}, [k for k, one in failed.all().items() if not Path(one.path).exists()])


def failed_paths(site: Site, name: str) -> list[Path]:
    """The files that are still as they were when they could not be ingested, oldest first."""
    failed = [one for one in IntakeJournal(site.journal).failed.all().values() if one.name == name]
    ordered = sorted(failed, key=lambda one: (one.since, one.stamp[1]))
    return [Path(one.path) for one in ordered if inbox.stamp_of(Path(one.path)) == one.stamp]


def note_failure(site: Site, arrival: Arrival, failure: Failure, is_polling: bool = False) -> None:
    """A poll often finds the warehouse busy, which is a failure only once it has lasted."""
    shelf, now, since = IntakeJournal(site.journal).failed, site.now(), site.now()
    with suppress(StorageError):  # the failure may be a full disk
        since = min(now, before.since) if (before := shelf.all().get(arrival.key)) else now
        path = str(arrival.path).encode(errors="backslashreplace").decode()
        failed = FailedFile(arrival.name, path, inbox.stamp_of(arrival.path), since)
        shelf.put({} if failed == before else {arrival.key: failed})
    if not is_polling or now - since >= FAILURE_GRACE:
        file = inbox.label(arrival.path, site.config.path.parent)
        cause, public_cause = f"{file}: {failure.cause}", f"{file}: {failure.public_cause}"
        named = replace(failure, cause=cause, public_cause=public_cause)
        site.journal.note_setback(arrival.name, Setback(named, now, False))


def note_taken(site: Site, arrival: Arrival, stamp: tuple[int, int], digest: str) -> None:
    setup = setup_of(site, site.config.intakes.get(arrival.name))
    site.journal.sightings.put({arrival.key: Sighting(stamp, digest, setup)})
    site.journal.launches.remove(arrival.key)
    IntakeJournal(site.journal).failed.remove(arrival.key)


def claim_arrivals(site: Site, names: Iterable[str]) -> list[Arrival]:
    """The oldest complete new file of each name, unless it is backing off. Notes its start."""
    intakes, journal, now = site.config.intakes, site.journal, site.now()
    launches, setbacks, claimed = (
        journal.launches.all(),
        journal.setbacks.all(),
        dict[str, Arrival](),
    )
    for arrival in new_arrivals(site, names, wait=0):
        intake = intakes.get(arrival.name)
        if not inbox.is_settled(arrival.path, intake.inbox.settle if intake else inbox.SETTLE):
            continue
        setup = setup_of(site, intake)
        basis = fingerprint(inbox.stamp_of(arrival.path), setup)
        launch = launches.get(arrival.key)
        if arrival.name not in claimed and is_ready(launch, basis, setbacks.get(arrival.name), now):
            claimed[arrival.name] = arrival
            journal.launches.put({arrival.key: next_launch(launch, basis, now)})
    return list(claimed.values())
