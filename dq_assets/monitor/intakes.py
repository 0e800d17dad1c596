"""How feeds and manifest sets stand: whether today's file came, and which files went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from dq_assets.journal import Journal
from dq_assets.model.feeds import UNCLAIMED, Delivery, Inbox, Standing
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.model.periods import spell
from dq_assets.model.trouble import Problem


@dataclass(frozen=True)
class IntakeFacts:
    inbox: Inbox
    standing: Standing
    status: Status


def intake_facts(
    inboxes: Sequence[Inbox],
    standings: Mapping[str, Standing],
    journal: Journal,
    zone: ZoneInfo,
    now: datetime,
) -> list[IntakeFacts]:
    setbacks, firsts, lasts = journal.setbacks.all(), journal.firsts.all(), journal.lasts.all()
    found = []
    for inbox in inboxes:
        name = inbox.name
        standing = standings.get(name, Standing())
        days = [total.day for total in standing.days[-1:]]
        if came := lasts.get(f"arrival {name}"):  # a file that was known already counts too
            days.append(came.astimezone(zone).date())
        first_day = min(firsts.get(name, now), now).astimezone(zone).date()
        failure = setbacks[name].failure if name in setbacks else None
        last_day = max(days, default=None)
        status = intake_status(inbox, standing, failure, last_day, first_day, zone, now)
        found.append(IntakeFacts(inbox, standing, status))
    return found


def intake_status(
    inbox: Inbox,
    standing: Standing,
    failure: Failure | None,
    last_day: date | None,
    first_day: date,
    zone: ZoneInfo,
    now: datetime,
) -> Status:
    """Lag counts from `expect_by` on the first day since the last file."""
    behind = timedelta(0)
    if inbox.expect_by:
        owed = last_day + timedelta(days=1) if last_day else first_day
        deadline = datetime.combine(owed, inbox.expect_by, zone)
        behind = max(timedelta(seconds=now.timestamp() - deadline.timestamp()), behind)
    state: State = "ok" if last_day else "new"
    if behind and behind >= inbox.lag.warn:
        state = "late" if behind >= inbox.lag.error else "warn"
    if failure or any(delivery.status != "landed" for delivery in standing.troubled):
        state = "failing"
    last = standing.days[-1] if standing.days else None
    validity = Validity(last.valid, last.invalid, inbox.min_valid) if last else None
    return Status(
        inbox.name, state, str(last_day) if last_day else None, behind, failure, validity, None
    )


def intake_problems(facts: IntakeFacts) -> Iterator[Problem]:
    inbox, status = facts.inbox, facts.status
    problem = partial(Problem, name=inbox.name, owner=inbox.owner, cause=inbox.name, level="error")
    if (failure := status.failure) and (failure.kind == "permanent" or status.lag):
        yield problem(
            topic="failure",
            headline=failure.cause,
            detail="Nothing of it landed.",
            remedy=failure.remedy,
        )
    elif status.lag and status.lag >= inbox.lag.warn:
        yield problem(
            level="error" if status.lag >= inbox.lag.error else "warning",
            topic="expected",
            headline="no file has come",
            detail=f"One was expected by {inbox.expect_by:%H:%M}, {spell(status.lag)} ago.",
            remedy="Ask the supplier, and check that the sensor dq_inbox is on.",
        )
    for delivery in facts.standing.troubled:
        if trouble := _trouble(delivery, inbox.min_valid):
            cause = f"{inbox.name} {delivery.digest[:16]}"
            headline, detail, remedy = trouble
            detail = f"{delivery.file}: {detail}"
            yield problem(
                topic="delivery", cause=cause, headline=headline, detail=detail, remedy=remedy
            )


def _trouble(delivery: Delivery, min_valid: float) -> tuple[str, str, str] | None:
    """The headline, detail and remedy."""
    replay = "Run `dq dead-letters list`; then export, fix and replay them, or dismiss them."
    if delivery.status == "refused":
        return "a file was refused", delivery.detail["cause"], delivery.detail["remedy"]
    if delivery.status == "rejected":
        return "a manifest was rejected", delivery.detail["cause"], replay
    # Letters that were replayed or dismissed no longer count against their file.
    validity = Validity(delivery.valid + delivery.invalid - delivery.open, delivery.open, min_valid)
    return None if validity.passed else ("too many invalid records", str(validity), replay)


def unclaimed_problems(standing: Standing) -> Iterator[Problem]:
    for delivery in standing.troubled:
        yield Problem(
            topic="delivery",
            cause=delivery.digest[:16],
            name=UNCLAIMED,
            owner=None,
            level="error",
            headline="no feed claims a file",
            detail=delivery.file,
            remedy="Declare a feed for it, move it to a feed's path, or dismiss its dead letter.",
        )
