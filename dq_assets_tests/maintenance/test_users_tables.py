"""A user's own tables in a DuckDB warehouse, which `publish` and `dq forget` copy to a new file."""

import duckdb
import pytest

from dq_assets_tests.support.lab import ordered

USERS_SQL = """
CREATE SCHEMA marts;
CREATE TABLE marts."Z parent" (twice INT AS (id * 2), id INT PRIMARY KEY, "a ""b" TEXT DEFAULT 'x');
CREATE TABLE marts.a_child (parent INT REFERENCES marts."z PARENT" (ID));
INSERT INTO marts."Z parent" VALUES (1, NULL), (2, 'b');
INSERT INTO marts.a_child VALUES (2), (NULL);
COMMENT ON TABLE marts.a_child IS 'Kept.';

CREATE TABLE staff (
    rowid INT, id INT PRIMARY KEY, boss INT REFERENCES staff (id), team INT, mentor INT,
    UNIQUE (team, id), FOREIGN KEY (team, mentor) REFERENCES staff (team, id)
);
INSERT INTO staff VALUES (0, 9, NULL, 1, NULL), (0, 8, NULL, NULL, 77);
INSERT INTO staff VALUES (0, 7, 9, 1, NULL);
INSERT INTO staff VALUES (0, 6, 9, 1, 7);
INSERT INTO staff VALUES (0, 5, 6, 1, 9);
INSERT INTO staff SELECT 0, 10 + range, 5, 1, 7 FROM range(5000);

CREATE TABLE tags (
    name TEXT COLLATE nocase PRIMARY KEY, alias_of TEXT COLLATE nocase REFERENCES tags (name)
);
INSERT INTO tags VALUES ('a', NULL);
INSERT INTO tags VALUES ('A', 'a');

CREATE TABLE marts.dead_letters AS SELECT 1 AS n;
CREATE TABLE marts.events AS SELECT {'a': 1}::VARIANT AS payload, 'VARIANT'::ENUM('VARIANT') AS e;
CREATE TABLE log (n INT);
CREATE TRIGGER logged AFTER INSERT ON staff FOR EACH STATEMENT INSERT INTO log VALUES (1);
"""
TABLES = ('marts."Z parent"', "marts.a_child", "staff", "tags", "marts.dead_letters", "log")
DEFINITIONS = """(
    SELECT sql, comment FROM duckdb_tables() WHERE table_name IN ('Z parent', 'a_child', 'staff')
)"""


def contents(file):
    with duckdb.connect(file, read_only=True) as connection:
        relations = (*TABLES, DEFINITIONS, "(SELECT payload::JSON, e FROM marts.events)")
        return [ordered(connection.sql(f"FROM {name}").fetchall()) for name in relations]


@pytest.fixture
def before(lab):
    lab.db.run("CREATE TABLE people (id INTEGER)", "INSERT INTO people VALUES (1), (2)")
    lab.declare_table("people", history=True)
    lab.sync("*", 0)
    lab.sql(USERS_SQL, write=True)
    lab.db.run("DELETE FROM people WHERE id = 1")
    return contents(lab.folder / "warehouse.duckdb")


def test_generated_columns_and_foreign_keys_are_published(lab, before):
    lab.save(publish="copy.duckdb")
    synced = lab.dq("sync", day=1)
    assert (synced.exit_code, synced.stderr) == (0, "")
    assert contents(lab.folder / "copy.duckdb") == before


def test_forget_keeps_a_users_tables_with_their_rules(lab, before):
    lab.save(publish="copy.duckdb", lake="lake")
    done = lab.dq("forget", "people", 1, day=1)
    assert (done.exit_code, "Erased 1 row from people__history" in done.stdout) == (0, True), (
        done.output
    )
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        for relation in ("people__history", f"'{lab.folder}/lake/people__history/*.parquet'"):
            assert copy.sql(f"SELECT id FROM {relation}").fetchall() == [(2,)]
    lab.save(publish=None)
    lab.sql("CREATE SCHEMA marts.old; CREATE TABLE marts.old.log AS SELECT 7", write=True)
    lab.project(1).forget("people", 1)
    assert lab.sql("FROM marts.old.log") == [(7,)]
    assert contents(lab.folder / "warehouse.duckdb") == before
    with pytest.raises(duckdb.ConstraintException, match="foreign key"):
        lab.sql("INSERT INTO staff (id, boss) VALUES (1, 2)", write=True)
    lab.sql("INSERT INTO staff (id, boss) VALUES (1, 5)", write=True)
    assert lab.table("log") == [(1,)]
