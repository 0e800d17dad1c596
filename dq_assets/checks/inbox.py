"""The project's check `inbox`: whether any file lies where no feed claims it."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.feed_actions import dismiss_link
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.state import Asset, ProjectState
from dq_assets.config import Config
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.problems import Problem

_LISTED = 10
_REMEDY = "Declare a feed for it, move it to a feed's path, or remove it."


class InboxCheck(Check[ProjectState]):
    name = "inbox"
    description = "Every file in the inboxes matches the `path` of a feed."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Config) and bool(asset.intakes)

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        if not state.unclaimed:
            return CheckResult(summary="No file is unclaimed.")
        items = [
            f"- {escape(file.file)}. To leave it there, {dismiss_link('dismiss it', file, link)}."
            for file in state.unclaimed[:_LISTED]
        ]
        if more := len(state.unclaimed) - len(items):
            items.append(f"- And {more:,} more.")
        headline = f"No feed claims {'this file' if len(items) == 1 else 'these files'}."
        text = "\n".join([f"{headline} {_REMEDY}\n", *items])
        alerts = [Finding("error", "", _alert(delivery)) for delivery in state.unclaimed]
        return CheckResult([Finding("error", text), *alerts])


def _alert(delivery: Delivery) -> Problem:
    """Each file has its own, so that it is alerted when it comes."""
    cause, headline = delivery.digest[:16], "no feed claims a file"
    return Problem("delivery", cause, UNCLAIMED, None, "error", headline, delivery.file, _REMEDY)
