"""`dq forget --linked`: which rows it finds, and whose it leaves alone."""

import json
import sys

import duckdb
import pytest
import yaml

from dq_assets.privacy.erasure import forget
from dq_assets.privacy.erasure.rows import _CHUNK
from dq_assets_tests.support.lab import ordered, shared_data

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(lab):
    """Customer 1 has the orders 10 and 11, and customer 2 has 20. Each order has one line."""
    lab.db.run(
        "CREATE TABLE customers (id INTEGER, name TEXT)",
        "CREATE TABLE orders (id INTEGER, customer INTEGER, address TEXT)",
        "CREATE TABLE lines (order_id INTEGER, product INTEGER, note TEXT)",
        "CREATE TABLE products (id INTEGER, name TEXT)",
        "INSERT INTO customers VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO orders VALUES (10, 1, 'a'), (11, 1, 'a'), (20, 2, 'b')",
        "INSERT INTO lines VALUES (10, 1, 'a'), (11, 1, 'a'), (20, 1, 'b')",
        "INSERT INTO products VALUES (1, 'old')",
    )
    lab.save(defaults={"max_delete": 1, "min_valid": 0})
    lab.declare_table("customers", columns=["name"], history=True)
    declare_orders(lab, history=True)
    columns = {"order_id": {"link": "orders"}, "product": {"link": "products"}, "note": None}
    lab.declare_table("lines", key=["order_id", "product"], columns=columns, history=True)
    lab.declare_table("products", columns=["name"], history=True)
    return lab


def declare_orders(lab, link=None, **spec):
    columns = {"customer": {"link": "customers", **(link or {})}, "address": None}
    lab.declare_table("orders", columns=columns, **spec)


def delete_customer(lab):
    lab.db.run(
        "DELETE FROM lines WHERE order_id IN (SELECT id FROM orders WHERE customer = 1)",
        "DELETE FROM orders WHERE customer = 1",
        "DELETE FROM customers WHERE id = 1",
    )


def versions(lab, table):
    """The first column of each version in a table's history."""
    return [row[0] for row in lab.table(f"{table}__history")]


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_a_northwind_customer_leaves_history_the_copy_and_the_lake(lab):
    lab.db.server.client(lab.db.name, (shared_data("northwind") / "northwind.sql").read_text())
    (lab.folder / "dq.yaml").unlink()
    lab.dq("init", "--from", lab.db.url)
    drafted = yaml.safe_load((lab.folder / "dq.yaml").read_text())["tables"]
    names = ["customers", "orders", "order_details", "products"]
    lab.save(tables=drafted, publish="copy.duckdb", lake="lake")
    for name in names:
        lab.declare("tables", name, **drafted[name], history=True)
    lab.sync("*", 0)
    lab.db.run(
        "UPDATE orders SET freight = freight + 1 WHERE customer_id IN ('ALFKI', 'ANATR')",
        "UPDATE order_details SET quantity = quantity + 1 WHERE order_id % 2 = 0",
        "UPDATE products SET units_in_stock = units_in_stock + 1",
    )
    lab.sync("*", 1)
    ids = lab.db.rows("SELECT order_id FROM orders WHERE customer_id = 'ALFKI'")
    theirs = {"ALFKI", *(id_ for (id_,) in ids)}
    tables = [name + suffix for name in names for suffix in ("__history", "__wide")]
    before = {table: lab.table(table) for table in tables}
    others = {table: [r for r in rows if r[0] not in theirs] for table, rows in before.items()}
    lab.db.run(
        "DELETE FROM order_details USING orders "
        "WHERE orders.order_id = order_details.order_id AND customer_id = 'ALFKI'",
        "DELETE FROM orders WHERE customer_id = 'ALFKI'",
        "DELETE FROM customers WHERE customer_id = 'ALFKI'",
    )

    done = lab.dq("forget", "customers", "ALFKI", "--linked", "--json", day=1)

    assert (done.exit_code, "ALFKI" in done.output) == (0, False), done.output
    assert json.loads(done.stdout)["erased"] == {
        table: len(before[table]) - len(others[table]) for table in tables[:6:2]
    }
    assert {table: lab.table(table) for table in tables} == others
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        for table, rows in others.items():
            in_copy = copy.execute(f"SELECT #1 FROM {table}").fetchall()
            files = f"read_parquet('{lab.folder}/lake/{table}/*.parquet')"  # of every version
            in_lake = copy.execute(f"SELECT #1 FROM {files}").fetchall()
            assert ordered(in_copy) == ordered(in_lake) == ordered(row[:1] for row in rows), table
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    for value in (b"ALFKI", b"Obere Str. 57"):
        assert [path.name for path in files if value in path.read_bytes()] == []


@pytest.mark.both_warehouses
def test_a_former_child_loses_its_past_and_keeps_its_current_row(shop):
    shop.sync("*", 0)
    shop.db.run("UPDATE orders SET customer = 2 WHERE id = 11", "UPDATE products SET name = 'new'")
    shop.db.run("UPDATE orders SET address = 'c' WHERE id = 20")
    shop.sync("*", 1)
    delete_customer(shop)
    shop.sync("*", 2)
    dry = shop.dq("forget", "customers", "1", "--linked", "--dry-run", day=2)
    assert (dry.exit_code, dry.stdout.splitlines()[:4]) == (
        0,
        [
            "Would erase 1 row from customers__history.",
            "Would erase 2 rows from orders__history.",
            "Would erase 1 row from lines__history.",
            "Linked rows are current: 1 in orders, 1 in lines.",
        ],
    )
    assert versions(shop, "orders") == [10, 11, 11, 20, 20]
    done = shop.project(2).forget("customers", 1, linked=True)
    assert (done.exit_code, done.kept, done.linked_kept) == (0, {}, {"orders": 1, "lines": 1})
    assert shop.table("orders__customer") == [(11, 2), (20, 2)]
    histories = [versions(shop, name) for name in ("customers", "orders", "lines", "products")]
    assert histories == [[2], [11, 20, 20], [11, 20], [1, 1]]
    assert [result.faults for result in shop.project(2).diff() if result.faults] == []


@pytest.mark.parametrize("link_history", [False, True])
def test_without_linked_it_exits_1_and_a_later_run_still_finds_the_rows(shop, link_history):
    declare_orders(shop, {"history": link_history})  # so the first run leaves no sign of the orders
    shop.sync("*", 0)
    delete_customer(shop)
    first = shop.dq("forget", "customers", "1", day=1)
    assert (first.exit_code, versions(shop, "lines")) == (1, [10, 11, 20])
    assert (
        "Linked rows still have earlier data: 2 in lines__history. Forget the keys with"
        in first.stdout
    )
    assert shop.project(1).forget("customers", 3, linked=True).erased == {}
    second = shop.dq("forget", "customers", "1", "--linked", day=1)
    assert (second.exit_code, versions(shop, "lines")) == (0, [20])
    assert b'orders", [' not in (shop.folder / ".dq/journal.sqlite").read_bytes()


@pytest.mark.both_warehouses
def test_a_run_that_dies_after_its_sync_is_finished_by_the_next(shop, monkeypatch):
    declare_orders(shop)
    shop.sync("*", 0)
    delete_customer(shop)
    with monkeypatch.context() as patch:
        patch.setattr(forget.elements, "erase_past", lambda *_: sys.exit(9))
        assert shop.dq("forget", "customers", "1", "--linked", day=1).exit_code == 9
    assert (shop.table("orders"), versions(shop, "lines")) == ([(20,)], [10, 11, 20])
    assert shop.project(1).forget("customers", 1, linked=True).exit_code == 0
    assert versions(shop, "lines") == [20]


def test_ids_from_before_a_change_of_key_lead_to_nobody_elses_rows(shop):
    shop.db.run("ALTER TABLE customers ADD no INTEGER", "UPDATE customers SET no = 3 - id")
    shop.declare_table("customers", columns=["name"])
    declare_orders(shop)
    shop.sync("*", 0)
    shop.db.run("UPDATE lines SET note = 'new'")
    shop.sync("*", 1)
    assert shop.project(1).forget("customers", 1).linked_past == {"lines__history": 2}
    shop.declare_table("customers", key="no", columns=["name"])
    declare_orders(shop, {"sql": "3 - customer"})
    refused = shop.dq("forget", "customers", "1", "--linked", day=1)
    assert (refused.exit_code, "Run `dq sync`" in refused.stderr) == (2, True)
    shop.project(1).resync(force=True)
    shop.project(1).forget("customers", 1, linked=True)
    assert versions(shop, "lines") == [10, 10, 11, 11, 20]


def test_a_dead_letter_shows_a_link(shop):
    shop.db.run("INSERT INTO orders VALUES (11, 1, 'twice')")
    shop.sync("*", 0)
    delete_customer(shop)
    done = shop.project(1).forget("customers", 1, linked=True)
    assert (versions(shop, "lines"), shop.letters(), done.reasons) == ([20], [], [])


def test_a_held_back_column_shows_a_link(shop):
    declare_orders(shop)
    shop.sync("*", 0)
    delete_customer(shop)
    shop.db.run("ALTER TABLE orders RENAME customer TO buyer")
    shop.project(1).sync()
    done = shop.project(1).forget("customers", 1, linked=True)
    assert (versions(shop, "lines"), shop.table("orders__customer")) == ([20], [(20, 2)])
    assert done.reasons == []


def test_a_cycle_ends_and_no_link_is_followed_away_from_the_person(lab):
    lab.db.run("CREATE TABLE staff (id INTEGER, boss INTEGER, pay INTEGER)")
    lab.db.run("INSERT INTO staff VALUES (1, 1, 0), (2, 4, 0), (3, 2, 0), (4, 3, 0), (5, 1, 0)")
    lab.declare_table("staff", columns={"boss": {"link": "staff"}, "pay": None}, history=True)
    lab.sync("*", 0)
    lab.db.run("UPDATE staff SET pay = 1")
    lab.sync("*", 1)
    assert lab.project(1).forget("staff", 5, linked=True).erased == {"staff__history": 1}
    done = lab.project(1).forget("staff", 2, linked=True)
    assert versions(lab, "staff") == [1, 1, 2, 3, 4, 5]
    assert (done.exit_code, done.kept["staff"], done.linked_kept) == (1, 1, {"staff": 2})


@pytest.mark.parametrize(
    ("cardinality", "between", "left"),
    [
        ("N:1", ["orders", "customers"], [20]),
        ("1:N", ["customers", "orders"], [20]),
        ("M:N", ["customers", "orders"], [10, 11, 20]),
    ],
)
def test_a_hand_written_links_cardinality_says_which_end_is_the_child(
    shop, cardinality, between, left
):
    shop.declare_table("orders", columns=["address"], history=True)
    query = f"SELECT {'id, customer' if between[0] == 'orders' else 'customer, id'} FROM orders"
    link = {"between": between, "cardinality": cardinality, "query": query, "history": True}
    shop.declare("links", "placed", **link)
    shop.sync("*", 0)
    delete_customer(shop)
    shop.sync("*", 1)
    assert shop.project(1).forget("customers", 1, linked=True).exit_code == 0
    assert (versions(shop, "orders"), len(versions(shop, "placed"))) == (left, 1)


def test_more_rows_may_link_than_a_user_may_name(shop):
    count = _CHUNK + 50
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    shop.db.run(f"INSERT INTO orders {numbers} SELECT 100 + i, 1, 'a' FROM n")
    shop.db.run("INSERT INTO lines SELECT id, 1, 'a' FROM orders WHERE id > 100")
    shop.sync("*", 0)
    delete_customer(shop)
    done = shop.project(1).forget("customers", 1, linked=True)
    assert (done.exit_code, done.erased["lines__history"]) == (0, count + 2)
    assert versions(shop, "orders") == versions(shop, "lines") == [20]


def test_rows_that_only_a_removed_column_links_are_refused_until_they_are_forgotten(shop):
    shop.sync("*", 0)
    shop.db.run("DELETE FROM orders WHERE id = 10", "ALTER TABLE orders RENAME customer TO buyer")
    columns = {"buyer": {"link": "customers"}, "address": None}
    shop.declare_table("orders", columns=columns, history=True)
    shop.sync("*", 1)
    shop.dq("drop", "orders__customer")
    shop.db.run("DELETE FROM orders WHERE buyer = 1", "DELETE FROM customers WHERE id = 1")
    refused = shop.dq("forget", "customers", "1", "--linked", day=1)
    assert (refused.exit_code, "`dq forget orders KEY" in refused.stderr) == (2, True)
    assert shop.project(1).forget("orders", 10, linked=True).exit_code == 0
    assert shop.project(1).forget("customers", 1, linked=True).exit_code == 0
    assert versions(shop, "orders") == [20, 20]


def test_the_history_of_a_linking_tables_old_name_is_not_reached(shop):
    shop.sync("*", 0)
    tables = yaml.safe_load((shop.folder / "dq.yaml").read_text())["tables"]
    shop.save(tables={name: spec for name, spec in tables.items() if name != "lines"})
    shop.declare("tables", "items", **{**tables["lines"], "from": "lines"})
    shop.db.run("DELETE FROM lines WHERE order_id = 10")
    shop.sync("*", 1)
    delete_customer(shop)
    done = shop.project(1).forget("customers", 1, linked=True)
    assert (done.exit_code, "leftover tables lines__history," in str(done)) == (3, True)
