"""Lag through a day's run, its delays and failures, and a long outage."""

from datetime import timedelta

import pytest

from dq_assets_tests.support.lab import stamp


@pytest.fixture(autouse=True)
def done_through_sunday(lab):
    lab.items()
    lab.sync("sku", "2026-04-27T00:20")


def at(lab, time):
    status = lab.status("sku", time)
    return int(status.lag.total_seconds()), status.state


def alerted(lab, webhook, time):
    before = len(webhook.alerts)
    lab.project(time).notify()
    return [alert["type"] for alert in webhook.alerts[before:]]


def test_lag_is_a_sawtooth(lab):
    assert at(lab, "2026-04-28T00:00:00") == (0, "ok")
    assert at(lab, "2026-04-28T00:15:00") == (900, "ok")
    assert at(lab, "2026-04-28T00:34:59") == (2099, "ok")
    lab.sync("sku", "2026-04-28T00:15:00")
    assert at(lab, "2026-04-28T00:35:00") == (0, "ok")
    assert at(lab, "2026-04-28T23:59:59") == (0, "ok")
    assert at(lab, "2026-04-29T00:00:01") == (1, "ok")


def test_a_late_start_alerts_at_one_and_resolves_itself(lab, webhook):
    assert alerted(lab, webhook, "2026-04-28T00:44:59") == []
    assert alerted(lab, webhook, "2026-04-28T00:45:00") == ["warning"]
    assert alerted(lab, webhook, "2026-04-28T00:59:59") == []
    assert alerted(lab, webhook, "2026-04-28T01:00:00") == ["failure"]
    assert at(lab, "2026-04-28T01:10:00") == (4200, "late")
    assert at(lab, "2026-04-28T01:25:00") == (5100, "late")
    lab.sync("sku", "2026-04-28T01:10:00")
    assert alerted(lab, webhook, "2026-04-28T01:25:00") == ["success"]
    assert "after 40m 0s" in webhook.alerts[-1]["message"]


def test_a_slow_run_is_late_until_it_commits(lab, webhook):
    lab.db.run(f"UPDATE items SET sku = 'X', at_ = {stamp(1)}")
    seen = []

    def while_it_reads(*_):
        seen.append((alerted(lab, webhook, "2026-04-28T01:00"), at(lab, "2026-04-28T01:15")))

    lab.sync("sku", "2026-04-28T00:15", on_rows=while_it_reads)
    assert seen == [(["failure"], (4500, "late"))]
    assert alerted(lab, webhook, "2026-04-28T01:15") == ["success"]


def test_a_failure_that_passes_in_time_alerts_nobody(lab, webhook):
    lab.save(sources={"shop": "postgresql://127.0.0.1:1/shop"})
    assert lab.fail("sku", "2026-04-28T00:20").kind == "transient"
    assert (at(lab, "2026-04-28T00:20"), alerted(lab, webhook, "2026-04-28T00:21")) == (
        (1200, "failing"),
        [],
    )
    lab.save(sources={"shop": lab.db.url})
    lab.sync("sku", "2026-04-28T00:25")
    assert (at(lab, "2026-04-28T01:00"), alerted(lab, webhook, "2026-04-28T01:00")) == (
        (0, "ok"),
        [],
    )


def test_a_schema_change_alerts_at_once_and_is_lag_like_any_other(lab, webhook):
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
    assert lab.fail("sku", "2026-04-28T00:15").kind == "permanent"
    assert alerted(lab, webhook, "2026-04-28T00:15") == ["failure"]
    assert at(lab, "2026-04-28T01:00") == (3600, "failing")
    assert alerted(lab, webhook, "2026-04-28T01:00") == []


def test_lag_falls_by_a_day_with_each_day_caught_up(lab):
    lab.sync("sku", "2026-04-28T00:15")
    lags = [at(lab, "2026-05-01T02:00")[0]]
    for day in ("2026-04-28", "2026-04-29", "2026-04-30"):
        lab.sync("sku", "2026-05-01T02:00", through=day)
        lags.append(at(lab, "2026-05-01T02:00")[0])
    assert [seconds / 3600 for seconds in lags] == [50, 26, 2, 0]


def test_a_day_without_changes_is_still_done(lab):
    lab.sync("sku", "2026-04-28T00:15")
    lab.sync("sku", "2026-04-29T00:15")
    status = lab.status("sku", "2026-04-29T23:00")
    assert (status.last_period, status.lag) == ("2026-04-28", timedelta(0))


def test_an_hourly_element_lags_from_the_end_of_its_hour(lab):
    lab.attribute("SELECT 1, 2", every="hour")
    lab.sync("value", "2026-04-28T18:05")
    assert lab.status("value", "2026-04-28T18:59").lag == timedelta(0)
    assert lab.status("value", "2026-04-28T20:10").lag == timedelta(minutes=70)


def test_an_element_that_never_loaded_lags_from_its_first_attempt(lab):
    lab.attribute("SELECT id, nothing FROM items")
    assert lab.status("value", "2026-04-28T09:00").state == "new"
    lab.fail("value", "2026-04-28T10:00")
    lab.fail("value", "2026-04-28T11:00")
    assert lab.status("value", "2026-04-28T12:00").lag == timedelta(hours=2)
