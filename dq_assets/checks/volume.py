"""The check `volume` of an anchor or feed: whether a period's counts are like their own past."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median

from dq_assets.checks.anomalies import Observation, is_share_far_off, judge_count
from dq_assets.checks.base import Check, CheckResult, Finding, Metric, ScheduledCheck
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.state import Asset, ElementState, IntakeState
from dq_assets.config import Config
from dq_assets.journal import Journal, Namespace
from dq_assets.model.elements import Element
from dq_assets.model.feeds import DayTotal, Inbox
from dq_assets.model.findings import Volume
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Commit
from dq_assets.model.periods import Cadence
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import commit_log

_PAST = timedelta(weeks=6)
_NEEDED = {"day": 7, "hour": 7 * 24}  # ordinary periods, before any is judged
_REMEDY = "Ask whether the source meant it. Nothing was held back."


class VolumeCheck(ScheduledCheck[ElementState]):
    name = "volume"
    description = (
        "The period's added, changed and deleted rows, and each column's share of set values, "
        "are like their own past."
    )

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Element) and asset.kind == "anchor" and asset.volume

    def namespace(self, journal: Journal) -> Namespace[Volume]:
        return journal.volumes

    def is_due(self, state: ElementState, syncing: Collection[str]) -> bool:
        names = [element.name for element in _counted(state.asset, state.config)]
        if not state.is_current or any(name in syncing for name in names):
            return False
        entry, cadence = state.entry, state.asset.cadence
        if entry and cadence.period_at(entry.loaded_from).end >= entry.done_until:
            return False  # there is only the first load
        last = state.stored.get(self.name)
        return last is None or last.fingerprint != _inputs(names, state.ledger)

    def run(self, context: ProjectContext, names: Sequence[str]) -> Iterator[Volume]:
        ledger, volumes = context.ledger(), {}
        with context.warehouse.read() as session:
            for anchor in context.elements(*names) if session else ():
                if session and (entry := ledger.get(anchor.name)):
                    counted = [element.name for element in _counted(anchor, context.config)]
                    log = commit_log.recent(session, counted, entry.done_until - _PAST)
                    periods = {
                        name: _ordinary_periods(log[name], anchor.cadence) for name in counted
                    }
                    volume = _of_table(anchor, entry.last_period, periods)
                    volumes[anchor.name] = replace(volume, fingerprint=_inputs(counted, ledger))
        context.journal.volumes.put(volumes)
        yield from volumes.values()

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        return _result(state.asset, state.stored.get(self.name))

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        return _metrics(state.stored.get(self.name))


class FeedVolumeCheck(Check[IntakeState]):
    name = "volume"
    description = "The day's number of records is like its own past."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Inbox) and asset.volume

    def evaluate(self, state: IntakeState, link: JobLink) -> CheckResult:
        return _result(state.asset, _of_feed(state))

    def metrics(self, state: IntakeState) -> Iterator[Metric]:
        return _metrics(_of_feed(state))


@dataclass(frozen=True)
class _Counts:
    """What happened to an element between the snapshots of one period and of the one before."""

    added: int
    changed: int
    deleted: int
    rows_before: int
    rows: int


def _counted(anchor: Element, config: Config) -> list[Element]:
    """The anchor, and then the columns of its wide view that have not opted out."""
    view = next(view for view in config.views if view.anchor.name == anchor.name)
    parts = (part for part, end in view.parts if part.has_value and not end)
    return [anchor, *(part for part in parts if part.volume and part.cadence == anchor.cadence)]


def _inputs(names: Sequence[str], ledger: Mapping[str, Entry]) -> str:
    return fingerprint([(name, ledger[name].last_period) for name in names if name in ledger])


def _ordinary_periods(
    log: Sequence[tuple[datetime, Commit]], cadence: Cadence
) -> dict[str, _Counts]:
    """Leaves out first loads, re-syncs, catch-ups, and snapshots that are not a period apart.

    A period's later commits have found changes of the next period, and count for that.
    """
    firsts = [n for n, (_, c) in enumerate(log) if n == 0 or c.period != log[n - 1][1].period]
    periods = {}
    for start, end in pairwise(firsts):
        (then, before), (now, last) = log[start], log[end]
        period = cadence.period_named(last.period)
        commits = [c for _, c in log[start + 1 : end + 1]]
        is_next = cadence.last_closed(period.start).label == before.period and before.verified
        is_on_time = 0.5 <= (now - then) / (period.end - period.start) <= 1.75
        if is_next and is_on_time and all(c.verified and not c.resync for c in commits):
            changes = ((c.changes.inserted, c.changes.updated, c.changes.deleted) for c in commits)
            added, changed, deleted = map(sum, zip(*changes, strict=True))
            periods[last.period] = _Counts(added, changed, deleted, before.rows, last.rows)
    return periods


def _of_table(anchor: Element, period: str, periods: Mapping[str, Mapping[str, _Counts]]) -> Volume:
    """A table's changed rows are those of the column that changed most."""
    own, needed = periods[anchor.name], _NEEDED[anchor.cadence.every]
    if period not in own:
        summary = f"{period} is not judged: it was a first load, a re-sync or a catch-up."
        return Volume(anchor.name, period, summary, {}, {})
    series = {
        "added": {label: counts.added for label, counts in own.items()},
        "changed": {p: max(e[p].changed for e in periods.values() if p in e) for p in own},
        "deleted": {label: counts.deleted for label, counts in own.items()},
    }
    past = [label for label in own if label < period]
    counts: dict[str, float] = {name: values[period] for name, values in series.items()}
    seen = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    if len(past) < needed:
        summary = f"{period}: {seen}. It is judged once it has {needed} ordinary periods of past."
        return Volume(anchor.name, period, summary, counts, {})
    anomalies = {}
    for name, values in series.items():
        observed = [(_phase(label), values[label]) for label in (*past, period)]
        expected = judge_count(observed[:-1], observed[-1])
        counts[f"{name}_expected"] = float(expected.usual)
        if expected.is_far_off:
            anomalies[name] = _sentence(period, f"rows were {name}", values[period], expected.usual)
    for name, column in periods.items():
        if name != anchor.name and (sentence := _share_anomaly(name, column, own, period, needed)):
            anomalies[name] = sentence
    return Volume(anchor.name, period, f"{period}: {seen}.", counts, anomalies)


def _share_anomaly(
    name: str,
    column: Mapping[str, _Counts],
    anchor: Mapping[str, _Counts],
    period: str,
    needed: int,
) -> str | None:
    shares = {
        label: (column[label].rows_before / ids.rows_before, column[label].rows / ids.rows)
        for label, ids in anchor.items()
        if label in column and ids.rows and ids.rows_before
    }
    steps = [after - before for label, (before, after) in shares.items() if label < period]
    if period not in shares or len(steps) < needed:
        return None
    before, after = shares[period]
    is_from_new_rows = after > before and column[period].added <= anchor[period].added
    if is_from_new_rows or not is_share_far_off(steps, after - before, anchor[period].rows):
        return None
    return (
        f"In {period}, {name} is set in {after:.1%} of the rows; about {before:.1%} was expected."
    )


def _of_feed(state: IntakeState) -> Volume | None:
    """Judges today if it is far off already, and else yesterday."""
    today = state.context.now().astimezone(state.config.zone).date()
    totals = {total.day: total for total in state.summary.days if total.day <= today}
    if not totals or min(totals) == today:
        return None
    latest, yesterday = (_of_day(state.name, totals, today - timedelta(n), not n) for n in (0, 1))
    return latest if latest.anomalies else yesterday


def _of_day(name: str, totals: Mapping[date, DayTotal], day: date, is_open: bool) -> Volume:
    """A day that `is_open` may get more files, so it is too low only if it has its usual number."""

    def observed(day: date) -> Observation:
        total = totals.get(day)
        return day.weekday(), total.valid + total.invalid if total else 0

    first = max(min(totals) + timedelta(1), day - _PAST)  # the first day may hold a backlog
    days = [first + timedelta(n) for n in range((day - first).days)]
    past, (_, count), label = list(map(observed, days)), observed(day), str(day)
    if len(past) < _NEEDED["day"] or sum(count > 0 for _, count in past) < 5:
        summary = f"It is judged once it has {_NEEDED['day']} days of past, with files on 5."
        return Volume(name, label, summary, {}, {})
    expected = judge_count(past, observed(day))
    if count > expected.usual:
        is_judged = past[-1][1] > 0 or not judge_count(past[:-1], past[-1]).is_far_off  # a catch-up
    else:
        usual_files = median(totals[earlier].files for earlier in days if earlier in totals)
        is_judged = not is_open or (day in totals and totals[day].files >= usual_files > 0)
    sentence = _sentence(label, "records came", count, expected.usual)
    counts = {"records": count, "records_expected": float(expected.usual)}
    anomalies = {"records": sentence} if expected.is_far_off and is_judged else {}
    return Volume(name, label, f"{label}: {count:,} records.", counts, anomalies)


def _phase(label: str) -> tuple[int, str]:
    """A period's weekday, and its hour if it has one."""
    return date.fromisoformat(label[:10]).weekday(), label[10:]


def _sentence(period: str, what: str, count: int, usual: float) -> str:
    what = what if count != 1 else what.replace("s were", " was").replace("s came", " came")
    return f"In {period}, {count:,} {what}; about {usual:,.0f} were expected."


def _result(asset: Element | Inbox, volume: Volume | None) -> CheckResult:
    if volume is None:
        return CheckResult()
    findings = []
    for count, sentence in volume.anomalies.items():
        cause = f"{asset.name} {count}"
        alert = Problem.of(asset, "volume", "unusual volume", sentence, _REMEDY, "warning", cause)
        findings.append(Finding("warning", escape(sentence), alert))
    return CheckResult(findings, volume.summary, dict(volume.counts), _REMEDY if findings else "")


def _metrics(volume: Volume | None) -> Iterator[Metric]:
    if volume:
        help_ = "The counts of the last period that are far outside their past."
        yield Metric("dq_volume_anomalies", help_, len(volume.anomalies))
