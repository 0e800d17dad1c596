"""The short cuts that only large tables take, tried on small ones."""

import pytest

from dq_assets.engines.duckdb import session as ducksession
from dq_assets.engines.postgres import reader as postgres
from dq_assets.extract.connections import open_snapshot
from dq_assets_tests.support.lab import label, stamp


@pytest.mark.on("duckdb")
def test_deletes_are_checkpointed_while_other_patches_are_worked_out(lab, monkeypatch):
    freed, free = [], ducksession.DuckSession._free_marks
    monkeypatch.setattr(ducksession, "_MANY_MARKS", 1)
    monkeypatch.setattr(ducksession.DuckSession, "_free_marks", lambda *a: freed.append(free(*a)))
    lab.db.run("CREATE TABLE t AS SELECT range AS id, 0 AS v FROM range(300000)")
    for name in "abcd":
        lab.attribute("SELECT id, v FROM t", name, max_delete=1)
    lab.sync("[abcd]", 0)
    for day in (1, 2):
        lab.db.run(
            f"DELETE FROM t WHERE id % 5 = {day}", f"UPDATE t SET v = {day} WHERE id % 77 = 0"
        )
        lab.sync("[abcd]", day)
    sums = "SELECT count(*), sum(id), sum(id * v) FROM {}"
    assert [lab.sql(sums.format(name)) for name in "abcd"] == [lab.db.rows(sums.format("t"))] * 4
    assert any(freed)


@pytest.mark.on("postgres")
@pytest.mark.parametrize(
    ("index", "is_unique"),
    [("(id)", True), ("(id, kind)", False), ("(id) WHERE kind = 'a'", False)],
)
def test_a_day_keeps_the_unstamped_row_of_a_stamped_key(lab, index, is_unique):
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
    with open_snapshot(lab.project().config.elements["value"], None) as snapshot:
        assert snapshot._reader.has_unique_keys("SELECT id AS k FROM t") == is_unique


@pytest.mark.on("postgres")
@pytest.mark.parametrize("most", [3, 4, 5])
def test_all_stamped_slots_arrive_however_many_fit_in_one_value(lab, monkeypatch, most):
    monkeypatch.setattr(postgres, "_MOST_PACKED", most)
    lab.items(4)
    element = lab.project().config.elements["sku"]
    with open_snapshot(element, None) as snapshot:
        start = element.cadence.period_named(label(0)).start
        assert snapshot.stamped_slots(start, None).tolist() == [1, 2, 3, 4]
