"""Columns that change in the source: their types, their digits, and the one that tells the time."""

from decimal import Decimal

import duckdb
import pytest

from dq_assets_tests.support.lab import SKU_QUERY, label, ordered, stamp

pytestmark = [pytest.mark.usefixtures("large_tables"), pytest.mark.slow]


@pytest.mark.on("postgres")
@pytest.mark.parametrize(
    ("old", "value", "schema", "new"),
    [
        ("int", "5", {"type": "integer"}, "text"),
        ("text", "'5'", {"enum": ["5"]}, "int"),
        ("int", "1", {"anyOf": [{"type": "number"}, {"type": "null"}]}, "boolean"),
        ("date", "'2026-01-01'", {"type": "string", "format": "date"}, "timestamp"),
    ],
)
def test_a_schema_that_no_value_can_meet_is_a_permanent_failure(lab, old, value, schema, new):
    lab.db.run(f"CREATE TABLE t AS SELECT 1 AS id, {value}::{old} AS v")
    lab.attribute("SELECT id, v FROM t", schema=schema)
    lab.sync("value", 0)
    before = lab.table("value")
    lab.db.run(f"ALTER TABLE t ALTER v TYPE {new} USING v::{new}")
    failure = lab.fail("value", 1, resync=True, force=True)
    assert (failure.kind, "no value can meet the schema" in failure.cause) == ("permanent", True)
    assert (lab.table("value"), lab.letters(), lab.dq("check").exit_code) == (before, [], 2)


@pytest.mark.on("all")
def test_a_schema_that_some_values_can_meet_judges_them(lab):
    lab.db.run("CREATE TABLE t (id INT, v DECIMAL(9,1))", "INSERT INTO t VALUES (1, 2), (2, 2.5)")
    lab.attribute("SELECT id, v FROM t", schema={"type": "integer"})
    lab.sync("value", 0)
    assert (lab.table("value"), lab.letters()) == ([(1, 2)], [(2, 2.5)])


@pytest.mark.on("all")
def test_elements_go_on_without_their_changed_at_column_and_warn_once(lab, webhook):
    lab.items(30)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.attribute(SKU_QUERY, "other", changed_at="at_")
    lab.sync("*", 0)
    lab.db.run("ALTER TABLE items RENAME COLUMN at_ TO later", "UPDATE items SET sku = 'NEW'")
    lab.project(0).notify()
    assert lab.dq("sync", day=3).exit_code == 0
    lab.project(3).notify()
    assert lab.table("sku") == lab.table("other") == ordered(lab.db.rows(SKU_QUERY))
    assert {(s.state, s.last_period) for s in lab.project(3).status()} == {("ok", label(3))}
    [warning] = webhook.alerts
    assert (warning["type"], "without changed_at" in warning["title"]) == ("warning", True)
    assert (lab.dq("check").exit_code, lab.dq("diff", day=3).exit_code) == (2, 0)

    lab.db.run("ALTER TABLE items RENAME COLUMN later TO at_")
    assert [outcome.verified for outcome in lab.sync("sku", 5)] == [False, True]
    lab.sync("*", 5)
    lab.project(5).notify()
    assert [alert["type"] for alert in webhook.alerts] == ["warning", "success"]


def open_decimals(lab, *rows):
    type_ = "numeric" if lab.db.engine == "postgres" else "DECIMAL(65,30)"
    lab.db.run(f"CREATE TABLE t (id INT, total {type_}, rate {type_}, at_ {lab.timestamp})")
    lab.db.run(*(f"INSERT INTO t VALUES ({row}, {stamp(0)})" for row in rows))
    lab.declare("anchors", "things", query="SELECT id FROM t")
    for name in ("total", "rate"):
        lab.attribute(f"SELECT id, {name} FROM t", name, changed_at="at_")
    lab.sync("*", 0)


@pytest.mark.on("postgres", "mysql")
@pytest.mark.both_warehouses
def test_decimals_with_no_precision_of_ours_multiply_exactly(lab):
    lab.save(publish="copy.duckdb")
    open_decimals(lab, "1, 1999.99, 0.0825", "2, 100, 0.19")
    product = "SELECT sum(total * rate) FROM things__wide"
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert lab.sql(product) == copy.execute(product).fetchall() == [(Decimal("183.999175"),)]


@pytest.mark.on("postgres", "mysql")
@pytest.mark.both_warehouses
@pytest.mark.parametrize("day", [1, 3])
def test_the_scale_widens_by_itself(lab, day):
    open_decimals(lab, *(f"{n}, 1, 0.5" for n in range(30)))
    fine = Decimal("0.000039370078740157480315")
    lab.db.run(f"UPDATE t SET rate = {fine:f}, at_ = {stamp(1)} WHERE id = 1")
    lab.sync("*", day)
    assert (lab.sql("SELECT min(rate) FROM things__wide"), lab.letters()) == ([(fine,)], [])
    assert [outcome.resync for outcome in lab.sync("*", day + 1)] == [None] * 3
    assert lab.dq("diff", day=day + 1).exit_code == 0


@pytest.mark.on("postgres")
def test_one_value_that_no_scale_shares_with_the_rest_is_the_only_dead_letter(lab):
    open_decimals(lab, *(f"{n}, 1, 12345.5" for n in range(30)))
    lab.db.run(f"UPDATE t SET rate = 1e-36, at_ = {stamp(1)} WHERE id = 1")
    assert [(outcome.resync, outcome.rows) for outcome in lab.sync("rate", 1)] == [(None, 29)]
