"""Sends a project's problems to their owners, and pings the heartbeat URL."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from dq_assets.config import salvage_config
from dq_assets.errors import ConfigError, DqError
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import JOURNAL, Alert, Notified, Problem, Verdicts
from dq_assets.monitor import delivery
from dq_assets.monitor.incidents import alert_of, paging_key, reconcile
from dq_assets.runtime.context import ProjectContext

_HEARTBEAT = timedelta(minutes=1)


def notify_mistake(path: str | None, mistake: ConfigError, now: str | None = None) -> None:
    """Alert a `dq.yaml` that does not load, if its `alerts` can still be read."""
    with suppress(DqError):
        context = ProjectContext(salvage_config(path), now=now)
        problem = Problem.of_part(context.config.path.name, Failure.of(mistake))
        notify(context, Verdicts([problem]), is_complete=False)


def notify(context: ProjectContext, verdicts: Verdicts, is_complete: bool = True) -> Notified:
    """Send the alerts that are due. Unless `verdicts` are of the whole project, no incident ends.

    The journal remembers what was sent, so while it cannot be used only that is alerted.
    """
    sent, broken = Notified(), next((p for p in verdicts.problems if p.topic == JOURNAL), None)
    if not broken:
        try:
            context.journal.check()
            sent = _notify_through_journal(context, verdicts, is_complete)
        except DqError as error:
            broken = Problem.of_part(JOURNAL, Failure.of(error))
    key = paging_key(_identity(context), JOURNAL)
    if broken:
        sent = Notified(journal_error=f"{broken.detail}\n{broken.remedy}")
        remedy = f"{broken.remedy} Until then, no other alert is sent."
        alert = alert_of("default", [replace(broken, remedy=remedy)], [key])
    else:
        body = "The journal can be used again."
        alert = Alert("default", "recovered", f"{JOURNAL}: recovered", body, paging_keys=(key,))
    arrived = delivery.deliver_without_journal(context, alert, key)
    raised = [*sent.raised, alert] if arrived else sent.raised
    return replace(sent, raised=raised, undelivered=sent.undelivered + (not all(arrived)))


def _notify_through_journal(
    context: ProjectContext, verdicts: Verdicts, is_complete: bool
) -> Notified:
    config, journal, now = context.config, context.journal, context.now()
    journal.record_first_attempts(config.intakes, now)  # from here on, a silent feed is late
    if not (config.alerts or config.heartbeat):
        return Notified()
    with journal.store.try_lock("alerts") as is_claimed:
        if not is_claimed:  # another process is sending them at this moment
            return Notified()
        stored = journal.incidents.all()
        # A paging key is a hash of its cause, which may be the digest of a file with one value.
        project = journal.secret().hash(_identity(context))
        incidents, alerts = reconcile(verdicts, stored, config.alerts, now, project)
        if not is_complete:
            incidents, alerts = stored | incidents, [a for a in alerts if a.tone != "recovered"]
        delivery.enqueue(journal.outbox, alerts)
        journal.incidents.replace(incidents)
        undelivered = delivery.deliver(context)
    last, missed = journal.last_done.all().get("heartbeat"), False
    is_due = not context.is_rehearsal and (last is None or abs(now - last) >= _HEARTBEAT)
    if config.heartbeat and is_due:
        from dq_assets.monitor.services import ping

        missed = not ping(config.heartbeat)
        journal.last_done.put({} if missed else {"heartbeat": now})
    return Notified(alerts, undelivered, missed)


def check_urls(context: ProjectContext) -> None:
    """Raise if Apprise cannot parse one of the alert URLs."""
    for route, urls in context.config.alerts.items():
        from dq_assets.monitor.services import service_at

        for number, url in enumerate(urls, 1):
            if service_at(url) is None:
                raise ConfigError(
                    f"{context.config.where('alerts', route)}  {route}: Apprise, which sends the "
                    f"alerts, cannot read URL number {number} of this route.",
                    "Write it like slack://token@channel, mailtos://user:password@host "
                    "or json://host/path.",
                )


def _identity(context: ProjectContext) -> str:
    return repr((str(context.config.path), context.config.environment, context.is_rehearsal))
