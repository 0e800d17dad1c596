"""A wide view's check `lag`: a view is as late, or as broken, as the worst of its elements.

It sends no alert: each element sends its own, and `health` alerts a view that cannot be made.
"""

from collections.abc import Sequence

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.lag import LagCheck, failure_finding
from dq_assets.checks.markdown import JobLink, format_time
from dq_assets.checks.state import ElementState, ViewState
from dq_assets.model.wide import WideView


class ViewLagCheck(Check[ViewState]):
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


def _waiting_for(behind: Sequence[ElementState], link: JobLink) -> Finding:
    names = ", ".join(f"`{part.name}`" for part in behind[:10])
    more = f" and {len(behind) - 10} more" if len(behind) > 10 else ""
    starts = [part.status.due_at for part in behind if part.status.due_at and part.status.lag]
    starts += [part.last_failure.first_at for part in behind if part.last_failure]
    since = f", since {format_time(min(starts))}" if starts else ""
    text = f"It waits for {names}{more}{since}. The check `lag` of each says what to do."
    is_error = any(LagCheck().evaluate(part, link).level == "error" for part in behind)
    return Finding("error" if is_error else "warning", text)
