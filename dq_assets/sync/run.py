"""What every run over many elements shares: threads, seats at the sources, and retries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from dq_assets.extract import Connections
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Failure, Validity
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.sync.context import SyncContext
from dq_assets.sync.limiter import SourceLimiter
from dq_assets.sync.rumours import Rumours
from dq_assets.sync.threads import Crew

T = TypeVar("T")

OnRows = Callable[[str, int], None]


class Run:
    def __init__(
        self, context: ProjectContext, on_rows: OnRows | None, elements: Sequence[Element] = ()
    ) -> None:
        self.context = context
        self._on_rows = on_rows
        connections = Connections()
        self._crew = Crew(cancel=connections.close)
        self.sync_context = SyncContext(
            warehouse=context.warehouse,
            scratch=context.journal.folder,
            on_rows=self._count,
            connections=connections,
            home=context.config.path.parent,
            rumours=Rumours(elements),
            views=context.config.views,
            seat=SourceLimiter(context.journal, self._crew.checkpoint).at,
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
            self.context.warehouse.release()

    def attempt(self, element: Element, work: Callable[[], T]) -> T:
        return self._retrier.call(element.source.name, work)

    def failed(
        self, element: Element, error: Exception, validity: Validity | None = None
    ) -> Failed:
        entry = self.context.journal.ledger.all().get(element.name)
        done = entry.last_period if entry else None
        return Failed(element.name, Failure.of(error), element.declared_at, done, validity, error)

    def _count(self, name: str, rows: int) -> None:
        self._crew.checkpoint()
        if self._on_rows:
            self._on_rows(name, rows)
