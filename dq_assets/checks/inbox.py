"""The project's check `inbox`: whether any file lies where no feed claims it."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.state import Asset, ProjectState
from dq_assets.config import Config
from dq_assets.model.feeds import UNCLAIMED, Delivery
from dq_assets.model.problems import Problem

_REMEDY = "Declare a feed for it, move it to a feed's path, or remove it."


class InboxCheck(Check[ProjectState]):
    name = "inbox"
    description = "A feed claims every file in the inboxes."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Config) and bool(asset.intakes)

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        if not state.unclaimed:
            return CheckResult(summary="No file is unclaimed.")
        files = escape(", ".join(delivery.file for delivery in state.unclaimed[:10]))
        more = f" and {len(state.unclaimed) - 10:,} more" if len(state.unclaimed) > 10 else ""
        dismiss = link("dismiss it", "dismiss", UNCLAIMED)
        text = f"No feed claims {files}{more}. {_REMEDY} To leave it there, {dismiss}."
        alerts = [Finding("error", "", _alert(delivery)) for delivery in state.unclaimed]
        return CheckResult([Finding("error", text), *alerts])


def _alert(delivery: Delivery) -> Problem:
    """Each file has its own, so that it is alerted when it comes."""
    cause, headline = delivery.digest[:16], "no feed claims a file"
    return Problem("delivery", cause, UNCLAIMED, None, "error", headline, delivery.file, _REMEDY)
