"""What every run over many elements shares: threads, connections and retries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Failure, Validity
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.sync.context import OnRows, SyncContext
from dq_assets.sync.threads import for_each

T = TypeVar("T")


class Run:
    def __init__(self, context: ProjectContext, on_rows: OnRows | None) -> None:
        self.context = context
        self.sync_context = SyncContext(context, on_rows)
        self.retrier = Retrier()

    def each(
        self, elements: Sequence[Element], work: Callable[[Element], Iterable[T]]
    ) -> Iterator[T]:
        """Yields the results of `work` for each element, as they come. A run does this once."""
        try:
            # The extra threads write to the warehouse while the others read from the source.
            yield from for_each(self.sync_context, elements, work, extra_threads=2)
        finally:
            self.context.warehouse.release()

    def attempt(self, element: Element, work: Callable[[], T]) -> T:
        """Calls `work`, and retries it after a transient error."""
        return self.retrier.call(element.source.name, work)

    def failed(
        self, element: Element, error: Exception, validity: Validity | None = None
    ) -> Failed:
        entry = self.context.journal.ledger.get(element.name)
        done = entry.last_period if entry else None
        return Failed(element.name, Failure.of(error), element.declared_at, done, validity, error)
