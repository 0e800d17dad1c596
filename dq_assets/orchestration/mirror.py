"""Tells Dagster what it has not heard: lag, audits, and work that was done elsewhere."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Status
from dq_assets.monitor.intakes import IntakeFacts
from dq_assets.monitor.problems import Facts
from dq_assets.orchestration import checks, metadata
from dq_assets.orchestration.intakes import of_day
from dq_assets.orchestration.mount import Mount
from dq_assets.orchestration.wide import proof_of
from dq_assets.project import Project
from dq_assets.project.housekeeping import broken_views
from dq_assets.project.site import fingerprint
from dq_assets.warehouse import dead_letters, history

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

EVENTS_PER_TICK = 1000


class Mirror:
    """`marks` holds what was last said of each thing, so that an idle project adds no events."""

    def __init__(
        self, mount: Mount, project: Project, instance: dg.DagsterInstance, marks: dict[str, str]
    ) -> None:
        self.marks = marks
        self._mount = mount
        self._project = project
        self._instance = instance

    def news(
        self, everything: list[Facts], feeds: list[IntakeFacts], busy: Collection[str]
    ) -> list[Event]:
        events: list[Event] = []
        for facts in everything:
            if self._mount.knows(facts.element) and len(events) < EVENTS_PER_TICK:
                # A running run reports its own commits, and a locked warehouse can wait.
                if facts.entry and facts.element.name not in busy:
                    with suppress(DqError):
                        events += self._commits(facts, facts.entry)
                events += self._checks(facts)
        if len(events) < EVENTS_PER_TICK:  # after their elements, never before
            events += self._views({facts.element.name: facts for facts in everything}, busy)
        for feed in feeds:
            if feed.inbox.name in self._mount.project.config.intakes.keys() - {*busy}:
                with suppress(DqError):
                    events += self._deliveries(feed)
        self._project.warehouse.release()
        return events

    def _is_new(self, what: str, mark: str) -> bool:
        is_new, self.marks[what] = self.marks.get(what) != mark, mark
        return is_new

    def _commits(self, facts: Facts, entry: Entry) -> list[Event]:
        element, name, token = facts.element, facts.element.name, entry.token[:8]
        if self.marks.get(name) == token:
            return []
        key, cadence = self._mount.keys.of(name), element.cadence
        done = [p.label for p in cadence.between(self._mount.starts[cadence], entry.done_until)]
        shown = self._instance.get_materialized_partitions(key)
        lately = self._instance.fetch_materializations(key, limit=100).records
        heard = {str(getattr(metadata.of_record(r).get("commit"), "value", "")) for r in lately}
        labels = [label for label in done[:-1] if label not in shown]
        labels += done[-1:] if token not in heard or not shown.issuperset(done[-1:]) else []
        events: list[Event] = []
        if labels:
            with self._project.warehouse.reading(wait=0) as session:
                assert session
                commits = {commit.period: commit for commit in history.commits(session, name)}
                validity = dead_letters.validity_of(
                    session, element, entry.held.rows, entry.invalid
                )
            for label in labels[:EVENTS_PER_TICK]:
                told = {"outcome": "covered_by_snapshot"}
                if label in commits:
                    told = metadata.of_commit(element, commits[label], entry.columns)
                events.append(dg.AssetMaterialization(key, partition=label, metadata=told))
            events.append(checks.of_validity(validity).evaluation(key))
        if len(labels) <= EVENTS_PER_TICK:
            self.marks[name] = token
        return events

    def _views(self, facts: Mapping[str, Facts], busy: Collection[str]) -> Iterator[Event]:
        broken = broken_views(self._project)
        for view in (view for view in self._project.config.views if view.name not in broken):
            is_idle = not any(element.name in busy for element in view.elements)
            proof = proof_of(view, facts) if is_idle and self._mount.knows(view.anchor) else None
            if proof and self._is_new(view.name, str(proof["commits"])):
                key = self._mount.keys.of(view.name)
                last = self._instance.fetch_materializations(key, limit=1).records
                if proof["commits"] not in [
                    getattr(metadata.of_record(r).get("commits"), "value", "") for r in last
                ]:
                    yield dg.AssetMaterialization(key, metadata=proof)

    def _deliveries(self, facts: IntakeFacts) -> list[Event]:
        name, key, events = facts.inbox.name, self._mount.keys.of(facts.inbox.name), list[Event]()
        if (
            self.marks.get(name) != (mark := fingerprint(facts.standing.days))
            and facts.standing.days
        ):
            heard = {}
            for record in reversed(self._instance.fetch_materializations(key, limit=2000).records):
                heard[record.partition_key] = {
                    k: v.value for k, v in metadata.of_record(record).items()
                }
            for total in facts.standing.days:
                day, told = str(total.day), of_day(total)
                if self._mount.arrival_days.has_partition_key(day) and heard.get(day) != told:
                    events.append(dg.AssetMaterialization(key, partition=day, metadata=told))
            if events:
                samples = self._project.samples(name, wait=0)
                events.append(checks.of_deliveries(facts, samples).evaluation(key))
            self.marks[name] = mark
        lag = checks.of_expected(facts.status)
        if facts.inbox.expect_by and self._is_new(f"{name} lag", _lag_mark(facts.status, lag)):
            events.append(lag.evaluation(key))
        return events

    def _checks(self, facts: Facts) -> Iterator[Event]:
        name, key = facts.element.name, self._mount.keys.of(facts.element.name)
        lag = checks.of_lag(facts.element, facts.status)
        is_started = facts.entry is not None or facts.status.lag
        if is_started and self._is_new(f"{name} lag", _lag_mark(facts.status, lag)):
            yield lag.evaluation(key)
        audits = [checks.of_cross_check(facts.cross_checks)] if facts.cross_checks else []
        audits += [checks.of_references(facts.references)] if facts.references else []
        for verdict in audits:
            at = verdict.facts["checked_at"]
            if self._is_new(f"{name} {verdict.check}", at) and self._last(key, verdict.check) != at:
                yield verdict.evaluation(key)

    def _last(self, key: dg.AssetKey, check: str) -> object:
        record = self._instance.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(key, check)
        )
        told = getattr(record and record.evaluation, "metadata", {})
        return getattr(told.get("checked_at"), "value", None)


def _lag_mark(status: Status, verdict: checks.Verdict) -> str:
    """Changes often enough to draw the sawtooth: every five minutes of lag, and later hourly."""
    step = timedelta(minutes=5) if status.lag < timedelta(hours=2) else timedelta(hours=1)
    points = -(-status.lag // step)
    return f"{status.last_period} {points} {verdict.passed:d} {verdict.severity.value[0]}"
