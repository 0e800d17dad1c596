"""A snapshot: one read-only transaction in a source. It knows nothing of elements."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dq_assets.batches.columns import ColumnBatch
from dq_assets.engines.base import DigestingReader
from dq_assets.errors import PermanentError
from dq_assets.extract.watchdog import Watchdog
from dq_assets.model.elements import Source
from dq_assets.model.identity import SourceIdentity, identity_of


class Snapshot:
    """Every statement run through this sees the source as of the same moment.

    The reader's methods that only build SQL may be called directly. Those that reach the source go
    through `call` or `stream`, which apply the source's `timeout`.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self.reader = reader = watchdog.reader
        # The same reader, if its database can compute digests. SQLite cannot.
        self.digester = reader if isinstance(reader, DigestingReader) else None
        self.call = watchdog.call
        self.stream = watchdog.stream

    def read(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        """Streams the result of `sql`, with its columns converted to `types`."""
        return self.stream(self.reader.batches(sql, types))

    def identity(self, home: Path, schemas: Mapping[str, str]) -> SourceIdentity | None:
        """Identifies the database, with the schemas in which it has found a query's tables.

        Returns None for the source `warehouse`, which cannot be mistaken for another.
        """
        source = self.reader.source
        if source.is_warehouse:
            return None
        by_url = identity_of(source.address, home)
        return replace(by_url, server=self.reader.server_ids or by_url.server, schemas=schemas)


@contextmanager
def seen_by_probe(source: Source) -> Iterator[None]:
    """Wraps work that reads no rows. A probe would hit its permanent errors too, so it says so."""
    try:
        yield
    except PermanentError as error:
        error.seen_by_probe = not source.is_warehouse  # the warehouse is never probed
        raise
