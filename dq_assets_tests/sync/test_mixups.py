"""A project that meets the wrong source, the wrong warehouse, the wrong time or the wrong disk."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from dq_assets import DqError, Failed, WarehouseResource, build_definitions
from dq_assets.checks.cross_check import SourceCrossCheck
from dq_assets.monitor.due import claim_due
from dq_assets.runtime import context as site
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.runs import YESTERDAY, Sensors, materialize
from dq_assets_tests.support.servers import PASSWORD, Postgres, eventually

pytestmark = pytest.mark.slow


def staging_of(lab):
    """Another database of the source's kind, with other rows."""
    (folder := lab.folder / "staging").mkdir()
    staging = Lab(folder, type(lab.db)(getattr(lab.db, "server", folder)))
    staging.items(2)
    return staging.db


def name_of(database):
    return getattr(database, "name", None) or str(database.path)


@pytest.mark.on("all")
@pytest.mark.parametrize("command", ["sync", "resync"])
def test_another_database_fails_until_it_is_accepted(lab, command):
    lab.items(3)
    lab.sync("sku", 0)
    lab.save(sources={"shop": (staging := staging_of(lab)).url})
    assert lab.status("sku", 0).state == "changed"
    assert (lab.dq("check", "sku").exit_code, lab.dq("diff", "sku").exit_code) == (2, 3)
    for day in (0, 0, 3):
        failure = lab.fail("sku", day)
        assert failure.kind == "permanent"
        assert name_of(lab.db) in failure.cause
        assert name_of(staging) in failure.cause
    refused = lab.dq(command, "sku", "--verify" if command == "sync" else "--force", day=3)
    assert (refused.exit_code, "--accept-source" in refused.stderr) == (3, True)
    assert (len(lab.table("sku")), lab.status("sku", 3).state) == (3, "failing")
    assert lab.dq(command, "sku", "--accept-source", day=3).exit_code == 0
    assert (len(lab.table("sku")), lab.status("sku", 3).state) == (2, "ok")
    assert lab.sync("sku", 4)[0].resync is None


def test_no_run_or_call_accepts_another_database_unless_it_says_so(lab, webhook):
    lab.items(3, cross_check="1s")
    lab.sync("sku", YESTERDAY)
    lab.save(sources={"shop": staging_of(lab).url})
    lab.project().notify()
    assert any("was read from" in title for title in webhook.titles)
    assert not materialize(lab, ["sku"], YESTERDAY).success
    assert not materialize(lab, ["sku"], YESTERDAY, config={"resync": True}).success
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        assert not sensors.launch("dq_resync", names=["sku"], force=True).success
    list(lab.project().audit())
    lab.project().sync("sku", verify=True)
    lab.project().resync("sku")
    assert len(lab.table("sku")) == 3
    assert materialize(lab, ["sku"], YESTERDAY, config={"accept_source": True}).success
    assert len(lab.table("sku")) == 2


def test_two_sources_that_have_both_changed_are_accepted_one_at_a_time(lab):
    lab.items(3)
    lab.save(sources={"shop": lab.db.url, "other": lab.db.url}, defaults={"source": "shop"})
    lab.declare("anchors", "ids", source="other", query="SELECT id FROM items")
    lab.sync("*", 0)
    lab.save(sources=dict.fromkeys(["shop", "other"], staging_of(lab).url))
    refused = lab.dq("sync", "--accept-source", day=0)
    assert (refused.exit_code, "several sources" in refused.stderr) == (2, True)
    assert lab.dq("sync", "ids", "--accept-source", day=0).exit_code == 0
    assert (len(lab.table("ids")), len(lab.table("sku"))) == (2, 3)


@pytest.mark.on("postgres")
def test_new_credentials_and_other_ways_to_the_same_server_are_no_change(lab, postgres, request):
    lab.items()
    lab.sync("sku", 0)
    role = f"new_{lab.db.name}"
    lab.db.run(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
    request.addfinalizer((standby := Postgres(primary=postgres)).remove)
    standby.start()
    for day, (old, new) in enumerate(
        [("//dq:", f"//{role}:"), ("127.0.0.1", "localhost"), (postgres.port, standby.port)], 1
    ):
        lab.save(sources={"shop": lab.db.url.replace(str(old), str(new))})
        lab.db.run("SELECT pg_current_xact_id()")
        eventually(lambda day=day: lab.dq("sync", "sku", day=day).exit_code == 0, 10)
        assert lab.status("sku", day).state == "ok"
    assert lab.sql("SELECT resync FROM _dq.history WHERE resync <> 'first load'") == []


@pytest.mark.on("postgres")
def test_another_server_at_the_same_address_is_a_change(lab, request):
    """As when a tunnel on a local port now leads to staging."""
    first, second = Postgres(), Postgres()
    second.port = first.port
    for server in (first, second):
        request.addfinalizer(server.remove)
    lab.db = type(lab.db)(first.start(), "postgres")
    lab.save(sources={"shop": lab.db.url})
    lab.items(3)
    lab.sync("sku", 0)
    first.stop()
    second.start()
    lab.items(2)
    assert "another server at that address" in lab.fail("sku", 1).cause


@pytest.mark.on("postgres")
def test_a_clone_of_the_servers_disk_is_a_change(lab, postgres, request):
    lab.items()
    lab.sync("sku", 0)
    request.addfinalizer((clone := Postgres(primary=postgres)).remove)
    (clone.data / "standby.signal").unlink()
    lab.save(sources={"shop": type(lab.db)(clone.start(), lab.db.name).url})
    assert f":{clone.port}/" in lab.fail("sku", 1).cause


@pytest.mark.on("postgres")
@pytest.mark.parametrize("has_own_table", [True, False])
def test_another_user_is_a_change_only_if_it_finds_other_tables(lab, has_own_table):
    lab.items()
    lab.sync("sku", 0)
    role = f"stg_{lab.db.name}"
    lab.db.run(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{PASSWORD}'; CREATE SCHEMA {role}")
    lab.save(sources={"shop": lab.db.url.replace("//dq:", f"//{role}:")})
    if has_own_table:
        lab.db.run(f"CREATE TABLE {role}.items AS TABLE items")
        cause = lab.fail("sku", 1).cause
        assert ("(public.items)" in cause, f"({role}.items)" in cause) == (True, True)
    else:
        assert lab.sync("sku", 1)[0].resync is None


def test_a_moved_project_folder_is_no_change(lab, tmp_path_factory):
    lab.items()
    lab.save(sources={"shop": "sqlite:///shop.sqlite"})
    lab.sync("sku", 0)
    lab.folder = shutil.copytree(lab.folder, tmp_path_factory.mktemp("moved") / "deeper")
    assert lab.status("sku", 0).state == "ok"
    assert lab.sync("sku", 1)[0].resync is None


@pytest.mark.both_warehouses
def test_another_environments_warehouse_is_refused_until_it_is_relabelled(lab):
    lab.items()
    lab.feed()
    lab.sync("sku", 0)
    lab.drop("a.jsonl", [{"num": 1, "price": 1}])
    lab.db.run("DELETE FROM items WHERE id = 1")
    lab.save(environment="dev")
    notes = lab.sql("SELECT * FROM _dq.notes ORDER BY 1, 2") if lab.warehouse else None
    for command in ("sync", "resync", "ingest", "check", "status", "diff"):
        result = lab.dq(command, day=1)
        assert result.exit_code in (2, 3), command
        assert "environment production, and this project to dev" in result.stderr
        assert "`dq relabel production`" in result.stderr
    resource = WarehouseResource(database="", project=str(lab.folder))
    with pytest.raises(DqError, match="environment production"), resource.get_connection():
        pass
    assert (len(lab.table("sku")), lab.columns("orders")) == (3, [])
    assert notes is None or notes == lab.sql("SELECT * FROM _dq.notes ORDER BY 1, 2")
    assert lab.dq("relabel", "staging").exit_code == 2
    assert lab.dq("relabel", "production").exit_code == 0
    assert (lab.dq("sync", day=1).exit_code, len(lab.table("sku"))) == (0, 2)


@contextmanager
def fast_clock(monkeypatch, ahead):
    class Fast(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + ahead

    with monkeypatch.context() as patch:
        patch.setattr(site, "datetime", Fast)
        yield


@pytest.mark.on("postgres", "mysql")
@pytest.mark.parametrize("changed_at", ["at_", None])
def test_no_period_closes_before_the_sources_clock_says_so(lab, monkeypatch, changed_at):
    lab.items(changed_at=changed_at)
    lab.sync("sku", YESTERDAY)
    with fast_clock(monkeypatch, timedelta(days=5)):
        failure = lab.fail("sku", None)
    assert (failure.kind, "clock" in failure.remedy) == ("transient", True)
    assert lab.project().ledger()["sku"].done_until <= datetime.now(UTC)


@pytest.mark.both_warehouses
def test_a_ledger_ahead_of_the_real_time_is_not_trusted(lab, monkeypatch):
    lab.items()
    with fast_clock(monkeypatch, timedelta(days=5)):
        lab.project().sync()
        lab.project().diff()
    lab.db.run("DELETE FROM items WHERE id = 1")
    project = lab.project()
    assert lab.status("sku", None).state == "changed"
    assert {element.name for element in claim_due(project, ()).syncs} == {"sku", "things"}
    assert not any(isinstance(outcome, Failed) for outcome in project.sync())
    assert (lab.status("sku", None).state, len(lab.table("sku"))) == ("ok", 2)
    [facts] = project.element_states("sku")
    assert facts.entry.loaded_from < facts.entry.done_until <= datetime.now(UTC)
    assert SourceCrossCheck().due_at(facts) <= datetime.now(UTC) + timedelta(days=14)


@contextmanager
def container(folder, image):
    """The project's path holds a copy of `image`, which is thrown away afterwards."""
    real = folder.rename(folder.with_name(f"{folder.name}.host"))
    shutil.copytree(image, folder)
    try:
        yield
    finally:
        shutil.rmtree(folder)
        real.rename(folder)


def test_runs_that_do_not_share_the_sensors_disk_fail_and_are_alerted(
    lab, webhook, tmp_path_factory
):
    lab.items()
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        image = shutil.copytree(lab.folder, tmp_path_factory.mktemp("image") / "project")
        [request] = sensors.tick("dq_catch_up").run_requests
        with container(lab.folder, image):
            assert not sensors.run(request).success
            assert not materialize(lab, ["sku"], YESTERDAY, instance=instance).success
            assert not (lab.folder / "warehouse.duckdb").exists()
        sensors.tick("dq_watch")
        [alert] = webhook.alerts
        assert "runs do not share the sensors' disk" in alert["message"]
        assert sensors.run(request).success
        sensors.tick("dq_watch")
        assert webhook.titles[1:] == ["runs: recovered"]
