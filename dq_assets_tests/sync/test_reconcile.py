"""A wrong guess only costs time, so these tests count the rows that a verification reads."""

import pytest

from dq_assets import Failed
from dq_assets.model.outcomes import Changes
from dq_assets.sync import reconcile
from dq_assets.warehouse.elements import change_set, merge
from dq_assets_tests.support.lab import SKU_QUERY, label, ordered, stamp

pytestmark = [
    pytest.mark.on("postgres", "mysql", "duckdb"),
    pytest.mark.both_warehouses,
    pytest.mark.usefixtures("large_tables"),
]


def fill(lab, id_type, ids):
    lab.db.run(f"CREATE TABLE items (id {id_type}, sku VARCHAR(9), at_ {lab.timestamp})")
    lab.db.run("INSERT INTO items VALUES " + ", ".join(f"({id_!r}, 'S', NULL)" for id_ in ids))
    lab.declare("anchors", "things", query="SELECT id FROM items", changed_at="at_")
    lab.attribute(SKU_QUERY, "sku", changed_at="at_")
    lab.project(0).sync()


def rows_read(lab, day, *names):
    """By a sync that leaves the tables equal to their queries."""
    read, project = [], lab.project(day)
    outcomes = list(project.iter_sync(*names, on_rows=lambda _, rows: read.append(rows)))
    assert not [str(outcome) for outcome in outcomes if isinstance(outcome, Failed)]
    for element in project.elements(*names):
        assert lab.table(element.name) == ordered(lab.db.rows(element.query))
    return sum(read)


@pytest.mark.parametrize(("id_type", "id_of"), [("INT", int), ("VARCHAR(9)", str)])
def test_one_or_two_rows_that_left_a_bucket_are_found_without_reading_a_row(lab, id_type, id_of):
    fill(lab, id_type, map(id_of, range(-1000, 1000)))
    lab.db.run(f"DELETE FROM items WHERE id IN ({id_of(-77)!r}, {id_of(-78)!r}, {id_of(500)!r})")
    assert rows_read(lab, 1) == 0


def test_other_deletions_cost_the_rows_of_their_buckets(lab):
    fill(lab, "INT", range(-1000, 1000))
    lab.db.run("DELETE FROM items WHERE id IN (-1, -2, -3) OR id BETWEEN 128 AND 191")
    assert rows_read(lab, 1, "sku") == 61


def test_the_changed_rows_are_read_once_whether_or_not_others_were_deleted(lab):
    fill(lab, "INT", range(2000))
    read = []
    for day, deletes in enumerate([False, True, True, False, True], 1):
        lab.db.run(f"UPDATE items SET sku = 'S{day}', at_ = {stamp(day)} WHERE id < 10")
        if deletes:
            lab.db.run(f"DELETE FROM items WHERE id = {100 * day}")
        read.append(rows_read(lab, day, "sku"))
    assert read == [10] * 5


@pytest.mark.parametrize(
    "query",
    ["SELECT id FROM items", "SELECT id % 500 AS id FROM items", "SELECT ALL id FROM items"],
)
def test_a_stamped_key_costs_its_own_rows_however_many_it_has(lab, query):
    fill(lab, "INT", range(2000))
    lab.declare("anchors", "things", query=query, changed_at="at_")
    lab.sync("things", 0, force=True)
    lab.db.run(f"INSERT INTO items VALUES (2007, 'NEW', {stamp(1)})")
    read = []
    list(lab.project(1).iter_sync("things", on_rows=lambda _, rows: read.append(rows)))
    assert sum(read) == (5 if "%" in query else 1)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM pairs",
        "SELECT CAST(code AS INTEGER), v FROM codes WHERE v IN (1, 2, 3, 4, 5, 6)",
    ],
)
def test_a_star_or_a_shielded_cast_costs_no_full_read(lab, query):
    rows = ", ".join(f"('{n or 'x'}', {int(n > 0)}, {stamp(0)})" for n in range(400))
    lab.db.run(
        f"CREATE TABLE codes (code VARCHAR(9), v INT, at_ {lab.timestamp})",
        f"INSERT INTO codes VALUES {rows}",
        "CREATE VIEW pairs AS SELECT code, at_ FROM codes",
    )
    lab.attribute(query, changed_at="at_")
    lab.sync("value", 0)
    lab.db.run(f"UPDATE codes SET v = 2, at_ = {stamp(1)} WHERE code = '7'")
    read = []
    [done] = lab.project(1).iter_sync("value", on_rows=lambda _, rows: read.append(rows))
    assert (done.verified, sum(read)) == (True, 1)


def test_a_full_read_notices_that_the_id_0_has_gone(lab, monkeypatch):
    monkeypatch.setattr(reconcile, "SMALL_TABLE", 100)
    monkeypatch.setattr(change_set, "_LARGE_PATCH", 0)
    fill(lab, "INT", range(9))
    lab.db.run("DELETE FROM items WHERE id = 0")
    assert rows_read(lab, 1, "things") == 8


def test_a_deletion_arrives_even_if_somebody_removed_its_digest(lab):
    fill(lab, "INT", range(400))
    lab.sql("DELETE FROM _dq.digests__things WHERE slot = 7", write=True)
    lab.db.run("DELETE FROM items WHERE id = 7")
    assert rows_read(lab, 1, "things") == 399


def test_a_table_that_is_written_anew_still_reports_what_its_stamps_hid(lab):
    fill(lab, "BIGINT", range(400))
    lab.db.run(
        f"UPDATE items SET sku = 'LOUD', at_ = {stamp(1)} WHERE id < 200",
        "UPDATE items SET sku = 'QUIET' WHERE id IN (300, 301)",
        "INSERT INTO items VALUES (400, 'QUIET', NULL)",
        "DELETE FROM items WHERE id = 399",
    )
    assert lab.sync("sku", 1)[0].changes == Changes(inserted=1, updated=202, deleted=1, unstamped=3)


def test_values_that_come_and_go_do_not_grow_the_digests_or_mislead_them(lab, monkeypatch):
    monkeypatch.setattr(merge, "_LOG_ALLOWANCE", 0)
    fill(lab, "BIGINT", range(400))
    lengths = []
    for day in range(1, 7):
        lab.db.run(f"UPDATE items SET sku = 'S{day % 2}', at_ = {stamp(day)} WHERE id < 20")
        lab.db.run(f"DELETE FROM items WHERE id = {20 + day}")
        assert rows_read(lab, day, "sku") == 20
        lengths += lab.sql("SELECT count(*) FROM _dq.digests__sku")
    assert lengths == [(441,), (482,), (397,), (438,), (479,), (394,)]


@pytest.mark.on("postgres")
@pytest.mark.parametrize("index", ["(id)", "(id, kind)", "(id) WHERE kind = 'a'"])
def test_a_day_keeps_the_unstamped_row_of_a_stamped_key(lab, index):
    lab.db.run(
        "CREATE TABLE t (id INT, kind TEXT, v INT, at_ TIMESTAMP)",
        f"CREATE UNIQUE INDEX ON t {index}",
        f"INSERT INTO t SELECT n, 'a', 0, {stamp(0)} FROM generate_series(1, 3) AS n",
    )
    query = "SELECT id, v FROM t WHERE kind = 'a'"
    lab.attribute(query, changed_at="at_")
    lab.sync("value", 0)
    lab.db.run(
        f"INSERT INTO t VALUES (1, 'b', 9, {stamp(1)}), (NULL, 'a', 9, {stamp(1)}) "
        "ON CONFLICT DO NOTHING",
        f"UPDATE t SET v = 5, at_ = {stamp(1)} WHERE id = 2",
        f"UPDATE t SET kind = 'b', at_ = {stamp(1)} WHERE id = 3",
    )
    lab.sync("value", 3, through=label(1))
    assert (lab.table("value"), lab.letters()) == ([(1, 0), (2, 5)], [])
