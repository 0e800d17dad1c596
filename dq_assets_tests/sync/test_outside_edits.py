"""Tables that somebody else has written, and checksums that only look as if they were."""

import threading

import pytest

from dq_assets.engines.duckdb import session as duckdb_session
from dq_assets.warehouse.elements.tables import ElementTables
from dq_assets_tests.support.lab import stamp
from dq_assets_tests.support.servers import eventually

pytestmark = [pytest.mark.usefixtures("large_tables"), pytest.mark.slow]


@pytest.mark.on("duckdb")
def test_a_large_table_that_is_edited_after_a_sync_began_is_repaired_by_it(lab):
    lab.db.run("CREATE TABLE t AS SELECT range AS id, 0 AS v FROM range(250000)")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    outcomes = lab.project(1).iter_sync("value")
    lab.sql("UPDATE value SET v = 1 WHERE id = 7", write=True)
    assert [outcome.resync for outcome in outcomes] == ["its table was changed from outside"]
    assert lab.sql("SELECT sum(v) FROM value") == [(0,)]


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_nobody_can_write_a_table_between_its_rows_and_their_checksum(lab, monkeypatch):
    lab.items()
    lab.sync("sku", 0)
    intruder = threading.Thread(target=lab.sql, args=("INSERT INTO sku VALUES (9, 'X')", True))
    replace = ElementTables.replace

    def replace_and_intrude(*arguments):
        replace(*arguments)
        intruder.start()
        waiting = "SELECT FROM pg_locks WHERE relation = 'sku'::regclass AND NOT granted"
        eventually(lambda: not intruder.is_alive() or lab.sql(waiting))

    with monkeypatch.context() as patch:
        patch.setattr(ElementTables, "replace", replace_and_intrude)
        lab.sync("sku", 0, resync=True)
    intruder.join()
    lab.sync("sku", 1)
    assert len(lab.table("sku")) == 3


@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("edit", "options"),
    [
        ("DELETE FROM sku WHERE id > 1", {}),
        ("UPDATE sku SET sku = 'X'", {"resync": True}),
        ("DROP VIEW things__wide; DROP TABLE sku", {}),
    ],
)
def test_the_owner_is_told_once_of_a_repaired_table(lab, webhook, edit, options):
    lab.items(30)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.sync("*", 0)
    lab.sql(edit, write=True)
    lab.sync("*", 1, **options)
    lab.sync("*", 1, verify=True)
    assert len(lab.table("sku")) == 30
    for _ in range(2):
        lab.project(1).notify()
    [title] = webhook.titles
    assert title.endswith("sku: its table was changed from outside, and is repaired")
    lab.sync("*", 2)
    lab.project(2).notify()
    assert [alert["type"] for alert in webhook.alerts] == ["warning", "success"]


def test_a_resync_of_an_intact_table_tells_nobody(lab, webhook):
    lab.items()
    lab.sync("*", 0)
    lab.db.run("UPDATE items SET sku = 'NEW'")
    lab.attribute("SELECT id, length(sku) AS n FROM items", "sku")
    lab.sync("*", 1, resync=True)
    lab.project(1).notify()
    assert webhook.alerts == []


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_new_hash_function_is_not_taken_for_an_edit(lab, monkeypatch, is_edited):
    lab.items()
    lab.sync("*", 0)
    monkeypatch.setattr(
        duckdb_session, "hashed_parts", lambda column, _: f"{column}, 'a later release'"
    )
    if is_edited:
        lab.sql("DELETE FROM sku WHERE id = 1", write=True)
    lab.db.run(f"UPDATE items SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 2")
    assert [check.faults for check in lab.project(0).diff("sku")] == [is_edited]
    assert [outcome.resync for outcome in lab.sync("sku", 2)] == ["its checksum is outdated"]
    assert (lab.project(2).ledger()["sku"].repaired_at is not None) == is_edited
    assert lab.sync("sku", 3)[0].resync is None
