"""Lets users' own assets share the warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagster_duckdb import DuckDBResource

from dq_assets.engines.duckdb.file import DuckFile
from dq_assets.project import Project


class WarehouseResource(DuckDBResource):
    """A connection that queues for a DuckDB file like our own, and lets go after an error too.

    For a PostgreSQL warehouse it is a psycopg connection that commits each statement.
    """

    project: str  # the path of dq.yaml, so that no password is in a run's configuration

    @contextmanager
    def get_connection(self) -> Iterator[Any]:
        project = Project(self.project)
        with project.warehouse.read_session():  # which refuses another environment's
            pass
        if not isinstance(file := project.warehouse.database, DuckFile):
            from dq_assets.engines.postgres.connection import connect

            with connect(project.config.warehouse) as server:
                yield server
            return
        try:
            with (
                file.shared(write=True, wait=file.lock_timeout) as connection,
                file.without_memory_limit(connection),
            ):
                yield connection
        finally:
            file.close()
