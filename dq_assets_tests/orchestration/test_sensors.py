"""What the sensors start, and what they tell Dagster."""

import threading
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets.monitor.due import claim_due
from dq_assets_tests.support.lab import after, label
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow


def launches_within(lab, minutes, step):
    """The minutes at which the element is started, if every start fails."""
    started = []
    for tick in range(int(minutes / step)):
        now = (after(1) + timedelta(minutes=tick * step)).isoformat()
        if claim_due(lab.project(now), busy=()).syncs:
            started.append(tick * step)
            lab.fail("ids", now)
    return started


def test_a_transient_failure_backs_off(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.save(sources={"shop": "postgresql://127.0.0.1:1/shop"})
    assert launches_within(lab, 26, 0.5) == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 25.5]


def test_a_permanent_failure_is_tried_again_slowly_and_at_once_after_an_edit(lab):
    lab.declare("anchors", "ids", query="SELECT nothing")
    assert launches_within(lab, 120, 5) == [0, 15, 45, 105]
    lab.declare("anchors", "ids", query="SELECT 1")
    assert claim_due(lab.project("2026-04-28T02:01"), busy=()).syncs


@pytest.mark.parametrize("limit", [1, 2])
def test_max_concurrent_holds_across_runs(lab, limit):
    lab.save(sources={"shop": {"url": lab.db.url, "max_concurrent": limit}})
    for number in range(6):
        lab.declare("anchors", f"a{number}", query="SELECT 1")
    reading, peaks = set(), []

    def slowly(name, _):
        reading.add(name)
        time.sleep(0.2)
        peaks.append(len(reading))
        reading.remove(name)

    runs = [
        threading.Thread(target=lab.sync, args=(glob, 0), kwargs={"on_rows": slowly})
        for glob in ("a[0-2]", "a[3-5]")
    ]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert (len(peaks), max(peaks)) == (6, limit)


@pytest.fixture
def sensors(lab):
    lab.items()
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.sync("*", Y - 2)
    with dg.instance_for_test() as instance:
        yield Sensors(build_definitions(lab.folder), instance)


def test_the_sensors_are_on_by_default(sensors):
    assert {s.default_status for s in sensors.defs.sensors} == {dg.DefaultSensorStatus.RUNNING}


def test_a_run_is_asked_for_once_and_its_orphan_blocks_nothing(lab, sensors):
    [request] = sensors.tick("dq_catch_up").run_requests
    assert (request.partition_key, len(request.asset_selection)) == (label(Y), 2)
    run = sensors.instance.add_run(
        dg.DagsterRun(
            "dq_sync_daily",
            status=dg.DagsterRunStatus.STARTED,
            asset_selection=set(request.asset_selection),
        )
    )
    journal = lab.project().journal
    journal.attempts.replace({})
    journal.heartbeats.put({run.run_id: datetime.now(UTC)})
    assert sensors.tick("dq_catch_up").run_requests == []
    journal.heartbeats.put({run.run_id: datetime.now(UTC) - timedelta(minutes=1)})
    assert len(sensors.tick("dq_catch_up").run_requests) == 1
    assert sensors.instance.get_run_by_id(run.run_id).is_failure


def test_command_line_work_appears_once_and_an_idle_project_adds_no_events(lab, sensors):
    [late] = [e for e in sensors.events("sku") if getattr(e, "check_name", "") == "lag"]
    assert (late.passed, late.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert late.metadata["lag_seconds"].value >= 86400
    lab.dq("sync")
    lab.dq("diff")
    lab.project().references()
    reported = [getattr(e, "check_name", None) or e.partition for e in sensors.events("sku")]
    assert reported == [label(Y - 1), label(Y), "schema", "lag", "cross_check", "references"]
    assert sensors.events() == []
    assert [run.success for run in sensors.tick_and_run("dq_catch_up")] == [True]  # for `volume`
    assert sensors.tick("dq_catch_up").run_requests == []


def test_what_a_run_reported_is_not_reported_again(lab, sensors):
    sensors.events("sku")
    [request] = sensors.tick("dq_catch_up").run_requests
    assert sensors.run(request).success
    assert [event.check_name for event in sensors.events("sku")] == ["lag"]
    [audit] = sensors.tick("dq_catch_up").run_requests
    assert sensors.run(audit).success
    assert [event.check_name for event in sensors.events("sku")] == ["references"]


def test_a_typo_in_the_file_is_alerted_and_lag_is_still_watched(lab, webhook, sensors):
    good = (lab.folder / "dq.yaml").read_text()
    (lab.folder / "dq.yaml").write_text(good.replace("changed_at", "chnaged_at"))
    sensors.tick("dq_watch")
    assert sorted(webhook.titles) == ["dq.yaml: not working", "things, sku: behind schedule"]
    assert "Did you mean 'changed_at'?" in webhook.alerts[-1]["message"]
    assert "chnaged_at" in sensors.tick("dq_catch_up").skip_message
    (lab.folder / "dq.yaml").write_text(good)
    sensors.tick("dq_watch")
    assert webhook.titles[2:] == ["dq.yaml: recovered"]
