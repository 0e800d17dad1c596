"""What the Dagster UI shows after ordinary jobs, and what it tells people to do."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import time_machine

from dq_assets import build_definitions
from dq_assets.orchestration import standalone_definitions
from dq_assets_tests.support.lab import SKU_QUERY, label
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.ui import Ui, failure_of

pytestmark = pytest.mark.slow

TODAY = Y + 1


@pytest.fixture
def instance():
    with dg.instance_for_test() as instance:
        yield instance


@pytest.fixture
def ui(lab, instance):
    """On 30 items that are at lag zero."""
    lab.items(30, catch_up=False)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.sync("*", Y - 1)
    lab.project().sync()
    (ui := Ui(lab, instance)).watch()
    return ui


@pytest.fixture
def feed(lab, instance):
    lab.feed()
    return Ui(lab, instance)


def orders(*prices):
    return [{"num": number, "price": price} for number, price in enumerate(prices)]


def test_freshness_fails_during_and_after_a_partial_backfill(lab, instance, monkeypatch):
    lab.items()
    lab.sync("*", Y - 4)
    (ui := Ui(lab, instance)).watch()
    assert (ui.freshness("sku"), ui.freshness("things__wide")) == ("FAIL", "FAIL")
    seen, store = [], instance.handle_new_event

    def store_and_look(event, **options):
        store(event, **options)
        seen.append(ui.freshness("sku"))

    with monkeypatch.context() as patch:
        patch.setattr(instance, "handle_new_event", store_and_look)
        assert ui.materialize("sku", days=(Y - 3, Y - 2)).success
    assert (set(seen), list(ui.partitions("sku"))[-1]) == ({"FAIL"}, label(Y - 2))
    assert ui.materialize("things", "sku", "things__wide").success
    assert ui.materialize("sku", days=(Y - 3,)).success  # an old day does not move it back
    assert (ui.freshness("sku"), ui.freshness("things__wide")) == ("PASS", "PASS")


def test_a_wiped_asset_is_filled_in_again_once(ui):
    ui.instance.wipe_assets([dg.AssetKey("sku")])
    for _ in range(2):
        ui.watch()
    assert set(ui.partitions("sku").values()) == {"MATERIALIZED"}
    assert (ui.check("sku", "lag"), ui.watch()) == ("SUCCEEDED", [])


def test_a_typo_is_red_with_its_line_and_remedy_also_after_a_reload(lab, ui, webhook):
    good = (lab.folder / "dq.yaml").read_text()
    (lab.folder / "dq.yaml").write_text(good.replace('"anchor"', '"anchr"'))
    for screen in (ui, Ui(lab, ui.instance, standalone_definitions)):
        screen.watch()
        assert screen.check("dq_project", "config") == "ERROR"
        assert re.search(
            r"dq.yaml:\d+ .* Did you mean 'anchor'", screen.text("dq_project", "config")
        )
    assert webhook.titles == ["dq.yaml: not working"]
    (lab.folder / "dq.yaml").write_text(good)
    ui.watch()
    assert ui.check("dq_project", "config") == "SUCCEEDED"


def test_an_element_that_heals_turns_green_with_no_click(lab, ui):
    lab.save(probe_every="0.001s")
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
    assert not ui.materialize("sku").success
    ui.watch()
    assert (ui.partitions("sku")[label(Y)], ui.check("sku", "lag")) == ("FAILED", "ERROR")
    assert re.match(r"The source says: .* Fix .*\n\n.* since \d{4}-", ui.text("sku", "lag"))
    assert ui.check("sku", "cross_check") == "NOT_EVALUATED"
    lab.db.run("ALTER TABLE items RENAME COLUMN code TO sku")
    ui.sensors.tick("dq_probe")
    ui.watch()
    assert (ui.partitions("sku")[label(Y)], ui.check("sku", "lag")) == ("MATERIALIZED", "SUCCEEDED")


@pytest.mark.parametrize("why", ["dropped", "edited"])
def test_a_table_that_nothing_will_fix_fails_its_lag_check(lab, ui, why):
    if why == "dropped":
        lab.sql("DROP VIEW things__wide; DROP TABLE sku", write=True)
    else:
        lab.attribute(f"{SKU_QUERY} AND id > 1", "sku", catch_up=False)
    ui.watch()
    assert (ui.check("sku", "lag"), why in ui.text("sku", "lag")) == ("ERROR", True)
    assert ui.check("things__wide", "lag") == "ERROR"


def test_the_checks_are_evaluated_again_after_the_daemon_syncs_an_edit(lab, ui):
    lab.project().diff()
    lab.attribute(f"{SKU_QUERY} AND id > 1", "sku")
    assert ui.sensors.tick_and_run("dq_catch_up")[0].success
    ui.watch()
    assert {ui.check("sku", check) for check in ("schema", "lag", "cross_check")} == {"SUCCEEDED"}


def test_a_cross_check_keeps_its_result_and_runs_again_after_a_repair(lab, ui):
    lab.sql("UPDATE sku SET sku = 'X' WHERE id = 1", write=True)
    assert (
        "1 different" in failure_of(ui.sensors.launch("dq_cross_check", names=["sku"])).description
    )
    ui.watch()
    assert ui.materialize("sku").success
    assert ui.check("sku", "cross_check") == "ERROR"
    assert [
        run.job_name for run in (r.dagster_run for r in ui.sensors.tick_and_run("dq_catch_up"))
    ] == ["dq_audit"]
    ui.watch()
    assert ui.check("sku", "cross_check") == "SUCCEEDED"


def test_a_loss_is_accepted_by_the_link_in_the_check(lab, ui):
    lab.db.run("DELETE FROM items WHERE id > 2")
    assert not ui.materialize("sku").success
    assert ui.click("sku", "lag", "--force").success
    ui.watch()
    assert (len(lab.table("sku")), ui.check("sku", "lag")) == (2, "SUCCEEDED")


def test_a_sources_words_are_not_taken_for_markdown(lab, ui):
    lab.attribute('SELECT id, "[x](y) <b> http://y" FROM items', "sku")
    ui.materialize("sku")
    assert r"\[x\](y) \<b\> `http://y" in ui.text("sku", "lag")


def test_a_run_logs_no_remark_on_its_outputs(ui):
    logs = ui.instance.all_logs(ui.materialize("sku", "things__wide").run_id)
    assert [entry.message for entry in logs if "did not yield" in entry.message] == []


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_assets_are_labelled_with_their_warehouse(lab):
    lab.items()
    lab.feed()
    specs = {
        spec.key.path[-1]: spec for spec in build_definitions(lab.folder).resolve_all_asset_specs()
    }
    assert all("postgres" in specs[name].kinds for name in ("sku", "orders", "things__wide"))


@pytest.mark.parametrize("way", ["daemon", "command", "python", "stream"])
def test_elements_follow_each_delivery(lab, instance, way):
    lab.feed()
    lab.declare("anchors", "nums", source="warehouse", query="SELECT num FROM orders")
    lab.project().sync()
    ui = Ui(lab, instance)
    path = lab.drop("a.jsonl", orders(1, 2))
    if way == "daemon":
        ui.sensors.tick_and_run("dq_inbox")
    elif way == "command":
        assert "nums" in lab.dq("ingest").stdout
    elif way == "python":
        lab.project().ingest()
    else:  # which never ends, so the daemon must follow it
        with path.open("rb") as stream:
            list(lab.project().iter_ingest("orders", stream))
        ui.sensors.tick_and_run("dq_catch_up")
    assert lab.table("nums") == [(0,), (1,)]
    assert ui.sensors.tick("dq_catch_up").run_requests == []


def test_a_stray_file_is_red_until_it_is_dismissed(lab, feed):
    lab.drop("notes.txt", "hello", folder="other")
    feed.sensors.tick_and_run("dq_inbox")
    feed.watch()
    assert feed.check("dq_project", "inbox") == "ERROR"
    assert "inbox/other/notes.txt. To leave it there" in feed.text("dq_project", "inbox")
    assert feed.dismiss("dq_project", "inbox").success
    feed.watch()
    assert feed.check("dq_project", "inbox") == "SUCCEEDED"


@pytest.mark.parametrize("is_command", [False, True])
def test_a_day_without_a_file_is_missing_and_one_with_a_refused_file_fails(lab, feed, is_command):
    assert feed.materialize("orders", days=(TODAY,)).success
    assert feed.partitions("orders") == {}
    lab.drop("a.csv", "no,header\nhere,either\n")
    if is_command:
        lab.dq("ingest")
    else:
        [run] = feed.sensors.tick_and_run("dq_inbox")
        assert "inbox/orders/a.csv" in failure_of(run).description
    feed.watch()
    assert feed.partitions("orders") == {label(TODAY): "FAILED"}
    again = feed.materialize("orders", days=(TODAY,))
    assert "inbox/orders/a.csv" in failure_of(again).description
    assert feed.dismiss("orders", "schema").success
    feed.watch()
    assert (feed.partitions("orders"), feed.is_settled()) == ({}, True)


def test_bad_records_are_counted_by_error_and_shown_with_their_origins(lab, feed):
    for number in range(5):
        lab.drop(f"{number}.jsonl", orders(*[-1 - number] * 4, "text"))
    feed.sensors.tick_and_run("dq_inbox")
    metadata = feed.evaluation("orders", "schema").metadata
    assert [row.data["count"] for row in metadata["errors"].records] == [20, 5]
    origins = {row.data["origin"] for row in metadata["failing_samples"].records}
    assert origins == {f"inbox/orders/{file}.jsonl:{line}" for file in range(5) for line in (1, 2)}
    [output] = feed.click("orders", "schema", "25 open").filter_events(
        lambda e: e.is_successful_output
    )
    assert len(output.event_specific_data.metadata["dead_letters"].records) == 25


def test_the_check_follows_min_valid_and_a_dismissal(lab, feed):
    lab.drop("a.jsonl", orders(1, -2))
    feed.sensors.tick_and_run("dq_inbox")
    for min_valid, shown in ((0.5, "SUCCEEDED"), (0.9, "ERROR")):
        lab.feed(min_valid=min_valid)
        feed.watch()
        assert feed.check("orders", "schema") == shown
    assert feed.dismiss("orders", "schema").success
    feed.watch()
    assert (feed.check("orders", "schema"), lab.letters("dismissed")) == ("SUCCEEDED", [(1, -2)])


def test_a_dead_letter_is_exported_edited_and_replayed_by_jobs(lab, feed):
    lab.drop("a.jsonl", orders(-2))
    feed.sensors.tick_and_run("dq_inbox")
    assert feed.click("orders", "schema", "List", file="letters.jsonl").success
    assert (
        "File exists"
        in failure_of(feed.click("orders", "schema", "List", file="dq.yaml")).description
    )
    letter = json.loads((path := lab.folder / "letters.jsonl").read_text())
    path.write_text(json.dumps(letter | {"raw": letter["raw"].replace("-", "")}))
    assert feed.sensors.launch("dq_replay", file="letters.jsonl").success
    assert lab.sql("SELECT price FROM orders") == [(2,)]


def test_periods_and_files_that_a_restore_took_away_turn_red(lab, instance):
    lab.items(catch_up=False)
    lab.feed()
    lab.drop("a.jsonl", orders(1))
    lab.ingest(Y - 2)
    lab.sync("*", Y - 2)
    shutil.copy(warehouse := lab.folder / "warehouse.duckdb", lab.folder / "backup")
    path = lab.drop("b.jsonl", orders(5, 6))
    lab.project().ingest()
    lab.project().sync()
    path.unlink()
    (ui := Ui(lab, instance)).watch()
    shutil.copy(lab.folder / "backup", warehouse)
    ui.sensors.tick_and_run("dq_inbox")
    ui.watch()
    assert list(ui.partitions("sku").values())[-3:] == ["MATERIALIZED", "FAILED", "FAILED"]
    assert (ui.partitions("orders")[label(TODAY)], ui.is_settled()) == ("FAILED", True)
    [run] = instance.get_runs(dg.RunsFilter(job_name="dq_watch"))
    assert any(
        "sku: the warehouse no longer has" in e.message for e in instance.all_logs(run.run_id)
    )
    lab.project().sync()
    ui.watch()
    assert set(ui.partitions("sku").values()) == {"MATERIALIZED"}


def test_an_element_that_fails_on_the_command_line_has_a_red_partition(lab, ui):
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
    lab.dq("sync", "--verify")
    ui.watch()
    assert (ui.partitions("sku")[label(Y)], ui.is_settled()) == ("FAILED", True)
    assert re.match(r"The view is waiting for `sku`, since \d{4}-", ui.text("things__wide", "lag"))


def test_a_check_that_has_not_run_neither_passes_nor_fails(lab, instance):
    lab.items(catch_up=False)
    lab.sync("*", Y - 3)
    ui = Ui(lab, instance)
    assert ui.materialize("sku", days=(Y - 2,)).success
    ui.watch()
    assert {ui.check("sku", check) for check in ("references", "cross_check")} == {"NOT_EVALUATED"}


def test_what_never_loaded_fails_its_freshness_once_it_is_late(lab, instance):
    lab.items()
    lab.feed(expect_by="01:00")
    lab.db.run("DROP TABLE items")
    with time_machine.travel(datetime.now(UTC) - timedelta(days=3)):
        lab.project().sync()
        lab.project().notify()
    (ui := Ui(lab, instance)).watch()
    assert (ui.freshness("sku"), ui.freshness("orders"), ui.is_settled()) == ("FAIL", "FAIL", True)
    assert "MATERIALIZED" not in (ui.partitions("sku") | ui.partitions("orders")).values()


def test_a_removed_element_asks_for_a_reload(lab, ui):
    lab.save(attributes={})
    ui.watch()
    assert (ui.check("dq_project", "config"), "sku" in ui.text("dq_project", "config")) == (
        "WARN",
        True,
    )


def test_another_database_is_accepted_for_all_its_elements_by_one_link(lab, ui):
    shutil.copy(lab.db.path, other := lab.folder / "other.db")
    lab.save(sources={"shop": lab.db.url.replace(str(lab.db.path), str(other))})
    assert not ui.materialize("sku", "things").success
    assert ui.click("sku", "lag", "--accept-source").success
    ui.watch()
    assert {ui.check(name, "lag") for name in ("sku", "things")} == {"SUCCEEDED"}
