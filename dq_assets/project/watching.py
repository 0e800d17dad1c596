"""Finds what is wrong with a project, and tells its owners."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from dq_assets.config import salvage_config
from dq_assets.errors import ConfigError, DqError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.trouble import PUBLISH, Alert, Problem
from dq_assets.monitor.incidents import reconcile
from dq_assets.monitor.intakes import IntakeFacts, intake_problems, unclaimed_problems
from dq_assets.monitor.problems import Facts, problems_of
from dq_assets.project.housekeeping import broken_views
from dq_assets.project.site import Site

_HEARTBEAT = timedelta(minutes=1)


@dataclass(frozen=True)
class Notified:
    raised: list[Alert] = field(default_factory=list)
    undelivered: int = 0
    heartbeat_missed: bool = False


def problems(site: Site, facts: Sequence[Facts], intakes: Sequence[IntakeFacts]) -> list[Problem]:
    now = site.now()
    found = [problem for one in facts for problem in problems_of(one, now)]
    found += [problem for one in intakes for problem in intake_problems(one)]
    if intakes and (unclaimed := site.journal.standings.all().get(UNCLAIMED)):
        found += unclaimed_problems(unclaimed)
    broken = broken_views(site)
    if site.config.publish and (setback := site.journal.setbacks.all().get(PUBLISH)):
        broken["publish"] = setback
    for name, setback in broken.items():
        found.append(project_problem(name, DqError(setback.failure.cause, setback.failure.remedy)))
    return found


def project_problem(name: str, error: DqError) -> Problem:
    return Problem(name, "", name, None, "error", "not working", error.cause, error.remedy)


def notify_mistake(path: str | None, mistake: ConfigError) -> None:
    """Tells of a `dq.yaml` that does not load, if its `alerts` can still be read."""
    with suppress(DqError):
        site = Site(salvage_config(path))
        notify(site, [project_problem(site.config.path.name, mistake)], is_all=False)


def notify(site: Site, found: Sequence[Problem], is_all: bool = True) -> Notified:
    """Sends the alerts that are due, and pings the heartbeat. What is not `found` has ended."""
    config, journal, now = site.config, site.journal, site.now()
    journal.note_firsts(config.intakes, now)  # from here on, a feed that sends nothing is late
    if not (config.alerts or config.heartbeat):
        return Notified()
    from dq_assets.monitor import delivery  # Apprise is slow to import

    with journal.notes.claim("alerts") as ours:
        if not ours:  # another process is doing the same at this moment
            return Notified()
        incidents, alerts = reconcile(found, told := journal.incidents.all(), config.alerts, now)
        if not is_all:
            incidents, alerts = told | incidents, [a for a in alerts if a.tone != "recovered"]
        delivery.post(journal.outbox, alerts)
        journal.incidents.replace(incidents)
        undelivered = delivery.deliver(journal.outbox, config.alerts, config.environment)
    last, missed = journal.lasts.all().get("heartbeat"), False
    if config.heartbeat and (last is None or abs(now - last) >= _HEARTBEAT):
        missed = not delivery.ping(config.heartbeat)
        journal.lasts.put({} if missed else {"heartbeat": now})
    return Notified(alerts, undelivered, missed)


def survey(site: Site) -> tuple[list[Facts], list[IntakeFacts], list[Problem]]:
    """All facts and problems. A warehouse that cannot be read is one, and lag is still watched."""
    try:
        facts, unreadable = site.facts(), []
    except DqError as error:
        facts = site.facts(ledger=site.journal.ledger.all())
        unreadable = [project_problem("warehouse", error)]
    intakes = site.intake_facts()
    return facts, intakes, problems(site, facts, intakes) + unreadable
