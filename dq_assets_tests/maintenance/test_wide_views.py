import importlib
import sys

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets.monitor.due import claim_due
from dq_assets_tests.support.lab import label
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.runs import Sensors, materializations, materialize

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


@pytest.fixture(autouse=True)
def shop(lab):
    lab.items(2)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.link("SELECT id, id + 1 AS next_id FROM items WHERE id = 1", "N:1")
    lab.link("SELECT id, 1 AS tag FROM items", "M:N", "tags")
    lab.sync("*", Y - 2)


def wide(lab):
    frame = lab.project().sql("SELECT * FROM things__wide")
    return list(frame), lab.table("things__wide")


def test_a_wide_view_has_the_attributes_and_the_to_one_links(lab):
    assert wide(lab) == (["id", "sku", "next_id"], [(1, "S1", 2), (2, "S2", None)])


def test_it_follows_a_changed_definition_in_the_same_commit(lab):
    lab.attribute("SELECT id, length(sku) AS next_id FROM items", "sku")
    next(run := lab.project(Y).iter_sync("sku"))
    run.close()
    assert wide(lab) == (["id", "next_id", "link"], [(1, 2, 2), (2, 2, None)])


def test_it_comes_back_if_it_is_dropped(lab):
    lab.sql("DROP VIEW things__wide", write=True)
    lab.sync("sku", Y - 2)
    assert len(lab.table("things__wide")) == 2


def test_a_view_that_cannot_be_made_is_alerted_and_stops_nothing_else(lab, webhook):
    lab.sql("CREATE TABLE more__wide (n INT)", write=True)
    lab.declare("anchors", "more", query="SELECT id FROM items")
    lab.attribute("SELECT id, length(sku) AS size FROM items", "sku")
    lab.save(publish="copy.duckdb")
    result = lab.dq("sync")
    assert (result.exit_code, wide(lab)[0]) == (3, ["id", "size", "next_id"])
    assert (lab.folder / "copy.duckdb").exists()
    with dg.instance_for_test() as instance:
        [lag] = Sensors(build_definitions(lab.folder), instance).events("more__wide")
    assert (lag.passed, "cannot create the view" in lag.description) == (False, True)
    assert not materialize(lab, ["more__wide"], Y).success
    lab.sql("DROP TABLE more__wide", write=True)
    list(lab.project().audit())
    lab.project().notify()
    about_it = [title for title in webhook.titles if title.startswith("more__wide")]
    assert about_it == ["more__wide: not working", "more__wide: recovered"]


def test_an_element_whose_table_was_dropped_is_not_ok_and_is_due(lab):
    lab.sync("*", Y)
    lab.sql("DROP TABLE tags", write=True)
    assert lab.status("tags", Y).state == "changed"
    assert [element.name for element in claim_due(lab.project(Y), ()).syncs] == ["tags"]
    lab.sync("tags", Y)
    assert (lab.status("tags", Y).state, len(lab.table("tags"))) == ("ok", 2)


def test_an_element_that_is_dropped_and_declared_again_starts_anew(lab):
    links = lab.config["links"]
    lab.db.run("ALTER TABLE items RENAME TO goods")
    lab.fail("tags", Y)
    lab.save(links={})
    lab.dq("drop", "tags")
    lab.save(links=links)
    status = lab.status("tags", Y)
    assert (status.state, status.lag.total_seconds()) == ("new", 0)


def test_a_removed_element_keeps_its_table_until_it_is_dropped(lab):
    assert lab.dq("drop", "sku").exit_code == 2
    lab.save(attributes={})
    lab.sync("*", Y)
    assert (wide(lab)[0], len(lab.table("sku"))) == (["id", "next_id"], 2)
    assert "left over  sku" in lab.dq("check").stdout
    assert lab.dq("drop", "sku").stdout == "Dropped sku.\n"
    assert "left over" not in lab.dq("check").stdout
    assert lab.sql("SELECT count(*) FROM _dq.ledger WHERE element = 'sku'") == [(0,)]


def test_its_asset_is_materialized_again_only_when_all_its_elements_are_at_lag_zero(lab):
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        sensors.tick("dq_watch")
        lab.project().sync("things", "link")
        assert [event.check_name for event in sensors.events("things__wide")] == ["lag"]
        waiting = materialize(lab, ["things__wide"], Y)
        failure = waiting.failure_data_for_node("prove_wide_views").user_failure_data
        assert failure.description.startswith("things__wide waits for sku.")
        lab.project().sync("sku")
        event, lag = sensors.events("things__wide")
        assert (event.metadata["done_through"].value, lag.passed) == (label(Y), True)
        assert sensors.events("things__wide") == []


def test_an_eager_asset_downstream_is_asked_for_once_the_view_is_current(lab):
    @dg.asset(deps=["things__wide"], automation_condition=dg.AutomationCondition.eager())
    def report(): ...

    defs = dg.Definitions.merge(build_definitions(lab.folder), dg.Definitions([report]))
    with dg.instance_for_test() as instance:
        sensors = Sensors(defs, instance)
        sensors.tick("dq_watch")
        before = dg.evaluate_automation_conditions(defs, instance)
        lab.project().sync()
        sensors.tick("dq_watch")
        after = dg.evaluate_automation_conditions(defs, instance, cursor=before.cursor)
    assert (before.total_requested, after.get_num_requested(report.key)) == (0, 1)


def test_a_downstream_asset_in_a_backfills_own_run_is_run(lab):
    days = dg.DailyPartitionsDefinition(start_date=label(Y - 2))

    @dg.asset(deps=["sku"], partitions_def=days, backfill_policy=dg.BackfillPolicy.single_run())
    def report() -> None: ...

    result = materialize(lab, ["sku", "report"], Y - 1, Y, extra=dg.Definitions([report]))
    assert len(materializations(result, "report")) == 2


HOST = """
import dagster as dg
from dq_assets import WarehouseResource

@dg.asset(deps=[["shop", "things__wide"]])
def report(shop_dq_warehouse: WarehouseResource, greeting: dg.ResourceParam[str]) -> str:
    with shop_dq_warehouse.get_connection() as connection:
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM things__wide")
            return f"{greeting} {cursor.fetchone()[0]}"
"""


def test_a_component_mounts_the_project_beside_a_hosts_own_definitions(lab, monkeypatch):
    (folder := lab.folder / "host_defs" / "shop").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder.parent / "own.py").write_text(HOST)
    (folder / "defs.yaml").write_text(
        "type: dq_assets.DqAssetsComponent\nattributes:\n  {project: ../.., key_prefix: shop}\n"
    )
    monkeypatch.syspath_prepend(lab.folder)
    for name in [name for name in sys.modules if name.startswith("host_defs")]:
        del sys.modules[name]  # which the test's other run has imported from its own folder
    mounted = dg.ComponentTree.from_module(
        importlib.import_module("host_defs"), lab.folder
    ).build_defs()
    host = dg.Definitions(resources={"greeting": "rows:"}, executor=dg.multiprocess_executor)
    defs = dg.Definitions.merge(mounted, host)
    dg.Definitions.validate_loadable(defs)
    result = defs.resolve_implicit_global_asset_job_def().execute_in_process(partition_key=label(Y))
    assert result.output_for_node("report") == "rows: 2"
    assert "shop_dq_catch_up" in [sensor.name for sensor in defs.sensors]
