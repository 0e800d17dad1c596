"""Projects that version 0.4.0 itself wrote, on days 0 and 1, with a warehouse of each kind."""

import json
import tarfile
from pathlib import Path

import pytest

from dq_assets import Failed, Synced
from dq_assets_tests.support.inboxes import Webhook

pytestmark = pytest.mark.both_warehouses

TABLES = ("items", "sku", "parent", "items__wide", "orders", "parts")


@pytest.fixture(autouse=True)
def as_0_4_0_left_it(lab, warehouse, monkeypatch):
    with tarfile.open(Path(__file__).with_name("stored_0_4_0") / f"{warehouse}.tar.xz") as stored:
        stored.extractall(lab.folder, filter="data")
    if lab.warehouse:
        lab.warehouse.run((lab.folder / "warehouse.sql").read_text())
    monkeypatch.setenv("WAREHOUSE", lab.warehouse.url if lab.warehouse else "warehouse.duckdb")


def test_it_opens_whole_and_nothing_is_resynced_or_erased(lab):
    def contents():  # a refused file is tried again, and its error is worded anew
        letters = "SELECT id, name, day, received_at, origin, reason, raw, status FROM dead_letters"
        return [*map(lab.table, TABLES), sorted(lab.sql(letters))]

    before = contents()
    assert {one.name: one.state for one in lab.project(1).status()} == {
        **dict.fromkeys(("items", "sku", "parent"), "ok"),
        **dict.fromkeys(("strict", "orders", "parts"), "failing"),
    }
    assert [check.faults for check in lab.project(1).diff("items", "sku", "parent")] == [0, 0, 0]
    outcomes = lab.project(2).sync()
    assert [one.element for one in outcomes if isinstance(one, Failed)] == ["strict"]
    assert [one.resync for one in outcomes if isinstance(one, Synced)] == [None] * 3
    assert "landed" not in {one.outcome for one in lab.ingest(2)}
    assert contents() == before
    assert (2, "mended later") in lab.letters("resolved")


def test_its_letters_can_be_replayed(lab):
    project = lab.project(2)
    project.replay(project.dead_letters("orders").export(), lambda raw: raw.replace("-1", "1"))
    assert lab.records() == [(1, 2.5), (2, 1)]


def test_the_values_in_its_stored_failures_reach_no_alert(lab):
    with Webhook() as webhook, (lab.folder / "dq.yaml").open("a") as file:
        print(f"alerts: {{default: ['{webhook.url()}']}}", file=file, flush=True)
        shown = lab.dq("status", "--notify", day=1).output
        webhook.shutdown()
    assert "private@example.com" in shown
    assert {"strict", "parts"} <= {title.partition(":")[0] for title in webhook.titles}
    assert "private@example.com" not in json.dumps(webhook.alerts)
