"""The project's check `health`: whether the parts that all tables depend on are working."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.exports import repair_problem
from dq_assets.checks.markdown import JobLink, escape, format_remedy
from dq_assets.checks.state import ProjectState
from dq_assets.config import Config
from dq_assets.model.problems import JOURNAL, Problem


class HealthCheck(Check[ProjectState]):
    name = "health"
    asset_type = Config
    description = "The warehouse, journal, jobs, published copy, lake, outputs and alerts all work."

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        findings, notified = [], state.notified
        for part, failure in state.failures.items():
            if not (part == JOURNAL and notified.journal_error):  # which is shown below
                alert = Problem.of_part(part, failure)
                remedy = format_remedy(alert.operator_remedy, "*", link)
                text = escape(f"{part}: {alert.full_detail} ") + remedy
                findings.append(Finding("error", text, alert))
        for repair in filter(None, map(repair_problem, state.exports)):
            text = escape(f"{repair.name}: {repair.detail} {repair.remedy}")
            findings.append(Finding("warning", text, repair))
        if notified.journal_error:
            findings.append(Finding("error", escape(f"{JOURNAL}: {notified.journal_error}")))
        if notified.undelivered:
            text = (
                "Alerts cannot be sent, and are kept to be sent later. Check the URLs in `alerts`."
            )
            findings.append(Finding("warning", text))
        if notified.heartbeat_missed:
            findings.append(Finding("warning", "The heartbeat cannot be reached. Check its URL."))
        return CheckResult(findings, "All is working.")
