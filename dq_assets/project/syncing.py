"""One run of syncing: many elements, each step by step until it is done or fails."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dq_assets.errors import DqError, HaltError
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Failed, Outcome
from dq_assets.model.trouble import Setback
from dq_assets.project.housekeeping import refresh_and_publish
from dq_assets.project.running import OnRows, Run
from dq_assets.project.site import Site
from dq_assets.sync import Request, take_step
from dq_assets.warehouse.dead_letters import validity_of


class SyncRun(Run):
    def __init__(
        self, site: Site, elements: Sequence[Element], request: Request, on_rows: OnRows | None
    ) -> None:
        super().__init__(site, on_rows, elements)
        self._elements = elements
        self._request = request
        self._failed_before = site.journal.setbacks.all().keys()
        self._lacked_stamps = site.journal.stamps_failures.all().keys()

    def outcomes(self) -> Iterator[Outcome]:
        elements = self._elements
        self.site.journal.note_firsts([element.name for element in elements], self._request.now)
        yield from self.each(elements, self._work, finish=self._finish)

    def _finish(self) -> None:
        if not self._retrier.is_warehouse_down:
            refresh_and_publish(self.site)

    def _work(self, element: Element) -> Iterator[Outcome]:
        yield from self._steps(element)
        self.workshop.rumours.tell(element)

    def _steps(self, element: Element) -> Iterator[Outcome]:
        request, has_failed = self._request, element.name in self._failed_before
        if has_failed:
            request = replace(request, verify=True)  # only a verification ends a failure
        while True:
            try:
                outcome = self.attempt(element, partial(take_step, element, request, self.workshop))
            except Exception as error:  # noqa: BLE001 - even a bug must not stop the other elements
                yield self._note(element, error)
                return
            if isinstance(outcome, AlreadyDone):
                yield outcome
                return
            if has_failed and outcome.verified:
                self.site.journal.setbacks.remove(element.name)
            if outcome.stamps_failure or element.name in self._lacked_stamps:
                self.site.journal.note_stamps({element.name: outcome.stamps_failure})
            yield outcome
            following = element.cadence.period_at(outcome.period.end)
            if outcome.verified or following.end > request.through:
                return

    def _note(self, element: Element, error: Exception) -> Failed:
        validity = None
        if isinstance(error, HaltError):
            with suppress(DqError), self.site.warehouse.reading() as session:
                if session:
                    validity = validity_of(session, element, error.valid, error.invalid)
        failed = self.failed(element, error, validity)
        counts = validity and replace(validity, samples=())
        seen_by_probe = DqError.of(error).seen_by_probe
        setback = Setback(failed.failure, self.site.now(), seen_by_probe, validity=counts)
        self.site.journal.note_setback(element.name, setback)
        return failed
