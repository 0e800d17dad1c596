"""Runs a sync of many elements. Each takes step after step, and none fails with another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dq_assets.errors import DqError, HaltError
from dq_assets.maintenance.views import refresh_and_publish
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Failed, Outcome
from dq_assets.model.trouble import LastFailure
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.context import OnRows
from dq_assets.sync.plan import Request
from dq_assets.sync.run import Run
from dq_assets.sync.step import take_step
from dq_assets.warehouse.dead_letters import validity_of


class SyncRun(Run):
    def __init__(
        self,
        context: ProjectContext,
        elements: Sequence[Element],
        request: Request,
        on_rows: OnRows | None,
    ) -> None:
        super().__init__(context, on_rows)
        self._elements = elements
        self._request = request
        self._failed_before = context.journal.last_failures.all().keys()
        self._changed_at_failed_before = context.journal.changed_at_failures.all().keys()

    def outcomes(self) -> Iterator[Outcome]:
        elements = self._elements
        self.context.journal.record_first_attempts(
            [element.name for element in elements], self._request.now
        )
        yield from self.each(elements, self._steps)
        if not self.retrier.is_warehouse_down:
            refresh_and_publish(self.context)

    def _steps(self, element: Element) -> Iterator[Outcome]:
        """Takes the element's steps until it is verified, has no period left to do, or fails."""
        request, has_failed = self._request, element.name in self._failed_before
        if has_failed:
            request = replace(request, verify=True)  # only a verification ends a failure
        while True:
            try:
                outcome = self.attempt(
                    element, partial(take_step, element, request, self.sync_context)
                )
            except Exception as error:  # noqa: BLE001 - even a bug must not stop the other elements
                yield self._record_failure(element, error)
                return
            if isinstance(outcome, AlreadyDone):
                yield outcome
                return
            if has_failed and outcome.verified:
                self.context.journal.last_failures.remove(element.name)
            if outcome.changed_at_failure or element.name in self._changed_at_failed_before:
                self.context.journal.record_changed_at_failures(
                    {element.name: outcome.changed_at_failure}
                )
            yield outcome
            following = element.cadence.period_at(outcome.period.end)
            if outcome.verified or following.end > request.through:
                return

    def _record_failure(self, element: Element, error: Exception) -> Failed:
        validity = None
        if isinstance(error, HaltError):
            with suppress(DqError), self.context.warehouse.read_session() as session:
                if session:
                    validity = validity_of(session, element, error.valid, error.invalid)
        failed = self.failed(element, error, validity)
        counts = validity and replace(validity, samples=())
        seen_by_probe = DqError.of(error).seen_by_probe
        last_failure = LastFailure(
            failed.failure, self.context.now(), seen_by_probe, validity=counts
        )
        self.context.journal.record_failure(element.name, last_failure)
        return failed
