"""Lets users' own assets share the warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dagster_duckdb import DuckDBResource
from duckdb import DuckDBPyConnection

from dq_assets.db.duckfile import duck_file


class WarehouseResource(DuckDBResource):
    """Queues for the file like every other user of it, and lets go of it after an error too."""

    lock_timeout: float = 30

    @contextmanager
    def get_connection(self) -> Iterator[DuckDBPyConnection]:
        file = duck_file(Path(self.database))
        try:
            with file.shared(write=True, wait=self.lock_timeout) as connection:
                yield connection
        finally:
            file.close()
