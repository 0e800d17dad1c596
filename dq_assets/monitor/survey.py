"""Gathers the state of a project's assets from the ledger and the journal, for the checks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dq_assets.checks import all_checks, checks_of
from dq_assets.checks.state import (
    PROJECT,
    Asset,
    ElementState,
    IntakeState,
    ProjectState,
    State,
    ViewState,
)
from dq_assets.config.definition import inputs_of
from dq_assets.errors import DqError
from dq_assets.maintenance.views import broken_views
from dq_assets.model.elements import Element
from dq_assets.model.feeds import UNCLAIMED, Inbox
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import JOURNAL, LAKE, PUBLISH, RUNS, Problem
from dq_assets.monitor import intakes
from dq_assets.monitor.status import status_of
from dq_assets.runtime.context import ProjectContext


@dataclass(frozen=True)
class Survey(ProjectState):
    """The state of a project and of its tables at one moment."""

    elements: Sequence[ElementState] = ()
    intakes: Sequence[IntakeState] = ()
    views: Sequence[ViewState] = ()

    def problems(self) -> list[Problem]:
        states: list[State] = [*self.elements, *self.intakes, *self.views, self]
        return [problem for state in states for problem in problems_of(state)]


def problems_of(state: State) -> list[Problem]:
    checks = checks_of(state.asset, state.config)
    return [problem for check in checks for problem in check.problems(state)]


def survey(context: ProjectContext, *names: str, from_mirror: bool = False) -> Survey:
    """Survey the assets that the globs match. `from_mirror` uses the journal's ledger."""
    config, journal, chosen = context.config, context.journal, set(context.named(*names))
    ledger = journal.ledger.all() if from_mirror else None
    elements = element_states(context, [e for e in context.elements() if e.name in chosen], ledger)
    inboxes = [intake.inbox for name, intake in config.intakes.items() if name in chosen]
    feeds = intake_states(context, inboxes)
    last_failures = journal.last_failures.all()
    parts = [RUNS, *(part for part, on in ((PUBLISH, config.publish), (LAKE, config.lake)) if on)]
    failures = {p.strip("()"): last_failures[p].failure for p in parts if p in last_failures}
    unclaimed = journal.feed_summaries.all().get(UNCLAIMED) if inboxes else None
    project = Survey(
        config,
        failures,
        broken_views(context),
        unclaimed.unresolved if unclaimed else (),
        stored=_stored(context, [config])[PROJECT],
    )
    return replace(project, elements=elements, intakes=feeds, views=view_states(context, elements))


def survey_despite_failures(context: ProjectContext) -> Survey:
    """Survey everything. A warehouse or journal that cannot be read becomes a problem.

    Without the warehouse, lag is still judged from the mirror. Without the journal, nothing is.
    """
    try:
        try:
            return survey(context)
        except DqError as error:
            mirrored = survey(context, from_mirror=True)
            return replace(mirrored, failures={**mirrored.failures, "warehouse": Failure.of(error)})
    except DqError as error:
        return Survey(context.config, {JOURNAL: Failure.of(error)})


def element_states(
    context: ProjectContext, elements: Sequence[Element], ledger: Mapping[str, Entry] | None = None
) -> list[ElementState]:
    journal, now = context.journal, context.now()
    ledger = context.ledger() if ledger is None else ledger
    last_failures, first_attempts = journal.last_failures.all(), journal.first_attempts.all()
    changed_at_failures, stored = journal.changed_at_failures.all(), _stored(context, elements)
    feeds = context.feed_summaries() if any(e.source.intake_tables for e in elements) else {}

    def state_of(element: Element) -> ElementState:
        name = element.name
        entry, last_failure = ledger.get(name), last_failures.get(name)
        failure = last_failure.failure if last_failure else None
        return ElementState(
            element,
            context,
            stored[name] if entry else {},
            last_failure,
            status_of(context, element, entry, failure, first_attempts.get(name), now),
            ledger,
            changed_at_failures.get(name) if element.changed_at else None,
            has_new_input=entry is not None and entry.inputs != inputs_of(element, feeds),
        )

    return [state_of(element) for element in elements]


def intake_states(context: ProjectContext, inboxes: Sequence[Inbox]) -> list[IntakeState]:
    return intakes.states(context, inboxes, _stored(context, inboxes)) if inboxes else []


def view_states(context: ProjectContext, elements: Sequence[ElementState]) -> list[ViewState]:
    """The states of the wide views whose elements are all among `elements`."""
    by_name = {state.name: state for state in elements}
    views = [v for v in context.config.views if all(e.name in by_name for e in v.elements)]
    stored, broken = _stored(context, views), broken_views(context)
    parts = {view.name: [by_name[element.name] for element in view.elements] for view in views}
    return [ViewState(v, context, stored[v.name], broken.get(v.name), parts[v.name]) for v in views]


def _stored(context: ProjectContext, assets: Sequence[Asset]) -> Mapping[str, Mapping[str, Any]]:
    """What the checks have kept, by the asset's name and then the check's."""
    stored = defaultdict[str, dict[str, Any]](dict)
    for check in all_checks(context.config):
        if any(map(check.applies_to, assets)):
            for name, result in check.stored(context).items():
                stored[name][check.name] = result
    return stored
