"""Somebody else writes to a history: the cross-check reports it, and the lake leaves it out."""

import polars
import pytest

from dq_assets.engines.duckdb.session import DuckSession
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import ordered

pytestmark = pytest.mark.slow

CHANGED = "a version or a column is not as dq wrote it"
FEWER = "it has 1 version fewer than dq wrote"
PAST = "UPDATE t__history SET s = 'forged' WHERE s = 'a'"


@pytest.fixture
def shop(lab):
    """Row 1 has said `a` and then `b`, and row 2 has said `x`."""
    lab.db.run("CREATE TABLE t (id INT, s TEXT)", "INSERT INTO t VALUES (1, 'a'), (2, 'x')")
    lab.declare_table("t", columns={"s": {"history": False}}, history=True)
    lab.sync("t", 0)
    lab.db.run("UPDATE t SET s = 'b' WHERE id = 1")
    lab.sync("t", 1)
    return lab


def edit_found(lab, day, name="t"):
    [result] = lab.project(day).diff(name)
    assert result.faults == 0
    return result.history_edit


def history_problems(lab, day):
    return [p.name for p in lab.project(day).problems() if p.topic == "history"]


@pytest.mark.both_warehouses
def test_each_kind_of_edit_is_reported_until_it_is_undone(shop):
    shop.sql("CREATE TABLE backup AS SELECT * FROM t__history", write=True)
    edits = {
        PAST: CHANGED,
        "UPDATE t__history SET s = NULL WHERE id = 2": CHANGED,
        "UPDATE t__history SET valid_to = valid_from WHERE s = 'a'": CHANGED,
        "UPDATE t__history SET valid_from = valid_to WHERE s = 'a'": CHANGED,
        "DELETE FROM t__history WHERE s = 'a'": FEWER,
        "INSERT INTO t__history SELECT * FROM backup": "it has 3 versions more than dq wrote",
        "ALTER TABLE t__history RENAME s TO other": CHANGED,
        "ALTER TABLE t__history DROP valid_to": CHANGED,
    }
    for edit, expected in edits.items():
        shop.sql(edit, write=True)
        assert edit_found(shop, 1) == expected
        shop.sql("DROP TABLE t__history; CREATE TABLE t__history AS TABLE backup", write=True)
    assert (edit_found(shop, 1), history_problems(shop, 1)) == ("", [])


@pytest.mark.both_warehouses
@pytest.mark.parametrize("edit", [PAST, "DELETE FROM t__history", "DROP TABLE t__history"])
def test_an_edit_outlasts_our_own_writes_until_it_is_accepted(shop, edit):
    shop.sql(edit, write=True)
    shop.db.run("ALTER TABLE t ADD n INT", "UPDATE t SET s = 'y' WHERE id = 2")
    shop.sync("t", 2)
    shop.declare_table("t", columns=["s", "n"], history=True)
    shop.sync("t", 3, force=True)
    shop.project(3).forget("t", 2)
    result = shop.dq("diff", day=3)
    assert (result.exit_code, "dq resync t --accept-history" in result.stderr) == (1, True)
    assert history_problems(shop, 3) == ["t"]
    assert shop.dq("resync", "t", "--accept-history", day=3).exit_code == 0
    assert (history_problems(shop, 3), edit_found(shop, 3)) == ([], "")
    current = shop.sql("SELECT id, s FROM t__history WHERE valid_to IS NULL")
    assert ordered(current) == [(1, "b"), (2, "y")]
    shop.sql("DELETE FROM t__history WHERE id = 2 AND valid_to IS NULL", write=True)
    assert (edit_found(shop, 3), history_problems(shop, 3)) == (FEWER, ["t"])


def test_the_audit_alerts_it_and_does_not_resync_in_vain(shop, webhook):
    shop.save(defaults={"cross_check": "1d"})
    shop.sync("t", 2)
    shop.sql(PAST, write=True)
    token = shop.project().ledger()["t"].token
    list(shop.project(2).audit())
    shop.project(2).notify()
    [alert] = webhook.alerts
    assert "its history was changed from outside" in alert["title"]
    assert shop.project().ledger()["t"].token == token


def test_the_lake_keeps_its_last_proven_version(shop):
    def published():
        return sorted(polars.read_delta(str(shop.folder / "lake/t__history"))["s"])

    shop.save(lake="lake")
    shop.sync("t", 2)
    shop.sql(PAST, write=True)
    shop.db.run("UPDATE t SET s = 'c' WHERE id = 1")
    shop.sync("t", 3)
    assert "t__history was changed from outside" in shop.project().sink_failures()["the lake"].cause
    assert published() == ["a", "b", "x"]
    shop.project(3).resync("t", accept_history=True)
    assert published() == ["b", "c", "forged", "x"]


def test_a_move_keeps_each_history_as_sound_or_as_edited_as_it_was(shop, postgres):
    shop.declare_table("t", columns={"s": {"history": True}}, history=True)
    shop.sync("t", 2)
    shop.sql(PAST, write=True)
    shop.use_warehouse(PostgresDatabase(postgres))
    shop.project(2).move(shop.folder / "warehouse.duckdb")
    shop.db.run("UPDATE t SET s = 'c' WHERE id = 1")
    shop.sync("t", 3)
    assert (edit_found(shop, 3), edit_found(shop, 3, "t__s")) == (CHANGED, "")


def test_a_history_without_a_checksum_gets_one_at_its_next_sync(shop):
    shop.sql("DELETE FROM _dq.settings WHERE name LIKE 'checksum of%'", write=True)
    assert edit_found(shop, 1) == ""
    shop.sync("t", 2)
    assert edit_found(shop, 2) == ""
    shop.sql(PAST, write=True)
    assert edit_found(shop, 2) == CHANGED


def test_a_new_hash_in_the_warehouse_is_no_edit(shop, monkeypatch):
    old_hash = DuckSession.row_hash
    monkeypatch.setattr(DuckSession, "row_hash", lambda *given: f"({old_hash(*given)} >> 1)")
    assert edit_found(shop, 1) == ""
    shop.sync("t", 2)
    assert edit_found(shop, 2) == ""


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_our_own_versions_of_any_type_raise_no_alarm(lab):
    values = """
        '{"a": 1}'::jsonb, '\\x00ff'::bytea, gen_random_uuid(), true, '-0'::float8, 'NaN'::real,
        1.50, 1e30::numeric(38,2), now(), localtimestamp, current_date, localtime, repeat('é', 600)
    """
    names = [f"v{n}" for n in range(13)]
    rows = f"SELECT 'k' || n, n, {values} FROM generate_series(1, 9) AS n"
    lab.db.run(f"CREATE TABLE t (code, n, {', '.join(names)}) AS {rows}")
    lab.declare_table("t", key=["code", "n"], columns=names, history=True)
    lab.sync("t", 0)
    lab.db.run("UPDATE t SET v3 = false WHERE n < 3", "UPDATE t SET v12 = NULL WHERE n = 3")
    lab.sync("t", 1)
    lab.declare_table("t", key=["code", "n"], columns=names[3:], history=True)
    lab.sync("t", 2)
    lab.project(2).forget("t", "k1,1")
    assert (len(lab.table("t__history")), edit_found(lab, 2)) == (19, "")
