"""A followed database in a deployment, where nobody reloads the definitions."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import time_machine

from dq_assets import build_definitions
from dq_assets.orchestration import reconcile
from dq_assets_tests.support.following import follow_shop, source, wide
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.screen import Screen

pytestmark = pytest.mark.slow


def parents(defs):
    nodes = defs.resolve_asset_graph().asset_nodes
    return {node.key.path[-1]: sorted(key.path[-1] for key in node.parent_keys) for node in nodes}


def test_definitions_load_with_the_source_down_and_have_foreign_keys_as_lineage(lab):
    lab.db.run(
        "CREATE TABLE teams (id INTEGER PRIMARY KEY, lead INTEGER REFERENCES staff (id))",
        "CREATE TABLE staff (id INTEGER PRIMARY KEY, team INTEGER REFERENCES teams (id), "
        "boss INTEGER REFERENCES staff (id))",
    )
    lab.save(sources={"shop": {"url": lab.db.url, "follow": ["*"]}})
    away = lab.db.path.rename(lab.folder / "away")
    assert parents(build_definitions(lab.folder)) == {"dq_project": []}

    away.rename(lab.db.path)
    lab.project().sync()
    lab.db.path.unlink()
    assert parents(build_definitions(lab.folder)) == {
        "dq_project": [],
        "staff": [],
        "teams": [],
        "staff__wide": ["staff", "teams"],
        "teams__wide": ["staff", "teams"],
    }


def test_a_new_table_is_copied_and_a_dropped_one_is_never_late_without_a_reload(lab):
    def next_day():
        """Lets the daemon work, and returns the jobs that it ran."""
        clock.shift(timedelta(days=1))
        runs = [run for _ in range(3) for run in sensors.tick_and_run("dq_catch_up")]
        assert all(run.success for run in runs)
        sensors.tick("dq_probe")
        sensors.tick("dq_watch")
        return {run.dagster_run.job_name for run in runs} - {"dq_audit"}

    follow_shop(lab)
    with (
        time_machine.travel(datetime(2026, 5, 4, 9, tzinfo=UTC)) as clock,
        dg.instance_for_test() as instance,
    ):
        screen = Screen(sensors := Sensors(build_definitions(lab.folder), instance))
        assert next_day() == {"dq_sync_daily"}
        lab.db.run("CREATE TABLE refunds (id INTEGER PRIMARY KEY)", "DROP TABLE regions")
        for day in (1, 2):
            lab.db.run(f"INSERT INTO refunds VALUES ({day})")
            assert next_day() == {"dq_sync_daily", "dq_follow"}
            assert wide(lab, "refunds", "id") == source(lab, "refunds", "id")
        assert {screen.freshness(name) for name in ("regions", "regions__wide")} == {"PASS"}
        assert screen.check("regions", "lag") in ("SKIPPED", "NOT_EVALUATED")
        assert screen.check("dq_project", "config") == "SUCCEEDED"
        assert "refunds" in screen.evaluation("dq_project", "config").description
        assert sensors.events() == []

        # A run loads the definitions anew, though its assets were selected from the old ones.
        screen = Screen(sensors := Sensors(build_definitions(lab.folder), instance))
        selected = [dg.AssetKey("regions")]
        tags = {"dagster/partition": "2026-05-06"}
        request = dg.RunRequest(job_name="dq_sync_daily", asset_selection=selected, tags=tags)
        assert sensors.run(request).success
        everything = sensors.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=instance, partition_key="2026-05-06"
        )
        events = [event.materialization for event in everything.get_asset_materialization_events()]
        outcomes = {event.asset_key.path[0]: event.metadata.get("outcome") for event in events}
        assert "orders__wide" in outcomes
        assert {outcomes[n].value for n in ("regions", "regions__wide")} == {"no_longer_followed"}
        sensors.tick("dq_watch")
        assert screen.node("regions").freshness_policy is None
        assert screen.freshness("refunds__wide") == "PASS"
        assert screen.evaluation("dq_project", "config").description == "`dq.yaml` loads."


def test_a_failed_check_shows_while_the_sensor_is_behind_with_the_rest(lab, monkeypatch):
    monkeypatch.setattr(reconcile, "EVENTS_PER_TICK", 1)
    follow_shop(lab)
    lab.project().sync()
    with dg.instance_for_test() as instance:
        first, status, _, *others = Sensors(build_definitions(lab.folder), instance).events()
    assert (first.asset_key.path, status.check_name) == (["dq_project"], "status")
    assert [(e.asset_key.path, e.check_name, e.passed) for e in others] == [
        (["customers"], "drift", False),  # the notice that its password is not copied
    ]
