"""A column's type changes in the source: what is noted, what is counted, and what history keeps."""

import pytest

from dq_assets.model.column_types import is_widening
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
