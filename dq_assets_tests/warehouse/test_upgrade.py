"""Projects that earlier versions themselves wrote, on days 0 and 1, with a warehouse of each kind.

An archive is the whole project folder, in which a PostgreSQL warehouse is the dump `warehouse.sql`.
"""

import json
import tarfile
from pathlib import Path

import pytest

from dq_assets import Failed, Synced
from dq_assets_tests.support.feeds import book_of, saved
from dq_assets_tests.support.inboxes import Webhook

pytestmark = pytest.mark.both_warehouses

FAILING = {"0_4_0": {"strict", "orders", "parts"}, "0_5_0": {"sales", "parts"}}
TABLES = {
    "0_4_0": "items sku parent items__wide orders parts",
    "0_5_0": "items__wide makers__wide doubled ordered orders sales stock parts "
    "items__history makers__history doubled__history",
}


@pytest.fixture
def alerts(lab, version, warehouse, monkeypatch):
    """Unpacks the project, and yields the webhook that its alerts go to."""
    archive = Path(__file__).with_name(f"stored_{version}") / f"{warehouse}.tar.xz"
    with tarfile.open(archive) as stored:
        stored.extractall(lab.folder, filter="data")
    if lab.warehouse:
        lab.warehouse.run((lab.folder / "warehouse.sql").read_text())
    monkeypatch.setenv("WAREHOUSE", lab.warehouse.url if lab.warehouse else "warehouse.duckdb")
    with Webhook() as webhook:
        monkeypatch.setenv("ALERTS", webhook.url())
        yield webhook
        webhook.shutdown()


def replay(lab, name):
    project = lab.project(2)
    project.replay(project.dead_letters(name).export(), lambda raw: raw.replace("-1", "1"))


@pytest.mark.parametrize("version", TABLES)
def test_it_opens_whole_and_nothing_is_resynced_or_ingested_again(lab, version, alerts):
    def contents():  # a refused file is tried again, and its error is worded anew
        letters = "SELECT name, day, received_at, origin, reason, raw, status FROM dead_letters"
        with lab.held_open():
            ids = dict(lab.sql("SELECT id, origin FROM dead_letters"))
            tables = map(lab.table, TABLES[version].split())  # a letter's id is keyed on upgrade
            rows = [[[ids.get(str(v), v) for v in row] for row in table] for table in tables]
            return [*rows, sorted(lab.sql(letters))]

    before, project = contents(), lab.project(1)
    states = {one.name: one.state for one in project.status() if one.state != "ok"}
    assert states == dict.fromkeys(FAILING[version], "failing")
    sound = [element.name for element in project.elements() if element.name not in states]
    assert not any(isinstance(one, Synced) for one in project.sync(*sound))
    assert [check.faults for check in project.diff(*sound)] == [0] * len(sound)
    outcomes = lab.project(2).sync()
    assert {one.element for one in outcomes if isinstance(one, Failed)} == {"strict"} & {*states}
    assert [one.resync for one in outcomes if isinstance(one, Synced)] == [None] * len(sound)
    assert "landed" not in {one.outcome for one in lab.ingest(2)}
    assert contents() == before
    replay(lab, "orders")
    assert lab.records()[:2] == [(1, 2.5), (2, 1)]


@pytest.mark.parametrize("version", ["0_4_0"])
def test_the_values_in_stored_failures_reach_no_alert(lab, alerts):
    with (lab.folder / "dq.yaml").open("a") as file:
        print(f"alerts: {{default: ['{alerts.url()}']}}", file=file)
    assert "private@example.com" in lab.dq("status", "--notify", day=1).output
    assert {"strict", "parts"} <= {title.partition(":")[0] for title in alerts.titles}
    assert "private@example.com" not in json.dumps(alerts.alerts)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_open_alerts_check_results_and_history_go_on(lab, alerts):
    assert "the check is_cheap fails" in [problem.headline for problem in lab.project(1).problems()]
    assert lab.project(1).diff_history()["items__price"][-1].faults == 0
    lab.project(1).notify()
    assert alerts.titles == []  # all that is wrong was alerted before the upgrade
    lab.db.run("UPDATE items SET price = 30 WHERE id = 3")
    project = lab.project(2)
    project.sync()
    list(project.audit())
    project.notify()
    [recovery] = alerts.alerts
    ended, still_open = recovery["message"].split("Still open:")
    assert "items__wide: the check is_cheap fails" in ended
    assert "items__sku: too many invalid rows" in still_open
    versions = "SELECT id, price, valid_to IS NULL FROM items__history ORDER BY id, valid_from"
    assert lab.sql(versions) == [
        *[(1, 1.5, False), (1, 1.75, True), (2, 2, False), (2, 2, True)],
        *[(3, 300, False), (3, 30, True), (4, 4, False)],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_new_files_continue_correct_and_replace_the_stored_deliveries(lab, alerts):
    """The workbook had two sheets with a letter each, and the key 77 of `orders` is forgotten."""
    header = ["num", "price"]
    book = book_of([header, [10, 10], [11, 11]], [header, [12, 12], [13, -1], [14, 14]])
    book.worksheets[0].title, book.worksheets[1].title = "North", "South"
    lab.drop("regions.xlsx", saved(book), "sales")
    lab.drop("log.jsonl", [{"num": n, "price": n} for n in (20, 21, 22)], "sales")
    lab.drop("d.csv", "num,price\n77,7\n6,60\n")
    lab.drop("c.csv", "num,price\n1,11\n", "stock")
    lab.ingest(2)
    assert lab.letters(name="stock") == []
    replay(lab, "sales")
    project = lab.project(2)
    letters = project.dead_letters("parts").export()
    project.replay(letters, lambda raw: raw.replace("}]", ', "name": "first"}]'))
    assert sorted(lab.records("sales")) == sorted(
        [(4, 1), (13, 1), *((n, n) for n in (1, 2, 3, 10, 11, 12, 14, 20, 21, 22))]
    )
    assert lab.records() == [(1, 2.5), (3, 3), (4, 40), (5, 5), (6, 60)]
    assert lab.records("stock") == [(1, 11)]
    parts = lab.sql("SELECT id, version FROM parts ORDER BY id")
    assert parts == [("bolt", 2), ("nut", 1), ("washer", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_the_letters_of_workbooks_and_snapshots_replay(lab, alerts):
    replay(lab, "s*")
    origins = lab.sql("SELECT num, _dq_origin FROM sales WHERE num IN (11, 13) ORDER BY num")
    assert origins == [(11, "inbox/sales/regions.xlsx:3"), (13, "inbox/sales/regions.xlsx:6")]
    assert lab.records("stock") == [(1, 10), (2, 20), (4, 1)]
