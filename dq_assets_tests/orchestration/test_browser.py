"""The Dagster UI in a real browser."""

import re

import dagster as dg
import pytest
from dagster._core.scheduler.instigation import InstigatorType, TickStatus
from playwright.sync_api import expect

from dq_assets_tests.support.browser import browser_page
from dq_assets_tests.support.clicks import launch, see
from dq_assets_tests.support.daemon import dq_dev
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.following import follow_shop, source, wide
from dq_assets_tests.support.lab import label, stamp
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.servers import eventually
from dq_assets_tests.support.sheets import as_workbook, rows_in

pytestmark = pytest.mark.server


@pytest.mark.on("postgres")
def test_a_user_launches_a_backfill_materializes_a_day_and_reads_a_failed_check(lab):
    lab.items(schema={"pattern": "^[A-Z]"})
    lab.db.run(
        "CREATE INDEX ON items (id)", f"ALTER DATABASE {lab.db.name} SET enable_seqscan = off"
    )
    lab.attribute("SELECT id, 1 / (length(sku) - 1) AS fragile FROM items", changed_at="at_")
    lab.sync("*", Y - 3)
    lab.db.run(
        f"UPDATE items SET sku = 'DAY-1', at_ = {stamp(Y - 2)} WHERE id = 1",
        f"UPDATE items SET sku = '0', at_ = {stamp(Y - 1)} WHERE id = 2",  # a division by zero
    )
    days = [(label(Y - n), "applied") for n in (2, 1, 0)]
    with dq_dev(lab, stopped=["dq_catch_up"]) as dev, browser_page() as page:
        eventually(lambda: dev.materialized("value"), what="the first load's appearance")
        launch(page, f"{dev.url}/asset-groups", "All")
        [run] = eventually(dev.ended_runs, 120, "the backfill's end")
        assert run.is_failure
        assert "dagster/backfill" in run.tags
        assert dev.materialized("sku")[2:] == days
        assert dev.materialized("value")[2:] == days[:1]
        assert dev.materialized("things")[-1] == days[-1]

        page.goto(f"{dev.url}/assets/sku?view=checks&checkDetail=schema")
        expect(page.get_by_text('"0" does not match').first).to_be_visible(timeout=60_000)

        lab.db.run("UPDATE items SET sku = 'MENDED' WHERE id = 2")
        launch(page, f"{dev.url}/assets/value", "Latest")
        eventually(lambda: dev.materialized("value")[2:] == days, 120, "the materialization")


def follow(page, link):
    """Clicks a link to a job, launches what it has filled in, and waits for the run's success."""
    page.get_by_role("link", name=link).first.click()
    page.get_by_role("button", name="Launch Run").click()
    expect(page.get_by_text("RUN_SUCCESS")).to_be_visible(timeout=120_000)


def test_a_late_table_is_backfilled_a_snapshot_is_accepted_and_a_sheet_is_mended(lab):
    def downloaded():
        return [path for path in lab.folder.glob("downloads/*") if path.suffix != ".crdownload"]

    lab.feed(mode="snapshot", key="num")
    lab.drop("full.jsonl", [order(number) for number in range(40)])
    lab.drop("short.jsonl", [order(number, number - 1) for number in range(8)])
    lab.project().ingest()
    lab.items(catch_up=False)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.sync("*", Y - 3)
    with dq_dev(lab) as dev, browser_page(lab.folder / "downloads") as page:

        def freshness():
            page.goto(f"{dev.url}/assets/sku")
            status = page.get_by_text("Freshness policy").first.locator("..")
            expect(status).to_contain_text(re.compile(r"policy\w"), timeout=60_000)
            return status.text_content().removeprefix("Freshness policy")

        report = lab.folder / ".dq" / "report.html"
        assert "behind schedule" in report.read_text().lower()
        assert f"{dev.url}/assets/sku" in report.read_text()
        see(page, re.search(r"http://\S+", dev.log.read_text())[0], "sku: behind schedule")
        expect(page.get_by_text("sku: behind schedule")).to_be_in_viewport()

        eventually(lambda: freshness() == "Failed", 90, "the failing freshness")
        launch(page, f"{dev.url}/assets/sku", "All")
        eventually(lambda: freshness() == "Passing", 90, "the passing freshness")

        check = f"{dev.url}/assets/orders?view=checks&checkDetail=schema"
        see(page, check, "refuses to remove 33")
        follow(page, "accept this file")
        see(page, check, "the table lost 33 rows")

        follow(page, "Download a sheet")
        page.locator('a[href^="data:"]').first.click(position={"x": 30, "y": 5})
        [sheet] = eventually(lambda: page.wait_for_timeout(100) or downloaded(), 30, "the download")
        [row] = rows_in(sheet.read_bytes())
        lab.drop("download.xlsx", as_workbook([row | {"price": "5"}]))
        see(page, check, "No dead letter is open")
        assert len(lab.project().sql("FROM orders")) == 8
        eventually(lambda: "behind schedule" not in report.read_text().lower(), 120, "the report")
        ticks = dev.instance.get_tick_retention_settings(InstigatorType.SENSOR)
    assert ticks[TickStatus.SKIPPED] == 1
    assert dev.log.read_text().splitlines() == [
        f"The report is at {report.as_uri()}",
        f"Starting the UI at {dev.url}/assets/dq_project?view=checks&checkDetail=status",
        "Ctrl-C stops it.",
    ]


@pytest.mark.on("postgres")
def test_a_new_table_and_a_renamed_column_of_a_followed_database_show_by_themselves(lab):
    def photograph(path, name, *texts):
        """The page's picture is left in the test's folder."""
        see(page, dev.url + path, *texts)
        page.screenshot(path=lab.folder / f"{name}.png")

    def has_column(view, column):
        event = dev.instance.get_latest_materialization_event(dg.AssetKey(view))
        schema = event and event.asset_materialization.metadata["dagster/column_schema"].value
        return schema and column in [shown.name for shown in schema.columns]

    follow_shop(lab)
    lab.save(probe_every="10s")
    lab.project().sync()
    with dq_dev(lab) as dev, browser_page() as page:
        eventually(lambda: has_column("orders__wide", "status"), what="the first load's appearance")
        lab.db.run(
            "CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders)",
            "INSERT INTO refunds VALUES (7, 2)",
            "ALTER TABLE orders RENAME status TO phase",
        )
        eventually(lambda: has_column("refunds__wide", "order_id"), 180, "the new table")
        eventually(lambda: has_column("orders__wide", "phase"), 120, "the new name")
        photograph("/assets/refunds__wide?view=lineage", "lineage", re.compile("^orders$"))
        photograph("/assets/orders__wide", "columns", "phase", "The source has renamed it")
        photograph(
            "/assets/orders?view=checks&checkDetail=drift", "drift", re.compile("status.*phase")
        )
        photograph("/assets/dq_project?view=checks&checkDetail=config", "config", "dq.yaml loads.")
        assert not any(run.is_failure for run in dev.ended_runs())
    assert wide(lab, "refunds", "id, order_id") == [(7, 2)]
    assert wide(lab, "orders", "id, status, phase") == source(lab, "orders", "id, phase, phase")
