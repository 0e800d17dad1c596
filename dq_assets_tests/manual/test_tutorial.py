"""The tutorial, followed from top to bottom with the real daemon and a real browser."""

import signal
import subprocess
import sys

import dagster as dg
import pytest

from dq_assets_tests.support.browser import browser_page
from dq_assets_tests.support.clicks import launch, see
from dq_assets_tests.support.manual import Reader
from dq_assets_tests.support.servers import eventually, free_port, program


@pytest.fixture
def reader(tmp_path):
    program("sqlite3", "sqlite3")
    reader = Reader("docs/tutorial.md", tmp_path)
    reader.take("make install")
    return reader


@pytest.mark.server
def test_the_tutorial(reader):
    command, port = reader.take("dq dev\n").strip(), free_port()
    ui = f"http://127.0.0.1:{port}"
    partitions = f"{ui}/assets/orders?view=partitions"
    with reader.started(f"{command} --port {port}") as dev:
        with browser_page() as page:
            status = f"{ui}/assets/dq_project?view=checks&checkDetail=status"
            see(page, status, "(orders__total): too many invalid rows", "orders: behind schedule")
            see(page, partitions, "Missing (3)")
            page.get_by_text("Lineage", exact=True).first.click()
            page.wait_for_url("**/asset-groups**")
            launch(page, page.url, "All")
            see(page, partitions, "Materialized (8)")
        with dg.DagsterInstance.from_config(str(reader.folder / ".dq/dagster")) as instance:
            eventually(lambda: instance.get_backfills()[0].status.value == "COMPLETED_SUCCESS", 120)
        dev.send_signal(signal.SIGINT)
        assert dev.wait(90) == 0
    reader.follow()


_DLT_LOAD = """
import sys
import dlt
from dlt.sources.sql_database import sql_table

mode = sys.argv[1]
cursor = dlt.sources.incremental("updated_at") if mode == "merge" else None
orders = sql_table("sqlite:///shop.db", "orders", incremental=cursor)
pipeline = dlt.pipeline(mode, destination="duckdb", pipelines_dir="dlt")
pipeline.run(orders, write_disposition=mode)
print(pipeline.dataset()("SELECT order_id, status FROM orders ORDER BY 1").fetchall())
"""


@pytest.mark.slow
def test_dlt_misses_the_tutorials_changes_by_a_cursor_as_the_comparison_says(reader):
    def load(mode):
        return subprocess.check_output(
            [sys.executable, "-c", _DLT_LOAD, mode],
            cwd=reader.folder,
            env=reader.environment | {"RUNTIME__DLTHUB_TELEMETRY": "false"},
            text=True,
        ).strip()

    reader.follow(until="DELETE FROM orders")
    assert load("merge") == "[(1, 'paid'), (2, 'new'), (3, 'new')]"
    reader.follow(until="'6d ago'")
    assert load("merge") == "[(1, 'paid'), (2, 'new'), (3, 'new')]"
    assert load("replace") == "[(1, 'paid'), (2, 'paid')]"
