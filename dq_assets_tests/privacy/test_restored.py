"""A warehouse that is restored from before a `forget` does not bring the person back unnoticed."""

import shutil

import duckdb
import pytest

from dq_assets.errors import DqError
from dq_assets_tests.support.faults import back_up
from dq_assets_tests.support.feeds import order

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


def restores(lab):
    return [p.remedy for p in lab.project().problems() if "restored from a backup" in p.detail]


def published(lab, query):
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        return copy.execute(query).fetchall()


def test_a_key_stays_out_and_a_readmitted_one_stays_in(lab):
    lab.feed(key="num")
    lab.save(publish="copy.duckdb")
    lab.drop("a.jsonl", [order(1)])
    lab.ingest(0)
    lab.project().forget("orders", 3)
    restore = back_up(lab)
    assert lab.project().readmit("orders", 3) == 1
    lab.drop("b.jsonl", [order(2), order(3)])
    lab.ingest(1)
    lab.project().forget("orders", 2)
    restore()
    lab.ingest(2)
    assert published(lab, "SELECT num FROM orders ORDER BY 1") == [(1,), (3,)]
    assert restores(lab) == []


def test_a_readmission_on_another_machine_is_no_restore(lab):
    lab.feed(key="num")
    lab.drop("a.jsonl", [order(1), order(2)])
    lab.ingest(0)
    lab.project().forget("orders", 2)
    shutil.copytree(lab.folder / ".dq", lab.folder / "other")
    lab.project().readmit("orders", 2)
    shutil.copytree(lab.folder / "other", lab.folder / ".dq", dirs_exist_ok=True)
    lab.drop("b.jsonl", [order(2, 5)])
    lab.ingest(1)
    assert (lab.records(), restores(lab)) == ([(1, 1), (2, 5)], [])


def test_a_feeds_restored_rows_are_not_published_until_they_are_forgotten_again(lab):
    lab.feed(key="num")
    lab.save(publish="copy.duckdb")
    lab.drop("a.jsonl", [order(1), order(2), order(2, -1)])
    lab.ingest(0)
    restore = back_up(lab)
    lab.project().forget("orders", 2)
    restore()
    [remedy] = restores(lab)
    assert "`dq forget orders KEY... --field num`" in remedy
    lab.drop("b.jsonl", [order(3)])
    with pytest.raises(DqError, match="restored from a backup"):
        lab.ingest(1)
    assert published(lab, "SELECT num FROM orders") == [(1,)]
    lab.project().forget("orders", 2)
    assert (published(lab, "SELECT num FROM orders ORDER BY 1"), restores(lab)) == (
        [(1,), (3,)],
        [],
    )


def test_an_elements_restored_versions_reach_neither_the_copy_nor_the_lake(lab):
    deltalake = pytest.importorskip("deltalake")
    lab.db.run("CREATE TABLE people (id BIGINT, name TEXT)")
    lab.db.run("INSERT INTO people VALUES (1, 'ann'), (2, 'bob')")
    lab.declare_table("people", columns=["name"], history=True)
    lab.save(publish="copy.duckdb", lake="lake")
    lab.project(0).sync()
    restore = back_up(lab)
    lab.db.run("DELETE FROM people WHERE id = 1")
    lab.project(1).forget("people", 1)
    restore()
    with pytest.raises(DqError, match="restored from a backup"):
        lab.project(2).sync()
    in_lake = deltalake.DeltaTable(lab.folder / "lake" / "people__history").to_pyarrow_table()
    assert in_lake["name"].to_pylist() == ["bob"]
    assert published(lab, "SELECT name FROM people__history") == [("bob",)]
    lab.project(2).forget("people", 99)
    assert "`dq forget people KEY...`" in restores(lab)[0]
    assert lab.project(2).forget("people", 1).unreached == []
    assert (lab.sql("SELECT name FROM people__history"), restores(lab)) == ([("bob",)], [])


def test_restored_linked_rows_are_not_published_until_they_are_forgotten_again(lab):
    lab.db.run("CREATE TABLE c (id BIGINT)", "INSERT INTO c VALUES (1), (2)")
    lab.db.run("CREATE TABLE o AS SELECT id, id AS c FROM c")
    lab.declare_table("c", columns=[])
    lab.declare_table("o", columns={"c": {"link": "c"}}, history=True)
    lab.save(publish="copy.duckdb")
    lab.project(0).sync()
    restore = back_up(lab)
    lab.db.run("DELETE FROM c WHERE id = 1", "DELETE FROM o WHERE id = 1")
    lab.project(1).forget("c", 1, linked=True)
    restore()
    assert "Run `dq forget c KEY... --linked` again" in str(lab.project(2).forget("c", 1))
    assert published(lab, "SELECT id FROM o__history") == [(2,)]
    assert lab.project(2).forget("c", 1, linked=True).exit_code == 0


@pytest.mark.parametrize("columns", ["*", ["name", "email"]])
def test_a_restored_column_is_not_published_until_it_is_dropped_again(lab, columns):
    lab.db.run("CREATE TABLE people (id BIGINT, name TEXT, email TEXT)")
    lab.db.run("INSERT INTO people VALUES (1, 'ann', 'ann@example.com')")
    lab.declare_table("people", columns=columns, history=True)
    lab.save(publish="copy.duckdb")
    lab.project(0).sync()
    restore = back_up(lab)
    lab.db.run("ALTER TABLE people DROP COLUMN email")
    lab.declare_table("people", columns="*" if columns == "*" else ["name"], history=True)
    lab.save(publish="copy.duckdb")
    lab.project(1).sync()
    lab.project(1).drop_history("people__email")
    restore()
    with pytest.raises(DqError, match="Run `dq drop people__email --history` again"):
        lab.project(2).sync()
    assert "ann@example.com" not in str(published(lab, "FROM people__history"))
    assert lab.project(2).drop_history("people__email").unreached == []
    assert "ann@example.com" not in str(lab.sql("SELECT * FROM people__history"))
    assert restores(lab) == []


def test_a_drop_is_accepted_again_though_the_backup_is_older_than_the_table(lab):
    lab.feed(key="num")
    lab.drop("a.jsonl", [order(1)])
    lab.ingest(0)
    restore = back_up(lab)
    lab.db.run("CREATE TABLE people AS SELECT 1 AS id, 'ann' AS name")
    lab.declare_table("people", columns=["name"], history=True)
    lab.project(0).sync()
    del lab.config["tables"]
    lab.save()
    lab.project(1).drop_history("people*")
    restore()
    lab.project(2).drop_history("people*")
    assert restores(lab) == []
