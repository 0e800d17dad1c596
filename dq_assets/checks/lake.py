"""The check `published` of a table in the lake: whether the last attempt to write it worked."""

from dq_assets.checks.base import CheckResult
from dq_assets.checks.lag import failure_finding
from dq_assets.checks.markdown import no_link
from dq_assets.model.lake import LakeVersion
from dq_assets.model.problems import LastFailure

NAME = "published"
DESCRIPTION = "The last attempt to bring this table of the lake up to date worked."


def result(name: str, version: LakeVersion | None, failure: LastFailure | None) -> CheckResult:
    """It sends no alert: `health` sends one for the whole lake."""
    findings = [failure_finding(name, failure, no_link)] if failure else []
    return CheckResult(findings, f"The lake has version {version.version}." if version else "")
