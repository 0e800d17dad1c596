"""A `tables:` entry goes whole into a moved warehouse and into the published copy."""

import duckdb
import pytest

from dq_assets import Failed
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import ordered
from dq_assets_tests.support.orders import by_name, declare_column, orders, stored_tables

pytestmark = pytest.mark.slow

VIEWS = ["orders", "orders__sku", "orders__qty", "orders__net", "orders__note", "orders__wide"]
VIEWS += ["line", "line__id", "line__price", "line__wide"]


def load_with_faults(lab):
    """By day 1, `qty` halts, `note` is gone, and `sku` and the anchor have dead letters."""
    halting = {"schema": {"maximum": 99}, "on_invalid": "halt"}
    orders(lab, 30, sku={"schema": {"pattern": "^S"}}, qty=halting, note=None)
    lab.db.run(
        "ALTER TABLE orders ADD note VARCHAR(9) DEFAULT 'n'",
        "CREATE TABLE line (id BIGINT, part VARCHAR(9), price BIGINT)",
        "INSERT INTO line SELECT id, sku, qty FROM orders",
    )
    lab.declare_table("line", key=["id", "part"], columns={"id": {"link": "orders"}, "price": None})
    lab.sync("*", 0)
    lab.db.run(
        "UPDATE orders SET sku = 'bad' WHERE id = 1",
        "UPDATE orders SET qty = 100 WHERE id = 2",
        "UPDATE orders SET id = NULL WHERE id = 3",
        "ALTER TABLE orders RENAME COLUMN note TO remark",
    )
    assert failing(lab.attempt("*", 1)) == {"orders__qty", "orders__note"}


def fix_faults(lab):
    lab.db.run(
        "UPDATE orders SET sku = 'S1' WHERE id = 1",
        "UPDATE orders SET qty = 2 WHERE id = 2",
        "DELETE FROM orders WHERE id IS NULL",
        "ALTER TABLE orders RENAME COLUMN remark TO note",
    )


def failing(outcomes):
    return {outcome.element for outcome in outcomes if isinstance(outcome, Failed)}


def contents(read):
    return {name: ordered(read(f"SELECT * FROM {name}")) for name in VIEWS}


@pytest.mark.on("postgres", "sqlite")
@pytest.mark.parametrize("target", ["postgres", "file"])
def test_a_moved_table_keeps_its_held_members_and_goes_on(lab, postgres, large_tables, target):
    load_with_faults(lab)
    before = contents(lab.sql), lab.letters(), sorted(lab.sql("SELECT * FROM _dq.ledger"))
    old = (lab.folder / "warehouse.duckdb").rename(lab.folder / "old.duckdb")
    if target == "postgres":
        lab.use_warehouse(PostgresDatabase(postgres))
    moved = lab.dq("move", old)
    assert moved.exit_code == 0, moved.output
    assert (contents(lab.sql), lab.letters(), sorted(lab.sql("SELECT * FROM _dq.ledger"))) == before

    lab.db.run("UPDATE line SET price = 0 WHERE id = 4", "DELETE FROM orders WHERE id = 5")
    outcomes = by_name(lab.attempt("*", 2))
    assert failing(outcomes.values()) == {"orders__qty", "orders__note"}
    assert {o.resync for o in outcomes.values() if not isinstance(o, Failed)} == {None}
    assert outcomes["line__price"].changes == Changes(updated=1)
    assert (lab.table("orders__qty"), lab.letters()) == (before[0]["orders__qty"], before[1])

    fix_faults(lab)
    assert by_name(lab.sync("*", 3))["orders__qty"].changes == Changes(deleted=2)
    assert (lab.letters(), len(stored_tables(lab))) == ([], 2)
    assert lab.dq("diff", day=3).exit_code == 0


@pytest.mark.both_warehouses
def test_the_published_copy_follows_holds_rejoins_and_new_columns(lab):
    def assert_published():
        with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
            read = lambda query: copy.sql(query).fetchall()  # noqa: E731
            assert contents(read) == contents(lab.sql)
            letters = "SELECT id, name, status FROM dead_letters ORDER BY id"
            assert read(letters) == lab.sql(letters) != []
            assert read("FROM duckdb_tables() WHERE table_name LIKE 'digests%'") == []

    lab.save(publish="copy.duckdb")
    load_with_faults(lab)
    assert_published()
    fix_faults(lab)
    declare_column(lab, "twice", sql="sku || sku")
    lab.sync("*", 2)
    assert_published()
    lab.save(warehouse="other.duckdb", publish=None)
    assert "is a published copy" in lab.dq("move", lab.folder / "copy.duckdb").stderr


def test_history_and_forgotten_keys_are_moved_and_history_is_published(lab, postgres):
    lab.db.run("CREATE TABLE t (id INTEGER, n INTEGER)", "INSERT INTO t VALUES (1, 1)")
    lab.declare_table("t", columns=["n"], history=True)
    lab.feed(key="num")
    lab.project(0).sync()
    lab.project(0).forget("orders", 7)
    lab.use_warehouse(PostgresDatabase(postgres))
    lab.save(publish="copy.duckdb")
    assert lab.project(0).move(lab.folder / "warehouse.duckdb")["t__history"] == 1
    lab.db.run("UPDATE t SET n = 2")
    lab.project(1).sync()
    versions = "SELECT n, valid_to IS NULL FROM t__history ORDER BY n"
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert lab.sql(versions) == copy.execute(versions).fetchall() == [(1, False), (2, True)]
    lab.drop("a.jsonl", [{"num": 7, "price": 1}])
    assert "forgotten" in str(lab.ingest(1)[0])
