"""An automation condition for assets that are downstream of ours."""

from typing import Any, cast

import dagster as dg


def on_cron(cron_schedule: str, cron_timezone: str = "UTC") -> dg.AutomationCondition[dg.AssetKey]:
    """Like Dagster's `AutomationCondition.on_cron`, for an asset that depends on ours.

    Our materializations are dated as of their data. When one evaluation sees both a cron tick and
    such an event, Dagster's condition takes the event for older than the tick, and skips that run.
    This one counts the event as coming after the tick.

    Args:
        cron_schedule: When the asset should run, such as `30 0 * * *`.
        cron_timezone: The zone of that schedule.

    Example:
        @dg.asset(deps=["orders__wide"], automation_condition=dq_assets.on_cron("30 0 * * *"))
        def revenue(): ...
    """
    condition: Any = dg.AutomationCondition  # its operators' type hints refuse their own use
    tick, updated = (
        condition.cron_tick_passed(cron_schedule, cron_timezone),
        condition.newly_updated(),
    )
    are_updated = condition.all_deps_match(
        updated.since(tick & ~updated) | condition.will_be_requested()
    )
    is_owed = condition.in_latest_time_window() & tick.since_last_handled()
    label = f"on_cron({cron_schedule}, {cron_timezone})"
    return cast(dg.AutomationCondition[dg.AssetKey], (is_owed & are_updated).with_label(label))
