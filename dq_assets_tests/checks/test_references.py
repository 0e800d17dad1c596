import pytest

pytestmark = pytest.mark.both_warehouses


@pytest.mark.on("sqlite", "postgres")
def test_references_reports_orphans_and_coverage(lab, webhook):
    lab.items(5, min_coverage=0.8)
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE id < 5")
    lab.db.run("UPDATE items SET sku = '' WHERE id = 1")
    lab.sync("*", 0)
    [checked] = lab.project(0).references()
    assert (checked.orphans, checked.examples, checked.coverage) == (1, ("id=5",), 0.75)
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
    [checked] = lab.project(0).references()
    assert (checked.orphans, checked.passed) == (2, True)
    lab.sync("things", 1)
    assert lab.project(1).references() == []
    lab.sync("sku", 1)
    lab.db.run("DELETE FROM items WHERE id = 1")
    [checked] = lab.project(1).references()
    assert (checked.examples, checked.passed) == (("id=9",), False)


def test_an_hourly_attributes_new_id_is_no_orphan_before_its_daily_anchor_is_read_again(lab):
    lab.items(every="hour")
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE id <> 9")
    lab.sync("*", 0)
    lab.db.run("INSERT INTO items VALUES (4, 'S4', NULL), (9, 'S9', NULL)")
    passed = []
    for at in ("27T01", "27T02", "27T03", "28T00", "28T01"):
        lab.sync("*", now := f"2026-04-{at}:05")
        lab.db.run(f"INSERT INTO items VALUES ({len(passed) + 10}, 'S', NULL)")
        passed += [checked.passed for checked in lab.project(now).references()]
    assert passed == [True, True, True, False, False]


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
def test_a_text_id_joins_the_decimal_that_has_the_same_text(lab):
    lab.declare("anchors", "things", query="SELECT '1.50' AS id")
    lab.attribute("SELECT 1.50 AS id, 'a' AS v")
    lab.sync("*", 0)
    assert lab.table("things__wide") == [("1.50", "a")]
