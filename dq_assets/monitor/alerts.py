"""Finds what is wrong with a project, and tells its owners."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from dq_assets.config import salvage_config
from dq_assets.errors import ConfigError, DqError
from dq_assets.maintenance.views import broken_views
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import PUBLISH, RUNS, Alert, Problem
from dq_assets.monitor import delivery
from dq_assets.monitor.incidents import alert_of, paging_key, reconcile
from dq_assets.monitor.intakes import IntakeState, intake_problems, unclaimed_problems
from dq_assets.monitor.problems import ElementState, problems_of
from dq_assets.runtime.context import ProjectContext

_HEARTBEAT = timedelta(minutes=1)
_JOURNAL = "journal"


@dataclass(frozen=True)
class Notified:
    raised: list[Alert] = field(default_factory=list)
    undelivered: int = 0
    heartbeat_missed: bool = False
    journal_error: str | None = None  # while there is one, nothing else is alerted


def problems(
    context: ProjectContext, facts: Sequence[ElementState], intakes: Sequence[IntakeState]
) -> list[Problem]:
    now = context.now()
    found = [problem for one in facts for problem in problems_of(one, now)]
    found += [problem for one in intakes for problem in intake_problems(one)]
    if intakes and (unclaimed := context.journal.feed_summaries.all().get(UNCLAIMED)):
        found += unclaimed_problems(unclaimed)
    broken, last_failures = broken_views(context), context.journal.last_failures.all()
    chores = [RUNS, PUBLISH] if context.config.publish else [RUNS]
    broken |= {
        chore.strip("()"): last_failures[chore] for chore in chores if chore in last_failures
    }
    return found + [
        project_problem(name, last_failure.failure) for name, last_failure in broken.items()
    ]


def project_problem(name: str, cause: Failure | DqError) -> Problem:
    failure = cause if isinstance(cause, Failure) else Failure.of(cause)
    detail, remedy = failure.public_cause, failure.public_remedy
    evidence = "" if detail == failure.cause else failure.cause
    return Problem(name, "", name, None, "error", "not working", detail, remedy, evidence)


def notify_mistake(path: str | None, mistake: ConfigError, now: str | None) -> None:
    """Tells of a `dq.yaml` that does not load, if its `alerts` can still be read."""
    with suppress(DqError):
        context = ProjectContext(salvage_config(path), now=now)
        notify(context, [project_problem(context.config.path.name, mistake)], is_all=False)


def notify(context: ProjectContext, found: Sequence[Problem], is_all: bool = True) -> Notified:
    """Sends the alerts that are due, and pings the heartbeat. What is not `found` has ended."""
    sent, broken = Notified(), next((one for one in found if one.topic == _JOURNAL), None)
    if not broken:
        try:
            context.journal.check()
            sent = _notify_through_journal(context, found, is_all)
        except DqError as error:
            broken = project_problem(_JOURNAL, error)
    key = paging_key(_identity(context), _JOURNAL)
    if broken:
        sent = Notified(journal_error=f"{broken.detail}\n{broken.remedy}")
        remedy = f"{broken.remedy} Until then, nothing else is alerted."
        alert = alert_of("default", [replace(broken, remedy=remedy)], [key])
    else:
        body = "The journal can be used again."
        alert = Alert("default", "recovered", f"{_JOURNAL}: recovered", body, paging_keys=(key,))
    urls, folder = context.config.alerts.get("default", ()), context.journal.folder
    arrived = delivery.deliver_without_journal(alert, urls, partial(_send, context), folder, key)
    raised = [*sent.raised, alert] if arrived else sent.raised
    return replace(sent, raised=raised, undelivered=sent.undelivered + (not all(arrived)))


def _notify_through_journal(
    context: ProjectContext, found: Sequence[Problem], is_all: bool
) -> Notified:
    config, journal, now = context.config, context.journal, context.now()
    journal.record_first_attempts(
        config.intakes, now
    )  # from here on, a feed that sends nothing is late
    if not (config.alerts or config.heartbeat):
        return Notified()
    with journal.store.claim("alerts") as ours:
        if not ours:  # another process is doing the same at this moment
            return Notified()
        told = journal.incidents.all()
        incidents, alerts = reconcile(found, told, config.alerts, now, _identity(context))
        if not is_all:
            incidents, alerts = told | incidents, [a for a in alerts if a.tone != "recovered"]
        delivery.post(journal.outbox, alerts)
        journal.incidents.replace(incidents)
        undelivered = delivery.deliver(journal.outbox, config.alerts, partial(_send, context))
    last, missed = journal.last_done.all().get("heartbeat"), False
    is_due = not context.is_rehearsal and (last is None or abs(now - last) >= _HEARTBEAT)
    if config.heartbeat and is_due:
        from dq_assets.monitor.services import ping

        missed = not ping(config.heartbeat)
        journal.last_done.put({} if missed else {"heartbeat": now})
    return Notified(alerts, undelivered, missed)


def _send(context: ProjectContext, url: str, alert: Alert) -> bool:
    from dq_assets.monitor.services import send  # Apprise is slow to import

    return send(url, alert, context.config.environment, context.is_rehearsal)


def _identity(context: ProjectContext) -> str:
    return repr((str(context.config.path), context.config.environment, context.is_rehearsal))


def survey(context: ProjectContext) -> tuple[list[ElementState], list[IntakeState], list[Problem]]:
    """All facts and problems. A warehouse that cannot be read is one, and lag is still watched.

    A journal that cannot be read is the only one, since nothing can be judged without it.
    """
    try:
        try:
            facts, unreadable = context.element_states(), []
        except DqError as error:
            facts = context.element_states(ledger=context.journal.ledger.all())
            unreadable = [project_problem("warehouse", error)]
        intakes = context.intake_states()
        return facts, intakes, problems(context, facts, intakes) + unreadable
    except DqError as error:
        return [], [], [project_problem(_JOURNAL, error)]
