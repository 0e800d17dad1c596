"""Decides whether a count is far from the counts of earlier periods.

A count is compared with the median of the same weekday, or the same hour of the week. It is far off
if three things hold. The ratio to the median is beyond both a fixed factor and the series' own
noise. The difference is more than chance gives for small numbers. Similar counts were not common in
the past.

Counts that are far off are not added to the baseline. If they last three weeks, they replace it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from statistics import median

from dq_assets.model.findings import Anomaly, Observation, Series

PAST_DAYS = 42
ACCEPTED_AFTER_DAYS = 21

_FACTOR = 3.5
_SIGMAS = 4.5
_CHANCE = 3  # between square roots, which is six standard deviations of a Poisson count
_PRECEDENTS = 3  # past periods that make a jump ordinary, as in a table that is written in bursts
_WEEKS = 3  # from which weekdays are told apart


def is_enough_past(periods: int, label: str) -> bool:
    """Whether so many periods, of the length of the one with this label, make a week."""
    return periods >= 7 * _periods_a_day(label)


def extend(series: Series, latest: Observation, may_stop: bool = False) -> Series:
    """Returns the series with one more period, which is judged if there is enough past.

    Only in a series that `may_stop` does a run of zeros ever become the usual.
    """
    usual, anomaly, (label, count) = series.usual, series.anomaly, latest
    if anomaly and anomaly.is_accepted:
        usual, anomaly = anomaly.periods, None
    kept = PAST_DAYS * _periods_a_day(label)
    if not is_enough_past(len(usual), label):
        return Series((*usual, latest))
    expected, is_far_off = judge_count(usual, latest)
    earlier = anomaly.periods if anomaly else ()
    periods = (*earlier, latest)[-kept:]
    if is_far_off:
        since = anomaly.since if anomaly else label
        is_accepted = days_between(since, label) >= ACCEPTED_AFTER_DAYS and (count > 0 or may_stop)
        return Series(usual, expected, Anomaly(since, latest, expected, periods, is_accepted))
    if anomaly and expected * _FACTOR < anomaly.expected:  # a quiet Sunday cannot end a weekday's
        return Series(usual, expected, replace(anomaly, periods=periods))
    # The first period of an anomaly is learned from, so that bursts can become precedents.
    return Series((*usual, *earlier[:1], latest)[-kept:], expected)


def judge_count(past: Sequence[Observation], latest: Observation) -> tuple[float, bool]:
    """Returns the usual count, and whether the latest is far off. `past` is oldest first."""
    phase, count = _phase(latest[0]), latest[1]
    phases = [(_phase(label), earlier) for label, earlier in past]
    by_phase: dict[tuple[int, str], list[int]] = {}
    for other, earlier in phases:
        by_phase.setdefault(other, []).append(earlier)
    if len(by_phase.get(phase, ())) < _WEEKS:
        counts = [earlier for _, earlier in past]
        nearest = min(max(count, min(counts)), max(counts))
        return median(by_phase.get(phase, counts)), _is_far(count, nearest, math.log(_FACTOR))
    if not _is_far(count, expected := median(by_phase[phase]), math.log(_FACTOR)):
        return expected, False
    usual = {other: median(counts) for other, counts in by_phase.items()}
    ratios = [_log_ratio(earlier, usual[other]) for other, earlier in phases]
    noise = _SIGMAS * 1.48 * median(map(abs, ratios))
    precedents = sum(earlier / _log_ratio(count, expected) > 0.6 for earlier in ratios)
    return expected, _is_far(count, expected, noise) and precedents < _PRECEDENTS


def days_between(first: str, last: str) -> int:
    """The number of days from one period's label to another's."""
    return (date.fromisoformat(last[:10]) - date.fromisoformat(first[:10])).days


@cache
def _phase(label: str) -> tuple[int, str]:
    """A period's weekday, and its hour if it has one."""
    return date.fromisoformat(label[:10]).weekday(), label[10:]


def _periods_a_day(label: str) -> int:
    return 24 if _phase(label)[1] else 1


def _log_ratio(count: float, usual: float) -> float:
    return math.log((count + 1) / (usual + 1))


def _is_far(count: int, usual: float, limit: float) -> bool:
    is_beyond_chance = abs(math.sqrt(count) - math.sqrt(usual)) > _CHANCE
    return is_beyond_chance and abs(_log_ratio(count, usual)) > limit
