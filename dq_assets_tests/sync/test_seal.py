"""A table is summed only if somebody else may have written."""

import shutil
import subprocess
import sys

import duckdb
import pytest

from dq_assets import Project
from dq_assets.engines.duckdb.seal import Seal, seal_path
from dq_assets.engines.duckdb.session import DuckSession
from dq_assets.model.ledger import Checksum
from dq_assets.sync.plan import EDITED
from dq_assets.warehouse.elements import tables
from dq_assets_tests.support.lab import after, stamp

EDIT = "UPDATE sku SET sku = 'X' WHERE id = 1"


@pytest.fixture
def summed(lab, monkeypatch):
    """Loads `things` and `sku`, and returns the names of the tables that are summed from now on."""
    lab.items()
    lab.sync("*", 0)
    names, table_checksum = [], tables.table_checksum

    def noting(session, entry):
        names.append(entry.element)
        return table_checksum(session, entry)

    monkeypatch.setattr(tables, "table_checksum", noting)
    return names


def file_of(lab):
    return lab.folder / "warehouse.duckdb"


def in_another_process(lab, code):
    start = f"import duckdb, os; c = duckdb.connect({str(file_of(lab))!r})"
    return subprocess.run([sys.executable, "-c", f"{start}; {code}"], capture_output=True)


def assert_repaired(lab, day):
    assert lab.sync("sku", day)[-1].resync == EDITED
    assert lab.sql("SELECT sku FROM sku WHERE id = 1") == [("S1",)]


def test_nothing_is_summed_after_our_own_writes_and_others_reads(lab, summed, tmp_path_factory):
    lab.feed()
    lab.drop("a.jsonl", [{"num": 1, "price": 2}])
    lab.ingest()
    lab.sql("FROM sku", write=True)
    with lab.project().driver_connection({}) as connection:
        connection.execute("FROM sku")
    lab.db.run(f"UPDATE items SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 2")
    lab.sync("*", 3)  # a catch-up
    lab.sync("*", 3)
    copy = tmp_path_factory.mktemp("copy")
    shutil.copytree(lab.folder, copy, dirs_exist_ok=True, copy_function=shutil.copy)
    assert [o.verified for o in Project(copy, now=after(4)).iter_sync("sku")] == [True]
    assert summed == []


def test_our_own_checkpoints_are_not_taken_for_another_connection(lab, summed):
    project = lab.project(1)
    with project.warehouse.transaction() as session:
        session.expect_rows_of(100_000)  # after which a commit makes a checkpoint
        session.run("CREATE TABLE _dq.scratch AS SELECT 1")
        session.commit()
    lab.sync("*", 1)
    assert summed == []


@pytest.mark.slow
def test_our_processes_take_turns(lab, summed):
    with lab.spawn("sync", "things", day=1) as process:
        assert process.wait() == 0
    lab.sync("*", 2)
    assert summed == []


@pytest.mark.parametrize("end", ["c.close()", "os._exit(0)"])
def test_another_process_edits(lab, summed, end):
    in_another_process(lab, f"c.execute({EDIT!r}); {end}")
    assert_repaired(lab, 1)


def test_a_table_that_is_not_synced_after_an_edit_is_summed_later(lab, summed):
    lab.sql(EDIT, write=True)
    lab.sync("things", 1)
    lab.sync("things", 2)
    assert summed == ["things"]
    assert_repaired(lab, 2)
    summed.clear()
    lab.sync("*", 3)
    assert summed == []


def test_a_users_asset_edits(lab, summed):
    with lab.project().driver_connection({}) as connection:
        lab.sync("sku", 1)
        connection.execute(EDIT)
    assert_repaired(lab, 2)


@pytest.mark.parametrize("edit", [EDIT, f"{EDIT}; CHECKPOINT"])
def test_a_second_connection_edits_while_we_have_the_file_open(lab, summed, edit):
    with lab.project().warehouse.write_session():
        lab.sql(edit, write=True)
    assert_repaired(lab, 1)


def test_a_connection_that_was_there_before_ours_edits(lab, summed):
    with duckdb.connect(file_of(lab)) as connection:
        lab.sync("sku", 1)
        connection.execute(EDIT)
    assert_repaired(lab, 2)


def test_an_edit_while_the_seal_is_made(lab, summed, monkeypatch):
    state = Seal._state

    def edit_first(seal):
        if seal.tables:  # so it is not being opened
            lab.sql(f"{EDIT}; CHECKPOINT", write=True)
        return state(seal)

    with monkeypatch.context() as patch:
        patch.setattr(Seal, "_state", edit_first)
        lab.sync("things", 1)
    assert_repaired(lab, 1)


def test_an_edited_backup_with_as_many_checkpoints_is_not_taken_for_the_file(lab, summed):
    backup = shutil.copy(file_of(lab), lab.folder / "backup")
    lab.sync("things", 1)
    shutil.copy(backup, file_of(lab))
    lab.sql(EDIT, write=True)
    assert_repaired(lab, 1)


def test_a_repair_that_is_rolled_back_is_not_sealed(lab, summed, monkeypatch):
    seal = DuckSession.seal

    def fail_after(session, table, checksum):
        seal(session, table, checksum)
        if table == '"sku"':
            session.run("SELECT error('the commit fails')")

    lab.sql(EDIT, write=True)
    with monkeypatch.context() as patch:
        patch.setattr(DuckSession, "seal", fail_after)
        lab.attempt("*", 1)
    assert_repaired(lab, 1)


def test_forgetting_does_not_seal_an_edit(lab, summed):
    lab.db.run("DELETE FROM items WHERE id = 3")
    lab.sync("*", 1)
    lab.sql(EDIT, write=True)
    lab.project(1).forget("things", 4)
    assert_repaired(lab, 2)


@pytest.mark.parametrize("content", ["", '["', "0"])
def test_a_seal_that_was_cut_short_is_made_again(lab, summed, content):
    seal_path(file_of(lab)).write_text(content)
    lab.sync("sku", 1)
    lab.sync("sku", 2)
    assert summed == ["sku"]


def test_reading_the_headers_keeps_other_processes_out(lab, summed):
    with lab.project().warehouse.write_session() as session:
        assert session.is_sealed('"sku"', Checksum())
        assert b"lock on file" in in_another_process(lab, "pass").stderr


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", ["postgres"])
def test_row_versions_show_each_edit_of_a_postgres_table(lab, summed):
    lab.db.run(f"UPDATE items SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 2")
    lab.sync("*", 1)
    lab.sql("VACUUM FREEZE sku", write=True)
    lab.sync("*", 2)
    lab.sync("*", 2)
    assert summed == []
    edits = [
        EDIT,
        "DELETE FROM sku WHERE id = 1",
        "DELETE FROM sku WHERE id = 1; INSERT INTO sku VALUES (1, 'X')",
        "DROP VIEW things__wide; ALTER TABLE sku DROP sku, ADD sku text DEFAULT 'X'",
    ]
    for day, edit in enumerate(edits, 3):
        lab.sql(edit, write=True)
        assert_repaired(lab, day)


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_a_users_foreign_key_cascades_within_our_commit(lab):
    lab.db.run("CREATE TABLE staff (id INT, boss INT)")
    lab.db.run("INSERT INTO staff VALUES (1, 3), (2, 1), (3, 3), (4, 3)")
    lab.attribute("SELECT id, boss FROM staff", "boss")
    lab.sync("boss", 0)
    cascade = "FOREIGN KEY (boss) REFERENCES boss (id) ON DELETE CASCADE"
    lab.sql(f"ALTER TABLE boss ADD UNIQUE (id), ADD {cascade}", write=True)
    lab.db.run("UPDATE staff SET boss = 4 WHERE id = 1")
    lab.sync("boss", 1)  # which deletes the old row of 1, and with it that of 2
    assert lab.sync("boss", 2)[-1].resync == EDITED
    assert lab.table("boss") == [(1, 4), (2, 1), (3, 3), (4, 3)]


@pytest.mark.both_warehouses
def test_a_users_trigger_edits_within_our_commit(lab, summed):
    trigger = "CREATE TRIGGER edit AFTER INSERT ON _dq.history FOR EACH STATEMENT"
    if lab.warehouse:
        function = f"edit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {EDIT}; RETURN NULL; END$$"
        lab.sql(f"CREATE FUNCTION {function}; {trigger} EXECUTE FUNCTION edit()", write=True)
    else:
        lab.sql(f"{trigger} {EDIT}", write=True)
    lab.db.run(f"UPDATE items SET sku = 'NEW', at_ = {stamp(1)} WHERE id = 2")
    lab.sync("sku", 1)
    summed.clear()
    lab.attempt("sku", 2)  # DuckDB refuses the repair, since the trigger depends on the table
    assert summed == ["sku"]
