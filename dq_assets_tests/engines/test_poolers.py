"""PostgreSQL behind PgBouncer in transaction mode, as a source and as the warehouse."""

import threading
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from dq_assets import Failed
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import SKU_QUERY, ordered, stamp
from dq_assets_tests.support.servers import PgBouncer

pytestmark = [pytest.mark.usefixtures("large_tables"), pytest.mark.server]

POOL = 6
LEFT_BEHIND = """
    SELECT name FROM pg_settings WHERE source = 'session'
    AND name NOT IN ('application_name', 'client_encoding')  -- which PgBouncer keeps by client
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT relname::text FROM pg_class WHERE relpersistence = 't'
    UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooler(postgres):
    server = PgBouncer(postgres, POOL)
    yield server.start()
    server.remove()


@contextmanager
def other_clients(url):
    """They take the server's connections between our transactions."""
    stop = threading.Event()

    def work():
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
            while not stop.wait(0.002):
                connection.execute("SELECT 1")

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def left_behind(url):
    """Asks every connection of the pool, by holding them all at once."""
    with ExitStack() as held:
        clients = [held.enter_context(psycopg.connect(url)) for _ in range(POOL)]
        return [row for client in clients for row in client.execute(LEFT_BEHIND)]


def change_and_sync(lab, days):
    for day in days:
        lab.db.run(f"UPDATE items SET sku = 'D{day}', at_ = {stamp(day)} WHERE id = {day + 1}")
        lab.db.run(f"DELETE FROM items WHERE id = {40 - day}")
        outcomes = lab.project(day).sync()
        assert [str(outcome) for outcome in outcomes if isinstance(outcome, Failed)] == []
        assert lab.table("sku") == ordered(lab.db.rows(SKU_QUERY))


@pytest.mark.on("postgres")
def test_a_source_behind_a_pooler_syncs_and_leaves_nothing_behind(lab, pooler):
    lab.items(40)
    lab.save(sources={"shop": (url := PostgresDatabase(pooler, lab.db.name).url)})
    with other_clients(url):
        change_and_sync(lab, range(6))
        assert lab.dq("diff", day=5).exit_code == 0
    assert left_behind(url) == []


def test_a_warehouse_behind_a_pooler_works_and_leaves_nothing_behind(lab, postgres, pooler):
    lab.use_warehouse(PostgresDatabase(postgres))
    lab.save(
        warehouse=(url := PostgresDatabase(pooler, lab.warehouse.name).url), publish="p.duckdb"
    )
    lab.items(40)
    lab.feed(key="num")
    lab.declare("anchors", "nums", source="warehouse", query="SELECT num FROM orders")
    with other_clients(url):
        lab.drop("a.jsonl", [{"num": 1, "price": 2}, {"num": 2, "price": -1}])
        lab.ingest()
        change_and_sync(lab, range(4))
        project = lab.project(3)
        project.replay(project.dead_letters().export(), fix=lambda raw: raw.replace("-", ""))
        assert lab.dq("diff", day=3).exit_code == 0
        assert lab.dq("sql", "SELECT count(*) FROM nums", "--csv").stdout.split()[1] == "2"
    assert left_behind(url) == []


def test_a_lock_behind_a_pooler_keeps_others_out_until_it_is_released(lab, postgres, pooler):
    lab.save(warehouse=PostgresDatabase(pooler, PostgresDatabase(postgres).name).url)
    store = lab.project().journal.store
    for _ in range(POOL + 1):
        with store.try_lock("alerts") as first, store.try_lock("alerts") as second:
            assert (first, second) == (True, False)
