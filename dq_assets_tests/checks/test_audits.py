import json
import random
import threading

import duckdb
import pytest

from dq_assets.model.findings import Difference
from dq_assets_tests.support.lab import stamp

pytestmark = pytest.mark.both_warehouses


def counts(lab, name="sku", day=0):
    [found] = lab.project(day).diff(name)
    return found.missing, found.extra, found.different, found.pending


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
    [found] = lab.project(0).diff("sku")
    assert (found.missing, found.extra, found.different, found.pending) == (1, 2, 1, 3)
    assert found.samples[:2] == (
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
    [found] = lab.project(0).diff("value")
    assert (found.faults, found.pending) == (0, 1)


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_ids_of_unlike_number_types_are_joined_as_numbers(lab):
    ids = "(VALUES (100), (1.5), (0)) AS ids(id)"
    lab.declare("anchors", "things", query=f"SELECT id::numeric FROM {ids}")
    lab.attribute(f"SELECT id, 'a' AS v FROM (VALUES (100), (0), (1), ({2**62})) AS ids(id)")
    lab.sync("*", 0)
    assert lab.sql("SELECT id, v FROM things__wide ORDER BY id") == [
        (0, "a"),
        (1.5, None),
        (100, "a"),
    ]
    assert lab.project(0).references("value")[0].orphans == 2


@pytest.mark.on("duckdb")
def test_a_text_id_joins_the_decimal_that_is_spelled_so(lab):
    lab.declare("anchors", "things", query="SELECT '1.50' AS id")
    lab.attribute("SELECT 1.50 AS id, 'a' AS v")
    lab.sync("*", 0)
    assert lab.table("things__wide") == [("1.50", "a")]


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
    assert [found.faults for found in later.journal.cross_checks.all()["sku"]] == [1, 0]
    assert webhook.titles[1:] == ["sku: recovered"]


def test_a_cross_check_that_nobody_ran_is_overdue(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)
    lab.sync("ids", 16)
    lab.project(16).notify()
    assert webhook.titles == ["ids: the cross-check is overdue"]


@pytest.mark.on("sqlite", "postgres")
def test_references_reports_orphans_and_coverage(lab, webhook):
    lab.items(5, min_coverage=0.8)
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE id < 5")
    lab.db.run("UPDATE items SET sku = '' WHERE id = 1")
    lab.sync("*", 0)
    [found] = lab.project(0).references()
    assert (found.orphans, found.examples, found.coverage) == (1, ("id=5",), 0.75)
    assert (5, "S5") in lab.table("sku")
    lab.project(0).notify()
    assert "Ids missing from their anchor: 1. " in webhook.alerts[0]["message"]
    assert "75%, under min_coverage of 80%" in webhook.alerts[0]["message"]


def test_an_id_made_between_two_snapshots_is_no_orphan_unless_it_stays_one(lab):
    lab.items()
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE id <> 9")
    lab.sync("things", 0)
    lab.db.run("INSERT INTO items VALUES (4, 'S4', NULL), (9, 'S9', NULL)")
    lab.sync("sku", 0)
    [found] = lab.project(0).references()
    assert (found.orphans, found.passed) == (2, True)
    lab.sync("things", 1)
    assert lab.project(1).references() == []
    lab.sync("sku", 1)
    lab.db.run("DELETE FROM items WHERE id = 1")
    [found] = lab.project(1).references()
    assert (found.examples, found.passed) == (("id=9",), False)


def test_an_hourly_attributes_new_id_is_no_orphan_before_its_daily_anchor_is_read_again(lab):
    lab.items(every="hour")
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE id <> 9")
    lab.sync("*", 0)
    lab.db.run("INSERT INTO items VALUES (4, 'S4', NULL), (9, 'S9', NULL)")
    passed = []
    for at in ("27T01", "27T02", "27T03", "28T00", "28T01"):
        lab.sync("*", now := f"2026-04-{at}:05")
        lab.db.run(f"INSERT INTO items VALUES ({len(passed) + 10}, 'S', NULL)")
        passed += [found.passed for found in lab.project(now).references()]
    assert passed == [True, True, True, False, False]


@pytest.mark.parametrize("theirs", ["analytics.duckdb", "notes.txt"])
def test_publishing_replaces_nobody_elses_file(lab, theirs):
    lab.items()
    lab.save(publish=theirs)
    (lab.folder / "notes.txt").write_text("mine")
    duckdb.connect(lab.folder / "analytics.duckdb").execute("CREATE TABLE mine (n INT)").close()
    before = (lab.folder / theirs).read_bytes()
    for command in ("check", "sync"):
        result = lab.dq(command, day=0)
        assert (result.exit_code, "is not a copy that we made" in result.stderr) == (2, True)
    assert ((lab.folder / theirs).read_bytes(), len(lab.table("sku"))) == (before, 3)


@pytest.mark.parametrize(("theirs", "mode"), [("backup", 0o644), ("backup", 0o444), ("txt", 0o444)])
def test_having_published_one_file_is_no_licence_to_replace_another(lab, theirs, mode):
    lab.items()
    for warehouse in ("backup", lab.config.get("warehouse")):
        lab.save(warehouse=warehouse, publish="copy.duckdb")
        lab.sync("sku", 0)
    (lab.folder / "txt").write_text("mine")
    before = (file := lab.folder / theirs).read_bytes()
    file.chmod(mode)
    lab.save(publish=theirs)
    assert (lab.dq("sync", day=1).exit_code, file.read_bytes() == before) == (2, True)


def test_a_copy_of_ours_that_is_damaged_is_replaced(lab):
    lab.items()
    lab.save(publish="copy.duckdb")
    lab.sync("sku", 0)
    (copy := lab.folder / "copy.duckdb").unlink()
    copy.write_text("cut short")
    copy.chmod(0o444)
    lab.sync("sku", 1)
    with duckdb.connect(copy, read_only=True) as fresh:
        assert fresh.sql("SELECT count(*) FROM sku").fetchall() == [(3,)]


def test_a_failure_to_publish_does_not_hide_an_elements(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.declare("anchors", "lost", query="SELECT id FROM nowhere")
    lab.save(publish="dq.yaml/analytics.duckdb")
    result = lab.dq("sync", "--json", day=0)
    assert len(json.loads(result.stdout)["outcomes"]) == 2
    assert ("nowhere" in result.stderr, "cannot publish" in result.stderr) == (True, True)


def test_analysts_hold_the_published_copy_and_block_nothing(lab):
    lab.items()
    lab.save(publish="out/analytics.duckdb", lock_timeout="1s")
    lab.sync("sku", 0)
    copy = lab.folder / "out/analytics.duckdb"
    with duckdb.connect(copy, read_only=True) as held:
        lab.db.run("DELETE FROM items WHERE id = 1")
        assert lab.spawn("sync", "sku", day=1).wait() == 0
        assert held.sql("SELECT count(*) FROM sku").fetchall() == [(3,)]
    published = copy.stat().st_ino
    lab.sync("sku", 1)
    assert copy.stat().st_ino == published
    with duckdb.connect(copy, read_only=True) as fresh:
        query = "SELECT (SELECT count(*) FROM sku), last_period FROM _dq.ledger"
        assert fresh.sql(query).fetchall() == [(2, "2026-04-27")]


def test_a_copy_that_cannot_be_published_is_alerted(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.save(publish="dq.yaml/analytics.duckdb")
    assert (lab.dq("sync", day=0).exit_code, lab.table("ids")) == (3, [(1,)])
    lab.project(0).notify()
    assert webhook.titles == ["publish: not working"]
