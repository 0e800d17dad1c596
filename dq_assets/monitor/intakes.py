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
from dq_assets.model.feeds import STDIN, UNCLAIMED, Delivery, FeedSummary, Inbox, Receipt
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.model.periods import format_duration
from dq_assets.model.trouble import LastFailure, Problem
from dq_assets.runtime.backoff import FAILURE_GRACE

_LISTED = 20  # missing files


@dataclass(frozen=True)
class IntakeState:
    inbox: Inbox
    summary: FeedSummary
    status: Status
    last_failure: LastFailure | None
    failing_for: timedelta = timedelta(0)
    why_late: str = ""  # if a file has come since the last delivery, and did not count


def intake_states(
    inboxes: Sequence[Inbox],
    feed_summaries: Mapping[str, FeedSummary],
    journal: Journal,
    zone: ZoneInfo,
    now: datetime,
) -> list[IntakeState]:
    notes, today = IntakeJournal(journal), now.astimezone(zone).date()
    last_failures, failed, unusable = (
        journal.last_failures.all(),
        notes.failed.all(),
        notes.unusable.all(),
    )
    # Read in the opposite order to their writing, so that a commit meanwhile shows no loss.
    receipts, mirrored = notes.receipts.all().values(), journal.feed_summaries.all()
    first_attempts, premature = (
        _first_attempts(inboxes, journal),
        _premature_days(feed_summaries, notes, zone),
    )
    found = []
    for inbox in inboxes:
        name, last_failure, note = (
            inbox.name,
            last_failures.get(inbox.name),
            unusable.get(inbox.name),
        )
        own = [receipt for receipt in receipts if receipt.name == name]
        summary = _with_lost(feed_summaries.get(name, FeedSummary()), mirrored.get(name), own)
        days = [t for t in summary.days if t.day <= today and (name, t.day) not in premature]
        last_day = max((total.day for total in days if total.is_delivered), default=None)
        first_day = min(first_attempts.get(name, now), now).astimezone(zone).date()
        failure, since = (last_failure.failure, last_failure.at) if last_failure else (None, now)
        since = min([since, *(one.since for one in failed.values() if one.name == name)])
        status = intake_status(inbox, summary, failure, last_day, first_day, zone, now)
        why = note.why if note and (last_day or date.min) < note.day <= today else ""
        found.append(IntakeState(inbox, summary, status, last_failure, now - since, why))
    return found


def _first_attempts(inboxes: Sequence[Inbox], journal: Journal) -> dict[str, datetime]:
    """One that was noted while a clock was fast is set to the real time."""
    now, first_attempts = datetime.now(UTC), journal.first_attempts.all()
    mended = {inbox.name: now for inbox in inboxes if first_attempts.get(inbox.name, now) > now}
    with suppress(StorageError):
        journal.first_attempts.put(mended)
    return first_attempts | mended


def _premature_days(
    feed_summaries: Mapping[str, FeedSummary], notes: IntakeJournal, zone: ZoneInfo
) -> set[tuple[str, date]]:
    """The days, by name, whose deliveries all came before they began, while a clock was fast.

    They are remembered, or they would count as delivered once they come. This goes by the real
    time, since to a rehearsal the present is in the future.
    """
    today, stored = datetime.now(zone).date(), notes.premature.all()
    totals = {f"{n} {t.day}": (n, t) for n, summary in feed_summaries.items() for t in summary.days}
    future = {key: total.files for key, (_, total) in totals.items() if total.day > today}
    with suppress(StorageError):
        notes.premature.put(dict(future.items() - stored.items()))
    early = stored | future
    return {(name, t.day) for key, (name, t) in totals.items() if early.get(key) == t.files}


def _with_lost(
    summary: FeedSummary, mirror: FeedSummary | None, receipts: list[Receipt]
) -> FeedSummary:
    """Adds the deliveries that came after the warehouse's last. The next ingest records them."""
    if summary.days and summary.latest is None:  # a mirror from before receipts were kept
        return summary
    known = [one.latest for one in (summary, mirror) if one and one.latest]
    lost = [
        r.as_lost() for r in receipts if r.has_records and all(r.received_at > k for k in known)
    ]
    return replace(summary, troubled=(*summary.troubled, *lost))


def intake_status(
    inbox: Inbox,
    summary: FeedSummary,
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
    if failure or any(delivery.status != "landed" for delivery in summary.troubled):
        state = "failing"
    last = next(
        (t for t in reversed(summary.days) if t.files and t.day <= now.astimezone(zone).date()),
        None,
    )
    validity = Validity(last.landed, last.open, inbox.min_valid) if last else None
    last_period = str(last_day) if last_day else None
    return Status(inbox.name, state, last_period, behind, failure, validity, None, deadline)


def intake_problems(facts: IntakeState) -> Iterator[Problem]:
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
        expected = (
            f"One was expected by {inbox.expect_by:%H:%M}, {format_duration(status.lag)} ago."
        )
        why = "A file has come, but it cannot be ingested." if failure else facts.why_late
        yield problem(
            level="error" if status.lag >= inbox.lag.error else "warning",
            topic="expected",
            headline="no file has come",
            detail=f"{expected} {why}".strip(),
            remedy="Ask the supplier, and check that the sensor dq_inbox is on.",
        )
    if missing := [d for d in facts.summary.troubled if d.status == "missing"]:
        yield problem(
            topic="delivery",
            headline="the warehouse has lost records",
            detail=f"It was restored, or the table was dropped. Missing: {_listed(missing)}.",
            remedy="Send these files again; `dq ingest` takes those that are still in the inbox. "
            "Each is a dead letter with the reason `missing`: dismiss it to give the file up.",
        )
    for delivery in facts.summary.troubled:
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


def unclaimed_problems(summary: FeedSummary) -> Iterator[Problem]:
    for delivery in summary.troubled:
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
