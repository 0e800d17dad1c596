"""Times that the journal got while the host's clock was five days fast."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from dq_assets import Project, build_definitions
from dq_assets.monitor.due import claim_due
from dq_assets_tests.support.runs import Sensors

AHEAD = timedelta(days=5)


@pytest.fixture
def fast_clock(monkeypatch):
    @contextmanager
    def fast():
        with monkeypatch.context() as patch:
            real = time.time_ns
            patch.setattr(Project, "now", lambda _: datetime.now(UTC) + AHEAD)
            patch.setattr(time, "time_ns", lambda: real() + int(AHEAD.total_seconds()) * 10**9)
            yield

    return fast


def test_retries_go_on_and_back_off_again(lab, fast_clock):
    lab.declare("anchors", "ids", query="SELECT nothing")
    with fast_clock():
        claim_due(lab.project(), ())
        lab.project().notify()
    assert [len(claim_due(lab.project(), ()).syncs) for _ in range(2)] == [1, 0]
    assert lab.project().journal.first_attempts.all()["ids"] <= datetime.now(UTC)


def test_a_recovery_follows_its_alert_and_states_no_false_duration(lab, webhook, fast_clock):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.project().sync()
    webhook.is_down = True
    with fast_clock():
        lab.project().notify()
    webhook.is_down = False
    lab.project().notify()
    assert webhook.titles == ["ids: behind schedule", "ids: recovered"]
    assert webhook.alerts[1]["message"].startswith("Recovered: ids.")


def test_a_killed_run_is_not_taken_for_a_live_one(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    defs = build_definitions(lab.folder)
    with dg.instance_for_test() as instance:
        job = defs.resolve_job_def("dq_audit")
        run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
        lab.project().journal.heartbeats.put({run.run_id: datetime.now(UTC) + AHEAD})
        Sensors(defs, instance).tick("dq_catch_up")
        assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.FAILURE
