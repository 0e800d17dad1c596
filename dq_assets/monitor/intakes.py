"""Works out the state of feeds and manifest sets: whether today's file came, and what failed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.checks.state import IntakeState
from dq_assets.errors import StorageError
from dq_assets.journal import Journal
from dq_assets.model.deliveries import FeedSummary, Receipt
from dq_assets.model.feeds import Inbox
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.runtime.context import ProjectContext


def states(
    context: ProjectContext, inboxes: Sequence[Inbox], stored: Mapping[str, Mapping[str, Any]]
) -> list[IntakeState]:
    journal, zone, summaries = context.journal, context.config.zone, context.feed_summaries()
    now = context.now()
    today, last_failures = now.astimezone(zone).date(), journal.last_failures.all()
    failed_files, unusable_files = journal.failed_files.all().values(), journal.unusable_files.all()
    # Read in the opposite order to their writing, so that a commit meanwhile shows no loss.
    receipts, mirrored = journal.receipts.all().values(), journal.feed_summaries.all()
    first_attempts = _first_attempts(inboxes, journal)
    repeats = journal.repeats.all().values()
    premature = _premature_days(summaries, journal, zone)

    def state_of(inbox: Inbox) -> IntakeState:
        name = inbox.name
        last_failure, unusable = last_failures.get(name), unusable_files.get(name)
        received = [receipt for receipt in receipts if receipt.name == name]
        summary = _with_lost(summaries.get(name, FeedSummary()), mirrored.get(name), received)
        days = [t for t in summary.days if t.day <= today and (name, t.day) not in premature]
        last_day = max((total.day for total in days if total.is_delivered), default=None)
        first_day = min(first_attempts.get(name, now), now).astimezone(zone).date()
        failure, since = (last_failure.failure, last_failure.at) if last_failure else (None, now)
        since = min([since, *(file.since for file in failed_files if file.name == name)])
        status = _status(inbox, summary, failure, last_day, first_day, zone, now)
        why_late = ""
        if unusable and (last_day or date.min) < unusable.day <= today:
            why_late = unusable.why
        own, failing_for = [day for day in repeats if day.name == name], now - since
        return IntakeState(
            inbox, context, stored[name], last_failure, status, summary, failing_for, why_late, own
        )

    return [state_of(inbox) for inbox in inboxes]


def _first_attempts(inboxes: Sequence[Inbox], journal: Journal) -> dict[str, datetime]:
    """When each intake was first watched. A time from a fast clock is reset to the present."""
    now, first_attempts = datetime.now(UTC), journal.first_attempts.all()
    reset = {inbox.name: now for inbox in inboxes if first_attempts.get(inbox.name, now) > now}
    with suppress(StorageError):
        journal.first_attempts.put(reset)
    return first_attempts | reset


def _premature_days(
    feed_summaries: Mapping[str, FeedSummary], journal: Journal, zone: ZoneInfo
) -> set[tuple[str, date]]:
    """The (intake, day) pairs whose deliveries were all dated in the future by a fast clock.

    They are stored, or they would count as delivered when the day comes. This goes by the
    real time, since to a rehearsal the present is in the future.
    """
    today, stored = datetime.now(zone).date(), journal.premature_days.all()
    totals = {f"{n} {t.day}": (n, t) for n, summary in feed_summaries.items() for t in summary.days}
    future = {key: total.files for key, (_, total) in totals.items() if total.day > today}
    with suppress(StorageError):
        journal.premature_days.put(dict(future.items() - stored.items()))
    early = stored | future
    return {(name, t.day) for key, (name, t) in totals.items() if early.get(key) == t.files}


def _with_lost(
    summary: FeedSummary, mirror: FeedSummary | None, receipts: list[Receipt]
) -> FeedSummary:
    """Add the deliveries that have a receipt, and that the warehouse has lost in a restore."""
    if summary.days and summary.latest is None:  # a mirror from before receipts were kept
        return summary
    known = [copy.latest for copy in (summary, mirror) if copy and copy.latest]
    lost = [
        r.as_lost() for r in receipts if r.has_records and all(r.received_at > k for k in known)
    ]
    return replace(summary, unresolved=(*summary.unresolved, *lost))


def _status(
    inbox: Inbox,
    summary: FeedSummary,
    failure: Failure | None,
    last_day: date | None,
    first_day: date,
    zone: ZoneInfo,
    now: datetime,
) -> Status:
    """Lag counts from `expect_by` on the first day since the last file."""
    lag, deadline = timedelta(0), None
    if inbox.expect_by:
        owed = last_day + timedelta(days=1) if last_day else first_day
        deadline = datetime.combine(owed, inbox.expect_by, zone).astimezone(UTC)
        lag = max(now - deadline, lag)
    state: State = "ok" if last_day else "new"
    if lag and lag >= inbox.lag.warn:
        state = "late" if lag >= inbox.lag.error else "warn"
    if failure or any(delivery.status != "landed" for delivery in summary.unresolved):
        state = "failing"
    today = now.astimezone(zone).date()
    last = next((t for t in reversed(summary.days) if t.files and t.day <= today), None)
    validity = Validity(last.landed, last.open, inbox.min_valid) if last else None
    last_period = str(last_day) if last_day else None
    return Status(inbox.name, state, last_period, lag, failure, validity, None, deadline)
