"""Works out a table's days from its recorded commits and failures, and from its pending periods.

A day is a period: Monday's cell tells of the snapshot that was taken after Monday closed. The
hours of an hourly table count for the day in which they start, and the worst of them is shown.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from dq_assets.checks.markdown import format_time
from dq_assets.checks.state import ElementState
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import Entry
from dq_assets.model.plurals import count
from dq_assets.model.problems import PastFailure
from dq_assets.model.proofs import Proof
from dq_assets.report.days import Calendar, Day, Mark, seconds

_HOUR = 3600


class TableDays:
    """Builds the `days` of one table. Its methods are called in the order in which they stand."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self.days = [Day() for _ in calendar.dates]
        self._gaps: list[tuple[int, int]] = []  # the spans of periods without a proof of their own

    def add_proofs(self, proofs: Sequence[Proof]) -> None:
        calendar, days = self._calendar, self.days
        held_back: dict[int, str] = {}  # by the start of the period
        for proof in proofs:
            if proof.due_at is not None:
                self._add_tooth(proof.due_at, proof.snapshot_at)
            if proof.checksum and proof.proven_before < proof.period_start:
                self._catch_up(proof)
            if not 0 <= (position := calendar.position(proof.period_start)) < len(days):
                continue
            day = days[position]
            day.inserted += proof.inserted
            day.updated += proof.updated
            day.deleted += proof.deleted
            if not proof.checksum:
                _show(day, proof)
            elif proof.proven_before < proof.period_end or proof.period_start in held_back:
                held_back.pop(proof.period_start, None)
                held_back |= {proof.period_start: proof.held_back} if proof.held_back else {}
                _prove(day, proof)
            else:
                _prove_again(day, proof)
        for start, names in held_back.items():
            days[calendar.position(start)].worsen(Mark.FAILED)
            days[calendar.position(start)].note(f"Held back: {names}. The rest was proven.")

    def add_entry(self, entry: Entry, without_record: Mark) -> None:
        """Marks the days that the ledger has as done, and that no recorded commit has proven."""
        loaded_from, proven = seconds(entry.loaded_from), seconds(entry.verified_until)
        for day in self._within(loaded_from, proven):
            if day.mark is Mark.NOTHING:
                day.mark = without_record
        for day in self._gap(proven, seconds(entry.done_until)):
            day.worsen(Mark.PENDING)

    def add_owed(self, state: ElementState, now: datetime) -> None:
        """Marks the periods that have closed, and are not done."""
        element, due_at = state.asset, state.status.due_at
        if due_at is None or due_at > now:
            return
        cadence, first = element.cadence, seconds(element.cadence.last_closed(due_at).start)
        self._add_tooth(seconds(due_at), seconds(now))
        for day in self._gap(first, seconds(cadence.last_closed(now).end)):
            day.worsen(Mark.PENDING)
        if state.status.lag >= element.lag.warn:
            for day in self._within(
                first, seconds(cadence.last_closed(now - element.lag.warn).end)
            ):
                day.worsen(Mark.OVERDUE)

    def add_failure(self, state: ElementState, failure: PastFailure, name: str) -> None:
        """A period has failed if a failure lasted while it was the newest, and it got no proof."""
        cadence = state.asset.cadence
        first, last = (cadence.last_closed(at) for at in (failure.first_at, failure.last_at))
        whose = "An attempt" if name == state.name else name
        start, end = seconds(first.start), seconds(last.end)
        for day in self._within(start, end):
            day.note(f"{whose} failed: {failure.cause}")
            if day.mark is Mark.NOTHING and name == state.name:  # it had never loaded
                day.mark = Mark.FAILED
        for gap_start, gap_end in self._gaps if name == state.name else ():
            for day in self._within(max(start, gap_start), min(end, gap_end)):
                day.worsen(Mark.FAILED)

    def add_cross_checks(self, results: Mapping[str, Sequence[CrossCheck]]) -> None:
        """Gives each day the last cross-check before the next day's end. They are by element.

        One that found differences is noted, since a repair is soon followed by a clean one.
        """
        ordered = sorted((r for own in results.values() for r in own), key=lambda r: r.at)
        waiting = [(seconds(result.at), result) for result in reversed(ordered)]
        faults: dict[str, int] = {}
        rehearsed_at = None
        at, total, a_day = None, 0, int(timedelta(days=1).total_seconds())
        for day, end in zip(self.days, self._calendar.ends, strict=True) if waiting else ():
            most = 0
            while waiting and waiting[-1][0] < end + a_day:
                at, result = waiting.pop()
                faults[result.element], rehearsed_at = result.faults, result.rehearsed_at
                total = sum(faults.values())
                most = max(most, total) if result.faults and at >= end else most
            if most:
                day.note(f"A cross-check found {count(most, 'difference')}.")
            if day.at is not None:
                day.cross_checked_at, day.faults = at, total
                if rehearsed_at:
                    day.note(f"The cross-check was a rehearsal, run {format_time(rehearsed_at)}.")

    def _catch_up(self, proof: Proof) -> None:
        """The periods before a commit's own had no proof, and are settled by its snapshot."""
        for day in self._gap(proof.proven_before, proof.period_start):
            day.worsen(Mark.CAUGHT_UP)
            day.rehearsed_at = proof.rehearsed_at or day.rehearsed_at
            if day.at is None:
                day.at, day.source = proof.snapshot_at, proof.source
                day.method = "Settled by a later period's snapshot"

    def _add_tooth(self, began: int, ended: int) -> None:
        calendar = self._calendar
        if ended > calendar.start and (position := calendar.position(began - 1)) < len(calendar):
            self.days[max(position, 0)].teeth.append((began, ended))

    def _gap(self, start: int, end: int) -> list[Day]:
        self._gaps.append((start, end))
        return self._within(start, end)

    def _within(self, start: int, end: int) -> list[Day]:
        """The days of the periods between two ends of periods. The last is an hour at least."""
        return [self.days[n] for n in self._calendar.positions(start, end - _HOUR)]


def _prove(day: Day, proof: Proof) -> None:
    """A first load is never late, since nothing was due before it."""
    is_first = proof.due_at is None and proof.proven_before == proof.period_start and not day.teeth
    is_late = not is_first and proof.snapshot_at - proof.period_end >= proof.lag_warn
    day.worsen(Mark.LATE if is_late else Mark.LETTERS if proof.invalid else Mark.ON_TIME)
    _show(day, proof)


def _prove_again(day: Day, proof: Proof) -> None:
    """A refresh or re-sync gives newer evidence, and does not change when the period was proven.

    A rehearsal's time is made up, so it does not replace the evidence of a real run.
    """
    if proof.rehearsed_at and day.checksum and not day.rehearsed_at:
        day.note("A later rehearsal synced this day again. The last real snapshot is shown.")
        return
    if day.mark is Mark.NOTHING:  # its first proof is from before the record
        day.mark = Mark.NOT_RECORDED
    elif proof.invalid:
        day.worsen(Mark.LETTERS)
    day.note("This day was proven more than once. The last snapshot is shown.")
    if proof.held_back:
        day.note(f"Held back: {proof.held_back}. The rest was proven.")
    _show(day, proof)


def _show(day: Day, proof: Proof) -> None:
    """Makes a commit the day's evidence. Of a day's valid shares, the worst is kept."""
    day.at, day.source, day.method = proof.snapshot_at, proof.source, proof.method
    day.checksum, day.rows = proof.checksum, proof.row_count
    day.rehearsed_at = proof.rehearsed_at or day.rehearsed_at
    day.invalid = max(day.invalid, proof.invalid)
    if proof.checksum and (day.valid_share is None or proof.valid_share < day.valid_share):
        day.valid_share, day.min_valid = proof.valid_share, proof.min_valid
        day.weakest = proof.weakest
