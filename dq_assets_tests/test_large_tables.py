"""The short cuts that only large tables take, tried on small ones."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dq_assets.db import ducksession, postgres
from dq_assets.project import head_start
from dq_assets.project.head_start import checking_seals
from dq_assets.sources.connections import open_snapshot
from dq_assets.warehouse.tables import ElementTables
from dq_assets_tests.support.lab import SKU_QUERY, label, stamp
from dq_assets_tests.support.servers import eventually


@pytest.mark.both_warehouses
def test_a_head_start_vouches_only_for_tables_that_are_as_we_left_them(lab, monkeypatch):
    monkeypatch.setattr(head_start, "LARGE", 1)
    lab.items()
    for name in ("edited", "dropped", "last"):
        lab.attribute(SKU_QUERY, name)
    lab.sync("*", 0)
    lab.sql("UPDATE edited SET sku = 'X'", write=True)
    lab.sql("DROP VIEW things__wide; DROP TABLE dropped", write=True)
    project = lab.project(1)
    tokens = {name: entry.token for name, entry in project.ledger().items()}
    with checking_seals(project, project.elements()) as sealed:
        eventually(lambda: tokens["last"] in sealed)
    assert {name for name in tokens if tokens[name] in sealed} == {"things", "sku", "last"}
    assert {one.element for one in project.sync() if one.resync} == {"edited", "dropped"}


@pytest.mark.parametrize(("is_edited", "checks"), [(False, 0), (True, 1)])
def test_a_catch_up_checks_a_seal_again_only_if_it_was_broken(lab, monkeypatch, is_edited, checks):
    class Patient(ThreadPoolExecutor):
        def shutdown(self, **_):
            super().shutdown()

    monkeypatch.setattr(head_start, "LARGE", 1)
    monkeypatch.setattr(head_start, "ThreadPoolExecutor", Patient)
    lab.items()
    lab.sync("sku", 0)
    lab.db.run(f"UPDATE items SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 1")
    if is_edited:
        lab.sql("UPDATE sku SET sku = 'X' WHERE id = 2", write=True)
    checked, is_intact = [], ElementTables.is_intact

    def noting(tables, entry, sealed):
        checked.append(entry.token not in sealed)
        return is_intact(tables, entry, sealed)

    monkeypatch.setattr(ElementTables, "is_intact", noting)
    lab.sync("sku", 3)
    assert (sum(checked), lab.table("sku")) == (checks, [(1, "NEW"), (2, "S2"), (3, "S3")])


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
