"""What a user does in the Dagster UI, which may still be loading."""

import re
from contextlib import suppress

from playwright.sync_api import Error as PlaywrightError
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


def see(page, url, *texts):
    """Opens a page until it has these texts."""

    def has_texts():
        with suppress(AssertionError, PlaywrightError):  # the server may still be starting
            page.goto(url)
            for text in texts:
                expect(page.get_by_text(text).first).to_be_visible(timeout=10_000)
            return True

    eventually(has_texts, 120, f"the page with {texts}")
