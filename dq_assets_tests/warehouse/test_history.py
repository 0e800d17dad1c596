"""`history: true`."""

import random
from datetime import timedelta

import pytest

from dq_assets import Failed
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets_tests.support.lab import after, ordered, stamp
from dq_assets_tests.support.seeds import seeds

pytestmark = [pytest.mark.slow, pytest.mark.both_warehouses]


def versions(lab, name="t", columns="*"):
    """Each version, with its times as the numbers of the days whose syncs saw them."""
    rows = lab.sql(f"SELECT {columns} FROM {name}__history")
    return ordered(
        [(v - after(0)).days if hasattr(v, "tzinfo") else v for v in row] for row in rows
    )


def as_of(lab, name, columns, moment):
    at = f"TIMESTAMPTZ '{moment.isoformat()}'"
    is_valid = f"valid_from <= {at} AND (valid_to IS NULL OR valid_to > {at})"
    return ordered(lab.sql(f"SELECT {columns} FROM {name}__history WHERE {is_valid}"))


@pytest.fixture
def shop(lab):
    lab.db.run(f"CREATE TABLE t (id INTEGER, n INTEGER, s VARCHAR(9), at_ {lab.timestamp})")
    lab.db.run(f"INSERT INTO t VALUES (1, 1, 'a', {stamp(0)}), (2, 2, NULL, {stamp(0)})")
    lab.declare_table("t", columns=["n", "s"], history=True, changed_at="at_")
    lab.sync("t", 0)
    yield lab
    # Nothing that we write ourselves may look like an outside edit.
    with lab.project().warehouse.read() as session:
        edits = [HistoryChecksum(session, name).outside_edit() for name in history.stored(session)]
    assert not any(edits)


FIRST = [(1, 1, "a", 0, None), (2, 2, None, 0, None)]


def test_hidden_changes_and_hard_deletes_make_versions(shop):
    shop.db.run("UPDATE t SET s = 'b' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    shop.sync("t", 1)
    assert shop.columns("t__history") == ["id", "n", "s", "valid_from", "valid_to"]
    assert versions(shop) == [(1, 1, "a", 0, 1), (1, 1, "b", 1, None), (2, 2, None, 0, 1)]


@pytest.mark.on("sqlite", "postgres")
def test_what_changes_no_value_makes_no_version(shop, small_and_large_tables):
    shop.db.run(f"UPDATE t SET n = n, at_ = {stamp(1)}")
    shop.sync("t", 1)
    shop.sync("t", 2, resync=True)
    shop.sql(f"UPDATE {ledger.table_of(shop.project().ledger()['t'])} SET n = 99", write=True)
    assert shop.sync("t", 3)[0].resync == "its table was changed from outside"
    assert versions(shop) == FIRST


def test_an_outage_gets_no_invented_versions(shop):
    shop.db.run(f"UPDATE t SET n = 7, at_ = {stamp(1)} WHERE id = 1")
    assert [o.verified for o in shop.sync("t", 3) if o.element == "t"] == [False, False, True]
    assert versions(shop) == [(1, 1, "a", 0, 3), (1, 7, "a", 3, None), FIRST[1]]


@pytest.mark.on("postgres")
def test_new_columns_and_types_keep_the_past(shop):
    shop.db.run("ALTER TABLE t ALTER n TYPE bigint", "ALTER TABLE t ADD valid_to int")
    shop.declare_table("t", columns=["n", "s", "valid_to"], history=True)
    shop.sync("t", 1)
    shop.db.run("ALTER TABLE t ALTER n TYPE numeric(9,2)")
    shop.sync("t", 2)
    assert versions(shop, "t", "id, valid_from, valid_to") == [(1, 0, None), (2, 0, None)]
    shop.db.run("ALTER TABLE t ALTER n TYPE date USING '2026-01-01'", "UPDATE t SET valid_to = 5")
    shop.sync("t", 3)
    columns = "id, CAST(n_before_1 AS TEXT), CAST(n AS TEXT), valid_to_, valid_from, valid_to"
    assert versions(shop, "t", columns)[:2] == [
        (1, "1.00", None, None, 0, 3),
        (1, None, "2026-01-01", 5, 3, None),
    ]


def test_history_may_start_pause_and_be_of_one_column_or_a_link(shop):
    shop.declare_table("t", columns={"n": None, "s": {"history": True}})
    pairs = "SELECT a.id, b.n FROM t a, t b"
    shop.declare("links", "pairs", between=["t", "t"], query=pairs, history=True)
    shop.sync("*", 0)
    shop.db.run("UPDATE t SET s = 'z', n = 1 WHERE id = 2")
    shop.sync("*", 1)
    assert (versions(shop), shop.project().leftovers()) == (FIRST, ["t__history"])
    assert versions(shop, "t__s") == [(1, "a", 0, None), (2, "z", 1, None)]
    assert versions(shop, "pairs") == [(1, 1, 0, None), (1, 2, 0, 1), (2, 1, 0, None), (2, 2, 0, 1)]
    shop.declare_table("t", columns=["n", "s"], history=True)
    shop.sync("t", 1)
    assert versions(shop)[1:] == [(2, 1, "z", 1, None), (2, 2, None, 0, 1)]
    assert shop.project().drop("t__s__history") == ["t__s__history"]
    assert shop.columns("t__s__history") == []


def test_a_column_that_is_no_longer_read_is_null_from_then_on(shop):
    shop.declare_table("t", columns=["n"], history=True)
    shop.sync("t", 1)
    assert versions(shop) == ordered([(1, 1, "a", 0, 1), (1, 1, None, 1, None), FIRST[1]])


def test_new_names_for_an_attributes_anchor_and_value_make_no_version(shop):
    for day, (anchor, value) in enumerate([("a", "old"), ("b", "new")]):
        query = f"SELECT id, n AS {value} FROM t"
        attribute = {"anchor": anchor, "query": query, "history": True}
        shop.save(anchors={anchor: {"query": "SELECT id FROM t"}}, attributes={"v": attribute})
        shop.sync("*", day)
    assert versions(shop, "v", "id, new, valid_to") == [(1, 1, None), (2, 2, None)]


def test_a_new_key_ends_all_versions(shop):
    shop.declare_table("t", key="n", columns=["s"], history=True)
    shop.sync("t", 1)
    shop.db.run("UPDATE t SET s = 'b' WHERE n = 1")
    shop.sync("t", 2)
    assert as_of(shop, "t", "n, s", after(2)) == [(1, "b"), (2, None)]


def test_a_table_of_its_name_is_not_overwritten_and_only_drop_removes_it(shop):
    shop.declare("anchors", "u", query="SELECT 1 AS id", history=True)
    shop.sql("CREATE TABLE u__history (mine INTEGER)", write=True)
    assert "not a history that dq wrote" in shop.fail("u", 0).cause
    shop.save(tables={}, anchors={})
    shop.project(1).sync()
    assert versions(shop) == FIRST
    shop.project().drop("t")
    assert versions(shop) == FIRST
    shop.project().drop("t*")
    assert (shop.columns("t__history"), shop.columns("u__history")) == ([], ["mine"])


@pytest.mark.on("sqlite", "postgres")
@pytest.mark.parametrize("seed", seeds(1))
def test_history_as_of_each_verified_snapshot_is_the_source(
    shop, seed, small_and_large_tables, monkeypatch
):
    r, held = random.Random(seed), {}
    query = "SELECT id, s FROM t WHERE s IS NOT NULL"
    shop.declare("attributes", "s", anchor="t", query=query, history=True, changed_at="at_")
    shop.save(defaults={"max_delete": 1})
    shop.db.run(
        f"INSERT INTO t VALUES {', '.join(f'({n}, 0, NULL, NULL)' for n in range(100, 200))}"
    )
    for day in range(1, 15):
        for n in range(3):
            at, value = r.choice([stamp(day), stamp(0)]), r.choice(["'a'", "'b'", "NULL"])
            which = f"id % 40 = {r.randrange(5)}"
            changes = [
                f"INSERT INTO t VALUES ({day * 1000 + n}, 1, {value}, {at})",
                f"UPDATE t SET s = {value}, at_ = {at} WHERE {which}",
                f"UPDATE t SET n = {r.randrange(3)}, at_ = {at} WHERE {which}",
                f"DELETE FROM t WHERE id = {r.randrange(100, 200)}",
            ]
            shop.db.run(r.choice(changes))
        event = r.choice(["sync", "sync", "outage", "resync", "dies"])
        with monkeypatch.context() as patch:
            if event == "dies":  # after the history is written, and before the commit
                patch.setattr(ledger, "write", lambda *_: 1 / 0)
            outcomes = [] if event == "outage" else shop.attempt("*", day, resync=event == "resync")
        if outcomes and not any(isinstance(outcome, Failed) for outcome in outcomes):
            held[day] = (
                ordered(shop.db.rows("SELECT id, n, s FROM t")),
                ordered(shop.db.rows(query)),
            )
    for day, (table, attribute) in held.items():
        for moment in (after(day), after(day) + timedelta(hours=23)):
            assert as_of(shop, "t", "id, n, s", moment) == table
            assert as_of(shop, "s", "id, s", moment) == attribute
    assert {row[-2] for row in versions(shop)} <= {0, *held}
