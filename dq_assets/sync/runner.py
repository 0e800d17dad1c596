"""One run of syncing: many elements, each step by step until it is done or fails."""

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
from dq_assets.sync import Request, take_step
from dq_assets.sync.run import OnRows, Run
from dq_assets.warehouse.dead_letters import validity_of


class SyncRun(Run):
    def __init__(
        self,
        context: ProjectContext,
        elements: Sequence[Element],
        request: Request,
        on_rows: OnRows | None,
    ) -> None:
        super().__init__(context, on_rows, elements)
        self._elements = elements
        self._request = request
        self._failed_before = context.journal.last_failures.all().keys()
        self._lacked_stamps = context.journal.changed_at_failures.all().keys()

    def outcomes(self) -> Iterator[Outcome]:
        elements = self._elements
        self.context.journal.record_first_attempts(
            [element.name for element in elements], self._request.now
        )
        yield from self.each(elements, self._work, finish=self._finish)

    def _finish(self) -> None:
        if not self._retrier.is_warehouse_down:
            refresh_and_publish(self.context)

    def _work(self, element: Element) -> Iterator[Outcome]:
        yield from self._steps(element)
        self.sync_context.rumours.tell(element)

    def _steps(self, element: Element) -> Iterator[Outcome]:
        request, has_failed = self._request, element.name in self._failed_before
        if has_failed:
            request = replace(request, verify=True)  # only a verification ends a failure
        while True:
            try:
                outcome = self.attempt(
                    element, partial(take_step, element, request, self.sync_context)
                )
            except Exception as error:  # noqa: BLE001 - even a bug must not stop the other elements
                yield self._note(element, error)
                return
            if isinstance(outcome, AlreadyDone):
                yield outcome
                return
            if has_failed and outcome.verified:
                self.context.journal.last_failures.remove(element.name)
            if outcome.changed_at_failure or element.name in self._lacked_stamps:
                self.context.journal.record_changed_at_failures(
                    {element.name: outcome.changed_at_failure}
                )
            yield outcome
            following = element.cadence.period_at(outcome.period.end)
            if outcome.verified or following.end > request.through:
                return

    def _note(self, element: Element, error: Exception) -> Failed:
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
