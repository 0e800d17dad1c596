"""What should be started now with nobody asking."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from dq_assets.maintenance.views import broken_views
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.periods import Cadence
from dq_assets.model.trouble import PUBLISH
from dq_assets.monitor.problems import ElementState
from dq_assets.runtime.backoff import is_ready, next_attempt
from dq_assets.runtime.context import ProjectContext, fingerprint

AUDIT = "(audit)"


@dataclass(frozen=True)
class Due:
    syncs: list[Element]
    audit: bool


def claim_due(context: ProjectContext, busy: Collection[str]) -> Due:
    """The work that is owed, not `busy` and not backing off. Notes that it is being started."""
    facts, now, attempts = context.element_states(), context.now(), context.journal.attempts.all()
    last_failures = {one.element.name: one.last_failure for one in facts}
    owed = {
        one.element.name: _sync_basis(one)
        for one in facts
        if one.element.catch_up and _needs_sync(one)
    }
    context.journal.record_first_attempts(
        owed, now
    )  # from here on, an element that never loads is late
    moving = {*busy, *owed}
    settled = [f for f in facts if moving.isdisjoint([f.element.name, *f.element.anchors])]
    chores = [e.name for e in cross_checks_due(context, facts) + references_due(facts, settled)]
    is_unpublished = context.config.publish and PUBLISH in context.journal.last_failures.all()
    if chores or is_unpublished or broken_views(context):
        owed[AUDIT] = fingerprint(chores, [one.entry and one.entry.token for one in facts])
    ready = {
        name: next_attempt(attempts.get(name), basis, now)
        for name, basis in owed.items()
        if name not in busy and is_ready(attempts.get(name), basis, last_failures.get(name), now)
    }
    context.journal.attempts.put(
        ready, gone=attempts.keys() & {*last_failures, AUDIT} - owed.keys()
    )
    return Due([one.element for one in facts if one.element.name in ready], AUDIT in ready)


def cross_checks_due(context: ProjectContext, facts: list[ElementState]) -> list[Element]:
    now = context.now()
    return [f.element for f in facts if f.is_current and (at := f.cross_check_due) and at <= now]


def references_due(everything: list[ElementState], among: list[ElementState]) -> list[Element]:
    ledger = {one.element.name: one.entry for one in everything if one.entry}
    return [
        one.element
        for one in among
        if (basis := references_basis(one.element, ledger))
        and (one.references is None or one.references.fingerprint != basis)
    ]


def references_basis(element: Element, ledger: Mapping[str, Entry]) -> str | None:
    """What a check of references would be true of; None unless it can be made now."""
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


def _needs_sync(facts: ElementState) -> bool:
    if facts.entry is None or facts.status.lag or facts.status.change or facts.has_new_input:
        return True
    return facts.last_failure is not None and not facts.last_failure.seen_by_probe


def _sync_basis(facts: ElementState) -> str:
    """An edit, or any progress, is reason to try again at once."""
    element = replace(facts.element, declared_at="")
    return fingerprint(element, facts.entry and facts.entry.token)
