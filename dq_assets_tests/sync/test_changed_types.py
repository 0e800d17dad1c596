"""A column's type changes in the source: what is noted, what is counted, and what history keeps."""

import pytest

from dq_assets.model.column_types import is_widening
from dq_assets.warehouse.elements import counts
from dq_assets_tests.support.lab import after


def retyped(lab):
    entries = lab.project().ledger()
    return {
        name: [(r.column, r.old, r.new, r.at) for r in entry.retyped]
        for name, entry in entries.items()
        if entry.retyped
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("INTEGER", "BIGINT", True),
        ("INTEGER", "DECIMAL(12,2)", True),
        ("INTEGER", "DECIMAL(11,2)", False),
        ("DECIMAL(9,0)", "INTEGER", True),
        ("DECIMAL(9,2)", "DECIMAL(9,3)", False),
        ("DECIMAL(38,18)", "DECIMAL(38,0)", False),
        ("INTEGER", "DOUBLE", True),
        ("BIGINT", "DOUBLE", False),
        ("DECIMAL(4,2)", "DOUBLE", False),
        ("DATE", "TIMESTAMP", True),
        ("TIMESTAMP", "TIMESTAMPTZ", False),
        ("INTEGER", "TEXT", False),
    ],
)
def test_a_widening_keeps_every_value_and_its_order(old, new, expected):
    assert is_widening(old, new) == expected


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_a_change_that_is_no_widening_is_noted_for_a_day_on_its_own_element(lab):
    lab.db.run("CREATE TABLE t AS SELECT 1::bigint AS id, 10 AS n, 1 AS qty, 0.5 AS rate")
    lab.declare_table("t", columns=["n", "qty", "rate"])
    lab.declare("attributes", "by_hand", anchor="t", query="SELECT 1 AS id, n FROM t")
    lab.sync("*", 0)
    lab.db.run(
        "ALTER TABLE t ALTER id TYPE int, ALTER n TYPE text, ALTER qty TYPE numeric",
        "UPDATE t SET rate = 0.125",
    )
    lab.sync("*", 1)
    lab.sync("*", 1, resync=True)
    to_text = [("n", "INTEGER", "TEXT", after(1))]
    key = [("id", "BIGINT", "INTEGER", after(1))]
    assert retyped(lab) == {"t": key, "t__n": to_text, "by_hand": to_text}
    lab.sync("*", 2)
    assert retyped(lab) == {}


def test_a_type_that_we_chose_by_sqlites_values_is_noted_only_if_their_kind_changes(lab):
    lab.db.run("CREATE TABLE t (id INT, price NUMERIC, late, code)")
    lab.db.run("INSERT INTO t VALUES (1, 2, NULL, 10)")
    lab.declare_table("t", columns=["price", "late", "code"])
    lab.sync("t", 0)
    lab.db.run("UPDATE t SET price = 2.5, late = 7, code = 'x'")
    lab.sync("t", 1, resync=True)
    assert retyped(lab) == {"t__code": [("code", "BIGINT", "TEXT", after(1))]}


def changes(outcomes):
    return {o.element: (o.changes.inserted, o.changes.updated, o.changes.deleted) for o in outcomes}


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("old", "new", "id_"),
    [
        ("int", "bigint", "n"),
        ("bigint", "numeric", "n"),
        ("numeric(9,1)", "numeric(20,3)", "n + 0.5"),
        ("real", "float8", "n + 0.1"),
        ("date", "timestamp", "date '2026-01-01' + n"),
    ],
)
def test_a_wider_key_or_value_counts_only_the_rows_that_changed(lab, old, new, id_, monkeypatch):
    monkeypatch.setattr(counts, "_JOINED_ROWS", 0 if old == "int" else 5000)
    rows = f"SELECT ({id_})::{old} AS id, ({id_})::{old} AS v, n FROM generate_series(1, 100) AS n"
    lab.db.run(f"CREATE TABLE t AS {rows}")
    lab.declare_table("t", columns=["v", "n"], history=True)
    lab.declare("attributes", "by_hand", anchor="t", query="SELECT id, v FROM t", history=True)
    lab.declare("links", "pairs", between=["t", "t"], query="SELECT id, v FROM t")
    lab.sync("*", 0)
    lab.db.run(f"ALTER TABLE t ALTER id TYPE {new}, ALTER v TYPE {new}")
    lab.db.run("UPDATE t SET n = 0 WHERE n = 1")
    unchanged = dict.fromkeys(["t", "t__v", "by_hand", "pairs"], (0, 0, 0))
    assert changes(lab.sync("*", 1)) == {**unchanged, "t__n": (0, 1, 0)}
    assert [len(lab.table(f"{name}__history")) for name in ("t", "by_hand")] == [101, 100]
    assert (retyped(lab), lab.dq("diff", day=1).exit_code) == ({}, 0)


@pytest.mark.on("mysql")
def test_an_unsigned_key_that_becomes_a_bigint_counts_no_change(lab):
    lab.db.run("CREATE TABLE t (id INT UNSIGNED, n INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    lab.declare_table("t", columns=["n"], history=True)
    lab.sync("t", 0)
    lab.db.run("ALTER TABLE t MODIFY id BIGINT UNSIGNED")
    assert changes(lab.sync("t", 1)) == {"t": (0, 0, 0), "t__n": (0, 0, 0)}
    assert (len(lab.table("t__history")), retyped(lab)) == (2, {})


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("old", "new", "large", "first_large_day"),
    [
        ("numeric(38,18)", "numeric(38,0)", 10**30, 1),
        ("numeric(38,18)", "numeric(38,0)", -(10**20), 2),
        ("numeric(38,30)", "bigint", 10**15, 1),
    ],
)
def test_history_sets_a_column_aside_when_no_type_holds_all_its_values(
    lab, old, new, large, first_large_day
):
    lab.db.run(f"CREATE TABLE t AS SELECT 1 AS id, 1.25::{old} AS v")
    lab.declare_table("t", columns=["v"], history=True)
    lab.sync("t", 0)
    lab.db.run(f"ALTER TABLE t ALTER v TYPE {new}")
    if first_large_day == 2:
        lab.sync("t", 1)
        assert lab.columns("t__history") == ["id", "v", "valid_from", "valid_to"]
    lab.db.run(f"UPDATE t SET v = {large}")
    lab.sync("t", first_large_day)
    lab.sync("t", 3)
    first, *_, last = lab.sql("SELECT v_before_1, v FROM t__history ORDER BY valid_from")
    assert (first, last, lab.dq("diff", day=3).exit_code) == ((1.25, None), (None, large), 0)
