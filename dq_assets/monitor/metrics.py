"""The project's metrics as Prometheus text: each table's status, and what its checks add."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from dq_assets.checks.base import Metric
from dq_assets.checks.results import metrics_of
from dq_assets.checks.state import ViewState
from dq_assets.errors import WarehouseBusyError
from dq_assets.model.outcomes import State, Status
from dq_assets.monitor.survey import Survey, survey
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.letters import dead_letters


def render(context: ProjectContext) -> str:
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for metric in _metrics(context):
        if metric.name not in gauges:
            gauges[metric.name] = Gauge(metric.name, metric.help, metric.labels, registry=registry)
        gauge = gauges[metric.name]
        (gauge.labels(**metric.labels) if metric.labels else gauge).set(metric.value)
    return generate_latest(registry).decode()


def _metrics(context: ProjectContext) -> Iterator[Metric]:
    assets, undelivered = survey(context), len(context.journal.outbox.all())
    open_letters = _open_letters(context, assets)
    yield Metric("dq_undelivered_alerts", "Alerts that wait to be sent.", undelivered)
    for state in assets.tables:
        metrics = metrics_of(state)
        if not isinstance(state, ViewState):
            metrics += _of_status(state.status, open_letters.get(state.name, 0))
        yield from (replace(m, labels={"name": state.name, **m.labels}) for m in metrics)
    yield from metrics_of(assets)


def _open_letters(context: ProjectContext, assets: Survey) -> dict[str, int]:
    """Count the open dead letters by name, from the mirror if the warehouse is locked."""
    with suppress(WarehouseBusyError), context.warehouse.read(wait=0) as session:
        return dead_letters.open_counts(session) if session else {}
    of_intakes = {s.name: sum(day.open for day in s.summary.days) for s in assets.intakes}
    return {state.name: state.status.invalid for state in assets.elements} | of_intakes


def _of_status(status: Status, open_letters: int) -> Iterator[Metric]:
    help_ = "The time since the end of the oldest period that is not loaded yet."
    yield Metric("dq_lag_seconds", help_, int(status.lag.total_seconds()))
    help_ = "1 for the state that the element is in."
    for state in get_args(State):
        yield Metric("dq_state", help_, state == status.state, {"state": state})
    if status.validity:
        help_ = "The share of rows or records that are valid."
        yield Metric("dq_valid_ratio", help_, status.validity.share)
    if status.validity and status.verified_at:
        yield Metric("dq_rows", "Rows in the table.", status.validity.valid)
        help_ = "When the table was last proven equal to its query."
        yield Metric("dq_verified_timestamp_seconds", help_, status.verified_at.timestamp())
    yield Metric("dq_open_dead_letters", "Dead letters that are open.", open_letters)
