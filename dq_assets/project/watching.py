"""Finds what is wrong with a project, and tells its owners."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from dq_assets.config import salvage_config
from dq_assets.errors import ConfigError, DqError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import PUBLISH, RUNS, Alert, Problem
from dq_assets.monitor import delivery
from dq_assets.monitor.incidents import alert_of, paging_key, reconcile
from dq_assets.monitor.intakes import IntakeFacts, intake_problems, unclaimed_problems
from dq_assets.monitor.problems import Facts, problems_of
from dq_assets.project.housekeeping import broken_views
from dq_assets.project.site import Site

_HEARTBEAT = timedelta(minutes=1)
_JOURNAL = "journal"


@dataclass(frozen=True)
class Notified:
    raised: list[Alert] = field(default_factory=list)
    undelivered: int = 0
    heartbeat_missed: bool = False
    journal_error: str | None = None  # while there is one, nothing else is alerted


def problems(site: Site, facts: Sequence[Facts], intakes: Sequence[IntakeFacts]) -> list[Problem]:
    now = site.now()
    found = [problem for one in facts for problem in problems_of(one, now)]
    found += [problem for one in intakes for problem in intake_problems(one)]
    if intakes and (unclaimed := site.journal.standings.all().get(UNCLAIMED)):
        found += unclaimed_problems(unclaimed)
    broken, setbacks = broken_views(site), site.journal.setbacks.all()
    chores = [RUNS, PUBLISH] if site.config.publish else [RUNS]
    broken |= {chore.strip("()"): setbacks[chore] for chore in chores if chore in setbacks}
    return found + [project_problem(name, setback.failure) for name, setback in broken.items()]


def project_problem(name: str, cause: Failure | DqError) -> Problem:
    failure = cause if isinstance(cause, Failure) else Failure.of(cause)
    detail, remedy = failure.public_cause, failure.public_remedy
    evidence = "" if detail == failure.cause else failure.cause
    return Problem(name, "", name, None, "error", "not working", detail, remedy, evidence)


def notify_mistake(path: str | None, mistake: ConfigError, now: str | None) -> None:
    """Tells of a `dq.yaml` that does not load, if its `alerts` can still be read."""
    with suppress(DqError):
        site = Site(salvage_config(path), now=now)
        notify(site, [project_problem(site.config.path.name, mistake)], is_all=False)


def notify(site: Site, found: Sequence[Problem], is_all: bool = True) -> Notified:
    """Sends the alerts that are due, and pings the heartbeat. What is not `found` has ended."""
    sent, broken = Notified(), next((one for one in found if one.topic == _JOURNAL), None)
    if not broken:
        try:
            site.journal.check()
            sent = _notify_through_journal(site, found, is_all)
        except DqError as error:
            broken = project_problem(_JOURNAL, error)
    key = paging_key(_identity(site), _JOURNAL)
    if broken:
        sent = Notified(journal_error=f"{broken.detail}\n{broken.remedy}")
        remedy = f"{broken.remedy} Until then, nothing else is alerted."
        alert = alert_of("default", [replace(broken, remedy=remedy)], [key])
    else:
        body = "The journal can be used again."
        alert = Alert("default", "recovered", f"{_JOURNAL}: recovered", body, paging_keys=(key,))
    urls, folder = site.config.alerts.get("default", ()), site.journal.folder
    arrived = delivery.deliver_without_journal(alert, urls, partial(_send, site), folder, key)
    raised = [*sent.raised, alert] if arrived else sent.raised
    return replace(sent, raised=raised, undelivered=sent.undelivered + (not all(arrived)))


def _notify_through_journal(site: Site, found: Sequence[Problem], is_all: bool) -> Notified:
    config, journal, now = site.config, site.journal, site.now()
    journal.note_firsts(config.intakes, now)  # from here on, a feed that sends nothing is late
    if not (config.alerts or config.heartbeat):
        return Notified()
    with journal.notes.claim("alerts") as ours:
        if not ours:  # another process is doing the same at this moment
            return Notified()
        told = journal.incidents.all()
        incidents, alerts = reconcile(found, told, config.alerts, now, _identity(site))
        if not is_all:
            incidents, alerts = told | incidents, [a for a in alerts if a.tone != "recovered"]
        delivery.post(journal.outbox, alerts)
        journal.incidents.replace(incidents)
        undelivered = delivery.deliver(journal.outbox, config.alerts, partial(_send, site))
    last, missed = journal.lasts.all().get("heartbeat"), False
    is_due = not site.is_rehearsal and (last is None or abs(now - last) >= _HEARTBEAT)
    if config.heartbeat and is_due:
        from dq_assets.monitor.services import ping

        missed = not ping(config.heartbeat)
        journal.lasts.put({} if missed else {"heartbeat": now})
    return Notified(alerts, undelivered, missed)


def _send(site: Site, url: str, alert: Alert) -> bool:
    from dq_assets.monitor.services import send  # Apprise is slow to import

    return send(url, alert, site.config.environment, site.is_rehearsal)


def _identity(site: Site) -> str:
    return repr((str(site.config.path), site.config.environment, site.is_rehearsal))


def survey(site: Site) -> tuple[list[Facts], list[IntakeFacts], list[Problem]]:
    """All facts and problems. A warehouse that cannot be read is one, and lag is still watched.

    A journal that cannot be read is the only one, since nothing can be judged without it.
    """
    try:
        try:
            facts, unreadable = site.facts(), []
        except DqError as error:
            facts = site.facts(ledger=site.journal.ledger.all())
            unreadable = [project_problem("warehouse", error)]
        intakes = site.intake_facts()
        return facts, intakes, problems(site, facts, intakes) + unreadable
    except DqError as error:
        return [], [], [project_problem(_JOURNAL, error)]
