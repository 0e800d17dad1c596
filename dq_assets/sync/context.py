"""What the work on any element is done with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from dq_assets.extract import Connections, Snapshot
from dq_assets.model.elements import Column, Element, Source
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import Wide
from dq_assets.sync.rumours import Rumours
from dq_assets.warehouse import Warehouse
from dq_assets.warehouse.tables import ElementTables


@dataclass(frozen=True)
class SyncContext:
    warehouse: Warehouse
    home: Path  # the project's folder
    scratch: Path
    on_rows: Callable[[str, int], None]
    connections: Connections
    rumours: Rumours
    views: Sequence[Wide]
    seat: Callable[[Source], AbstractContextManager[None]]

    @contextmanager
    def snapshot(self, element: Element, closed_at: datetime | None) -> Iterator[Snapshot]:
        """A snapshot, once the source has a seat free."""
        with self.seat(element.source), self.connections.snapshot(element, closed_at) as snapshot:
            yield snapshot

    @contextmanager
    def tables(
        self,
        element: Element,
        entry: Entry | None,
        columns: Sequence[Column],
        write: bool,
        is_light: bool = False,
    ) -> Iterator[ElementTables]:
        """The element's tables in a transaction, provided that they are still as of `entry`."""
        with self.warehouse.transaction_if_unchanged(
            element.name, entry, write, is_light
        ) as session:
            yield ElementTables(session, element, columns)
