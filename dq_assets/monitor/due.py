"""Works out which syncs and checks the daemon should start."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dq_assets.checks import scheduled_checks
from dq_assets.checks.base import ScheduledCheck
from dq_assets.checks.running import is_due
from dq_assets.checks.state import ElementState, TableState
from dq_assets.config.definition import lacks_history
from dq_assets.maintenance.views import broken_views
from dq_assets.model.elements import Element
from dq_assets.model.problems import AUDIT
from dq_assets.model.refresh import is_refresh_due
from dq_assets.monitor.survey import element_states, intake_states, view_states
from dq_assets.outputs.publish import is_any_behind
from dq_assets.runtime.backoff import is_ready, next_attempt
from dq_assets.runtime.context import ProjectContext, fingerprint


@dataclass(frozen=True)
class Due:
    syncs: list[Element]
    audit: bool
    refreshes: list[Element]  # tables and hand-written elements that have no pending period


def claim_due(context: ProjectContext, busy: Collection[str]) -> Due:
    """Return the work that is due, not `busy` and not backing off, and record an attempt at it."""
    journal, now = context.journal, context.now()
    states, attempts = element_states(context, context.elements()), journal.attempts.all()
    # A run on one element of a table syncs them all.
    busy_with = {state.asset.synced_with for state in states if state.name in busy}
    busy = {*busy, *(state.name for state in states if state.asset.synced_with in busy_with)}
    owed = {state.name: _sync_inputs(state) for state in _owing(states)}
    refreshing = {state.name for state in states if state.name in owed and _is_refresh(state)}
    journal.record_first_attempts(owed, now)  # from here on, an element that never loads is late
    syncing, unfinished = {*busy, *owed.keys() - refreshing}, journal.unfinished_runs.all()
    to_check = [
        name
        for check in scheduled_checks(context.config)
        for name in due_for(check, context, states, syncing)
    ]
    if to_check or AUDIT in unfinished or _are_outputs_behind(context):
        owed[AUDIT] = fingerprint(to_check, [state.entry and state.entry.token for state in states])
    # A run that fails as a whole records that apart from the failures of elements.
    failures = {name: runs.last for name, runs in unfinished.items()}
    failures |= {state.name: state.last_failure for state in states if state.last_failure}
    ready = {
        name: next_attempt(attempts.get(name), inputs, now)
        for name, inputs in owed.items()
        if name not in busy and is_ready(attempts.get(name), inputs, failures.get(name), now)
    }
    done = {AUDIT, *(state.name for state in states)} - owed.keys()
    journal.attempts.put(ready, delete=attempts.keys() & done)
    journal.unfinished_runs.put({}, delete=unfinished.keys() & done)
    starting = [state.asset for state in states if state.name in ready]
    syncs = [element for element in starting if element.name not in refreshing]
    synced = {element.synced_with for element in syncs}
    refreshes = context.synced_with(e for e in starting if e.synced_with not in synced)
    return Due(syncs, AUDIT in ready, refreshes)


def _are_outputs_behind(context: ProjectContext) -> bool:
    """Whether a view or a sink waits for an audit to write it."""
    return bool(broken_views(context)) or is_any_behind(context)


def due_for(
    check: ScheduledCheck[Any],
    context: ProjectContext,
    elements: Sequence[ElementState],
    syncing: Collection[str] = (),
) -> list[str]:
    """The names of the assets on which `check` is due."""
    inboxes = [i.inbox for i in context.config.intakes.values() if check.applies_to(i.inbox)]
    states: list[TableState[Any]] = [*elements, *intake_states(context, inboxes)]
    if any(map(check.applies_to, context.config.views)):
        states += view_states(context, elements)
    return [s.name for s in states if check.applies_to(s.asset) and is_due(check, s, syncing)]


def _owing(states: Sequence[ElementState]) -> Iterator[ElementState]:
    """The elements with work to do. A table's failed refresh is retried by its anchor alone."""
    failing = {state.name for state in states if state.last_failure}
    for state in states:
        is_left_to_anchor = state.asset.column and state.asset.synced_with in failing
        if is_left_to_anchor and _is_refresh(state):
            continue
        if _needs_sync(state) or _needs_refresh(state):
            yield state


def _needs_sync(state: ElementState) -> bool:
    if not state.asset.catch_up:
        return False
    if state.entry is None or state.status.lag or state.status.change or state.has_new_input:
        return True
    if state.last_failure:
        return not state.last_failure.seen_by_probe
    if lacks_history(state.asset, state.entry):
        return True
    anchor = state.ledger.get(state.asset.synced_with)
    return anchor is not None and anchor.token != state.entry.token  # it is held back


def _needs_refresh(state: ElementState) -> bool:
    """A table is refreshed with its anchor. Once that fails, `_needs_sync` decides the retries."""
    element, entry = state.asset, state.entry
    if not element.catch_up or element.synced_with != element.name or state.last_failure:
        return False
    return entry is not None and is_refresh_due(element, entry, state.context.now())


def _is_refresh(state: ElementState) -> bool:
    """Whether a sync of the element would be a refresh, which concerns no partition."""
    status = state.status
    return bool(state.asset.refresh and state.entry and not (status.lag or status.change))


def _sync_inputs(state: ElementState) -> str:
    """A fingerprint that changes with an edit or any progress. Either one ends the backoff."""
    progress = state.entry and (state.entry.token, state.entry.verified_at)
    return fingerprint(replace(state.asset, declared_at=""), progress)
