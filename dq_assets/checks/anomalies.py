"""Decides whether a count is far outside its own past.

A count is compared with the median of the same weekday, or the same hour of the week. It is far off
if the ratio is beyond both a fixed factor and the series' own noise, if the difference is more than
chance gives for small numbers, and if nothing like it is common in the past.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import median

Observation = tuple[Hashable, int]  # a period's place in the week, and its count

_FACTOR = 3.5
_SIGMAS = 4.5
_CHANCE = 3  # between square roots, which is six standard deviations of a Poisson count
_PRECEDENTS = 3  # past periods that make a jump ordinary, as in a table that is written in bursts
_WEEKS = 3  # from which weekdays are told apart

_SHARE_POINTS = 0.005
_SHARE_ROWS = 10
_SHARE_FACTOR = 6


@dataclass(frozen=True)
class Expectation:
    usual: float
    is_far_off: bool


def judge_count(past: Sequence[Observation], latest: Observation) -> Expectation:
    """`past` is oldest first."""
    by_phase: dict[Hashable, list[int]] = {}
    for phase, count in past:
        by_phase.setdefault(phase, []).append(count)
    phase, count = latest
    if len(by_phase.get(phase, ())) < _WEEKS:
        counts = [count for _, count in past]
        nearest = min(max(count, min(counts)), max(counts))
        return Expectation(median(counts), _is_far(count, nearest, math.log(_FACTOR)))
    usual = {phase: median(counts) for phase, counts in by_phase.items()}
    ratios = [_log_ratio(count, usual[phase]) for phase, count in past]
    limit = max(math.log(_FACTOR), _SIGMAS * 1.48 * median(map(abs, ratios)))
    ratio = _log_ratio(count, usual[phase])
    are_alike = [earlier / ratio > 0.6 for earlier in ratios] if ratio else []
    while are_alike and are_alike[-1]:  # an outage is no precedent for its own next day
        are_alike.pop()
    is_far_off = _is_far(count, usual[phase], limit) and sum(are_alike) < _PRECEDENTS
    return Expectation(usual[phase], is_far_off)


def is_share_far_off(past_steps: Sequence[float], step: float, rows: int) -> bool:
    """Whether a share of `rows` has moved by much more in one period than it usually does."""
    sizes = sorted(map(abs, past_steps))
    usual = sizes[len(sizes) * 9 // 10 - 1] if len(sizes) > 1 else max(sizes, default=0)
    return abs(step) >= max(_SHARE_POINTS, _SHARE_FACTOR * usual, _SHARE_ROWS / max(rows, 1))


def _log_ratio(count: float, usual: float) -> float:
    return math.log((count + 1) / (usual + 1))


def _is_far(count: int, usual: float, limit: float) -> bool:
    is_beyond_chance = abs(math.sqrt(count) - math.sqrt(usual)) > _CHANCE
    return is_beyond_chance and abs(_log_ratio(count, usual)) > limit
