"""Alerts to on-call services, where each opens an incident that its recovery must resolve."""

import json
from datetime import datetime

import pytest

from dq_assets import Project
from dq_assets_tests.support.old_journals import write_format_1
from dq_assets_tests.support.pagers import URLS, Pager

pytestmark = pytest.mark.slow


@pytest.fixture
def pager(lab, monkeypatch):
    lab.save(alerts={"default": [URLS["pagerduty"]]})
    for name in "ab":
        lab.db.run(f"CREATE TABLE {name} (id INT)")
        lab.declare("anchors", name, query=f"SELECT id FROM {name}")
    lab.sync("*", 0)
    return Pager(monkeypatch)


@pytest.fixture
def notify(lab, monkeypatch):
    """Notifies as if the host's clock showed a time of 2026-04-28. It is no rehearsal."""

    def at(clock):
        with monkeypatch.context() as patch:
            now = datetime.fromisoformat(f"2026-04-28T{clock}Z")
            patch.setattr(Project, "now", lambda _: now)
            return lab.project().notify()

    return at


@pytest.mark.parametrize("service", URLS)
def test_a_recovery_resolves_its_own_incident_and_no_other(lab, pager, notify, service):
    lab.save(alerts={"default": [URLS[service]]})
    for name in "ab":
        lab.db.run(f"ALTER TABLE {name} RENAME TO {name}_gone")
        lab.fail(name, 0, verify=True)
        notify("00:01")
    (_, of_a), (_, of_b) = pager.events
    assert len(pager.open) == 2
    for name, left in ("a", {of_b}), ("b", set()):
        lab.db.run(f"ALTER TABLE {name}_gone RENAME TO {name}")
        lab.sync(name, 0, verify=True)
        assert notify("00:02").undelivered == 0
        assert pager.open == left
    assert pager.events[2:] == [("resolve", of_a), ("resolve", of_b)]


def test_an_incident_gets_worse_and_lasts_until_its_last_element_recovers(lab, pager, notify):
    notify("00:50")
    notify("01:10")
    lab.sync("a", 1)
    assert [alert.title for alert in notify("01:20").raised] == ["a: recovered"]
    assert (pager.actions, len(pager.open)) == (["trigger", "trigger"], 1)
    lab.sync("b", 1)
    notify("01:30")
    assert (pager.actions[2:], pager.open) == (["resolve"], set())


@pytest.mark.parametrize("owner", ["default", "another"])
def test_lag_that_turns_into_a_failure_is_resolved_with_it(lab, pager, notify, owner):
    lab.save(alerts={"default": [URLS["pagerduty"]], "another": [URLS["splunk"]]})
    lab.sync("b", 1)
    notify("01:10")
    lab.declare("anchors", "a", query="SELECT nothing", owner=owner)
    lab.fail("a", 1)
    notify("01:20")
    assert pager.actions == ["trigger", "trigger"]
    lab.declare("anchors", "a", query="SELECT id FROM a", owner=owner)
    lab.sync("a", 1)
    notify("01:30")
    assert (pager.actions[2:], pager.open) == (["resolve", "resolve"], set())


def test_a_recovery_waits_for_its_service(lab, pager, notify):
    lab.save(alerts={"default": [URLS["opsgenie"]]})
    notify("01:10")
    lab.sync("*", 1)
    pager.is_down = True
    assert notify("01:20").undelivered == 1
    pager.is_down = False
    assert (notify("01:21").undelivered, pager.open) == (0, set())


def test_a_service_that_cannot_resolve_is_sent_no_recovery(lab, pager, notify):
    lab.save(alerts={"default": [f"spike://{'a' * 32}"]})
    notify("01:10")
    lab.sync("*", 1)
    assert (notify("01:20").undelivered, pager.actions) == (0, ["trigger"])


def test_a_rehearsal_pages_nobody(lab, pager, notify):
    notify("01:10")
    for moment in "00:10", "02:00", "00:10":
        assert lab.project(f"2026-04-28T{moment}").notify().undelivered == 0
    assert pager.actions == ["trigger"]


def test_what_0_4_0_stored_is_sent_without_its_headline(lab, pager, notify):
    incident = {"route": "default", "topic": "failure", "names": ["a"], "level": "error"}
    incident |= {"headline": "for example, ann@example.com", "since": "2026-04-27T00:00:00Z"}
    waiting = {"route": "default", "tone": "error", "title": "t", "body": "b", "delivered_to": []}
    write_format_1(
        lab,
        ("incidents", "default failure shop\x1fa", json.dumps(incident)),
        ("outbox", f"{1:020}", json.dumps(waiting)),
    )
    sent = notify("00:00")
    assert [(alert.title, alert.body) for alert in sent.raised] == [
        ("a: recovered", "Recovered after 24h 0m: a.\nIt was: failure")
    ]
    assert (sent.undelivered, pager.actions) == (0, ["trigger"])


def test_a_damaged_journal_opens_and_resolves_an_incident(lab, pager):
    lab.save(anchors={})
    journal = lab.folder / ".dq/journal.sqlite"
    journal.write_bytes(b"garbage" * 1000)
    lab.project().notify()
    journal.unlink()
    lab.project().notify()
    assert (pager.actions, pager.open) == (["trigger", "resolve"], set())
