"""The project's health as Prometheus text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from dq_assets.model.outcomes import State, Status
from dq_assets.monitor.problems import ElementState

Reading = tuple[str, dict[str, str], float]

_HELP = {
    "dq_lag_seconds": "How long ago the oldest period that is not done closed.",
    "dq_state": "1 for the state that the element is in.",
    "dq_rows": "Rows in the table.",
    "dq_valid_ratio": "The share of rows or records that are valid.",
    "dq_open_dead_letters": "Dead letters that are open.",
    "dq_verified_timestamp_seconds": "When the table was last proven equal to its query.",
    "dq_cross_check_rows": "What the last cross-check found.",
    "dq_cross_check_timestamp_seconds": "When the last cross-check ran.",
    "dq_orphans": "Ids that are missing from their anchor.",
    "dq_coverage_ratio": "The share of the anchor's ids that have a row.",
    "dq_undelivered_alerts": "Alerts that wait to be sent.",
}


def render(
    facts: Sequence[ElementState],
    feeds: Sequence[Status],
    open_letters: Mapping[str, int],
    undelivered: int,
) -> str:
    readings = [("dq_undelivered_alerts", dict[str, str](), float(undelivered))]
    audits = {one.element.name: _of_audits(one) for one in facts}
    for status in [*(one.status for one in facts), *feeds]:
        name = {"name": status.name}
        own = [*_of_status(status), *audits.get(status.name, ())]
        readings += [(metric, name | labels, value) for metric, labels, value in own]
        readings.append(("dq_open_dead_letters", name, open_letters.get(status.name, 0)))
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for metric, labels, value in readings:
        if metric not in gauges:
            gauges[metric] = Gauge(metric, _HELP[metric], list(labels), registry=registry)
        (gauges[metric].labels(**labels) if labels else gauges[metric]).set(value)
    return generate_latest(registry).decode()


def _of_status(status: Status) -> Iterator[Reading]:
    yield "dq_lag_seconds", {}, int(status.lag.total_seconds())
    for state in get_args(State):
        yield "dq_state", {"state": state}, state == status.state
    if status.validity:
        yield "dq_valid_ratio", {}, status.validity.share
    if status.validity and status.verified_at:
        yield "dq_rows", {}, status.validity.valid
        yield "dq_verified_timestamp_seconds", {}, status.verified_at.timestamp()


def _of_audits(facts: ElementState) -> Iterator[Reading]:
    for last in facts.cross_checks[-1:]:
        for result in ("missing", "extra", "different", "pending"):
            yield "dq_cross_check_rows", {"result": result}, getattr(last, result)
        yield "dq_cross_check_timestamp_seconds", {}, last.at.timestamp()
    if facts.references:
        yield "dq_orphans", {}, facts.references.orphans
        yield "dq_coverage_ratio", {}, facts.references.coverage
