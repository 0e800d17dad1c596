"""Runs a sync of many elements. Each takes step after step, and none fails with another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dq_assets.errors import DqError, HaltError
from dq_assets.maintenance.views import refresh_and_publish
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Outcome, Synced
from dq_assets.model.problems import LastFailure
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.context import OnRows, SyncContext
from dq_assets.sync.plan import Request
from dq_assets.sync.step import take_step
from dq_assets.warehouse.dead_letters import validity_of


def sync(
    project: ProjectContext, elements: Sequence[Element], request: Request, on_rows: OnRows | None
) -> Iterator[Outcome]:
    """Yields each outcome as it is committed, and then updates the views and the published copy."""
    context, journal = SyncContext(project, on_rows), project.journal
    failing, changed_at_failing = journal.last_failures.all(), journal.changed_at_failures.all()
    journal.record_first_attempts([element.name for element in elements], request.now)

    def steps(element: Element) -> Iterator[Outcome]:
        # Only a verification ends a failure.
        own_request = replace(request, verify=True) if element.name in failing else request
        step = partial(take_step, element, own_request, context)
        while isinstance(outcome := context.attempt(element, step), Synced):
            if outcome.verified and element.name in failing:
                journal.last_failures.remove(element.name)
            if outcome.changed_at_failure or element.name in changed_at_failing:
                journal.record_changed_at_failures({element.name: outcome.changed_at_failure})
            yield outcome
            next_period = element.cadence.period_at(outcome.period.end)
            if outcome.verified or next_period.end > request.through:
                return
        yield _recorded(project, element, outcome) if isinstance(outcome, Failed) else outcome

    yield from context.for_each(elements, steps)
    if not context.retrier.is_warehouse_down:
        refresh_and_publish(project)


def _recorded(project: ProjectContext, element: Element, failed: Failed) -> Failed:
    """Records a failure in the journal. A halt gets the counts and samples of its invalid rows."""
    error, validity = DqError.of(failed.error), None
    if isinstance(error, HaltError):
        with suppress(DqError), project.warehouse.read_session() as session:
            if session:
                validity = validity_of(session, element, error.valid, error.invalid)
    counts = validity and replace(validity, samples=())
    last_failure = LastFailure(failed.failure, project.now(), error.seen_by_probe, validity=counts)
    project.journal.record_failure(element.name, last_failure)
    return replace(failed, validity=validity)
