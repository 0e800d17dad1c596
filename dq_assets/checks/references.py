"""The check `references` of an attribute or link: its orphans, and its coverage of its anchor."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from dq_assets.checks.base import CheckResult, Finding, Metadata, Metric, ScheduledCheck
from dq_assets.checks.markdown import JobLink, escape, format_time
from dq_assets.checks.state import Asset, ElementState
from dq_assets.journal import Journal, Namespace
from dq_assets.model.elements import Element
from dq_assets.model.findings import References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed
from dq_assets.model.periods import Cadence
from dq_assets.model.problems import Problem
from dq_assets.privacy.disclosure import HIDDEN
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse.elements.orphans import find_orphans

if TYPE_CHECKING:
    from dq_assets.sync.context import SyncContext


class ReferencesCheck(ScheduledCheck[ElementState]):
    name = "references"
    description = (
        "Every id in this table exists in its anchor, and at least `min_coverage` of the anchor's "
        "ids have a row here. The check runs when this table and its anchors are loaded through "
        "the same period."
    )

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Element) and bool(asset.anchors)

    def namespace(self, journal: Journal) -> Namespace[References]:
        return journal.references

    def is_due(self, state: ElementState, syncing: Collection[str]) -> bool:
        if any(name in syncing for name in (state.name, *state.asset.anchors)):
            return False
        return _inputs(state.asset, state.ledger) is not None and self.is_outdated(state)

    def is_outdated(self, state: ElementState) -> bool:
        last = state.stored.get(self.name)
        return last is None or last.fingerprint != _inputs(state.asset, state.ledger)

    def run(self, context: ProjectContext, names: Sequence[str]) -> Iterator[References | Failed]:
        """An element that is not at the same period as its anchors yields nothing."""
        from dq_assets.sync.context import SyncContext  # slow to import

        run, ledger = SyncContext(context), context.ledger()
        namespace = self.namespace(context.journal)
        previous, results = namespace.all(), {}

        def check(element: Element) -> Iterator[References | Failed]:
            inputs, last = _inputs(element, ledger), previous.get(element.name)
            if last and last.fingerprint == inputs:
                yield last
            elif inputs:
                yield run.attempt(element, partial(_check, run, element, ledger, last, inputs))

        for result in run.for_each(context.elements(*names), check):
            if isinstance(result, References):
                results[result.element] = result
            yield result
        namespace.put(results)

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        last: References | None = state.stored.get(self.name)
        if last is None:
            return CheckResult()
        last = replace(last, examples=()) if _has_sensitive_ids(state.asset) else last
        metadata: Metadata = {
            "orphans": last.orphans,
            "coverage": float(last.coverage),
            "checked_at": last.at.isoformat(),
        }
        if last.examples:
            metadata["samples"] = [{"orphan": id_[:200]} for id_ in last.examples[:10]]
        summary = f"At {format_time(last.at)}: {escape(str(last))}"
        findings = [] if last.passed else [_finding(state.asset, last, summary)]
        return CheckResult(findings, summary, metadata)

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        if last := state.stored.get(self.name):
            yield Metric("dq_orphans", "Ids that are missing from their anchor.", last.orphans)
            help_ = "The share of the anchor's ids that have a row."
            yield Metric("dq_coverage_ratio", help_, last.coverage)


def _inputs(element: Element, ledger: Mapping[str, Entry]) -> str | None:
    """A fingerprint of all that a result depends on, or None if the check cannot run now."""
    names = (element.name, *element.anchors)
    entries = [ledger[name] for name in names if name in ledger]
    if not element.anchors or len(entries) < len(names):
        return None
    # An hourly table is in step with a daily one for the whole of the day that follows.
    ends = [entry.done_until for entry in entries]
    if Cadence("day", element.cadence.zone).period_at(min(ends)).end <= max(ends):
        return None
    if any(entry.verified_until != entry.done_until or entry.is_dropped for entry in entries):
        return None
    return fingerprint([entry.token for entry in entries], element.min_coverage)


def _has_sensitive_ids(element: Element) -> bool:
    return element.has_sensitive_id or (element.kind == "link" and element.sensitive)


def _check(
    run: "SyncContext",
    element: Element,
    ledger: Mapping[str, Entry],
    last: References | None,
    inputs: str,
) -> References:
    from dq_assets.sync.compare import is_source_unchanged

    name, context, now = element.name, run.project, run.project.now()
    entries = {related: ledger[related] for related in (name, *element.anchors)}
    with context.warehouse.transaction_if_unchanged(element, entries[name], write=False) as session:
        orphans, examples, coverage = find_orphans(session, element, entries)
    if _has_sensitive_ids(element):  # a hash still shows whether the same id stays an orphan
        secret = context.journal.secret()
        examples = tuple(f"{HIDDEN} {secret.hash(example)[:4]}" for example in examples)
    # Each table has its own snapshot, so an id made or removed between two looks like an orphan.
    # It is confirmed if it outlasts a sync of each table, or if no source has changed since.
    has_lasted = (
        last is not None
        and not set(last.examples).isdisjoint(examples)
        and (last.confirmed or all(entry.verified_at > last.at for entry in entries.values()))
    )
    read = context.synced_with(context.config.elements[related] for related in entries)
    unchanged = (is_source_unchanged(related, ledger[related.name], run) for related in read)
    confirmed = bool(orphans) and (has_lasted or all(unchanged))
    since = (last.failing_since or last.at) if last and not last.passed else None
    return References(
        name, now, inputs, orphans, examples, confirmed, coverage, element.min_coverage, since
    )


def _finding(element: Element, last: References, summary: str) -> Finding:
    headline = "out of step with its anchor"
    remedy = "Fix the source, or make the queries agree on which ids exist."
    examples = ", ".join(example[:60] for example in last.examples[:3])
    evidence = f"{last} For example: {examples}." if examples else ""
    alert = Problem.of(element, "references", headline, str(last), remedy, evidence=evidence)
    since = format_time(last.failing_since or last.at)
    return Finding("error", f"{summary} {remedy}\n\nIt has been failing since {since}.", alert)
