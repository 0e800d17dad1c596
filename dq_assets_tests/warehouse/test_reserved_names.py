"""Columns that are named like PostgreSQL's system columns, such as a bounding box's `xmin`."""

import pytest

from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import ordered, stamp

BOX = {"properties": {"xmin": {"type": "integer"}, "xmax": {"type": "integer"}}}


def declare_boxes(lab):
    lab.db.run(
        "CREATE TABLE t (xmin INT, xmax INT, ctid NUMERIC, ctid_ INT, at_ TIMESTAMP)",
        f"INSERT INTO t VALUES (1, 5, 1, 7, {stamp(0)}), (2, -1, 1, 7, {stamp(0)})",
    )
    columns = {"xmax": {"schema": {"minimum": 0}, "min_valid": 0}, "ctid": None, "ctid_": None}
    lab.declare_table("t", key="xmin", columns=columns, history=True, changed_at="at_")
    query = "SELECT xmin, xmax AS cmax FROM t"
    lab.declare("attributes", "by_hand", anchor="t", query=query, history=True, changed_at="at_")
    lab.feed(BOX, key="xmin")
    lab.drop("a.csv", "xmin,xmax\n1,2\n")
    lab.ingest()
    lab.sync("*", 0)


def assert_goes_on_under_other_names(lab):
    lab.db.run(f"UPDATE t SET xmax = 6, at_ = {stamp(1)} WHERE xmin = 1")
    lab.drop("b.csv", "xmin,xmax\n1,3\n")
    lab.ingest(2)
    lab.sync("*", 2)
    wide = "SELECT xmin_, xmax_, ctid__, ctid_, cmax_, _dq_rejected FROM t__wide"
    assert ordered(lab.sql(wide)) == [(1, 6, 1, 7, 6, None), (2, None, 1, 7, -1, ["xmax_"])]
    for name, value in [("t", "xmax_"), ("by_hand", "cmax_")]:
        versions = f"SELECT {value}, valid_to IS NULL FROM {name}__history WHERE xmin_ = 1"
        assert ordered(lab.sql(versions)) == [(5, False), (6, True)]
    assert lab.sql("SELECT xmin_, xmax_ FROM orders") == [(1, 3)]
    assert (lab.letters(), lab.dq("diff", day=2).exit_code) == ([(2, -1)], 0)
    assert lab.project(2).forget("t", 1).erased == {"t__history": 1, "by_hand__history": 1}


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_they_land_with_an_underscore_in_postgresql(lab):
    declare_boxes(lab)
    assert "t__xmax (xmin_, xmax_)" in lab.dq("check").output
    assert_goes_on_under_other_names(lab)
    assert {outcome.resync for outcome in lab.sync("*", 3)} == {None}


def test_they_keep_their_names_in_duckdb_until_it_is_moved(lab, postgres):
    declare_boxes(lab)
    assert lab.sql("SELECT xmin, xmax, cmax FROM t__wide WHERE xmin = 1") == [(1, 5, 5)]
    lab.use_warehouse(PostgresDatabase(postgres))
    lab.project(0).move(lab.folder / "warehouse.duckdb")
    assert lab.sql("SELECT xmax_, cmax_ FROM t__wide WHERE xmin_ = 1") == [(5, 5)]
    assert_goes_on_under_other_names(lab)
