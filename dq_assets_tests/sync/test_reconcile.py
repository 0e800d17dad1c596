"""A wrong guess only costs time, so these tests count the rows that a verification reads."""

import pytest

from dq_assets import Failed
from dq_assets.model.outcomes import Changes
from dq_assets.sync import fetch
from dq_assets.sync.rumours import Rumours
from dq_assets.warehouse import change_set as draft
from dq_assets_tests.support.lab import SKU_QUERY, ordered, stamp

pytestmark = [pytest.mark.on("postgres", "mysql", "duckdb"), pytest.mark.both_warehouses]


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


@pytest.mark.parametrize("name", ["things", "sku"])
def test_deleted_ids_that_are_dense_are_found_without_reading_a_row(lab, name):
    fill(lab, "INT", range(-1000, 1000))
    lab.db.run("DELETE FROM items WHERE id % 9 = 0 OR id IN (63, -1) OR id BETWEEN 128 AND 191")
    assert rows_read(lab, 1, name) == 0


def test_an_attribute_needs_only_its_anchors_word_for_what_was_deleted(lab, monkeypatch):
    hear = Rumours.hear
    monkeypatch.setattr(Rumours, "hear", lambda self, element, _: hear(self, element, patience=60))
    fill(lab, "VARCHAR(9)", map(str, range(2000)))
    lab.db.run("DELETE FROM items WHERE id = '77'")
    assert rows_read(lab, 1) == 0
    assert not lab.project().ledger()["sku"].narrowed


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
    monkeypatch.setattr(fetch, "SMALL", 100)
    monkeypatch.setattr(draft, "_FEW", 0)
    fill(lab, "INT", range(9))
    lab.db.run("DELETE FROM items WHERE id = 0")
    assert rows_read(lab, 1, "things") == 8


def test_a_deletion_arrives_even_if_somebody_removed_its_digest(lab):
    fill(lab, "INT", range(400))
    lab.sql("DELETE FROM _dq.digests__things WHERE slot = 7", write=True)
    lab.db.run("DELETE FROM items WHERE id = 7")
    assert rows_read(lab, 1, "things") == 2 * 399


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
    monkeypatch.setattr(draft, "_SLACK", 0)
    fill(lab, "BIGINT", range(400))
    lengths = []
    for day in range(1, 7):
        lab.db.run(f"UPDATE items SET sku = 'S{day % 2}', at_ = {stamp(day)} WHERE id < 20")
        lab.db.run(f"DELETE FROM items WHERE id = {20 + day}")
        assert rows_read(lab, day, "sku") == 2 * 20  # for the guess, and again to narrow down
        lengths += lab.sql("SELECT count(*) FROM _dq.digests__sku")
    assert lengths == [(441,), (482,), (397,), (438,), (479,), (394,)]
