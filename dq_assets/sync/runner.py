"""Syncs many elements, each in a series of steps. One element's failure stops no other."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from dq_assets.errors import DqError, HaltError
from dq_assets.maintenance.views import refresh_and_publish
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Outcome, Synced
from dq_assets.model.problems import LastFailure
from dq_assets.privacy.marking import apply_new_marks
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.context import OnRows, SyncContext
from dq_assets.sync.following import Follower
from dq_assets.sync.plan import Request
from dq_assets.sync.recording import recording_catalogs
from dq_assets.sync.step import take_step
from dq_assets.warehouse.letters.dead_letters import validity_of


def sync(
    project: ProjectContext,
    elements: Sequence[Element],
    request: Request,
    follower: Follower,
    on_rows: OnRows | None,
) -> Iterator[Outcome]:
    """Yields each outcome as it is committed, and then updates the views and the published copy.

    An element of a table is synced with all the others, and each of them has an outcome.
    """
    context, journal = SyncContext(project, on_rows), project.journal
    with suppress(DqError):  # each element then fails for the same cause, and says so
        apply_new_marks(project, wait=0)
    failing, changed_at_failing = journal.last_failures.all(), journal.changed_at_failures.all()
    synced = project.synced_with(elements)
    names = [part.name for element in synced for part in element.with_members]
    journal.record_first_attempts(names, request.now)
    journal.record_declared(synced)

    def steps(element: Element) -> Iterator[Outcome]:
        # Only a verification ends a failure.
        has_failure = any(part.name in failing for part in element.with_members)
        own_request = replace(request, verify=True) if has_failure else request
        step = partial(follower.step, element, lambda now: take_step(now, own_request, context))
        while not isinstance(outcomes := context.attempt(element, step), Failed):
            if not outcomes:
                return
            first = outcomes[0]
            verified = [o.element for o in outcomes if isinstance(o, Synced) and o.verified]
            if fixed := failing.keys() & verified:
                journal.last_failures.remove(*fixed)
            if isinstance(first, Synced) and (
                first.changed_at_failure or element.name in changed_at_failing
            ):
                journal.record_changed_at_failures({element.name: first.changed_at_failure})
            yield from (outcome for outcome in outcomes if not isinstance(outcome, Failed))
            if _is_last(element, first, request):
                yield from (_recorded(project, o) for o in outcomes if isinstance(o, Failed))
                return
        yield _recorded(project, outcomes)
        for failed in context.failures(element.members, outcomes.error):
            yield _recorded(project, failed, is_own=False)

    with recording_catalogs(project, synced):
        yield from context.for_each(synced, steps)
    if not context.retrier.is_warehouse_down:
        refresh_and_publish(project)
    follower.finish()


def _is_last(element: Element, outcome: Outcome, request: Request) -> bool:
    if not isinstance(outcome, Synced) or outcome.verified:
        return True
    return element.cadence.period_at(outcome.period.end).end > request.through


def _recorded(project: ProjectContext, failed: Failed, is_own: bool = True) -> Failed:
    """Records a failure in the journal. An element's own halt gets its counts and samples."""
    element = project.config.elements[failed.element]
    error, validity = DqError.of(failed.error), None
    if is_own and isinstance(error, HaltError):
        with suppress(DqError), project.warehouse.read_session() as session:
            if session:
                validity = validity_of(session, element, error.valid, error.invalid)
    counts = validity and replace(validity, samples=())
    at = _failed_at(project, element)
    last_failure = LastFailure(failed.failure, at, error.seen_by_probe, validity=counts)
    logged_as = failed.failure.public_cause if is_own else ""
    project.journal.record_failure(element.name, last_failure, logged_as)
    return replace(failed, validity=validity)


def _failed_at(project: ProjectContext, element: Element) -> datetime:
    """A rehearsal never lowers the ledger, so its failure is not dated within what is done."""
    now = project.now()
    with suppress(DqError):
        if project.is_rehearsal and (entry := project.journal.ledger.get(element.name)):
            return max(now, min(entry.done_until, project.real_time()))
    return now
