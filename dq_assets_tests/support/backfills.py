"""Launching a backfill in the Dagster UI."""

import re
from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from dq_assets_tests.support.servers import eventually


def launch(page, url, partitions):
    page.goto(url)
    choice = page.get_by_role("button", name=partitions, exact=True)

    def has_dialog():  # a page that is still loading can drop a click
        with suppress(PlaywrightTimeout):
            page.get_by_role("button", name="Materialize").first.click(timeout=10_000)
        with suppress(PlaywrightTimeout):
            choice.wait_for(timeout=15_000)
        return choice.is_visible()

    eventually(has_dialog, 120, "the dialog of partitions")
    choice.click()
    page.get_by_role("button", name="Launch").last.click()
    expect(page.get_by_text(re.compile("Launched|Created backfill")).first).to_be_visible(
        timeout=60_000
    )
