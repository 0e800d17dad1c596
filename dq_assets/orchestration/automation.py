"""An automation condition for assets that are downstream of dq's assets."""

from typing import Any, cast

import dagster as dg


def on_cron(cron_schedule: str, cron_timezone: str = "UTC") -> dg.AutomationCondition[dg.AssetKey]:
    """Schedule an asset of yours that depends on dq's assets.

    Use this in place of Dagster's `AutomationCondition.on_cron`, which can skip a run. dq dates
    each materialization at the end of the period that it loaded. If one evaluation sees both that
    materialization and a later cron tick, Dagster's condition takes the materialization for an old
    one. This condition counts it as coming after the tick.

    Args:
        cron_schedule: When the asset should run, such as `30 0 * * *`.
        cron_timezone: The time zone of that schedule.

    Returns:
        A condition that requests the asset after each tick, once all its dependencies are updated.

    Example:
        >>> import dagster as dg
        >>> from dq_assets import on_cron
        >>> @dg.asset(deps=["items__wide"], automation_condition=on_cron("30 0 * * *"))
        ... def catalogue(): ...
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
