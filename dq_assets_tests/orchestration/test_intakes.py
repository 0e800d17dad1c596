import json

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets_tests.support.feeds import FIX, order
from dq_assets_tests.support.lab import label
from dq_assets_tests.support.manifests import declare_parts, part
from dq_assets_tests.support.runs import YESTERDAY, Sensors, materializations, materialize

pytestmark = pytest.mark.slow

TODAY = YESTERDAY + 1


@pytest.fixture
def sensors(lab):
    lab.feed(expect_by="00:00")
    lab.declare("anchors", "nums", source="warehouse", query="SELECT num FROM orders")
    declare_parts(lab)
    with dg.instance_for_test() as instance:
        yield Sensors(build_definitions(lab.folder), instance)


def test_an_element_has_its_feed_in_its_lineage(sensors):
    [nums] = [s for s in sensors.defs.resolve_all_asset_specs() if s.key == dg.AssetKey("nums")]
    assert [dep.asset_key for dep in nums.deps] == [dg.AssetKey("orders")]


def test_the_sensor_takes_a_new_file_into_todays_partition(lab, sensors):
    lab.drop("a.jsonl", [order(1), order(2), order(3), order(4, -1)])
    [request] = sensors.tick("dq_inbox").run_requests
    result = sensors.run(request)
    [day] = materializations(result, "orders")
    assert (day.partition, day.metadata["valid_share"].value) == (label(TODAY), 0.75)
    checks = {check.check_name: check for check in result.get_asset_check_evaluations()}
    assert (checks["schema"].passed, checks["lag"].passed) == (False, True)
    assert "minimum" in checks["schema"].metadata["failing_samples"].records[0].data["errors"]
    assert sensors.tick("dq_inbox").run_requests == []
    assert sensors.events("orders") == []


def test_the_sensor_makes_a_dead_letter_of_a_stray_file(lab, sensors):
    lab.drop("a.csv", "who,what", folder="strays")
    assert sensors.run(*sensors.tick("dq_inbox").run_requests).success
    assert lab.sql("SELECT reason FROM dead_letters") == [("no_schema",)]


def test_replay_is_a_job_and_its_work_appears_on_the_feed(lab, sensors):
    lab.drop("a.jsonl", [order(1, "$1")])
    lab.dq("ingest")
    assert [getattr(e, "passed", None) for e in sensors.events("orders")] == [None, False, True]
    (lab.folder / "fix.py").write_text(FIX)
    config = {"ops": {"replay": {"config": {"names": ["orders"], "fix": "fix.py:mend"}}}}
    assert sensors.run(dg.RunRequest(job_name="dq_replay", run_config=config)).success
    day, check = sensors.events("orders")
    assert (day.metadata["open_dead_letters"].value, check.passed, lab.records()) == (
        0,
        True,
        [(1, 1)],
    )


def test_each_manifest_is_a_run_of_its_own_in_order_of_arrival(lab, sensors):
    for name, record in [("c", part("a")), ("b", part("x", "ghost")), ("a", part("b", "a"))]:
        lab.drop(f"{name}.json", json.dumps({"MasterData": [record]}), "wells")
    runs = [sensors.run(*sensors.tick("dq_inbox").run_requests) for _ in range(3)]
    assert [run.success for run in runs] == [True, False, True]
    assert sensors.tick("dq_inbox").run_requests == []


@pytest.mark.parametrize("name", ["bolt", 5])
def test_nothing_downstream_runs_after_a_rejection(lab, name, capfd):
    declare_parts(lab)
    lab.drop("a.json", json.dumps({"MasterData": [part("a", name=name), part("b", "a")]}), "wells")
    ran = []

    @dg.asset(deps=["wells"])
    def report():
        ran.append(True)

    result = materialize(lab, ["wells", "report"], TODAY, extra=dg.Definitions([report]))
    assert (result.success, ran) == ((True, [True]) if name == "bolt" else (False, []))
    if name == 5:
        metadata = result.failure_data_for_node("ingest_wells").user_failure_data.metadata
        assert (metadata["invalid_ids"].value, materializations(result, "wells")) == (
            ["a", "b"],
            [],
        )
        assert 'a: name: 5 is not of type "string" (type)' in capfd.readouterr().err
