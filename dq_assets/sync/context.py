"""What the threads of one run share to reach the sources and the warehouse."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from dq_assets.errors import Stopped
from dq_assets.extract import Connections, Query
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.limiter import SourceLimiter
from dq_assets.warehouse.tables import ElementTables

OnRows = Callable[[str, int], None]  # is given an element's name and a number of rows just read


class SyncContext:
    def __init__(self, project: ProjectContext, on_rows: OnRows | None = None) -> None:
        self.project = project
        self.warehouse = project.warehouse
        self.home = project.config.path.parent
        self.scratch = project.journal.folder
        self.connections = Connections()
        self._on_rows = on_rows
        self._stopping = threading.Event()
        self._limiter = SourceLimiter(project.journal, self.raise_if_stopped)

    def stop(self) -> None:
        """Cancels the running queries, and ends each thread at its next `raise_if_stopped`."""
        self._stopping.set()
        self.connections.close()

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
    def tables(
        self, element: Element, entry: Entry | None, columns: Sequence[Column], write: bool
    ) -> Iterator[ElementTables]:
        """The element's tables in a transaction, provided that they are still as of `entry`."""
        with self.warehouse.transaction_if_unchanged(element.name, entry, write) as session:
            yield ElementTables(session, element, columns)
