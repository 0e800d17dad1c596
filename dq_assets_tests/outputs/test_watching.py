"""An output in Dagster, in alerts and in `dq forget`."""

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets.errors import ConfigError
from dq_assets.outputs.dlt.sink import OutputSink
from dq_assets_tests.support.destinations import Far
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

PERSON = "zq7xk9w"


@pytest.fixture
def far(lab):
    lab.db.run(f"CREATE TABLE t AS SELECT 1 AS id, '{PERSON}' AS s UNION SELECT 2, 'b'")
    lab.declare_table("t", columns="*", history=True, owner="catalog")
    return Far(lab, "duckdb", tables=["t__*"])


def unplug(lab):
    (lab.folder / "far").rename(lab.folder / "away")
    return lambda: (lab.folder / "away").rename(lab.folder / "far")


def test_each_table_is_an_asset_whose_check_shows_an_outage(lab, far):
    lab.project().sync()
    defs, key = build_definitions(lab.folder), dg.AssetKey(["far", "t__wide"])
    assert defs.resolve_asset_graph().get(key).parent_keys == {dg.AssetKey("t__wide")}
    assert defs.resolve_asset_graph().get(key).metadata["dagster/storage_kind"] == "duckdb"
    job = defs.resolve_implicit_global_asset_job_def()
    with dg.instance_for_test() as instance:
        sensors = Sensors(defs, instance)
        event, check = sensors.events(key.path)
        assert event.metadata["dagster/row_count"].value == 2
        assert (check.check_name, check.passed) == ("proven", True)

        # Materializing it asks the destination, though nothing has changed here.
        far.run("UPDATE mart.t__wide SET s = 'edited'")
        run = job.execute_in_process(instance=instance, asset_selection=[key])
        [check] = run.get_asset_check_evaluations()
        assert (check.passed, check.severity.value) == (False, "WARN")
        assert far.table("t__wide") == lab.table("t__wide")

        unplug(lab)
        run = job.execute_in_process(instance=instance, asset_selection=[key], raise_on_error=False)
        [check] = run.get_asset_check_evaluations()
        assert not run.success
        assert "reach the output far: IO Error: Cannot open file" in check.description


def test_an_outage_is_alerted_once_and_an_edit_goes_to_the_owner(lab, far, webhook):
    lab.save(alerts={"default": [webhook.url()], "catalog": [webhook.url("catalog")]})
    lab.sync("*", 0)
    plug_in = unplug(lab)
    synced = lab.dq("sync", day=1)
    assert (synced.exit_code, "The output far is behind" in synced.stderr) == (0, True)
    lab.project(1).notify()
    assert webhook.titles == ["output far: not working"]

    plug_in()
    far.run("DELETE FROM mart.t__wide WHERE id = 2")
    assert lab.project(1).claim_due(()).audit
    list(lab.project(1).audit())
    lab.project(1).notify()
    paths = dict(zip(webhook.titles, (alert["path"] for alert in webhook.alerts), strict=True))
    assert paths == {
        "output far: not working": "/hook",
        "output far: recovered": "/hook",
        "far/t__wide: its table differed from the warehouse, and was replaced": "/catalog",
    }


def test_forget_reaches_it_or_says_that_it_has_not(lab, far):
    def has_person(table):
        return bool(far.rows(f"SELECT 1 FROM mart.{table} WHERE s = '{PERSON}'"))

    lab.sync("*", 0)
    lab.db.run("DELETE FROM t WHERE id = 1")
    plug_in = unplug(lab)
    done = lab.dq("forget", "t", 1, day=0)
    assert (done.exit_code, "the output far, for now" in done.stdout) == (3, True), done.output
    plug_in()
    assert has_person("t__history")
    lab.sync("*", 0)
    assert (has_person("t__wide"), has_person("t__history")) == (False, False)
    assert lab.dq("forget", "t", 1, day=0).exit_code == 0


@pytest.mark.parametrize("edit", [{"tables": ["t__wide"]}, {"dataset": "other"}, None])
def test_an_erasure_names_the_tables_that_an_output_no_longer_gets(lab, far, edit):
    lab.sync("*", 0)
    lab.db.run("DELETE FROM t WHERE id = 1")
    lab.declare_table("t", columns="*", history=True, ignore=["s"])
    lab.save(outputs={"far": lab.config["outputs"]["far"] | edit} if edit else {})
    for erasure in [("forget", "t", 1), ("drop", "t__s", "--history")]:
        done = lab.dq(*erasure, day=0)
        assert (done.exit_code, "dq drop far/mart.t__history" in done.stdout) == (3, True)
    has_digests = (lab.folder / ".dq/outputs/far/t__history.digests").exists()
    assert has_digests == (edit == {"dataset": "other"})  # which are those of the new table
    assert lab.dq("drop", "far/other.*", day=0).exit_code == 2
    assert lab.dq("drop", "far/*", day=0).exit_code == 0
    assert lab.dq("forget", "t", 1, day=0).exit_code == 0


def test_a_sync_that_finds_the_output_claimed_is_delivered_by_the_holder(lab, far, monkeypatch):
    update = OutputSink.update

    def sync_meanwhile(sink, offer):
        monkeypatch.setattr(OutputSink, "update", update)
        is_current = update(sink, offer)
        lab.db.run("UPDATE t SET s = 'later'")
        with lab.spawn("sync", day=1) as other:
            assert other.wait() == 0
        return is_current

    monkeypatch.setattr(OutputSink, "update", sync_meanwhile)
    lab.sync("*", 0)
    assert far.rows("SELECT DISTINCT s FROM mart.t__wide") == [("later",)]


def test_check_names_a_glob_that_no_followed_table_matches(lab, far):
    lab.config["sources"]["shop"] = {"url": lab.db.url, "follow": ["*"]}
    lab.config["outputs"]["far"]["tables"] = ["t__*", "ordrs*"]
    lab.save()
    done = lab.dq("check")
    assert done.exit_code == 0
    assert done.stderr == "'ordrs*' in the tables of the output far matches no table yet.\n"


@pytest.mark.parametrize(
    ("name", "tables", "message"),
    [
        ("shop", "*", "a source or another output has this name"),
        ("lake", "*", "lake"),
        ("far", "t_wide", "matches no table.*\nDid you mean 't__wide'"),
    ],
)
def test_a_taken_name_or_a_glob_that_matches_nothing_is_a_mistake(lab, name, tables, message):
    lab.declare_table("t")
    lab.declare("outputs", name, destination="duckdb", dataset="mart", tables=tables)
    with pytest.raises(ConfigError, match=message):
        lab.project()
