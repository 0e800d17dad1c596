"""A check is one class in one list: nothing else is edited to add it."""

from types import SimpleNamespace

import dagster as dg
import pytest

from dq_assets import build_definitions, checks
from dq_assets.checks.base import CheckResult, Finding, Metric, ScheduledCheck
from dq_assets.journal import Namespace
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.problems import Problem
from dq_assets_tests.support.runs import YESTERDAY, Sensors, materialize
from dq_assets_tests.support.screen import Screen


class SizeCheck(ScheduledCheck):
    name = "size"
    description = "The table has at most two rows."

    def applies_to(self, asset):
        return isinstance(asset, Element | Inbox)

    def namespace(self, journal):
        return Namespace(journal.store, "sizes", int)

    def is_due(self, state, syncing):
        return bool(state.status.rows) and state.stored.get(self.name) != state.status.rows

    def run(self, context, names):
        for name in names:
            with context.warehouse.read() as session:
                [(rows,)] = session.rows(f"SELECT count(*) FROM {name}")
            self.namespace(context.journal).put({name: rows})
            yield SimpleNamespace(element=name, rows=rows)

    def evaluate(self, state, link):
        if (rows := state.stored.get(self.name)) is None:
            return CheckResult()
        alert = Problem.of(state.asset, "size", "too large", f"{rows} rows.", "Delete some.")
        findings = [Finding("error", link("Re-sync it", "resync", state.name), alert)]
        return CheckResult(findings if rows > 2 else [], "It is small.", {"rows": rows})

    def metrics(self, state):
        if self.name in state.stored:
            yield Metric("dq_size", "Rows counted.", state.stored[self.name])


@pytest.fixture(autouse=True)
def with_the_check(monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", [*checks.CHECKS, SizeCheck()])


def test_it_runs_when_due_and_shows_in_dagster_problems_and_metrics(lab):
    lab.declare("anchors", "ids", query="SELECT 1 UNION SELECT 2 UNION SELECT 3")
    lab.feed()
    lab.drop("a.jsonl", [{"num": 1, "price": 1}])
    project = lab.project()
    project.sync()
    project.ingest()
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        [audit] = sensors.tick_and_run("dq_catch_up")
        assert (audit.dagster_run.job_name, audit.success) == ("dq_audit", True)
        assert sensors.tick("dq_catch_up").run_requests == []
        sensors.tick("dq_watch")
        screen = Screen(sensors)
        assert [screen.check(name, "size") for name in ("ids", "orders")] == ["ERROR", "SUCCEEDED"]
        assert "/dq_resync/" in screen.evaluation("ids", "size").description
    assert [(p.name, p.headline) for p in project.problems()] == [("ids", "too large")]
    assert 'dq_size{name="ids"} 3.0\ndq_size{name="orders"} 1.0' in project.metrics()


def test_it_runs_with_a_materialization_and_is_forgotten_with_a_dropped_table(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    evaluations = materialize(lab, ["ids"], YESTERDAY).get_asset_check_evaluations()
    assert [e.metadata["rows"].value for e in evaluations if e.check_name == "size"] == [1]
    lab.save(anchors={})
    lab.project().drop("ids")
    assert SizeCheck().namespace(lab.project().journal).all() == {}
