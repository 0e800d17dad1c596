"""The check of a table in the lake or in an output."""

from dq_assets.checks.base import CheckResult, Finding
from dq_assets.checks.lag import failure_finding
from dq_assets.checks.markdown import escape, format_time, no_link
from dq_assets.model.outputs import ExportState
from dq_assets.model.plurals import count
from dq_assets.model.problems import Problem


def name_and_description(output: str | None) -> tuple[str, str]:
    """The check of an output's tables, or with None that of the lake's."""
    if output is None:
        return "published", "The last attempt to bring this table of the lake up to date worked."
    return (
        "proven",
        "The destination's own row count and checksums show that it has exactly the warehouse's "
        "rows.",
    )


def result(state: ExportState) -> CheckResult:
    """It sends no alert. `health` sends those, and only one for a sink that is down."""
    findings, last = [], state.published
    if state.failure:
        findings.append(failure_finding(state.table.name, state.failure, no_link))
    if repair := repair_problem(state):
        findings.append(Finding("warning", escape(f"{repair.detail} {repair.remedy}")))
    if last is None:
        return CheckResult(findings)
    if state.output is None:
        return CheckResult(findings, f"The lake has version {last.version}.")
    return CheckResult(
        findings, f"The destination is proven to have the warehouse's {count(last.rows, 'row')}."
    )


def repair_problem(state: ExportState) -> Problem | None:
    """The notice to a table's owner that its copy in an output differed, and was replaced."""
    if state.repaired_at is None:
        return None
    return Problem(
        topic="edit",
        cause=f"{state.output} {state.repaired_at:%Y-%m-%d %H:%M}",
        name=f"{state.output}/{state.table.name}",
        owner=state.table.owner,
        level="warning",
        headline="its table differed from the warehouse, and was replaced",
        detail=(
            "The destination's table differed from the warehouse, and was replaced at "
            f"{format_time(state.repaired_at)}."
        ),
        remedy="Find out who else writes to it, and what read it in the meantime.",
        is_notice=True,
    )
