"""The check `lag`: whether an element, intake or wide view is being kept current."""

from collections.abc import Iterator, Sequence

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.markdown import JobLink, escape, format_lag, format_remedy, format_time
from dq_assets.checks.state import Asset, ElementState, IntakeState, ViewState
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.outcomes import Failure, Status
from dq_assets.model.periods import format_duration
from dq_assets.model.problems import LastFailure, Level, Problem
from dq_assets.model.wide import WideView
from dq_assets.runtime.backoff import FAILURE_GRACE


class LagCheck(Check[ElementState]):
    name = "lag"
    asset_type = Element
    description = (
        "The lag is under `lag.warn`, and no sync is failing. Lag is the time since the end of "
        "the oldest period that is not loaded yet."
    )

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        summary = f"Done through {state.status.last_period}." if state.entry else ""
        metadata = {"lag_seconds": int(state.status.lag.total_seconds())}
        return CheckResult(list(_findings(state, link)), summary, metadata)


class FeedLagCheck(Check[IntakeState]):
    """Whether the day's file of an intake that has `expect_by` came."""

    name = "lag"

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Inbox) and asset.expect_by is not None

    def describe(self, asset: Inbox) -> str:
        return f"A file arrives each day by {asset.expect_by:%H:%M}."

    def evaluate(self, state: IntakeState, link: JobLink) -> CheckResult:
        status, limits, findings = state.status, state.asset.lag, []
        if status.due_at and status.lag and status.lag >= limits.warn:
            level: Level = "error" if status.lag >= limits.error else "warning"
            text = (
                f"A file was expected by {format_time(status.due_at)}, "
                f"{format_lag(status.lag)} ago. {escape(state.why_late)} "
                "Ask the supplier, and check that the sensor `dq_inbox` is on."
            )
            findings.append(Finding(level, text, _no_file_alert(state, level)))
        last_day = status.last_period
        summary = f"The last file came on {last_day}." if last_day else "No file is due yet."
        return CheckResult(findings, summary, {"lag_seconds": int(status.lag.total_seconds())})


class ViewLagCheck(Check[ViewState]):
    """A view is as late, or as broken, as the worst of its elements.

    It sends no alert: each element sends its own, and `health` alerts a view that cannot be made.
    """

    name = "lag"
    asset_type = WideView
    description = "The view can be made, and none of its elements is late or failing."

    def evaluate(self, state: ViewState, link: JobLink) -> CheckResult:
        findings = []
        if state.last_failure:
            findings.append(failure_finding(state.name, state.last_failure, link))
        if behind := [part for part in state.parts if part.status.state not in ("ok", "new")]:
            findings.append(_waiting_for(behind, link))
        is_loaded = state.parts[0].entry is not None
        return CheckResult(findings, "All its elements are on time." if is_loaded else "")


def _findings(state: ElementState, link: JobLink) -> Iterator[Finding]:
    """A permanent failure is alerted at once, and a transient one when it has caused lag.

    A refresh causes no lag, so its transient failure is alerted when it has lasted.
    """
    element, status, failure = state.asset, state.status, state.status.failure
    alert = _failure_alert(element, status, failure) if failure else None
    next_step = (
        "If the sensor `dq_catch_up` is on, it will catch up. Otherwise, materialize the latest "
        "partition."
        if element.catch_up
        else "Materialize its latest partition, since catch_up is off."
    )
    if state.last_failure:
        own = alert or _refresh_alert(state, state.last_failure)
        yield failure_finding(element.name, state.last_failure, link, own)
    elif status.change and status.verified_at:
        text = f"{status.change} It was last proven at {format_time(status.verified_at)}."
        yield Finding("warning" if element.catch_up else "error", f"{text} {next_step}")
    if status.due_at and status.lag >= element.lag.warn:
        level: Level = "error" if status.lag >= element.lag.error else "warning"
        done = f"It is done through {status.last_period}" if state.entry else "It never loaded"
        since = format_time(status.due_at)
        text = f"The lag is {format_lag(status.lag)}. {done}, and behind since {since}."
        if not (failure or status.change):
            text += f" {next_step}"
        yield Finding(level, text, None if alert else _lag_alert(element, status, level))
    if state.changed_at_failure:
        yield _changed_at_finding(element, state.changed_at_failure, link)


def failure_finding(
    name: str, last_failure: LastFailure, link: JobLink, alert: Problem | None = None
) -> Finding:
    """The finding for an element, feed or view whose last attempt failed."""
    failure = last_failure.failure
    cause = escape(failure.cause[:1].upper() + failure.cause[1:])
    text = f"{cause} {format_remedy(failure.remedy, name, link)}"
    text += f"\n\nIt has been failing since {format_time(last_failure.first_at)}."
    return Finding("error" if failure.kind == "permanent" else "warning", text, alert)


def _changed_at_finding(element: Element, failure: Failure, link: JobLink) -> Finding:
    text = f"{escape(failure.cause)} {format_remedy(failure.remedy, element.name, link)}"
    headline, detail = "syncs go on without changed_at", failure.public_cause
    alert = Problem.of(element, "changed_at", headline, detail, failure.public_remedy, "warning")
    return Finding("warning", text, alert)


def _failure_alert(element: Element, status: Status, failure: Failure) -> Problem | None:
    if failure.kind == "transient":
        return None
    detail = f"{_progress(status)}; the table is unchanged ({element.declared_at})."
    cause = f"{element.source.name} {failure.gist}"
    headline, remedy = failure.public_cause, failure.public_remedy
    return Problem.of(element, "failure", headline, detail, remedy, cause=cause)


def _refresh_alert(state: ElementState, last: LastFailure) -> Problem | None:
    element, verified_at = state.asset, state.status.verified_at
    has_lasted = state.context.now() - last.first_at >= FAILURE_GRACE
    if not (element.refresh and verified_at and has_lasted) or state.status.lag >= element.lag.warn:
        return None
    detail = f"It was last verified at {format_time(verified_at)}."
    remedy = f"The last attempt failed: {last.failure.public_cause} {last.failure.public_remedy}"
    headline, source = "cannot be refreshed", element.source.name
    return Problem.of(element, "lag", headline, detail, remedy, "warning", source)


def _lag_alert(element: Element, status: Status, level: Level) -> Problem:
    detail = f"{_progress(status)}; the lag is {format_duration(status.lag)}."
    remedy = "Nothing has failed. Check that `dq dev` is running, or run `dq sync`."
    if not element.catch_up:
        remedy = "Nothing has failed, and catch_up is off. Run `dq sync`."
    if failure := status.failure:
        remedy = f"The last attempt failed: {failure.public_cause} {failure.public_remedy}"
    return Problem.of(element, "lag", "behind schedule", detail, remedy, level, element.source.name)


def _progress(status: Status) -> str:
    return f"Done through {status.last_period}" if status.last_period else "Never loaded"


def _no_file_alert(state: IntakeState, level: Level) -> Problem:
    inbox, lag = state.asset, format_duration(state.status.lag)
    why = "A file has come, but it cannot be ingested." if state.last_failure else state.why_late
    remedy = "Ask the supplier, and check that the sensor dq_inbox is on."
    if (last := state.last_failure) and last.is_of_listing:
        why, remedy = (
            "A file may have come, but the inbox cannot be read.",
            last.failure.public_remedy,
        )
    detail = f"A file was expected by {inbox.expect_by:%H:%M}, {lag} ago. {why}".strip()
    return Problem.of(inbox, "expected", "no file has come", detail, remedy, level)


def _waiting_for(behind: Sequence[ElementState], link: JobLink) -> Finding:
    names = ", ".join(f"`{part.name}`" for part in behind[:10])
    more = f" and {len(behind) - 10} more" if len(behind) > 10 else ""
    starts = [part.status.due_at for part in behind if part.status.due_at and part.status.lag]
    starts += [part.last_failure.first_at for part in behind if part.last_failure]
    since = f", since {format_time(min(starts))}" if starts else ""
    text = (
        f"The view is waiting for {names}{more}{since}. The check `lag` of each of those says "
        "what to do."
    )
    is_error = any(LagCheck().evaluate(part, link).level == "error" for part in behind)
    return Finding("error" if is_error else "warning", text)
