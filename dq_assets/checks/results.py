"""The result that is shown and alerted for a check. A pass means that it has run, and recently.

A check's own `evaluate` judges what its last run stored. This module adds three rules to that:

- A pass that is outdated is not shown. A failure stays until the check runs again.
- A check whose run has failed, or has been due for an hour, fails.
- A check that raises fails, and stops no other.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dq_assets.checks import checks_of
from dq_assets.checks.base import Check, CheckResult, Finding, Metric
from dq_assets.checks.markdown import JobLink, escape, format_time, no_link
from dq_assets.checks.running import is_outdated
from dq_assets.checks.state import (
    PROJECT,
    ElementState,
    IntakeState,
    ProjectState,
    State,
    TableState,
    ViewState,
)
from dq_assets.model.findings import check_key
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import OVERDUE, Problem, Verdicts

_GRACE = timedelta(hours=1)


def result_of(check: Check[Any], state: State, link: JobLink = no_link) -> CheckResult:
    try:
        result = check.evaluate(state, link)
        if isinstance(state, TableState) and is_outdated(check, state):
            findings = [*result.findings, *_not_run(check, state)]
            shown = replace(result, findings=findings) if findings else CheckResult()
            return replace(shown, is_unknown=result.is_unknown or not result.description)
        return result
    except Exception as error:  # noqa: BLE001
        return CheckResult([_cannot_run(check, state, Failure.of(error))], is_unknown=True)


def verdicts_of(states: Iterable[State]) -> Verdicts:
    """All that the checks of these assets have to alert, and which of them could judge."""
    verdicts = Verdicts()
    for state in states:
        for check in checks_of(state.asset, state.config):
            result = result_of(check, state)
            key = check_key(check.name, state.name if isinstance(state, TableState) else PROJECT)
            (verdicts.unknown if result.is_unknown else verdicts.judged).add(key)
            alerts = (finding.alert for finding in result.findings)
            verdicts.problems.extend(
                replace(alert, check=key, table=_table(state)) for alert in alerts if alert
            )
    return verdicts


def metrics_of(state: State) -> list[Metric]:
    """The metrics of an asset's checks. A check without a result has none."""
    metrics: list[Metric] = []
    for check in checks_of(state.asset, state.config):
        with suppress(Exception):  # which its result shows
            if check.evaluate(state, no_link).findings or not is_outdated(check, state):
                metrics += check.metrics(state)
    return metrics


def _table(state: State) -> str:
    """The name under which an asset's problems are summed up: that of its table's anchor."""
    if isinstance(state, ElementState):
        return state.asset.synced_with
    if isinstance(state, ViewState):
        return state.asset.anchor.name
    return state.name if isinstance(state, IntakeState) else ""


def _not_run(check: Check[Any], state: ElementState | IntakeState | ViewState) -> Iterator[Finding]:
    pending = state.pending.get(check.name)
    if pending and pending.failure:
        yield _cannot_run(check, state, pending.failure)
    elif names := check.waits_for(state):  # their own checks have sent the alert
        yield Finding(
            "warning", escape(f"It cannot run until {', '.join(names[:10])} is up to date.")
        )
    elif pending and not check.is_expensive and state.context.now() - pending.since > _GRACE:
        headline = f"the check {check.name} is overdue"
        detail = f"It has been due since {format_time(pending.since)}, and has not run."
        remedy = "Check that the sensor dq_catch_up is on, and look at the runs of dq_audit."
        alert = _problem(state, OVERDUE, check, headline, detail, remedy)
        yield Finding("warning", escape(f"{detail} {remedy}"), replace(alert, level="warning"))


def _cannot_run(check: Check[Any], state: State, failure: Failure) -> Finding:
    headline, remedy = f"the check {check.name} cannot run", failure.public_remedy
    alert = _problem(state, "broken check", check, headline, failure.public_cause, remedy)
    alert = replace(alert, evidence=failure.cause)
    return Finding("error", escape(f"The check cannot run: {failure.message}"), alert)


def _problem(
    state: State, topic: str, check: Check[Any], headline: str, detail: str, remedy: str
) -> Problem:
    name = state.config.path.name if isinstance(state, ProjectState) else state.name
    return Problem(
        topic, check.name, name, check.owner(state.asset), "error", headline, detail, remedy
    )
