"""What a feed's check offers in the UI, what those jobs say, and what the feed's page shows."""

import io
import json
from urllib.request import urlopen

import dagster as dg
import pytest

from dq_assets_tests.support.feeds import DAMAGED, order
from dq_assets_tests.support.lab import ORDER, label
from dq_assets_tests.support.manifests import declare_parts, part
from dq_assets_tests.support.runs import YESTERDAY
from dq_assets_tests.support.sheets import as_workbook, rows_in
from dq_assets_tests.support.ui import Ui, failure_of, output_of

pytestmark = pytest.mark.slow

TODAY = label(YESTERDAY + 1)
CHECK = ("orders", "schema")


@pytest.fixture
def ui(lab):
    lab.feed()
    declare_parts(lab)
    with dg.instance_for_test() as instance:
        yield Ui(lab, instance)


def send(ui, name, content, folder="orders"):
    ui.lab.drop(name, content, folder)
    ui.lab.project().ingest()
    ui.watch()


def test_a_link_dismisses_one_delivery_after_a_preview_and_can_be_undone(lab, ui):
    send(ui, "a.jsonl", [order(1, -1)])
    stale = ui.text(*CHECK)
    send(ui, "a.jsonl", [order(2, -2), order(3, -3)])
    preview = output_of(ui.follow(stale, "dismiss"))
    [row] = preview["dead_letters"].records
    samples = ui.evaluation(*CHECK).metadata["failing_samples"].records
    assert row.data["id"] in [sample.data["id"] for sample in samples]
    assert lab.letters("dismissed") == []
    done = output_of(ui.follow(preview["to_confirm"]))
    assert (done["result"], lab.letters("dismissed")) == ("Dismissed 1 dead letter.", [(1, -1)])

    mistyped = ui.sensors.launch("dq_dismiss", names=["orders"], ids=[row.data["id"][1:]])
    assert "belongs to no dead letter" in failure_of(mistyped).description
    replayed = ui.follow(stale.replace("dq_dead_letters", "dq_replay"), "List")
    assert "1 is dismissed.\nTo reopen" in failure_of(replayed).description
    assert ui.follow(done["to_undo"]).success
    assert len(lab.letters()) == 3


def test_a_stale_link_takes_no_letter_that_its_run_did_not_show(lab, ui):
    def stream(numbers):
        lines = "".join(f"{json.dumps(order(number, -1))}\n" for number in numbers)
        lab.project().ingest("orders", io.BytesIO(lines.encode()))

    stream(range(60))
    ui.watch()
    stale = output_of(ui.click(*CHECK, "dismiss"))["to_confirm"]
    stream([60])
    assert "61 dead letters, and not the 60" in failure_of(ui.follow(stale)).description
    assert lab.letters("dismissed") == []
    done = output_of(ui.follow(output_of(ui.follow(stale, dry_run=True))["to_confirm"]))
    assert output_of(ui.follow(done["to_undo"]))["result"] == "Reopened 61 dead letters."


def test_a_link_exports_one_files_sheet_and_a_job_replays_it(lab, ui):
    send(ui, "a.jsonl", [order(1, -1)])
    text = ui.text(*CHECK)
    send(ui, "b.jsonl", [order(2, -2)])
    with urlopen(output_of(ui.follow(text, "Download a sheet"))["download"]) as download:
        [row] = rows_in(download.read())
    assert ui.follow(text, "List", file="letters.xlsx").success
    sheet = lab.folder / "letters.xlsx"
    assert rows_in(sheet) == [row]
    sheet.write_bytes(as_workbook([row | {"price": 1}, order(3)]))
    done = output_of(ui.sensors.launch("dq_replay", file=sheet.name))
    assert done["result"] == "1 of 1 dead letter landed. New records: 1."
    assert "1 is replayed" in failure_of(ui.follow(text, "Download a sheet")).description

    lab.feed(rejects="fix")
    ui.watch()
    assert "Mend the sheet" in ui.text(*CHECK)
    lab.feed(rejects="dq.yaml/fix")  # where no sheet can be written
    send(ui, "c.jsonl", [order(4)])
    text = ui.text(*CHECK)
    lab.feed(sensitive=True)
    ui.watch()
    assert "a sheet]" not in ui.text(*CHECK)
    assert "is sensitive" in failure_of(ui.follow(text, "Download a sheet")).description


def test_a_replay_is_offered_once_it_can_work_and_says_what_landed(lab, ui):
    send(ui, "a.jsonl", [order(number, -number) for number in range(7)])
    assert "dq_replay" not in ui.offers(*CHECK)
    price = {"type": "number", "minimum": -5}
    lab.feed(ORDER | {"properties": ORDER["properties"] | {"price": price}})
    ui.watch()
    dry = failure_of(ui.click(*CHECK, "replay", dry_run=True)).description
    assert dry.startswith("5 of 6 dead letters would land. Nothing was changed.")
    first, second, next_step = failure_of(ui.click(*CHECK, "replay")).description.splitlines()
    assert first == "5 of 6 dead letters landed. Still invalid: 1."
    assert second.startswith("inbox/orders/a.jsonl:7: price: -6")
    assert "dismiss" in next_step

    (lab.folder / "fix.py").write_text(
        "def mend(raw): return raw.replace('-', '')\ndef fail(raw): raise KeyError('cost')"
    )
    failed = failure_of(ui.click(*CHECK, "replay", fix="fix.py:fail"))
    assert "inbox/orders/a.jsonl:7: the fix raised KeyError('cost')" in failed.description
    mended = output_of(ui.click(*CHECK, "replay", fix="fix.py:mend"))
    assert mended["result"] == "1 of 1 dead letter landed."
    ui.watch()
    assert ui.text(*CHECK) == f"On {TODAY}, 7 records landed. No dead letter is open."
    status, metadata = lab.status("orders", None), ui.evaluation(*CHECK).metadata
    assert (metadata["valid"].value, metadata["invalid"].value) == (status.rows, status.invalid)


def test_a_damaged_file_that_came_again_under_another_name_is_dismissed(lab, ui):
    send(ui, "[a](b)`WWW.c.d`e@f.csv.gz", DAMAGED)
    send(ui, "again.jsonl", [order(1)])
    assert "under the same name" in ui.text(*CHECK)
    assert r"\[a\](b)\``WWW.c.d`\``e@f.csv.gz:`" in ui.text(*CHECK)  # only code is never linked
    assert ui.offers(*CHECK) == ["dq_dismiss", "dq_dead_letters"]
    assert ui.dismiss(*CHECK).success
    ui.watch()
    assert ui.check(*CHECK) == "SUCCEEDED"


def test_a_snapshot_is_accepted_and_the_page_shows_rows_deletions_and_repeats(lab, ui):
    lab.feed(mode="snapshot", key="num", sensitive=True)
    send(ui, "ann.jsonl", [order(number) for number in range(40)])
    send(ui, "bob.jsonl", [order(number) for number in range(2)])
    overwritten = ui.text(*CHECK)
    send(ui, "bob.jsonl", short := [order(number) for number in range(15)])
    assert (ui.offers(*CHECK).count("dq_accept"), "dq_replay" in ui.offers(*CHECK)) == (1, False)
    assert "overwritten by another file" in failure_of(ui.follow(overwritten, "accept")).description
    assert (ui.page("orders")["dagster/row_count"], len(lab.records())) == (40, 40)
    assert "bob" not in ui.text(*CHECK)
    (lab.folder / "inbox/orders/bob.jsonl").unlink()
    lab.project().ingest()
    ui.watch()
    assert "dq_accept" not in ui.offers(*CHECK)
    send(ui, "bob.jsonl", short)
    assert "25 of their keys are gone" in output_of(ui.click(*CHECK, "accept"))["result"]

    send(ui, "copy.jsonl", short)
    [(original,)] = lab.sql("SELECT DISTINCT split_part(_dq_origin, ':', 1) FROM orders")
    page = ui.page("orders")
    assert (page["dagster/row_count"], page["deleted"], page["repeats"]) == (15, 25, 1)
    assert page["repeated_files"].endswith(f" repeats {original} of {TODAY}.")
    assert (ui.check(*CHECK), original in ui.text(*CHECK)) == ("SUCCEEDED", True)
    assert "the table lost 25 rows" in ui.text(*CHECK)
    assert "valid" not in ui.evaluation(*CHECK).metadata  # it would be 55
    lab.project().forget("orders", 3)
    ui.watch()
    assert (ui.page("orders")["dagster/row_count"], ui.is_settled()) == (14, True)


def test_a_stream_and_a_stray_file_are_previewed_without_a_sensitive_feeds_values(lab, ui):
    lab.feed(sensitive=True)
    for price in (-77777, -88888):
        lab.project().ingest("orders", io.BytesIO(json.dumps(order(1, price)).encode()))
    send(ui, "misnamed.jsonl", [order(1, 77777)], "other")
    assert "dq_replay" not in ui.offers(*CHECK)
    for check, count in ((CHECK, 2), (("dq_project", "inbox"), 1)):
        rows = output_of(ui.click(*check, "dismiss"))["dead_letters"].records
        assert (len(rows), "77777" in str(rows)) == (count, False)


def test_a_repeat_is_counted_once_and_its_name_is_hidden_with_the_others(lab, ui):
    send(ui, "ann.jsonl", [order(1)])
    copy = lab.drop("bob.jsonl", [order(1)])
    [first], [again] = (lab.project().ingest("orders", copy) for _ in range(2))
    assert (first.notes, again.notes) == ((f"It repeats inbox/orders/ann.jsonl of {TODAY}.",), ())
    lab.feed(sensitive=True)
    send(ui, "cy.jsonl", [order(2)])
    page = ui.page("orders")
    assert (page["repeats"], page["repeated_files"].count("/hidden-")) == (1, 2)


def test_manifests_are_not_counted_as_records_and_an_early_one_is_replayed(lab, ui):
    send(ui, "broken.json", "{", "wells")
    assert "dq_replay" not in ui.offers("wells", "schema")
    send(ui, "early.json", json.dumps({"MasterData": [part("c", "a")]}), "wells")
    send(ui, "late.json", json.dumps({"MasterData": [part("a"), part("b")]}), "wells")
    assert ui.click("wells", "schema", "replay").success
    ui.watch()
    page = ui.page("wells")
    assert (page["dagster/row_count"], page["valid_manifests"], "valid" in page) == (3, 1, False)
    assert "2 manifests landed. The feed has [1 open dead letter]" in ui.text("wells", "schema")


def test_a_historys_page_has_its_row_count(lab):
    lab.items(history=True)
    lab.sync("sku", YESTERDAY - 1)
    lab.db.run("UPDATE items SET sku = 'NEW' WHERE id = 1")
    lab.sync("sku", YESTERDAY)
    with dg.instance_for_test() as instance:
        (ui := Ui(lab, instance)).watch()
        assert (ui.page("sku__history")["dagster/row_count"], ui.is_settled()) == (4, True)


@pytest.mark.server
@pytest.mark.parametrize("sensitive", [False, True])
def test_a_snapshot_on_a_server_is_accepted(lab, ui, sftp, sensitive):
    settings = {"mode": "snapshot", "settle": "1s", "sensitive": sensitive}
    lab.declare("feeds", "orders", path=f"{sftp.url}/*", schema=ORDER, **settings)
    for name, rows in (("a.csv", 30), ("b.csv", 2)):
        sftp.put(name, "num,price\n" + "1,1\n" * rows)
        lab.project().ingest("orders")
    ui.watch()
    assert (ui.click(*CHECK, "accept").success, len(lab.records())) == (True, 2)
