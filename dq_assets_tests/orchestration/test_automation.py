"""Assets that Dagster's automation runs after ours, whose events are dated as of their data."""

from datetime import UTC, datetime

import dagster as dg
import pytest
import time_machine

from dq_assets import build_definitions, on_cron
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow


def test_a_scheduled_asset_runs_when_its_tick_and_our_event_fall_in_one_evaluation(lab):
    def downstream(name, condition, dep):
        return dg.asset(name=name, deps=[dep], automation_condition=condition)(lambda: None)

    def requested(at, sync=False):
        nonlocal cursor
        clock.move_to(datetime.fromisoformat(f"2026-05-{at}+00:00"))
        if sync:
            lab.project().sync()
        sensors.tick("dq_watch")
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = result.cursor
        return {asset.key.path[0] for asset in assets if result.get_num_requested(asset.key)}

    assets = [
        downstream("at_midnight", dg.AutomationCondition.on_cron("0 0 * * *"), "things__wide"),
        downstream("of_the_view", on_cron("5 0 * * *"), "things__wide"),
        downstream("of_the_element", on_cron("5 0 * * *"), "sku"),
    ]
    lab.items()
    start, cursor = datetime(2026, 5, 4, 9, tzinfo=UTC), None
    with time_machine.travel(start) as clock, dg.instance_for_test() as instance:
        lab.project().sync()
        defs = dg.Definitions.merge(build_definitions(lab.folder), dg.Definitions(assets))
        sensors, everything = Sensors(defs, instance), {asset.key.path[0] for asset in assets}
        assert requested("04T23:59") == set()
        assert requested("05T00:06", sync=True) == everything
        assert requested("05T00:07") == set()
        assert requested("06T00:06") == set()  # the tick alone, while the sync is late
        assert requested("06T00:09", sync=True) == everything
