"""Which files in the inboxes have not been taken yet."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dq_assets.ingest import inbox
from dq_assets.model.feeds import UNCLAIMED, Feed, Intake
from dq_assets.model.trouble import Sighting
from dq_assets.monitor.backoff import is_ready, next_launch
from dq_assets.project.site import Site, fingerprint
from dq_assets.warehouse import deliveries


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
    """A file that looks as it did when it was taken is not read again."""
    intakes, names = site.config.intakes, set(names)
    present = [Arrival(n, path) for n, one in intakes.items() for path in inbox.files_in(one.inbox)]
    if UNCLAIMED in names:
        around = inbox.files_around(
            [one.inbox for one in intakes.values()], site.config.path.parent
        )
        unclaimed = around - {arrival.path for arrival in present} - site.config.own_files()
        present += [Arrival(UNCLAIMED, path) for path in sorted(unclaimed)]
    present = [arrival for arrival in present if arrival.name in names]
    known = _statuses(site, wait) if present else {}
    sightings = site.journal.sightings.all()

    def is_taken(arrival: Arrival) -> bool:
        seen = sightings.get(arrival.key)
        if seen is None or seen.stamp != inbox.stamp_of(arrival.path):
            return False
        status = known.get((arrival.name, seen.digest))
        is_edited = seen.setup != setup_of(site, intakes.get(arrival.name))
        return status is not None and not (status == "refused" and is_edited)

    new = [arrival for arrival in present if not is_taken(arrival)]
    site.journal.setbacks.remove(*names - {arrival.name for arrival in new})  # their cause is gone
    return new


def _statuses(site: Site, wait: float | None) -> dict[tuple[str, str], str]:
    with site.warehouse.visiting(wait) as session:
        dropped = deliveries.dropped(session) if session else []
        found = deliveries.statuses(session) if session else {}
    return {(name, digest): found[name, digest] for name, digest in found if name not in dropped}


def note_taken(site: Site, arrival: Arrival, stamp: tuple[int, int], digest: str) -> None:
    setup = setup_of(site, site.config.intakes.get(arrival.name))
    site.journal.sightings.put({arrival.key: Sighting(stamp, digest, setup)})
    site.journal.launches.remove(arrival.key)
    site.journal.lasts.put({f"arrival {arrival.name}": site.now()})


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
