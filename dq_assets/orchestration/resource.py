"""Lets users' own assets share the warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagster_duckdb import DuckDBResource

from dq_assets.errors import SetupError
from dq_assets.project import Project


class WarehouseResource(DuckDBResource):
    """Connects a user's asset to the project's warehouse.

    A DuckDB connection queues for the file as the pipeline does, and releases it even after an
    error. `connection_config` is applied while it is open. For a PostgreSQL warehouse, this is a
    psycopg connection that commits each statement, and `connection_config` must be empty.
    """

    project: str  # the path of dq.yaml, so that no password is in a run's configuration
    database: str = ""  # if set, it must be the warehouse's path, or its name on the server

    @contextmanager
    def get_connection(self) -> Iterator[Any]:
        project = Project(self.project)
        address, database = project.config.warehouse, self.database
        if database and address.is_file:
            database = str((project.config.path.parent / database).resolve())
        if database not in ("", address.database):
            raise SetupError(
                f"the resource's `database` is not the project's warehouse, {address.database}.",
                "Leave `database` out, or use a DuckDBResource for another database.",
            )
        with project.driver_connection(self.connection_config) as connection:
            yield connection
