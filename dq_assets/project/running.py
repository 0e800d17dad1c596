"""What every run over many elements shares: threads, seats at the sources, and retries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Failure, Validity
from dq_assets.project.crew import Crew
from dq_assets.project.retries import Retrier
from dq_assets.project.seats import Seats
from dq_assets.project.site import Site
from dq_assets.sources import Connections
from dq_assets.sync.rumours import Rumours
from dq_assets.sync.workshop import Workshop

T = TypeVar("T")

OnRows = Callable[[str, int], None]


class Run:
    def __init__(
        self, site: Site, on_rows: OnRows | None, elements: Sequence[Element] = ()
    ) -> None:
        self.site = site
        self._on_rows = on_rows
        connections = Connections()
        self._crew = Crew(cancel=connections.close)
        self.workshop = Workshop(
            warehouse=site.warehouse,
            scratch=site.journal.folder,
            on_rows=self._count,
            connections=connections,
            home=site.config.path.parent,
            rumours=Rumours(elements),
            views=site.config.views,
            seat=Seats(site.journal, self._crew.checkpoint).at,
        )
        self._retrier = Retrier()

    def each(
        self,
        elements: Sequence[Element],
        work: Callable[[Element], Iterable[T]],
        finish: Callable[[], None] = lambda: None,
    ) -> Iterator[T]:
        try:
            yield from self._crew.run(elements, work, spare=2)  # to write or wait while others read
            finish()
        finally:
            self.site.warehouse.release()

    def attempt(self, element: Element, work: Callable[[], T]) -> T:
        return self._retrier.call(element.source.name, work)

    def failed(
        self, element: Element, error: Exception, validity: Validity | None = None
    ) -> Failed:
        entry = self.site.journal.ledger.all().get(element.name)
        done = entry.last_period if entry else None
        return Failed(element.name, Failure.of(error), element.declared_at, done, validity, error)

    def _count(self, name: str, rows: int) -> None:
        self._crew.checkpoint()
        if self._on_rows:
            self._on_rows(name, rows)
