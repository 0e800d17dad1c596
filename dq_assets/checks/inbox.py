"""The project's check `inbox`: whether any file lies where no feed claims it."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.state import Asset, ProjectState
from dq_assets.config import Config
from dq_assets.model.feeds import UNCLAIMED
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
        return CheckResult([Finding("error", text)])

    def problems(self, state: ProjectState) -> list[Problem]:
        """One for each file, so that each is alerted when it comes."""
        headline = "no feed claims a file"
        return [
            Problem("delivery", d.digest[:16], UNCLAIMED, None, "error", headline, d.file, _REMEDY)
            for d in state.unclaimed
        ]
