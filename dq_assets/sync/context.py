"""One run over many elements: its threads, its connections to the sources, and its retries."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from dq_assets.errors import Stopped
from dq_assets.extract import Connections, Query
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import ATTEMPTS, Retrier
from dq_assets.sync.limiter import SourceLimiter
from dq_assets.warehouse.elements.tables import ElementTables

OnRows = Callable[[str, int], None]  # is given an element's name and a number of rows just read
T = TypeVar("T")

_EXTRA_THREADS = 2  # for each source. They write to the warehouse while the others read
_FINISHED = object()


class SyncContext:
    """Serves one call of `for_each`, after which its connections are closed."""

    def __init__(
        self, project: ProjectContext, on_rows: OnRows | None = None, attempts: int = ATTEMPTS
    ) -> None:
        self.project = project
        self.warehouse = project.warehouse
        self.home = project.config.path.parent
        self.scratch = project.journal.folder
        self.connections = Connections()
        self.retrier = Retrier(attempts)
        self._on_rows = on_rows
        self._stopping = threading.Event()
        self._limiter = SourceLimiter(project.journal, self.raise_if_stopped)

    def for_each(
        self,
        elements: Sequence[Element],
        work: Callable[[Element], Iterable[T]],
        extra_threads: int = _EXTRA_THREADS,
    ) -> Iterator[T]:
        """Yields the results of `work` as they come. When the caller stops, so do the threads.

        Each source has a pool of its own. Its threads are daemons, unlike a `ThreadPoolExecutor`'s,
        so that one that waits for a locked warehouse cannot delay the exit.
        """
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def run(element: Element) -> None:
            try:
                self.raise_if_stopped()
                for result in work(element):
                    results.put(result)
                    self.raise_if_stopped()
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                results.put(error)
            results.put(_FINISHED)

        with ExitStack() as cleanup:  # which runs its callbacks in reverse
            cleanup.callback(self.warehouse.release)
            for name in dict.fromkeys(element.source.name for element in elements):
                group = [element for element in elements if element.source.name == name]
                threads = min(group[0].source.max_concurrent + extra_threads, len(group))
                pool = cleanup.enter_context(ThreadPool(threads))
                cleanup.callback(pool.map_async(run, group, chunksize=1).wait, timeout=2)
            cleanup.callback(self.connections.close)
            cleanup.callback(self._stopping.set)
            for _ in elements:
                while (result := results.get()) is not _FINISHED:
                    if isinstance(result, BaseException):
                        raise result
                    yield result

    def attempt(self, element: Element, work: Callable[[], T]) -> T | Failed:
        """Calls `work`, with retries. Any error fails this element alone, even that of a bug."""
        try:
            return self.retrier.call(element.source.name, work)
        except Exception as error:  # noqa: BLE001
            return self.failures([element], error)[0]

    def failures(self, elements: Sequence[Element], error: Exception) -> list[Failed]:
        """The outcomes of elements that one error has stopped."""
        entries = self.project.journal.ledger.some(element.name for element in elements)
        return [Failed.of(element, entries.get(element.name), error) for element in elements]

    def raise_if_stopped(self) -> None:
        if self._stopping.is_set():
            raise Stopped

    def report_rows(self, name: str, rows: int) -> None:
        self.raise_if_stopped()
        if self._on_rows:
            self._on_rows(name, rows)

    @contextmanager
    def query(self, element: Element, closed_at: datetime | None) -> Iterator[Query]:
        """The element's query in a new snapshot. Waits while the source is at `max_concurrent`."""
        source = element.source
        with (
            self._limiter.acquire(source),
            self.connections.snapshot(source, closed_at) as snapshot,
        ):
            yield Query(snapshot, element, self.home)

    @contextmanager
    def tables(self, element: Element, entry: Entry) -> Iterator[ElementTables]:
        """The element's tables in a transaction that reads, if they are still as of `entry`."""
        with self.warehouse.transaction_if_unchanged(element, entry, write=False) as session:
            yield ElementTables(session, element, entry)
