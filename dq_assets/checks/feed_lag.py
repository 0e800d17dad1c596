"""The check `lag` of a feed or manifest set that has `expect_by`: whether the day's file came."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.markdown import JobLink, escape, format_lag, format_time
from dq_assets.checks.state import Asset, IntakeState
from dq_assets.model.feeds import Inbox
from dq_assets.model.periods import format_duration
from dq_assets.model.problems import Level, Problem


class FeedLagCheck(Check[IntakeState]):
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
            findings.append(Finding(level, text, _alert(state, level)))
        last_day = status.last_period
        summary = f"The last file came on {last_day}." if last_day else "None is due yet."
        return CheckResult(findings, summary, {"lag_seconds": int(status.lag.total_seconds())})


def _alert(state: IntakeState, level: Level) -> Problem:
    inbox, lag = state.asset, format_duration(state.status.lag)
    why = "A file has come, but it cannot be ingested." if state.last_failure else state.why_late
    detail = f"One was expected by {inbox.expect_by:%H:%M}, {lag} ago. {why}".strip()
    remedy = "Ask the supplier, and check that the sensor dq_inbox is on."
    return Problem.of(inbox, "expected", "no file has come", detail, remedy, level)
