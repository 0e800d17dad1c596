"""Works out the days of a feed or manifest set from its deliveries. A day is that of arrival."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime

from dq_assets.model.deliveries import DayTotal, FeedSummary
from dq_assets.model.feeds import Inbox
from dq_assets.model.outcomes import Validity
from dq_assets.model.plurals import count
from dq_assets.model.problems import PastFailure
from dq_assets.privacy.secret import Secret
from dq_assets.report.days import Calendar, Day, Mark, seconds, sentence
from dq_assets.warehouse.feeds.days import Arrivals


class FeedDays:
    """Builds the `days` of one feed. Its methods are called in the order in which they stand."""

    def __init__(self, calendar: Calendar, inbox: Inbox | None, summary: FeedSummary) -> None:
        """A leftover has no `inbox`."""
        self._calendar, self._inbox, self._summary = calendar, inbox, summary
        self.days = [Day() for _ in calendar.dates]
        self._by_date = dict(zip(calendar.dates, self.days, strict=True))
        self._delivered_at: dict[date, int | None] = {}  # None where the time could not be read

    def add_deliveries(self, arrivals: Mapping[date, Arrivals], secret: Secret | None) -> None:
        failed_days = self._summary.failed_days
        for total in self._summary.days:
            came = arrivals.get(total.day)
            if total.is_delivered:
                self._delivered_at[total.day] = came.delivered_at if came else None
            if day := self._by_date.get(total.day):
                self._count(day, total)
                if total.day in failed_days:
                    day.worsen(Mark.FAILED)
                if came:
                    self._date(day, total, came, secret)
                elif total.is_delivered:
                    day.worsen(Mark.UNREAD)

    def add_deadlines(self, due_at: datetime | None, now: datetime) -> None:
        """Judges each day by `expect_by`, from the first delivery on, or else from `due_at`."""
        inbox, zone = self._inbox, self._calendar.zone
        if not (inbox and inbox.expect_by and due_at):
            return
        first = min([due_at.astimezone(zone).date(), *self._delivered_at])
        warn, ended = inbox.lag.warn.total_seconds(), seconds(now)
        ends = [at for on, at in self._delivered_at.items() if on > self._calendar.dates[-1]]
        end: int | None = ends[0] if ends else ended
        for on, day in reversed(self._by_date.items()):
            deadline = seconds(datetime.combine(on, inbox.expect_by, zone))
            end = self._delivered_at.get(on, end)
            if on < first or end is None:
                continue
            if end > deadline:
                day.teeth.append((deadline, end))
            is_late = end > deadline and end - deadline >= warn
            if on not in self._delivered_at:
                day.worsen(Mark.OVERDUE if is_late else Mark.PENDING)
                day.note("No file came that counts as the day's delivery.")
            elif is_late:
                day.worsen(Mark.LATE)

    def add_failures(self, failures: Sequence[PastFailure]) -> None:
        for failure in failures:
            for n in self._calendar.positions(seconds(failure.first_at), seconds(failure.last_at)):
                self.days[n].note(sentence(failure.cause))
                if self._calendar.dates[n] not in self._delivered_at:
                    self.days[n].worsen(Mark.FAILED)

    def _count(self, day: Day, total: DayTotal) -> None:
        day.rows, day.inserted, day.deleted = total.landed, total.landed, total.deleted
        day.invalid, day.method = total.invalid, f"{count(total.files, 'file')}, validated"
        day.min_valid = self._inbox.min_valid if self._inbox else 1
        if total.valid or total.invalid:
            day.valid_share = Validity(total.valid, total.invalid, day.min_valid).share
        if total.invalid:
            day.note(
                f"Dead letters of this day: {total.replayed:,} replayed and {total.open:,} open."
            )

    def _date(self, day: Day, total: DayTotal, came: Arrivals, secret: Secret | None) -> None:
        day.at, day.rehearsed_at = came.last_at, came.rehearsed_at
        day.checksum = secret.hash(f"files {came.digest}") if secret else ""
        if total.is_delivered:
            day.worsen(Mark.LETTERS if total.invalid else Mark.ON_TIME)
        if came.turned_away:
            day.worsen(Mark.FAILED)
            day.note(f"{count(came.turned_away, 'file')} did not land.")
