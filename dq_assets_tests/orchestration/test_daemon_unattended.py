"""The real daemon, with nobody at the keyboard."""

import signal

import pytest

from dq_assets.cli.server import require_free
from dq_assets_tests.support.daemon import dq_dev
from dq_assets_tests.support.lab import label, stamp
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.servers import eventually

pytestmark = pytest.mark.server


def test_it_catches_up_after_three_days_then_reports_a_rename_and_its_end(lab, webhook):
    lab.items()
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.save(probe_every="1s", defaults={"lag": {"warn": "9d"}})
    lab.sync("*", Y - 3)
    lab.db.run(
        *(f"UPDATE items SET sku = 'D', at_ = {stamp(Y - n)} WHERE id = {n}" for n in (1, 2))
    )
    with dq_dev(lab) as dev:
        eventually(lambda: (label(Y), "applied") in dev.materialized("sku"), 90, "the catch-up")
        days = [day for day, _ in dev.materialized("sku") if day != label(Y - 3)]
        assert days == [label(Y - 2), label(Y - 1), label(Y)]
        assert lab.project().sql("SELECT * FROM sku WHERE sku = 'D'").shape == (2, 2)

        lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
        eventually(lambda: webhook.alerts, 90, "the alert")
        lab.db.run("ALTER TABLE items RENAME COLUMN code TO sku")
        lab.declare("anchors", "added", query="SELECT 1")
        eventually(lambda: len(webhook.alerts) > 1, 90, "the recovery")
        eventually(lambda: dev.materialized("added"), 90, "the load of a new element")
    assert webhook.titles == ["sku: the source says: no such column: sku.", "sku: recovered"]


def test_it_stops_whole_when_started_in_the_background_of_a_script(lab):
    lab.items(3)
    lab.declare("anchors", "things", query="SELECT id FROM items")
    inherited = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with dq_dev(lab) as dev:
            dev.process.send_signal(signal.SIGINT)
            dev.process.terminate()
            assert dev.process.wait(90) == 0
            require_free(dev.port)
    finally:
        signal.signal(signal.SIGINT, inherited)
