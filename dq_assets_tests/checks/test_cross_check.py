import json
import random
import threading

import pytest

from dq_assets.model.findings import Difference
from dq_assets_tests.support.lab import stamp

pytestmark = pytest.mark.both_warehouses


def counts(lab, name="sku", day=0):
    [checked] = lab.project(day).diff(name)
    return checked.missing, checked.extra, checked.different, checked.pending


@pytest.mark.on("all")
def test_a_cross_check_tells_faults_from_pending_changes(lab):
    lab.items(9, schema={"pattern": "[1-8]"})
    lab.sync("sku", 0)
    lab.db.run(
        "DELETE FROM items WHERE id = 7",
        "UPDATE items SET sku = 'S88' WHERE id = 8",
        "INSERT INTO items VALUES (10, 'S1', NULL)",
    )
    assert counts(lab) == (0, 0, 0, 3)
    lab.sql(
        "DELETE FROM sku WHERE id = 1; UPDATE sku SET sku = 's2' WHERE id = 2;"
        "INSERT INTO sku VALUES (3, 'S3'), (9, 'S9')",
        write=True,
    )
    before = lab.table("sku")
    [checked] = lab.project(0).diff("sku")
    assert (checked.missing, checked.extra, checked.different, checked.pending) == (1, 2, 1, 3)
    assert checked.samples[:2] == (
        Difference("missing", "1", "S1", None),
        Difference("different", "2", "S2", "s2"),
    )
    assert lab.table("sku") == before


def test_diff_exits_1_on_faults_and_shows_their_history(lab):
    lab.items()
    assert lab.dq("diff", "sku").exit_code == 3
    lab.sync("sku", 0)
    lab.sql("DROP TABLE sku", write=True)
    assert lab.dq("diff", "sku").exit_code == 1
    lab.sync("sku", 0)
    result = lab.dq("diff", "sku", "--json")
    [report] = json.loads(result.stdout)["elements"]
    assert (result.exit_code, report["missing"], report["history"]) == (0, 0, [3, 0])


def test_a_fault_under_a_pending_key_is_still_found(lab):
    lab.items()
    lab.sync("sku", 0)
    lab.db.run("UPDATE items SET sku = 'NEW' WHERE id = 1")
    lab.sql("UPDATE sku SET sku = 'WRONG' WHERE id = 1", write=True)
    assert counts(lab) == (0, 0, 1, 1)


@pytest.mark.on("duckdb")
@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("kind", "value", "edit"),
    [
        ("TEXT", "ORD-0000-ITEM-02", "ORD-0009-ITEM-09"),
        ("TEXT", "ORD-0000-ITEM-02" + "." * 800, "ORD-0009-ITEM-09" + "." * 800),
        ("BLOB", "ORD-0000-ITEM-02", "ORD-0009-ITEM-09"),
        ("DECIMAL(20,2)", "0", "-0.01"),
        ("UUID", "00000000-0000-0001-8000-000000000001", "00000000-0000-0002-8000-000000000002"),
    ],
)
def test_an_edit_that_duckdbs_own_hash_misses_is_found(lab, kind, value, edit):
    lab.db.run(f"CREATE TABLE t AS SELECT 1 AS id, CAST('{value}' AS {kind}) AS v")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    lab.sql(f"UPDATE value SET v = '{edit}'", write=True)
    assert lab.project(0).diff("value")[0].different == 1
    assert lab.sync("value", 1)[0].resync == "its table was changed from outside"


def test_a_first_fraction_in_a_column_without_a_fixed_type_is_pending(lab):
    lab.db.run("CREATE TABLE t (id INTEGER, v NUMERIC)", "INSERT INTO t VALUES (1, 10)")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    lab.db.run("INSERT INTO t VALUES (2, 9.5)")
    [checked] = lab.project(0).diff("value")
    assert (checked.faults, checked.pending) == (0, 1)


def test_a_new_one_to_one_conflict_is_pending_and_no_fault(lab):
    lab.db.run("CREATE TABLE pairs AS SELECT 1 AS a, 10 AS b UNION SELECT 2, 20")
    lab.link("SELECT a, b FROM pairs", "1:1")
    lab.sync("link", 0)
    lab.db.run("UPDATE pairs SET b = 10")
    assert counts(lab, "link") == (0, 0, 0, 1)


@pytest.mark.on("postgres")
def test_under_a_busy_writer_no_alarm_is_false_and_no_fault_is_missed(lab):
    lab.items(500)
    lab.sync("sku", 0)
    stop, pick = threading.Event(), random.Random(3)

    def write():
        changes = random.Random(4)
        with lab.db.connect() as connection:
            while not stop.wait(0.005):
                id_ = changes.randrange(1, 600)
                connection.execute(
                    changes.choice(
                        [
                            f"UPDATE items SET sku = md5(random()::text) WHERE id = {id_}",
                            f"INSERT INTO items VALUES ({id_}, 'NEW', {stamp(1)})",
                            f"DELETE FROM items WHERE id = {id_}",
                        ]
                    )
                )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        results = []
        for round_ in range(50):
            results.append(counts(lab))
            if round_ % 5 == 0:
                victim = pick.choice(lab.table("sku"))[0]
                fault = [
                    f"DELETE FROM sku WHERE id = {victim}",
                    f"UPDATE sku SET sku = 'PLANTED' WHERE id = {victim}",
                    f"INSERT INTO sku VALUES ({victim + 1000}, 'PLANTED')",
                ][round_ % 3]
                lab.sql(fault, write=True)
                assert sum(counts(lab)[:3]) == 1
                lab.sync("sku", 0, resync=True, force=True)
    finally:
        stop.set()
        writer.join()
    assert [result[:3] for result in results] == [(0, 0, 0)] * 50
    assert sum(result[3] for result in results) > 50


def test_the_scheduled_cross_check_records_alerts_and_then_resyncs(lab, webhook):
    lab.items(changed_at=None)
    lab.declare("anchors", "things", query="SELECT id FROM items", cross_check="never")
    lab.sync("*", 0)
    lab.sync("*", 13)
    list(lab.project(13).audit())
    assert lab.project().journal.cross_checks.all() == {}
    lab.sync("*", 14)
    lab.sql("DELETE FROM sku WHERE id = 1", write=True)
    list(lab.project(14).audit())
    assert (webhook.titles, len(lab.table("sku"))) == (
        ["sku: the table differed from its query"],
        3,
    )
    later = lab.project("2026-05-11T01:15")
    list(later.audit())
    later.notify()
    assert [checked.faults for checked in later.journal.cross_checks.all()["sku"]] == [1, 0]
    assert webhook.titles[1:] == ["sku: recovered"]


def test_a_cross_check_that_nobody_ran_is_overdue(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)
    lab.sync("ids", 16)
    lab.project(16).notify()
    assert webhook.titles == ["ids: the cross-check is overdue"]
