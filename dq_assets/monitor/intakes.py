"""How feeds and manifest sets stand: whether today's file came, and which files went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from dq_assets.errors import StorageError
from dq_assets.journal import Journal
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.model.disclosure import WHERE_TO_READ
from dq_assets.model.feeds import STDIN, UNCLAIMED, Delivery, Inbox, Receipt, Standing
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.model.periods import spell
from dq_assets.model.trouble import Problem, Setback

FAILURE_GRACE = timedelta(hours=1)  # for which a failure that may pass by itself is not alerted

_LISTED = 20  # missing files


@dataclass(frozen=True)
class IntakeFacts:
    inbox: Inbox
    standing: Standing
    status: Status
    setback: Setback | None
    failing_for: timedelta = timedelta(0)
    why_late: str = ""  # if a file has come since the last delivery, and did not count


def intake_facts(
    inboxes: Sequence[Inbox],
    standings: Mapping[str, Standing],
    journal: Journal,
    zone: ZoneInfo,
    now: datetime,
) -> list[IntakeFacts]:
    notes, today = IntakeJournal(journal), now.astimezone(zone).date()
    setbacks, failed, unusable = journal.setbacks.all(), notes.failed.all(), notes.unusable.all()
    # Read in the opposite order to their writing, so that a commit meanwhile shows no loss.
    receipts, mirrored = notes.receipts.all().values(), journal.standings.all()
    firsts, premature = _first_attempts(inboxes, journal), _premature_days(standings, notes, zone)
    found = []
    for inbox in inboxes:
        name, setback, note = inbox.name, setbacks.get(inbox.name), unusable.get(inbox.name)
        own = [receipt for receipt in receipts if receipt.name == name]
        standing = _with_lost(standings.get(name, Standing()), mirrored.get(name), own)
        days = [t for t in standing.days if t.day <= today and (name, t.day) not in premature]
        last_day = max((total.day for total in days if total.is_delivered), default=None)
        first_day = min(firsts.get(name, now), now).astimezone(zone).date()
        failure, since = (setback.failure, setback.at) if setback else (None, now)
        since = min([since, *(one.since for one in failed.values() if one.name == name)])
        status = intake_status(inbox, standing, failure, last_day, first_day, zone, now)
        why = note.why if note and (last_day or date.min) < note.day <= today else ""
        found.append(IntakeFacts(inbox, standing, status, setback, now - since, why))
    return found


def _first_attempts(inboxes: Sequence[Inbox], journal: Journal) -> dict[str, datetime]:
    """One that was noted while a clock was fast is set to the real time."""
    now, firsts = datetime.now(UTC), journal.firsts.all()
    mended = {inbox.name: now for inbox in inboxes if firsts.get(inbox.name, now) > now}
    with suppress(StorageError):
        journal.firsts.put(mended)
    return firsts | mended


def _premature_days(
    standings: Mapping[str, Standing], notes: IntakeJournal, zone: ZoneInfo
) -> set[tuple[str, date]]:
    """The days, by name, whose deliveries all came before they began, while a clock was fast.

    They are remembered, or they would count as delivered once they come. This goes by the real
    time, since to a rehearsal the present is in the future.
    """
    today, stored = datetime.now(zone).date(), notes.premature.all()
    totals = {f"{n} {t.day}": (n, t) for n, standing in standings.items() for t in standing.days}
    future = {key: total.files for key, (_, total) in totals.items() if total.day > today}
    with suppress(StorageError):
        notes.premature.put(dict(future.items() - stored.items()))
    early = stored | future
    return {(name, t.day) for key, (name, t) in totals.items() if early.get(key) == t.files}


def _with_lost(standing: Standing, mirror: Standing | None, receipts: list[Receipt]) -> Standing:
    """Adds the deliveries that came after the warehouse's last. The next ingest records them."""
    if standing.days and standing.latest is None:  # a mirror from before receipts were kept
        return standing
    known = [one.latest for one in (standing, mirror) if one and one.latest]
    lost = [
        r.as_lost() for r in receipts if r.has_records and all(r.received_at > k for k in known)
    ]
    return replace(standing, troubled=(*standing.troubled, *lost))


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
    behind, deadline = timedelta(0), None
    if inbox.expect_by:
        owed = last_day + timedelta(days=1) if last_day else first_day
        deadline = datetime.combine(owed, inbox.expect_by, zone).astimezone(UTC)
        behind = max(now - deadline, behind)
    state: State = "ok" if last_day else "new"
    if behind and behind >= inbox.lag.warn:
        state = "late" if behind >= inbox.lag.error else "warn"
    if failure or any(delivery.status != "landed" for delivery in standing.troubled):
        state = "failing"
    last = next(
        (t for t in reversed(standing.days) if t.files and t.day <= now.astimezone(zone).date()),
        None,
    )
    validity = Validity(last.landed, last.open, inbox.min_valid) if last else None
    last_period = str(last_day) if last_day else None
    return Status(inbox.name, state, last_period, behind, failure, validity, None, deadline)


def intake_problems(facts: IntakeFacts) -> Iterator[Problem]:
    inbox, status = facts.inbox, facts.status
    problem = partial(Problem, name=inbox.name, owner=inbox.owner, cause=inbox.name, level="error")
    failure, has_lasted = status.failure, facts.failing_for >= FAILURE_GRACE
    if failure and (failure.kind == "permanent" or status.lag or has_lasted):
        yield problem(
            topic="failure",
            headline="a file cannot be ingested",
            detail=f"{failure.public_cause} Nothing of it landed.",
            remedy=failure.public_remedy,
        )
    if status.lag and status.lag >= inbox.lag.warn:
        expected = f"One was expected by {inbox.expect_by:%H:%M}, {spell(status.lag)} ago."
        why = "A file has come, but it cannot be ingested." if failure else facts.why_late
        yield problem(
            level="error" if status.lag >= inbox.lag.error else "warning",
            topic="expected",
            headline="no file has come",
            detail=f"{expected} {why}".strip(),
            remedy="Ask the supplier, and check that the sensor dq_inbox is on.",
        )
    if missing := [d for d in facts.standing.troubled if d.status == "missing"]:
        yield problem(
            topic="delivery",
            headline="the warehouse has lost records",
            detail=f"It was restored, or the table was dropped. Missing: {_listed(missing)}.",
            remedy="Send these files again; `dq ingest` takes those that are still in the inbox. "
            "Each is a dead letter with the reason `missing`: dismiss it to give the file up.",
        )
    for delivery in facts.standing.troubled:
        if trouble := _trouble(delivery, inbox.min_valid):
            headline, detail, remedy = trouble
            cause = delivery.detail.get("cause")  # which may quote a record
            yield problem(
                topic="delivery",
                cause=f"{inbox.name} {delivery.digest[:16]}",
                headline=headline,
                detail=f"{delivery.file}: {detail}",
                remedy=f"{remedy} {WHERE_TO_READ}" if cause else remedy,
                evidence=f"{delivery.file}: {cause}" if cause else "",
            )


def _listed(missing: Sequence[Delivery]) -> str:
    ordered = sorted(missing, key=lambda delivery: delivery.received_at)
    files = [f"{'the stream' if d.file == STDIN else d.file} of {d.day}" for d in ordered]
    more = f", and {len(files) - _LISTED:,} more" if len(files) > _LISTED else ""
    return ", ".join(files[:_LISTED]) + more


def _trouble(delivery: Delivery, min_valid: float) -> tuple[str, str, str] | None:
    """The headline, detail and remedy."""
    replay = "Run `dq dead-letters list`; then export, fix and replay them, or dismiss them."
    if delivery.status == "missing":  # all of those make one problem
        return None
    if delivery.status == "refused":
        return "a file was refused", "Nothing of it landed.", delivery.detail["remedy"]
    if delivery.status == "rejected":
        return "a manifest was rejected", "Nothing of it landed.", replay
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
            remedy="Declare a feed for it, move it to a feed's path, or remove it.",
        )
