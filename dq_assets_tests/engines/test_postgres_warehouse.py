"""What is particular to a warehouse on a server. The shared suites run on it too."""

import shutil
import threading

import pytest

from dq_assets import Project
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.lab import after
from dq_assets_tests.support.manifests import declare_parts, part, send
from dq_assets_tests.support.servers import PASSWORD, eventually

pytestmark = pytest.mark.server


@pytest.fixture
def postgres_warehouse(lab, postgres):
    lab.use_warehouse(PostgresDatabase(postgres))


def another_machine(lab, day):
    (folder := lab.folder / "elsewhere").mkdir(exist_ok=True)
    return Project(shutil.copy(lab.folder / "dq.yaml", folder), now=after(day))


@pytest.mark.usefixtures("postgres_warehouse")
def test_one_element_commits_while_another_is_held_up(lab):
    lab.items()
    lab.sync("*", 0)
    lab.db.run("DELETE FROM items WHERE id = 1")
    with lab.warehouse.connect() as reader:
        reader.execute("BEGIN; LOCK sku IN SHARE MODE")
        held_up = threading.Thread(target=lab.sync, args=("sku", 1))
        held_up.start()
        eventually(lambda: lab.sql("SELECT FROM pg_locks WHERE NOT granted"))
        assert lab.sync("things", 1)[0].verified
    held_up.join()
    assert len(lab.table("sku")) == 2


@pytest.mark.usefixtures("postgres_warehouse")
def test_grants_outlast_a_new_column_and_a_new_attribute(lab):
    lab.items()
    lab.sync("*", 0)
    lab.sql("GRANT SELECT ON sku, things__wide TO PUBLIC", write=True)
    lab.attribute("SELECT id, sku AS code FROM items", "sku")
    lab.attribute("SELECT id, 1 AS one FROM items", "one")
    lab.sync("*", 0)
    granted = "SELECT table_name FROM information_schema.table_privileges WHERE grantee = 'PUBLIC'"
    assert lab.sql(f"{granted} AND table_schema = 'public' ORDER BY 1") == [
        ("sku",),
        ("things__wide",),
    ]
    assert lab.columns("things__wide") == ["id", "code", "one"]


@pytest.mark.usefixtures("postgres_warehouse")
def test_a_halt_touches_no_row(lab):
    lab.items(schema={"pattern": "^S"}, on_invalid="halt")
    lab.sync("sku", 0)
    before = lab.sql("SELECT ctid::text, xmin::text FROM sku")
    lab.db.run("UPDATE items SET sku = 'BAD' WHERE id = 1")
    lab.fail("sku", 1)
    assert lab.sql("SELECT ctid::text, xmin::text FROM sku") == before


@pytest.mark.usefixtures("postgres_warehouse")
def test_a_resync_keeps_a_users_view_and_a_readers_snapshot(lab):
    lab.items()
    lab.sync("sku", 0)
    lab.sql("CREATE VIEW mine AS SELECT * FROM sku", write=True)
    lab.db.run("DELETE FROM items WHERE id = 1")
    with lab.warehouse.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        lab.sync("sku", 0, resync=True)
        assert len(reader.execute("SELECT * FROM mine").fetchall()) == 3
    assert len(lab.table("mine")) == 2


@pytest.mark.usefixtures("postgres_warehouse")
def test_every_machine_sees_a_failure_and_only_one_tells_of_it(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT nothing")
    lab.fail("ids", 0)
    assert another_machine(lab, 0).status()[0].state == "failing"
    another_machine(lab, 0).notify()
    lab.project(0).notify()
    assert len(webhook.alerts) == 1


@pytest.mark.usefixtures("postgres_warehouse")
def test_an_unreachable_warehouse_is_alerted_once_and_so_is_its_return(lab, postgres, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)
    lab.sql("CHECKPOINT", write=True)
    postgres.stop()
    try:
        results = [lab.dq("status", "--notify", day=0) for _ in range(2)]
        assert lab.fail("ids", 1).kind == "transient"
    finally:
        postgres.start()
    assert "2026-04-26" in results[0].stdout
    assert PASSWORD not in results[0].output
    lab.sync("ids", 1)
    another_machine(lab, 1).notify()
    lab.project(1).notify()
    assert webhook.titles == ["warehouse: not working", "warehouse: recovered"]


@pytest.mark.usefixtures("postgres_warehouse")
def test_sql_reads_and_cannot_write(lab):
    lab.items(1)
    lab.sync("sku", 0)
    assert lab.dq("sql", "--csv", "SELECT sku, sum(id) / 4 AS n FROM sku GROUP BY 1;").stdout == (
        "sku,n\nS1,0.25000000000000000000\n"
    )
    for statement in ("DELETE FROM sku", "WITH d AS (DELETE FROM sku RETURNING 1) SELECT * FROM d"):
        assert lab.dq("sql", statement).exit_code == 2
    assert len(lab.table("sku")) == 1


@pytest.mark.on("postgres")
def test_a_duckdb_warehouse_moves_over_whole_and_work_goes_on(lab, postgres):
    lab.items(schema={"pattern": "[12]"}, min_valid=0)
    values = "1.50::numeric(5,2), 0.1::float8, now(), '\\x00ff'::bytea, gen_random_uuid(), true"
    lab.db.run(f"CREATE TABLE odd (a, b, c, d, e, f) AS SELECT {values}")
    for column in "abcdef":
        lab.attribute(f"SELECT 1 AS id, {column} FROM odd", column)
    lab.feed(key="num")
    declare_parts(lab)
    lab.drop("a.jsonl", [order(1, note="it's"), order(2, -1)])
    lab.ingest()
    send(lab, {"MasterData": [part("a")]})
    lab.sync("*", 0)
    names = ["things__wide", "orders", "wells", "dead_letters"]

    def contents():
        ledger = sorted(lab.sql("SELECT * FROM _dq.ledger"))
        return [
            sorted(lab.sql(f"SELECT * FROM {name}"), key=lambda row: row[0]) for name in names
        ], ledger

    before = contents()
    assert lab.dq("move", lab.folder / "warehouse.duckdb").exit_code == 2
    lab.use_warehouse(PostgresDatabase(postgres))
    assert lab.dq("move", lab.folder / "warehouse.duckdb").exit_code == 0
    assert contents() == before
    mistaken = lab.dq("move", "postgresql://dq:hush@127.0.0.1/db")
    assert (mistaken.exit_code, "hush" in mistaken.output) == (2, False)
    assert "in use already" in lab.dq("move", lab.folder / "warehouse.duckdb").stderr
    assert ({outcome.resync for outcome in lab.sync("*", 1)}, lab.ingest(1)) == ({None}, [])
    lab.project().replay(lab.project().dead_letters("orders").export(), lambda _: order(2))
    assert lab.records() == [(1, 1), (2, 1)]
