"""The view `<name>__changes`: where it is, what it is named, and how it ends."""

import json
import shutil
from datetime import UTC, datetime

import duckdb
import polars
import pytest

from dq_assets.errors import ConfigError, UsageError
from dq_assets.runtime.context import ProjectContext
from dq_assets_tests.support.changes import Reader, stamps
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.faults import back_up
from dq_assets_tests.support.following import failures, follow_shop, sync_all
from dq_assets_tests.support.lab import ordered

pytestmark = pytest.mark.slow


def people(lab, **spec):
    """Syncs three people, and returns a reader that has read them."""
    lab.db.run(
        "CREATE TABLE people (id INTEGER, name VARCHAR(20), age INTEGER)",
        "INSERT INTO people VALUES (1, 'Ada', 36), (2, 'Bo', 7), (3, 'Cy', NULL)",
    )
    lab.declare_table("people", **{"columns": ["name", "age"], "changes": True, **spec})
    sync_all(lab, 0)
    reader = Reader(lab, "people")
    assert reader.assert_catches_up() == {(1,), (2,), (3,)}
    return reader


def test_a_default_is_for_the_tables_and_anchors_that_have_a_key(lab):
    follow_shop(lab)
    lab.db.run("CREATE TABLE log (line TEXT)")
    lab.declare_table("log", [], columns="*")
    lab.declare_table("regions", changes=False)
    lab.attribute("SELECT 1 AS id, 'x' AS _dq_deleted")
    sync_all(lab, 0)
    lab.save(defaults={"changes": True})
    sync_all(lab, 0)
    names = lab.sql("SELECT view_name FROM duckdb_views() WHERE view_name LIKE '%changes'")
    assert ordered(names) == [("customers__changes",), ("orders__changes",), ("things__changes",)]
    assert lab.columns("things__changes") == ["id", "_dq_deleted_", "_dq_changed_at", "_dq_deleted"]


@pytest.mark.parametrize(
    ("section", "spec", "message"),
    [
        ("attributes", {"anchor": "t", "query": "SELECT 1, 2", "changes": True}, "only an anchor"),
        ("tables", {"key": [], "columns": "*", "changes": True}, "a table with a key"),
        ("tables", {"key": "id", "columns": ["changes"], "changes": True}, "is also used"),
    ],
)
def test_changes_that_cannot_be_kept_are_refused(lab, section, spec, message):
    lab.declare_table("t")
    lab.declare(section, "u", **spec)
    with pytest.raises(ConfigError, match=message):
        lab.project()


def test_a_column_may_be_named_changes_and_its_leftover_is_not_replaced(lab):
    lab.db.run("CREATE TABLE t (id INTEGER, changes INTEGER)", "INSERT INTO t VALUES (1, 5)")
    lab.declare_table("t", columns=["changes"])
    sync_all(lab, 0)
    lab.declare_table("t", changes=True)
    assert "already has a table or view of that name" in failures(lab, 0)["t"]
    assert lab.table("t__changes") == [(1, 5)]
    assert lab.project().drop("t__changes") == ["t__changes"]
    sync_all(lab, 0)
    assert stamps(lab, "t").keys() == {1}


@pytest.mark.both_warehouses
def test_changes_that_are_turned_off_stay_true_until_they_are_dropped(lab):
    lab.declare(
        "attributes", "initial", anchor="people", query="SELECT id, age + 1 AS n FROM people"
    )
    reader = people(lab, columns=["name"])
    with pytest.raises(UsageError, match="still declared"):
        lab.project().drop("people__changes")
    lab.declare_table("people", columns=["name"])
    lab.db.run("DELETE FROM people WHERE id = 1", "UPDATE people SET age = 8 WHERE id = 2")
    sync_all(lab, 1)
    assert reader.assert_catches_up() == {(1,), (2,)}

    lab.save(attributes={})
    assert lab.project().leftovers() == ["initial", "people__changes"]
    lab.project().drop("initial")
    assert reader.assert_catches_up() == {(2,)}
    lab.project().drop("people__changes")
    sync_all(lab, 2)
    assert (lab.columns("people__changes"), lab.project().leftovers()) == ([], [])
    assert list(lab.folder.glob(".dq/changes/*")) == []


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_a_users_view_and_a_reader_outlast_a_followed_tables_migrations(lab):
    follow_shop(lab)
    lab.save(defaults={"changes": True})
    sync_all(lab, 0)
    mine = "CREATE VIEW mine AS SELECT id, note, _dq_deleted FROM orders__changes"
    lab.sql(mine, write=True)
    (by_old_name := Reader(lab, "orders")).read()
    lab.db.run(
        "DELETE FROM orders WHERE id = 1",
        "ALTER TABLE orders RENAME id TO order_id",
        "ALTER TABLE orders ALTER order_id TYPE BIGINT",
        "ALTER TABLE orders DROP note",
    )
    sync_all(lab, 1)
    by_old_name.assert_catches_up()
    lab.project().drop("orders__note")
    assert lab.sql("SELECT id FROM orders__changes WHERE _dq_deleted") == [(1,)]
    if lab.warehouse:  # where a column stays for as long as a view reads it
        assert lab.table("mine") == [(1, None, True), (2, None, False), (3, None, False)]

    lab.db.run("DROP TABLE orders")
    sync_all(lab, 2)
    assert by_old_name.assert_catches_up() == set()
    lab.sql("DROP VIEW mine", write=True)
    assert lab.project().drop("orders*") == ["orders", "orders__changes", "orders__id"]
    assert lab.columns("orders__changes") == []


@pytest.mark.both_warehouses
def test_a_new_key_starts_the_view_again_and_no_key_ends_it(lab):
    seen = people(lab, columns="*").latest
    lab.db.run("DELETE FROM people WHERE id = 3")
    lab.declare_table("people", ["id", "name"], columns="*", changes=True)
    sync_all(lab, 1)
    later = f"SELECT id, name, _dq_changed_at > '{seen}' FROM people__changes"
    assert ordered(lab.sql(later)) == [(1, "Ada", True), (2, "Bo", True)]
    lab.declare_table("people", [], columns="*")
    sync_all(lab, 2)
    assert (lab.columns("people__changes"), lab.project().leftovers()) == ([], [])


@pytest.mark.both_warehouses
def test_a_restore_gives_new_times_to_just_the_keys_of_the_lost_commits(lab):
    reader, restore = people(lab), back_up(lab)
    lab.db.run("INSERT INTO people VALUES (4, 'Di', 1)", "UPDATE people SET age = 0 WHERE id = 1")
    sync_all(lab, 1)
    reader.assert_catches_up()
    shutil.rmtree(lab.folder / ".dq/changes")  # which the next commit writes again in full
    lab.db.run("UPDATE people SET age = 1 WHERE id = 1")
    sync_all(lab, 2)
    lab.db.run("DELETE FROM people WHERE id = 4", "UPDATE people SET age = 36 WHERE id = 1")
    restore()
    sync_all(lab, 0)  # which owes no period
    assert reader.assert_catches_up() == {(1,), (4,)}

    restore()
    max(lab.folder.glob(".dq/changes/*/*.arrow")).write_text("damaged")
    sync_all(lab, 0)
    assert reader.assert_catches_up() == {(1,), (2,), (3,), (4,)}


def test_times_rise_after_a_fast_clock_even_if_the_changes_are_dropped(lab, monkeypatch):
    with monkeypatch.context() as fast:
        fast.setattr(ProjectContext, "real_time", lambda _: datetime(2100, 1, 1, tzinfo=UTC))
        reader = people(lab, columns="*")
    lab.declare_table("people", columns="*")
    lab.project().drop("people__changes")
    lab.db.run("UPDATE people SET age = 8 WHERE id = 2")
    lab.declare_table("people", columns="*", changes=True)
    sync_all(lab, 1)
    assert reader.assert_catches_up() == {(1,), (2,), (3,)}


@pytest.mark.on("duckdb")
def test_a_key_that_becomes_text_gives_all_rows_a_new_time_and_a_wider_one_none(lab):
    reader = people(lab)
    lab.db.run("DELETE FROM people WHERE id = 3", "ALTER TABLE people ALTER id TYPE BIGINT")
    sync_all(lab, 1)
    assert reader.assert_catches_up() == {(3,)}
    lab.db.run("ALTER TABLE people ALTER id TYPE TEXT")
    sync_all(lab, 2)
    assert reader.read() == {("1",), ("2",), ("3",)}


def test_the_published_copy_the_lake_and_a_moved_warehouse_have_the_same_times(lab, postgres):
    lab.save(publish="copy.duckdb", lake="lake")
    reader = people(lab)
    lab.db.run("DELETE FROM people WHERE id = 3")
    sync_all(lab, 1)
    reader.assert_catches_up()
    before = stamps(lab, "people")
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        published = copy.sql("SELECT * FROM people__changes").fetchall()
        assert ordered(row[:-2] for row in published) == [
            r[:-2] for r in lab.table("people__changes")
        ]
        assert {row[0]: row[-2:] for row in published} == before
        assert copy.sql("SELECT count(_dq_digest) FROM _dq.changes__people").fetchall() == [(0,)]

    exported = polars.read_delta(lab.folder / "lake/people__changes").rows()
    assert {row[0]: row[-2:] for row in exported} == before

    lab.use_warehouse(PostgresDatabase(postgres))
    assert lab.dq("move", lab.folder / "warehouse.duckdb").exit_code == 0
    assert stamps(lab, "people") == before
    lab.db.run("UPDATE people SET age = 8 WHERE id = 2")
    sync_all(lab, 2)
    assert reader.assert_catches_up() == {(2,)}


@pytest.mark.both_warehouses
def test_forgetting_leaves_only_the_key_and_says_so(lab):
    reader = people(lab)
    lab.db.run("DELETE FROM people WHERE id = 1")
    erasure = lab.project(0).forget("people", 1)
    assert erasure.unreached == []
    assert [line for line in erasure.advice if "people__changes" in line] != []
    assert reader.assert_catches_up() == {(1,)}

    lab.save(tables={})  # so that its view goes, and no sync deletes the next key
    lab.declare("anchors", "other", query="SELECT 1 AS id")
    sync_all(lab, 1)
    assert lab.project(1).forget("people", 2).unreached == []
    assert lab.sql("SELECT k0 FROM _dq.changes__people WHERE _dq_digest >= 0 AND k0 < 3") == []


def test_what_is_read_from_the_changes_is_as_sensitive_as_in_the_wide_view(lab):
    people(lab, columns={"name": {"sensitive": True}, "age": None})
    query = "SELECT id, name FROM people__changes WHERE NOT _dq_deleted"
    lab.declare("attributes", "called", anchor="people", source="warehouse", query=query)
    assert lab.project().config.elements["called"].sensitive
    lab.save(attributes={})
    query = "SELECT name, age, _dq_deleted FROM people__changes WHERE id = 1"
    lab.declare("checks", "nobody", asset="people__wide", query=query)
    shown = lab.dq("test", day=0).stdout
    assert ("Ada" in shown, "36" in shown) == (False, True), shown


@pytest.mark.both_warehouses
def test_a_plan_names_the_views_that_read_a_removed_column_from_the_changes(lab):
    people(lab)
    for view, column in {"names": "name", "ages": "age"}.items():
        lab.sql(f"CREATE VIEW {view} AS SELECT {column}, _dq_deleted FROM people__changes", True)
    lab.declare_table("people", columns=["name"], changes=True)
    plan = json.loads(lab.dq("plan", "--json", day=0).stdout)
    assert [breakage["name"] for breakage in plan["breaks"]] == ["ages"]
