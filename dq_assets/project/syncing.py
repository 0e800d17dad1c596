"""One run of syncing: many elements, each step by step until it is done or fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from dq_assets.errors import DqError, HaltError
from dq_assets.journal import Journal
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Failed, Outcome, Synced
from dq_assets.project.crew import Crew, seat_at
from dq_assets.project.retries import Retrier, failure_of
from dq_assets.sync import Request, Workshop, take_step
from dq_assets.warehouse import Warehouse
from dq_assets.warehouse.dead_letters import validity_of


class SyncRun:
    def __init__(
        self,
        warehouse: Warehouse,
        journal: Journal,
        request: Request,
        on_rows: Callable[[str, int], None] | None,
    ) -> None:
        self._warehouse = warehouse
        self._journal = journal
        self._request = request
        self._on_rows = on_rows
        self._crew: Crew[Outcome] = Crew()
        self._retrier = Retrier()
        self._workshop = Workshop(warehouse, journal.folder, self._count)
        self._failed_before = journal.setbacks().keys()

    def outcomes(self, elements: Sequence[Element]) -> Iterator[Outcome]:
        self._journal.note_firsts([element.name for element in elements], self._request.now)
        try:
            with suppress(DqError):  # each element reports it
                self._warehouse.ledger(wait=0)
            yield from self._crew.run(elements, self._steps)
        finally:
            self._warehouse.release()

    def _steps(self, element: Element) -> Iterator[Outcome]:
        request = self._request
        if element.name in self._failed_before:
            request = replace(request, verify=True)  # only a success clears a failure
        while True:
            try:
                outcome = self._step(element, request)
            except Exception as error:  # noqa: BLE001 - even a bug must not stop the other elements
                yield self._failed(element, error)
                return
            yield outcome
            if isinstance(outcome, AlreadyDone) or outcome.verified:
                return
            if element.cadence.period_at(outcome.period.end).end > request.through:
                return

    def _step(self, element: Element, request: Request) -> Synced | AlreadyDone:
        def attempt() -> Synced | AlreadyDone:
            with seat_at(element.source, self._journal.folder, self._crew.checkpoint):
                return take_step(element, request, self._workshop)

        return self._retrier.call(element.source, attempt)

    def _failed(self, element: Element, error: Exception) -> Failed:
        failure, validity = failure_of(error), None
        self._journal.note_failure(element.name, failure, self._request.now)
        if isinstance(error, HaltError):
            with suppress(DqError), self._warehouse.reading() as session:
                if session:
                    validity = validity_of(session, element, error.valid, error.invalid)
        entry = self._journal.ledger().get(element.name)
        last_period = entry.last_period if entry else None
        return Failed(element.name, failure, element.declared_at, last_period, validity, error)

    def _count(self, element: str, rows: int) -> None:
        self._crew.checkpoint()
        if self._on_rows:
            self._on_rows(element, rows)
