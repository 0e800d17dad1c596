"""A `tables:` entry: its columns are read together, and judged apart."""

import pytest

from dq_assets import AlreadyDone, Failed, Synced
from dq_assets.config.tables import MAX_COLUMNS
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.lab import label, stamp
from dq_assets_tests.support.orders import by_name, declare_column, orders, stored_tables


def everywhere(test):
    return pytest.mark.both_warehouses(pytest.mark.on("all")(test))


@everywhere
def test_each_column_is_an_element_with_its_own_rows_and_changes(lab, small_and_large_tables):
    orders(lab, 40)
    first = by_name(lab.sync("orders__sku", 0))
    assert list(first) == ["orders", "orders__sku", "orders__qty", "orders__net"]
    assert {outcome.resync for outcome in first.values()} == {"first load"}
    assert lab.columns("orders__wide") == ["id", "sku", "qty", "net", "_dq_rejected"]
    assert (lab.columns("orders"), lab.columns("orders__sku")) == (["id"], ["id", "sku"])

    lab.db.run(
        f"UPDATE orders SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 1",
        "UPDATE orders SET qty = NULL WHERE id = 2",
        "DELETE FROM orders WHERE id = 3",
        f"INSERT INTO orders VALUES (41, NULL, 7, {stamp(1)})",
    )
    assert {name: o.changes for name, o in by_name(lab.sync("orders", 1)).items()} == {
        "orders": Changes(inserted=1, deleted=1),
        "orders__sku": Changes(updated=1, deleted=1),
        "orders__qty": Changes(inserted=1, deleted=2),
        "orders__net": Changes(inserted=1, deleted=2),
    }
    for name, value in {"sku": "sku", "qty": "qty", "net": "qty * 2"}.items():
        query = f"SELECT id, {value} FROM orders WHERE {value} IS NOT NULL"
        assert sorted(lab.table(f"orders__{name}")) == sorted(lab.db.rows(query))
        assert lab.status(f"orders__{name}", 1).rows == len(lab.db.rows(query))
    assert {type(outcome) for outcome in lab.sync("orders*", 1)} == {AlreadyDone}
    assert lab.dq("diff", day=1).exit_code == 0


@everywhere
def test_an_invalid_value_is_a_letter_of_its_own_element(lab, small_and_large_tables):
    orders(lab, 30, sku={"unset": ["", "UNKNOWN"], "schema": {"pattern": "^S"}})
    lab.db.run(
        "UPDATE orders SET sku = 'bad' WHERE id = 1",
        "UPDATE orders SET sku = 'UNKNOWN' WHERE id = 2",
        "UPDATE orders SET sku = 'unknown' WHERE id = 3",
    )
    outcomes = by_name(lab.sync("orders", 0))
    assert [outcome.validity.invalid for outcome in outcomes.values()] == [0, 2, 0, 0]
    assert lab.letters(name="orders__sku") == [(1, "bad"), (3, "unknown")]
    wide = lab.sql("SELECT * FROM orders__wide WHERE id <= 2 ORDER BY id")
    assert wide == [(1, None, 1, 2, ["sku"]), (2, None, 2, 4, None)]

    lab.db.run(
        "UPDATE orders SET sku = 'S1' WHERE id = 1", "UPDATE orders SET sku = 'x' WHERE id = 9"
    )
    sku = by_name(lab.sync("orders", 1))["orders__sku"]
    assert (sku.validity.valid, sku.validity.invalid) == (27, 2)
    assert lab.letters() == [(3, "unknown"), (9, "x")]
    assert lab.sql("SELECT id FROM orders__wide WHERE _dq_rejected IS NOT NULL ORDER BY 1") == [
        (3,),
        (9,),
    ]
    assert [result.faults for result in lab.project(1).diff()] == [0] * 4


@everywhere
def test_a_null_or_repeated_key_is_a_letter_of_the_anchor(lab, small_and_large_tables):
    orders(lab, 30, sku={"schema": {"pattern": "^S"}})
    lab.sync("orders", 0)
    lab.db.run(f"INSERT INTO orders VALUES (NULL, 'x', 5, NULL), (2, 'y', 2, {stamp(1)})")
    outcomes = by_name(lab.sync("orders", 1))
    assert [(o.rows, o.validity.invalid) for o in outcomes.values()] == [(29, 3), *[(29, 0)] * 3]
    assert lab.letters() == [(2, "S2", 2, 4), (2, "y", 2, 4), (None, "x", 5, 10)]
    lab.db.run("DELETE FROM orders WHERE sku IN ('x', 'y')")
    assert [outcome.rows for outcome in lab.sync("orders", 2)] == [30] * 4
    assert lab.letters() == []


@everywhere
def test_a_key_may_have_several_columns_and_one_may_be_a_link(lab, small_and_large_tables):
    orders(lab, 30)
    lab.db.run(
        f"CREATE TABLE line (id BIGINT, part VARCHAR(9), price BIGINT, at_ {lab.timestamp})",
        "INSERT INTO line SELECT id, 'a', id, at_ FROM orders",
        "INSERT INTO line SELECT id, 'b', NULL, at_ FROM orders",
    )
    columns = {"id": {"link": "orders"}, "price": None}
    lab.declare_table("line", key=["id", "part"], columns=columns, changed_at="at_")
    query = "SELECT id, part, price + 1 AS gross FROM line"
    lab.declare("attributes", "gross", anchor="line", query=query)
    lab.sync("*", 0)
    assert lab.columns("line__id") == ["id", "part"]
    assert lab.columns("line__wide") == ["id", "part", "price", "gross", "_dq_rejected"]

    lab.db.run(
        f"UPDATE line SET price = 9, at_ = {stamp(1)} WHERE id = 1",
        "DELETE FROM line WHERE id = 2 AND part = 'b'",
        f"INSERT INTO line VALUES (99, 'a', 1, {stamp(2)}), (5, NULL, 1, {stamp(1)})",
    )
    outcomes = lab.sync("*", 2)
    assert [o.period.label for o in outcomes if o.element == "line__price"] == [label(1), label(2)]
    expected = lab.db.rows("SELECT id, part, price, price + 1, NULL FROM line WHERE part <> ''")
    assert sorted(lab.table("line__wide")) == sorted(expected)
    assert lab.letters(name="line") == [(5, None, 1)]
    references = {r.element: r for r in lab.project(2).references("line*", "gross")}
    assert references["line__id"].examples == ("id=99",)
    assert [references[name].coverage for name in ("line__price", "gross")] == [32 / 60] * 2
    assert lab.dq("diff", day=2).exit_code == 0


FAULTS = {
    "halt": (
        "qty",
        "UPDATE orders SET qty = 1000 WHERE id = 5",
        "UPDATE orders SET qty = 5 WHERE id = 5",
    ),
    "shrink": ("sku", "UPDATE orders SET sku = NULL WHERE id > 5", "UPDATE orders SET sku = 'B'"),
    "gone": (
        "sku",
        "ALTER TABLE orders RENAME COLUMN sku TO code",
        "ALTER TABLE orders RENAME COLUMN code TO sku",
    ),
}


@everywhere
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_element_keeps_its_rows_and_rejoins(lab, fault):
    column, breaking, fixing = FAULTS[fault]
    orders(lab, 30, qty={"schema": {"maximum": 99}, "on_invalid": "halt"})
    lab.sync("orders", 0)
    name, before = f"orders__{column}", lab.table(f"orders__{column}")
    lab.db.run(breaking)
    for day in (1, 2):
        lab.db.run(f"DELETE FROM orders WHERE id = {day}")
        outcomes = by_name(lab.attempt("orders", day))
        assert [n for n, outcome in outcomes.items() if isinstance(outcome, Failed)] == [name]
        assert outcomes[name].last_period == label(0)
        assert (lab.table(name), len(lab.table("orders__net"))) == (before, 30 - day)
        assert sorted(lab.sql(f"SELECT id, {column} FROM orders__wide")) == sorted(before)[day:]
        states = {status.name: status.state for status in lab.project(day).status()}
        assert {n for n, state in states.items() if state != "ok"} == {name}
    assert lab.letters() == ([(5, 1000)] if fault == "halt" else [])

    lab.db.run(fixing)
    rejoined = by_name(lab.sync(name, 2))[name]
    assert ([p.label for p in rejoined.covered], rejoined.period.label) == ([label(1)], label(2))
    assert rejoined.changes == Changes(updated=28 if fault == "shrink" else 0, deleted=2)
    assert sorted(lab.table(name)) == sorted(lab.db.rows(f"SELECT id, {column} FROM orders"))
    assert ({s.state for s in lab.project(2).status()}, lab.letters()) == ({"ok"}, [])
    assert len(stored_tables(lab)) == 1


@pytest.mark.on("postgres", "duckdb")
def test_an_expression_that_raises_on_a_row_fails_its_element_alone(lab, large_tables):
    orders(lab, 30, code={"sql": "CAST(substr(sku, 2) AS BIGINT)"})
    lab.sync("orders", 0)
    before = lab.table("orders__code")
    lab.db.run("UPDATE orders SET sku = 'Sx' WHERE id = 7")
    for day in (1, 2):
        outcomes = by_name(lab.attempt("orders", day))
        assert [n for n, o in outcomes.items() if isinstance(o, Failed)] == ["orders__code"]
        assert (lab.table("orders__code"), (7, "Sx") in lab.table("orders__sku")) == (before, True)
    assert outcomes["orders"].resync is None  # a member that still fails costs no re-sync
    lab.db.run("UPDATE orders SET sku = 'S70' WHERE id = 7")
    lab.sync("orders", 3)
    assert (7, 70) in lab.table("orders__code")


def test_a_column_that_never_existed_or_fits_no_schema_stops_no_first_load(lab):
    orders(lab, 3, nothing=None, qty={"schema": {"type": "string"}})
    outcomes = by_name(lab.attempt("orders", 0))
    assert "no such column: nothing" in outcomes["orders__nothing"].failure.cause
    assert "no value can meet" in outcomes["orders__qty"].failure.cause
    assert lab.columns("orders__wide") == ["id", "sku", "net", "_dq_rejected"]
    assert [p.element for p in lab.project(0).check() if p.failure] == [
        "orders__qty",
        "orders__nothing",
    ]


def test_a_failure_of_the_anchor_stops_them_all(lab):
    orders(lab, 30)
    lab.sync("orders", 0)
    lab.db.run("DELETE FROM orders WHERE id > 5")
    assert {type(outcome) for outcome in lab.attempt("orders__sku", 1)} == {Failed}
    assert {status.state for status in lab.project(1).status()} == {"failing"}
    assert {type(o) for o in lab.project(1).resync("orders__sku", force=True)} == {Failed}
    assert len(lab.table("orders__sku")) == 30
    assert [outcome.rows for outcome in lab.project(1).resync("orders", force=True)] == [5] * 4


def test_forcing_one_member_forces_no_other(lab):
    orders(lab, 30)
    lab.sync("orders", 0)
    lab.db.run("UPDATE orders SET sku = NULL, qty = NULL WHERE id > 5")
    outcomes = by_name(lab.project(1).resync("orders__sku", force=True))
    assert [type(outcome) for outcome in outcomes.values()] == [Synced, Synced, Failed, Failed]
    assert [len(lab.table(f"orders__{name}")) for name in ("sku", "qty")] == [5, 30]


@pytest.mark.both_warehouses
def test_columns_come_and_go_and_a_removed_one_is_left_over(lab):
    orders(lab, 5)
    lab.sync("orders", 0)
    declare_column(lab, "twice", sql="sku || sku")
    outcomes = by_name(lab.sync("orders", 0))
    assert (outcomes["orders__twice"].resync, outcomes["orders__twice"].rows) == ("first load", 5)
    assert outcomes["orders__sku"].changes == Changes()

    del lab.config["tables"]["orders"]["columns"]["sku"]
    lab.save()
    lab.db.run("DELETE FROM orders WHERE id = 1")
    lab.sync("orders", 1)
    assert (lab.project().leftovers(), len(lab.table("orders__sku"))) == (["orders__sku"], 5)
    assert lab.columns("orders__wide") == ["id", "qty", "net", "twice", "_dq_rejected"]
    lab.project().drop("orders__sku")
    assert (lab.columns("orders__sku"), len(stored_tables(lab))) == ([], 1)

    lab.save(tables={})
    lab.project().drop("orders")
    assert len(lab.table("orders__qty")) == 4
    lab.project().drop("*")
    assert (stored_tables(lab), lab.columns("orders__wide"), lab.project().ledger()) == ([], [], {})


@pytest.mark.both_warehouses
def test_elements_move_into_a_table_and_out_again_with_their_ledger(lab):
    orders(lab, 5)
    table = lab.config["tables"]
    by_hand = {
        "anchors": {"orders": {"query": "SELECT id FROM orders"}},
        "attributes": {"orders__sku": {"anchor": "orders", "query": "SELECT id, sku FROM orders"}},
    }
    lab.save(tables={}, **by_hand)
    lab.sync("*", 0)
    lab.sql("CREATE VIEW report AS SELECT count(sku) AS n FROM orders__wide", write=True)
    loaded_at = lab.project().ledger()["orders__sku"].loaded_at
    for day, config in enumerate(
        [{"tables": table, "anchors": {}, "attributes": {}}, {"tables": {}, **by_hand}], 1
    ):
        lab.save(**config)
        lab.db.run(f"DELETE FROM orders WHERE id = {day}")
        outcomes = by_name(lab.sync("*", day))
        for name in ("orders", "orders__sku"):
            assert outcomes[name].resync == "its definition changed"
            assert outcomes[name].changes == Changes(deleted=1)
        assert lab.table("report") == [(5 - day,)]
        assert lab.project().ledger()["orders__sku"].loaded_at == loaded_at
        assert lab.dq("diff", day=day).exit_code == 0
    lab.project().drop("*")
    assert stored_tables(lab) == []


@pytest.mark.both_warehouses
def test_an_edit_of_the_stored_table_is_a_fault_of_its_element_and_is_repaired(lab):
    orders(lab, 5)
    lab.sync("orders", 0)
    [stored] = stored_tables(lab)
    lab.sql(f"UPDATE _dq.{stored} SET sku = 'EDITED' WHERE id = 1", write=True)
    lab.sql(f"UPDATE _dq.{stored} SET qty = NULL WHERE id = 2", write=True)
    results = by_name(lab.project(0).diff())
    assert [(r.missing, r.different) for r in results.values()] == [(0, 0), (0, 1), (1, 0), (0, 0)]
    outcomes = by_name(lab.sync("orders", 1))
    assert outcomes["orders"].resync == "its table was changed from outside"
    assert outcomes["orders__sku"].changes.updated == 1
    assert lab.dq("diff", day=1).exit_code == 0


@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    "edit",
    [
        "DROP VIEW orders__sku",
        "CREATE OR REPLACE VIEW orders__sku AS SELECT id, sku FROM _dq.{stored} WHERE id = 1",
        "DROP TABLE _dq.{stored} CASCADE",
    ],
)
def test_a_view_that_is_dropped_or_replaced_is_a_fault_and_is_restored(lab, edit):
    orders(lab, 5)
    lab.sync("orders", 0)
    lab.sql(edit.format(stored=stored_tables(lab)[0]), write=True)
    assert lab.project(0).diff("orders__sku")[0].missing == 5
    lab.sync("orders__sku", 0)
    assert (len(lab.table("orders__sku")), len(lab.table("orders__wide"))) == (5, 5)
    assert lab.dq("diff", day=0).exit_code == 0


def test_a_table_of_somebody_elses_stops_only_the_element_of_its_name(lab):
    orders(lab, 5)
    lab.sql("CREATE TABLE orders__sku AS SELECT 42 AS answer", write=True)
    outcomes = by_name(lab.attempt("orders", 0))
    assert "no record of loading it" in outcomes["orders__sku"].failure.cause
    assert (lab.table("orders__sku"), len(lab.table("orders__qty"))) == ([(42,)], 5)


@pytest.mark.slow
@everywhere
def test_a_table_may_have_as_many_columns_as_the_limit_says(lab, large_tables):
    names = [f"c{n}" for n in range(MAX_COLUMNS - 1)]
    lab.db.run(
        f"CREATE TABLE t (id INTEGER, {', '.join(f'{name} SMALLINT' for name in names)})",
        "INSERT INTO t (id, c0) VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5)",
    )
    lab.declare_table("t", columns=names)
    lab.sync("t", 0)
    lab.db.run(f"UPDATE t SET {names[-1]} = 7 WHERE id = 1")
    assert lab.sync("t", 1)[-1].changes.inserted == 1
    assert lab.table(f"t__{names[-1]}") == [(1, 7)]


@pytest.mark.on("postgres")
def test_unset_values_are_read_as_their_columns_types(lab):
    lab.db.run(
        "CREATE TABLE t (id int, n numeric(5,2), b bool, d date, z timestamptz, f float8)",
        "INSERT INTO t VALUES (1, 0, false, 'infinity', '1900-01-01 00:00+01', 'NaN')",
        "INSERT INTO t VALUES (2, 1, true, '1900-01-01', '1900-01-01 00:00Z', -1)",
    )
    unset = {
        "n": 0.0,
        "b": False,
        "d": ["infinity", "1900-01-01"],
        "z": "1900-01-01",
        "f": ["NaN", -1],
    }
    lab.save(sources={"shop": {"url": lab.db.url, "timezone": "Europe/Berlin"}})
    lab.declare_table("t", columns={name: {"unset": values} for name, values in unset.items()})
    assert [outcome.rows for outcome in lab.sync("t", 0)] == [2, 1, 1, 0, 1, 0]
    assert (lab.sql("SELECT id FROM t__z"), lab.letters()) == ([(2,)], [])


@pytest.mark.on("all")
def test_an_expression_that_would_change_the_tables_rows_fails_its_element_alone(lab):
    returns_rows = {"postgres": "generate_series(2, qty)", "duckdb": "unnest(range(1, qty))"}
    orders(lab, 3, bad={"sql": returns_rows.get(lab.db.engine, "sum(qty)")})
    outcomes = by_name(lab.attempt("orders", 0))
    assert "one value from each row" in outcomes["orders__bad"].failure.cause
    assert (lab.table("orders"), lab.letters()) == ([(1,), (2,), (3,)], [])
    assert [probe.element for probe in lab.project(0).check() if probe.failure] == ["orders__bad"]


def test_a_cross_check_blames_the_column_that_cannot_be_read(lab):
    orders(lab, 3)
    lab.sync("orders", 0)
    lab.db.run("ALTER TABLE orders DROP COLUMN sku")
    causes = {failed.element: failed.failure.cause for failed in lab.project(0).diff()}
    assert "no such column: sku" in causes["orders__sku"]
    assert "orders__sku cannot be read" in causes["orders__qty"]
    lab.attempt("orders", 0, verify=True)
    assert [r.element for r in lab.project(0).diff() if isinstance(r, Failed)] == ["orders__sku"]


@pytest.mark.both_warehouses
def test_the_wide_view_keeps_a_held_columns_rejections_and_joins_it_by_no_other_key(lab):
    orders(lab, 2, sku={"schema": {"const": "S1"}})
    lab.db.run("ALTER TABLE orders ADD code BIGINT", "UPDATE orders SET code = 3 - id")
    lab.sync("orders", 0)
    lab.db.run("ALTER TABLE orders DROP COLUMN sku")
    lab.attempt("orders", 1)
    wide = "SELECT qty, sku, _dq_rejected FROM orders__wide ORDER BY qty"
    assert lab.sql(wide) == [(1, "S1", None), (2, None, ["sku"])]
    assert lab.table("orders__sku") == [(1, "S1")]
    for key in ("code", ["id", "code"]):
        lab.config["tables"]["orders"]["key"] = key
        lab.save()
        lab.attempt("orders", 1)
        assert lab.sql(wide) == [(1, None, None), (2, None, None)]


def test_the_letters_of_a_removed_column_that_never_landed_can_be_dropped(lab):
    orders(lab, 2, sku={"schema": {"const": "S1"}, "on_invalid": "halt"})
    lab.attempt("orders", 0)
    del lab.config["tables"]["orders"]["columns"]["sku"]
    lab.save()
    assert (lab.letters(), lab.project().drop("*")) == ([(2, "S2")], ["orders__sku"])
    lab.sync("orders", 0)
    assert (lab.letters(), lab.project().leftovers()) == ([], [])


def test_a_name_that_differs_only_in_case_from_a_leftover_says_so(lab):
    orders(lab, 2)
    lab.sync("orders", 0)
    declare_column(lab, "sku", name="Orders__SKU")
    assert "dq drop orders__sku" in by_name(lab.attempt("orders", 0))["Orders__SKU"].failure.remedy
