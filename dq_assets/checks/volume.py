"""An anchor's check `volume`: whether a period's counts are in line with earlier periods."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from dq_assets.checks import anomalies, shares
from dq_assets.checks.base import CheckResult, Finding, Metric, ScheduledCheck
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.period_counts import Counts, ordinary_periods
from dq_assets.checks.state import Asset, ElementState
from dq_assets.config import Config
from dq_assets.journal import Journal, Namespace
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.findings import Anomaly, Series, ShareJump, Volume
from dq_assets.model.ledger import Entry
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import commit_log

Periods = Mapping[str, Mapping[str, Counts]]  # by element, and then by the period's label

_REMEDY = "Ask the source's owner whether this is expected. The rows were loaded as usual."
_ACCEPTED = "That has lasted three weeks, so it now counts as normal."
_DROPPED = "The earlier periods that it was compared with no longer apply."


class VolumeCheck(ScheduledCheck[ElementState]):
    name = "volume"
    description = (
        "The period's counts of added, changed and deleted rows are in line with earlier periods. "
        "So is each column's share of values that are not NULL. The check has no result in its "
        "first week, or after a re-sync."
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
        return self.is_outdated(state)

    def is_outdated(self, state: ElementState) -> bool:
        last, counted = state.stored.get(self.name), _counted(state.asset, state.config)
        return last is None or last.fingerprint != _inputs(counted, state.ledger)

    def run(self, context: ProjectContext, names: Sequence[str]) -> Iterator[Volume]:
        ledger, earlier, volumes = context.ledger(), context.journal.volumes.some(names), {}
        with context.warehouse.read() as session:
            for anchor in context.elements(*names):
                if not (session and (entry := ledger.get(anchor.name))):
                    continue
                counted = _counted(anchor, context.config)
                since = entry.done_until - timedelta(anomalies.PAST_DAYS)
                logs = commit_log.recent(session, [element.name for element in counted], since)
                periods = {
                    name: ordinary_periods(log, anchor.cadence) for name, log in logs.items()
                }
                rows = {name: log[-1][1].rows for name, log in logs.items() if log}
                period = anchor.cadence.last_closed(entry.done_until).label
                volume = judge_table(anchor, period, periods, rows, earlier.get(anchor.name))
                volumes[anchor.name] = replace(volume, fingerprint=_inputs(counted, ledger))
        context.journal.volumes.put(volumes)
        yield from volumes.values()

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        return volume_result(state.asset, state.stored.get(self.name))

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        return volume_metrics(state.stored.get(self.name))


def _counted(anchor: Element, config: Config) -> list[Element]:
    """The anchor, and then the columns of its wide view that have not opted out."""
    parts = (part for part, end in config.view_of[anchor.name].parts if part.has_value and not end)
    return [anchor, *(part for part in parts if part.volume and part.cadence == anchor.cadence)]


def _inputs(counted: Sequence[Element], ledger: Mapping[str, Entry]) -> str:
    done = [(e.name, ledger[e.name].last_period) for e in counted if e.name in ledger]
    return fingerprint(counted[0].cadence.every, done)


def judge_table(
    anchor: Element, period: str, periods: Periods, rows: Mapping[str, int], last: Volume | None
) -> Volume:
    """Judge the periods since the `last` result. What that found stays, until a period ends it.

    Args:
        period: The label of the last period that is done.
        periods: The counts of the anchor and its columns.
        rows: How many rows each of those has now.
    """
    dropped: dict[str, str] = {}
    if last and (last.period > period or not anchor.cadence.has_label(last.period)):
        # The warehouse was restored, or `every` was edited. Nobody can tell if those have ended.
        dropped, last = {name: f"{text} {_DROPPED}" for name, text in last.anomalies.items()}, None
    own = periods[anchor.name]
    counts = {label: _of_period(anchor.name, periods, label) for label in own}
    series = {}
    for name in ("added", "changed", "deleted"):
        known = last.series.get(name) if last else None
        new = [label for label in own if not (last and known) or label > last.period]
        series[name] = known or Series()
        for label in new:
            observed = (label, counts[label][name])
            series[name] = anomalies.extend(series[name], observed, may_stop=name != "added")
    jumps = dict(_jumps(anchor.name, period, periods, rows, last))
    unusual = {name: s.anomaly for name, s in series.items() if s.anomaly}
    found = dropped | {name: describe_anomaly(anomaly, name) for name, anomaly in unusual.items()}
    notices = [name for name in found if name not in unusual or unusual[name].is_accepted]
    for name, jump in jumps.items():
        has_lasted = anomalies.days_between(jump.period, period) >= anomalies.ACCEPTED_AFTER_DAYS
        is_accepted = has_lasted and rows.get(name, 0) > 0
        found[name] = f"{_describe_jump(name, jump)} {_ACCEPTED if is_accepted else ''}".strip()
        notices += [name] if is_accepted or jump.after > jump.before else []
    summary, plotted = _summary(period, counts.get(period), series)
    return Volume(anchor.name, period, summary, plotted, found, "", tuple(notices), series, jumps)


def _of_period(anchor: str, periods: Periods, label: str) -> dict[str, int]:
    """A table's changed rows are those of the column that changed most."""
    own = periods[anchor][label]
    changed = max(counts[label].changed for counts in periods.values() if label in counts)
    return {"added": own.added, "changed": changed, "deleted": own.deleted}


def _jumps(
    anchor: str, period: str, periods: Periods, rows: Mapping[str, int], last: Volume | None
) -> Iterator[tuple[str, ShareJump]]:
    """Each column's jump in this period, or its earlier fall if the values are still missing."""
    for name in (name for name in periods if name != anchor):
        fall = last.jumps.get(name) if last and name not in last.notices else None
        jump = shares.find_jump(periods[name], periods[anchor], period)
        if fall and shares.is_still_low(fall, rows.get(name, 0) / max(rows.get(anchor, 0), 1)):
            yield name, fall
        elif jump and not (fall and jump.after > jump.before):  # which is the way back
            yield name, jump


def _summary(
    period: str, counts: Mapping[str, int] | None, series: Mapping[str, Series]
) -> tuple[str, dict[str, float]]:
    """A sentence on the latest period, and its counts for the UI to plot."""
    if counts is None:
        return f"{period} is not judged: it was a first load, a re-sync or a catch-up.", {}
    summary = f"{period}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + "."
    expected = {
        f"{n}_expected": float(s.expected) for n, s in series.items() if s.expected is not None
    }
    if not expected:
        summary += (
            " The counts are judged once there is a week of ordinary periods to compare with."
        )
    return summary, {**counts, **expected}


def _describe_jump(name: str, jump: ShareJump) -> str:
    share, expected = f"{jump.after:.1%} of the rows", f"about {jump.before:.1%} was expected"
    return f"In {jump.period}, {name} is set in {share}; {expected}."


def describe_anomaly(anomaly: Anomaly, name: str) -> str:
    """Sentences on the last period that was far off. `name` is that of the count, as `added`."""
    period, count = anomaly.latest
    if name == "records":
        what = "record came" if count == 1 else "records came"
    else:
        what = f"row was {name}" if count == 1 else f"rows were {name}"
    sentence = f"In {period}, {count:,} {what}; about {anomaly.expected:,.0f} were expected."
    if anomaly.is_accepted:
        return f"{sentence} {_ACCEPTED}"
    if anomaly.since != period:
        return f"{sentence} It has been unusual since {anomaly.since}."
    return sentence


def volume_result(asset: Element | Inbox, volume: Volume | None) -> CheckResult:
    if volume is None or not volume.is_judged:
        return CheckResult()
    findings = []
    for count, sentence in volume.anomalies.items():
        cause = f"{asset.name} {count}"
        alert = Problem.of(asset, "volume", "unusual volume", sentence, _REMEDY, "warning", cause)
        alert = replace(alert, is_notice=count in volume.notices)
        findings.append(Finding("warning", escape(sentence), alert))
    return CheckResult(findings, volume.summary, dict(volume.counts), _REMEDY if findings else "")


def volume_metrics(volume: Volume | None) -> Iterator[Metric]:
    if volume:
        help_ = "The counts of the last period that are far from those of earlier periods."
        yield Metric("dq_volume_anomalies", help_, len(volume.anomalies))
