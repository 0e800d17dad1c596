"""Gathers a report's contents: the present from a survey, and the past from the records."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime

from dq_assets.checks.cross_check import SourceCrossCheck
from dq_assets.checks.state import ElementState, IntakeState
from dq_assets.errors import DqError
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.model.ledger import CLOCK_SKEW, Entry
from dq_assets.model.outcomes import Validity
from dq_assets.model.outputs import ExportState
from dq_assets.model.plurals import count
from dq_assets.model.problems import PastFailure
from dq_assets.monitor.survey import Survey
from dq_assets.report.choice import Choice
from dq_assets.report.contents import Contents, Subject
from dq_assets.report.days import Mark, seconds
from dq_assets.report.feed_days import FeedDays
from dq_assets.report.records import Records
from dq_assets.report.table_days import TableDays
from dq_assets.report.troubles import troubles
from dq_assets.runtime.context import ProjectContext

_WORST_STATE_FIRST = ("failing", "late", "changed", "warn", "ok", "new")
_LISTED = 8  # broken rules, and the valid shares of columns


def gather(context: ProjectContext, survey: Survey, choice: Choice) -> Contents:
    """It works while the warehouse is locked or down. `Contents.lack` then says so."""
    try:
        return _Gathering(context, survey, choice).contents()
    finally:
        context.warehouse.release()


class _Gathering:
    def __init__(self, context: ProjectContext, survey: Survey, choice: Choice) -> None:
        self._context, self._survey, self._choice = context, survey, choice
        self._config, self._now = survey.config, context.now()
        self._parts: dict[str, list[ElementState]] = {}  # by table, with its anchor first
        for state in survey.elements:
            self._parts.setdefault(state.asset.synced_with, []).append(state)
        self._intakes = {state.name: state for state in survey.intakes}
        self._ledger: Mapping[str, Entry] = {}
        self._summaries: dict[str, FeedSummary] = {}
        self._failures: Mapping[str, Sequence[PastFailure]] = {}
        with suppress(DqError):  # a journal that cannot be used is among the troubles
            journal = context.journal
            self._failures = journal.past_failures.all()
            with suppress(DqError):  # these bring the mirrors up to date, if the survey has not
                if not survey.elements:
                    context.warehouse.ledger(wait=0)
                if not survey.intakes:
                    context.warehouse.feed_summaries(wait=0)
            self._ledger = survey.elements[0].ledger if survey.elements else journal.ledger.all()
            self._summaries = journal.feed_summaries.all()
        self._summaries |= {name: state.summary for name, state in self._intakes.items()}
        self._chosen = choice.tables(self._config, self._leftovers())
        zone = self._config.zone
        self._calendar = choice.calendar(self._now.astimezone(zone).date(), self._oldest(), zone)
        self._records = Records(context, self._calendar)

    def contents(self) -> Contents:
        config, choice = self._config, self._choice
        found = choice.troubles(troubles(self._context, self._survey), self._chosen)
        subjects = {subject.name: subject for subject in [*self._tables(), *self._feeds()]}
        self._add_rules(subjects)
        for export in self._survey.exports:
            tables = {element.synced_with for element in export.table.elements}
            for name in (tables or {export.table.name}) & subjects.keys():
                subjects[name].outputs.append(_output(export))
        places = {trouble.table: place for place, trouble in reversed(list(enumerate(found)))}
        ordered = sorted(
            subjects.values(),
            key=lambda s: (places.get(s.name, len(found)), s.state == "leftover", s.name),
        )
        return Contents(
            project=config.path.parent.name,
            environment=config.environment,
            now=self._now,
            rehearsed_at=self._context.rehearsed_at(),
            choice=str(choice),
            calendar=self._calendar,
            troubles=found,
            subjects=ordered,
            lack=self._records.lack,
        )

    def _leftovers(self) -> set[str]:
        stored = (name for name, e in self._ledger.items() if not (e.is_member or e.is_dropped))
        declared = {*self._config.elements, *self._config.intakes, UNCLAIMED}
        return {*stored, *self._summaries} - declared

    def _oldest(self) -> date:
        """The first day on which any of the chosen has something to show."""
        zone, chosen = self._config.zone, self._chosen
        times = [self._ledger[name].loaded_from for name in chosen & self._ledger.keys()]
        times += [past[0].first_at for name, past in self._failures.items() if name in chosen]
        days = [s.days[0].day for name, s in self._summaries.items() if s.days and name in chosen]
        return min([*days, *(time.astimezone(zone).date() for time in [*times, self._now])])

    def _tables(self) -> Iterator[Subject]:
        stored = self._ledger.keys() - self._intakes.keys()
        real_time = self._context.real_time()
        latest = seconds(real_time + CLOCK_SKEW)  # what a fast clock has written proves nothing
        for name, proofs in self._records.proofs(sorted(self._chosen & {*self._parts, *stored})):
            days = TableDays(self._calendar)
            days.add_proofs([proof for proof in proofs if proof.snapshot_at <= latest])
            if (entry := self._ledger.get(name)) and not entry.is_ahead_of(real_time):
                days.add_entry(entry, Mark.UNREAD if self._records.lack else Mark.NOT_RECORDED)
            parts = self._parts.get(name)
            yield self._table(parts, days) if parts else Subject(name, "table", False, days.days)

    def _table(self, parts: Sequence[ElementState], days: TableDays) -> Subject:
        own = next(part for part in parts if part.name == part.asset.synced_with)
        element = own.asset
        for part in parts:  # a column that is held back is further behind than its table
            if part is own or (part.entry and part.status.due_at != own.status.due_at):
                days.add_owed(part, self._now)
        for part in parts:
            shares_failure = part is not own and own.last_failure is not None
            for failure in self._past_failures(part, with_present=not shares_failure):
                days.add_failure(own, failure, part.name)
        days.add_cross_checks({p.name: p.stored.get(SourceCrossCheck.name, ()) for p in parts})
        hourly = "hourly " * (element.cadence.every == "hour")
        followed = "followed " * bool(element.table and element.table.is_followed)
        return Subject(
            name=own.name,
            kind=hourly + followed + ("table" if element.is_table else element.kind),
            is_feed=False,
            days=days.days,
            state=min((part.status.state for part in parts), key=_WORST_STATE_FIRST.index),
            owner=element.owner or "",
            description=element.description or "",
            lag=element.lag,
            shares=_shares(parts),
            notices=list(self._notices(own, parts)),
        )

    def _notices(
        self, own: ElementState, parts: Sequence[ElementState]
    ) -> Iterator[tuple[datetime | None, str]]:
        for column in own.stored.get("drift") or ():
            yield None, f"The source has a column that is not copied: {column}."
        yield from ((n.at, n.detail) for n in self._config.notices_by_table.get(own.name, ()))
        for change in (change for part in parts if part.entry for change in part.entry.retyped):
            yield change.at, f"The column {change.column} went from {change.old} to {change.new}."

    def _feeds(self) -> Iterator[Subject]:
        names = sorted((self._chosen & self._summaries.keys()) - self._parts.keys())
        arrivals, secret = (
            (self._records.arrivals(), self._records.secret()) if names else ({}, None)
        )
        for name in names:
            state = self._intakes.get(name)
            days = FeedDays(self._calendar, state.asset if state else None, self._summaries[name])
            days.add_deliveries(arrivals.get(name, {}), secret)
            yield self._feed(state, days) if state else Subject(name, "feed", True, days.days)

    def _feed(self, state: IntakeState, days: FeedDays) -> Subject:
        inbox = state.asset
        days.add_deadlines(state.status.due_at, self._now)
        days.add_failures(self._past_failures(state, with_present=True))
        return Subject(
            name=state.name,
            kind="feed" if isinstance(self._config.intakes[state.name], Feed) else "manifest set",
            is_feed=True,
            days=days.days,
            state=state.status.state,
            owner=inbox.owner or "",
            description=inbox.description or "",
            lag=inbox.lag if inbox.expect_by else None,
            shares=_shares([state]),
        )

    def _past_failures(
        self, state: ElementState | IntakeState, with_present: bool
    ) -> list[PastFailure]:
        """A failure that has not ended lasts until now, even if nothing has tried since."""
        past, last = list(self._failures.get(state.name, ())), state.last_failure
        if last and with_present:
            logged = (each.cause for each in past if each.first_at == last.first_at)
            cause = last.failure.public_cause if isinstance(state, ElementState) else "it failed."
            past.append(PastFailure(last.first_at, self._now, next(logged, cause)))
        return past

    def _add_rules(self, subjects: Mapping[str, Subject]) -> None:
        columns = {n: [c.name for c in entry.source_columns] for n, entry in self._ledger.items()}
        columns |= {f.inbox.name: [field.name for field in f.fields] for f in self._config.feeds}
        by_table: dict[str, Counter[str]] = {}
        for name, rules in self._records.broken_rules(columns).items():
            element = self._config.elements.get(name)
            by_table.setdefault(element.synced_with if element else name, Counter()).update(rules)
        for name in by_table.keys() & subjects.keys():
            subjects[name].rules = by_table[name].most_common(_LISTED)


def _shares(states: Sequence[ElementState | IntakeState]) -> list[tuple[str, str, Validity]]:
    """The present counts of those that have dead letters, worst first, or else of the first."""
    counted = [
        (s.name, s.asset.owner or "", s.status.validity) for s in states if s.status.validity
    ]
    invalid = [each for each in counted if each[2].invalid]
    invalid.sort(key=lambda each: each[2].share - each[2].min_valid)
    return invalid[:_LISTED] or counted[:1]


def _output(export: ExportState) -> tuple[str, str]:
    name, last = f"{export.output or 'lake'}/{export.table.name}", export.published
    if export.failure:
        return name, f"Behind: {export.failure.failure.public_cause}"
    if last is None:
        return name, "Not written yet."
    through = f", through {last.period}" if last.period else ""
    return name, f"{'Proven' if export.output else 'Written'}: {count(last.rows, 'row')}{through}."
