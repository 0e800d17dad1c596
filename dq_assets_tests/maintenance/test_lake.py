"""`lake:`, as Polars reads it from a folder and from an S3 server on loopback."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import boto3
import dagster as dg
import polars
import pytest
from deltalake import DeltaTable

from dq_assets import DqError, build_definitions
from dq_assets.errors import ConfigError
from dq_assets.outputs import export, publish
from dq_assets.warehouse import ledger
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.file_servers import SECRET
from dq_assets_tests.support.lab import after, label, ordered, stamp
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.servers import free_port

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("only_our_credentials")]


@pytest.fixture
def bucket(s3):
    return f"s3://{s3.bucket}/our/lake"


@pytest.fixture(params=["folder", "s3"])
def place(request, lab):
    return request.getfixturevalue("bucket") if request.param == "s3" else str(lab.folder / "lake")


def failed_tables(lab):
    return [state.table.name for state in lab.project().export_states() if state.failure]


def open_shop(lab, place, **spec):
    lab.db.run(f"CREATE TABLE t (id INTEGER, s VARCHAR(30), at_ {lab.timestamp})")
    lab.db.run(f"INSERT INTO t VALUES (1, 'a', {stamp(0)}), (2, 'b', {stamp(0)}), (3, NULL, NULL)")
    lab.declare_table("t", **{"columns": ["s"], "ignore": ["at_"], "history": True, **spec})
    lab.save(lake=place)
    lab.sync("*", 0)


def read(lab, name):
    return ordered(polars.read_delta(f"{lab.project().config.lake.location}/{name}").rows())


def newest(lab, name):
    return next(iter(DeltaTable(f"{lab.project().config.lake.location}/{name}").history(1)))


def assert_equal(lab, *names):
    assert (lab.project().sink_failures(), failed_tables(lab)) == ({}, [])
    for name in names or ("t__wide", "t__history"):
        assert len(read(lab, name)) == len(lab.table(name)) > 0
        assert all(row in read(lab, name) for row in lab.table(name)), name


@pytest.mark.both_warehouses
def test_the_lake_follows_inserts_updates_deletes_and_a_new_column(lab, place):
    open_shop(lab, place)
    assert_equal(lab)
    lab.db.run("INSERT INTO t VALUES (4, 'd', NULL)", "UPDATE t SET s = 'z' WHERE id = 1")
    lab.db.run("DELETE FROM t WHERE id = 2")
    lab.sync("*", 1)
    assert_equal(lab)
    commit = newest(lab, "t__wide")
    assert (commit["version"], commit["dq_period"]) == (1, label(1))
    assert commit["dq_verified_at"] == after(1).isoformat()
    lab.sync("*", 2)
    assert (newest(lab, "t__wide")["version"], newest(lab, "t__history")["version"]) == (1, 1)
    assert {row[:2] for row in read(lab, "ledger")} == {("t", label(2)), ("t__s", label(2))}
    lab.declare_table("t", columns={"s": None, "n": {"sql": "id * 2"}}, history=True)
    lab.sync("*", 3)
    assert_equal(lab)
    assert (1, "z", 2, None) in read(lab, "t__wide")


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_types_stay_exact_at_the_lowest_protocol(lab):
    values = {
        "12345678901234567890.123456::numeric(26,6)": Decimal("12345678901234567890.123456"),
        "1.00001::numeric": Decimal("1.00001"),
        "(2^62)::bigint + 1": 2**62 + 1,
        "7::smallint": 7,
        "0.5::real": 0.5,
        "DATE '0001-01-01'": date(1, 1, 1),
        "TIMESTAMP '2026-04-27 12:00:00.000001'": datetime(2026, 4, 27, 12, 0, 0, 1, UTC),
        "TIMESTAMPTZ '2026-04-27 14:00+02'": datetime(2026, 4, 27, 12, tzinfo=UTC),
        "TIME '12:00:01.5'": "12:00:01.5",
        f"'{uuid.UUID(int=1)}'::uuid": str(uuid.UUID(int=1)),
        "'[1.10]'::jsonb": "[1.10]",
        "'\\x00ff'::bytea": b"\0\xff",
        "true": True,
    }
    columns = {f"Value {n}": {"sql": sql} for n, sql in enumerate(values)}
    open_shop(lab, "lake", columns=columns, where="id = 1")
    assert read(lab, "t__wide") == [(1, *values.values(), None)]
    protocol = DeltaTable(lab.folder / "lake/t__wide").protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)


def test_only_what_is_proven_is_published(lab):
    open_shop(lab, "lake", changed_at="at_")
    lab.db.run(f"UPDATE t SET s = 'z', at_ = {stamp(1)} WHERE id = 1")
    assert not lab.sync("*", 3, through=label(1))[0].verified
    assert newest(lab, "t__wide")["version"] == 0
    lab.save(lake=None)
    lab.sync("*", 3)
    lab.sql(f"UPDATE {ledger.table_of(lab.project().ledger()['t'])} SET s = 'edited'", write=True)
    lab.save(lake="lake")
    assert (export.update(*publish.sinks(lab.project(3))), newest(lab, "t__wide")["version"]) == (
        False,
        0,
    )
    lab.sync("*", 3)
    assert_equal(lab)


def test_feeds_and_many_to_many_links_are_published(lab):
    lab.link("SELECT 1 AS a, 2 AS b UNION SELECT 1, 3", "M:N")
    lab.feed(key="num")
    lab.save(lake="lake")
    lab.sync("*", 0)
    for price in (1, 2):
        lab.drop(f"{price}.jsonl", [order(1, price), order(2, -1)])
        lab.ingest()
        assert_equal(lab, "link", "orders")
    lab.project(0).replay(lab.project().dead_letters().export(), lambda _: order(2))
    assert_equal(lab, "orders")


def test_a_file_that_lands_late_reaches_the_lake(lab):
    lab.feed(key="num", on_invalid="halt")
    lab.save(lake="lake")
    for name, record in enumerate([order(1, 1), order(1, -1), order(2, 1)]):
        lab.drop(f"{name}.jsonl", [record])
        lab.ingest()
    before = read(lab, "orders")
    lab.feed({"properties": {"num": {"type": "integer"}, "price": {"type": "number"}}}, key="num")
    lab.ingest()
    assert read(lab, "orders") != before
    assert_equal(lab, "orders")


def test_lost_files_are_written_again_and_a_damaged_table_stops_no_other(lab):
    open_shop(lab, "lake")
    next((lab.folder / "lake/t__wide").glob("*.parquet")).unlink()
    lab.sync("*", 0)
    assert_equal(lab)
    for log in (lab.folder / "lake/t__wide/_delta_log").glob("*.json"):
        log.write_text("damaged")
    lab.db.run("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (4, 'd', NULL)")
    lab.sync("*", 1)
    assert "lake/t__wide" in lab.project().sink_failures()["the lake"].cause
    assert (len(read(lab, "t__history")), newest(lab, "ledger")["dq_period"]) == (4, label(0))
    assert failed_tables(lab) == ["t__wide", "ledger"]
    shutil.rmtree(lab.folder / "lake/t__wide")
    lab.sync("*", 1)
    assert_equal(lab)


def test_forget_names_a_former_lake_and_leaves_a_busy_one_behind(lab):
    open_shop(lab, "old")
    lab.save(lake="lake")
    lab.db.run("DELETE FROM t WHERE id = 1")
    lab.sync("*", 1)
    with lab.project().journal.store.try_lock("lake"):
        done = str(lab.project(1).forget("t", 1))
    assert ("the lake, for now" in done, f"{lab.folder}/old/t__history" in done) == (True, True)
    assert lab.project(1).claim_due(()).audit
    list(lab.project(1).audit())
    assert_equal(lab)


KILLED = """
import os, sys
from dq_assets import Project
from dq_assets.batches.spool import Spool
from dq_assets.outputs.delta import DeltaFolder
replace, batches = DeltaFolder.replace, Spool.__iter__
def half(self):
    yield next(batches(self))
    os.kill(os.getpid(), 9)
def dying(*arguments):
    Spool.__iter__ = half
    replace(*arguments)
DeltaFolder.replace = dying
Project(sys.argv[1], now=sys.argv[2]).sync()
"""


def test_a_kill_in_mid_write_leaves_the_old_version_and_the_next_run_finishes(lab, place):
    open_shop(lab, place)
    before = read(lab, "t__wide")
    lab.db.run("UPDATE t SET s = 'z'")
    killed = subprocess.run([sys.executable, "-c", KILLED, lab.folder, after(1).isoformat()])
    assert (killed.returncode, read(lab, "t__wide")) == (-signal.SIGKILL, before)
    assert lab.project(1).claim_due(()).audit
    lab.sync("*", 1)
    assert_equal(lab)


def test_a_lake_that_is_down_is_alerted_stops_no_sync_and_catches_up(
    lab, bucket, webhook, monkeypatch
):
    open_shop(lab, bucket)
    lab.db.run("UPDATE t SET s = 'z'")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://user:{SECRET}@127.0.0.1:{free_port()}")
        synced = lab.dq("--debug", "sync", day=1)
    assert (synced.exit_code, "The lake is behind" in synced.stderr) == (0, True)
    assert failed_tables(lab) == ["t__wide", "t__history", "ledger"]
    lab.project(1).notify()
    assert webhook.titles == ["lake: not working"]
    assert SECRET not in synced.output + str(webhook.alerts)
    assert lab.project(1).claim_due(()).audit
    list(lab.project(1).audit())
    assert_equal(lab)
    lab.project(1).notify()
    assert (webhook.titles[-1], publish.is_any_behind(lab.project(1))) == (
        "lake: recovered",
        False,
    )


def test_old_versions_stay_for_their_time_and_go_at_once_with_forget(lab):
    def files():
        return [path for path in (lab.folder / "lake").rglob("*") if path.is_file()]

    open_shop(lab, "lake")
    lab.db.run(f"UPDATE t SET s = 'zz{SECRET}' WHERE id = 1")
    lab.sync("*", 1)
    lab.db.run("DELETE FROM t WHERE id = 1")
    lab.project(2).journal.last_done.remove("(lake)")
    lab.sync("*", 2)
    (lab.folder / "lake/t__wide/part-0.parquet#1").write_text(SECRET)
    old = polars.read_delta(lab.folder / "lake/t__wide", version=1)
    assert f"zz{SECRET}" in old["s"].to_list()
    lab.project(2).forget("t", 1)
    assert [path for path in files() if SECRET.encode() in path.read_bytes()] == []
    assert sum(path.suffix == ".parquet" for path in files()) == 3
    assert newest(lab, "t__wide")["dq_period"] == label(2)
    assert_equal(lab)


def let_days_pass(table, days):
    """Makes a table's files, and the times in its log, older by this many days."""
    for path in (path for path in table.rglob("*") if path.is_file()):
        then = path.stat().st_mtime - days * 86_400
        if path.suffix == ".json":
            actions = list(map(json.loads, path.read_text().splitlines()))
            for fields in (fields for action in actions for fields in action.values()):
                for name in fields.keys() & {"timestamp", "deletionTimestamp", "modificationTime"}:
                    fields[name] -= days * 86_400_000
            path.write_text("\n".join(map(json.dumps, actions)))
        os.utime(path, (then, then))


@pytest.mark.parametrize("began", ["with it", "with the default", "without properties"])
def test_a_version_stays_for_the_whole_retention_after_a_checkpoint(lab, began):
    table = lab.folder / "lake/t__wide"
    lab.save(lake_retention="7d" if began == "with the default" else "365d")
    open_shop(lab, "lake")
    first = read(lab, "t__wide")
    if began == "without properties":  # as 0.5.0 wrote its tables
        log = next(table.glob("_delta_log/*.json"))
        log.write_text(re.sub(r'"delta\.(\w+RetentionDuration)"', r'"other.\1"', log.read_text()))
    let_days_pass(table, 400)
    lab.save(lake_retention="365d")
    export.update(*publish.sinks(lab.project(0)))
    assert [commit["operation"] for commit in DeltaTable(table).history()].count("WRITE") == 1
    for day in (1, 2):
        lab.db.run(f"UPDATE t SET s = '{day}'")
        lab.sync("*", day)
    let_days_pass(table, 100)
    DeltaTable(table).create_checkpoint()  # as every hundredth commit does
    DeltaTable(table).cleanup_metadata()
    lab.project(2).journal.last_done.remove("(lake)")
    lab.sync("*", 2)
    assert ordered(polars.read_delta(table, version=0).rows()) == first

    lab.save(lake_retention="30d")
    lab.project(2).journal.last_done.remove("(lake)")
    lab.sync("*", 2)
    assert len([*table.glob("*.parquet")]) == 1
    assert_equal(lab)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_folder_markers_are_no_ones_files_and_forget_reaches_a_bucket(
    lab, bucket, s3_server, scheme, monkeypatch
):
    """Google's XML API resembles S3's, so that one server can stand in for both."""
    monkeypatch.setenv("GOOGLE_BASE_URL", s3_server)
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", SECRET)
    monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
    monkeypatch.setenv("GOOGLE_DISABLE_BULK_DELETE", "true")
    s3, name = boto3.client("s3"), bucket.split("/")[2]
    for key in ("", "t__wide/", "t__history/", "t__history/_delta_log/"):
        s3.put_object(Bucket=name, Key=f"our/lake/{key}", Body=b"")
    open_shop(lab, scheme + bucket.removeprefix("s3"))
    lab.db.run("DELETE FROM t WHERE id = 1")
    lab.sync("*", 1)
    lab.project(1).forget("t", 1)
    lab.save(lake=bucket)  # for reading
    assert_equal(lab)
    assert [row[0] for row in read(lab, "t__history")] == [2, 3]
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=name)["Contents"]]
    assert sum(key.endswith(".parquet") for key in keys) == 3


def test_no_credential_of_azure_or_google_reaches_an_error(lab, monkeypatch):
    down, azure = f"127.0.0.1:{free_port()}", "abfss://lake@shop.dfs.core.windows.net/a"
    for name in ("GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, f"https://user:{SECRET}@{down}")
    key = json.dumps({"type": "service_account", "private_key": SECRET}, indent=2)
    (quoted := lab.folder / "key.json").write_text(json.dumps(key))
    open_shop(lab, "lake")
    for place, name, value, cause in [
        (azure, "AZURE_STORAGE_SAS_TOKEN", f"?sv=2024-11-04&sig={SECRET}%3D", "refused"),
        (azure, "AZURE_STORAGE_ACCOUNT_KEY", f"{SECRET}0", "refused"),
        ("gs://b", "GOOGLE_BEARER_TOKEN", SECRET, "refused"),
        ("gs://b", "GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(key), "Unable to decode"),
        ("gs://b", "GOOGLE_SERVICE_ACCOUNT", key, "Unable to open"),
        ("gs://b", "GOOGLE_APPLICATION_CREDENTIALS", SECRET, "Unable to open"),
        ("gs://b", "GOOGLE_APPLICATION_CREDENTIALS", str(quoted), "Unable to decode"),
    ]:
        lab.save(lake=place)
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            synced = lab.dq("--debug", "sync", day=0)
        assert (synced.exit_code, SECRET in synced.output) == (0, False), name
        assert re.search(f"cannot write to {place}/t__wide: .*{cause}", synced.stderr), name


@pytest.mark.parametrize(
    "location",
    [
        "old [1]",
        "a#b",
        "a?b",
        "a|b",
        "a\tb",
        "s3://b/[1]",
        "s3://b/a:b",
        "s3://b/a//b",
        "gs://b/..",
        "abfss://c@a.dfs.core.windows.net/a?sig=1",
    ],
)
def test_a_place_that_delta_cannot_address_is_a_mistake(lab, location):
    lab.save(lake=location)
    with pytest.raises(ConfigError, match=r"dq.yaml:\d+  lake: Delta cannot use a path with"):
        lab.project()


def test_other_signs_in_a_folders_name_work_and_a_panic_stops_no_sync(lab):
    open_shop(lab, name := "José's {100%} a%20b: (1) & *")
    assert len([*(lab.folder / name).glob("*/*.parquet")]) == 3
    assert_equal(lab)
    (lab.folder / name / "t__wide").rename(lab.folder / "[1]")
    (lab.folder / name / "t__wide").symlink_to(lab.folder / "[1]")
    lab.db.run("DELETE FROM t WHERE id = 1")
    assert lab.dq("sync", day=1).exit_code == 0
    assert "t__wide" in lab.project().sink_failures()["the lake"].cause


def test_other_peoples_files_and_another_warehouses_tables_are_refused(lab):
    (theirs := lab.folder / "lake/t__wide/day=1/part-0.parquet").parent.mkdir(parents=True)
    theirs.write_text("theirs")
    open_shop(lab, "lake")
    assert "has files that dq did not write" in lab.project().sink_failures()["the lake"].cause
    assert (theirs.read_text(), len(read(lab, "t__history"))) == ("theirs", 3)
    theirs.unlink()
    lab.sync("*", 0)
    lab.save(warehouse="other.duckdb")
    lab.sync("*", 0)
    assert "was written from another warehouse" in lab.project().sink_failures()["the lake"].cause


@pytest.mark.parametrize(
    "url", [f"s3://key:{SECRET}@b/a", f"gs://{SECRET}@b", f"abfss://c:{SECRET}@a", "hdfs://a"]
)
def test_a_url_with_credentials_or_of_another_kind_is_a_mistake(lab, url):
    lab.save(lake=url)
    with pytest.raises(DqError, match="s3://") as caught:
        lab.project()
    assert SECRET not in str(caught.value)


def test_each_published_table_is_an_asset_downstream_of_its_own(lab):
    lab.db.run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    lab.declare_table("t", history=True)
    lab.project().sync()
    lab.save(lake="lake")
    defs, wide = build_definitions(lab.folder), dg.AssetKey(["lake", "t__wide"])
    graph = defs.resolve_asset_graph()
    assert graph.get(wide).parent_keys == {dg.AssetKey("t__wide")}
    assert graph.get(dg.AssetKey(["lake", "t__history"])).parent_keys == {dg.AssetKey("t__history")}
    with dg.instance_for_test() as instance:
        sensors = Sensors(defs, instance)
        assert [run.success for run in sensors.tick_and_run("dq_catch_up")] == [True]
        event, check = sensors.events(["lake", "t__wide"])
        assert (check.check_name, check.passed) == ("published", True)
        assert (event.metadata["dagster/row_count"].value, sensors.events()) == (1, [])
        job = defs.resolve_implicit_global_asset_job_def()
        run = job.execute_in_process(instance=instance, asset_selection=[wide])
        assert (len(run.get_asset_materialization_events()), sensors.events()) == (1, [])
