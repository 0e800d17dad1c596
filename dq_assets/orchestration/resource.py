"""Lets users' own assets share the warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagster_duckdb import DuckDBResource

from dq_assets.errors import SetupError
from dq_assets.project import Project


class WarehouseResource(DuckDBResource):
    """A Dagster resource that connects your own assets to a project's warehouse.

    `build_definitions` provides one under the name `dq_warehouse`. `get_connection()` gives a
    DuckDB connection. It waits its turn for the file, as a sync does, and releases the file even
    after an error. For a PostgreSQL warehouse, it gives a psycopg connection that commits each
    statement.

    Args:
        project: `dq.yaml` or its folder.
        database: Optional. If set, it must be the warehouse's path, or its name on the server.
        connection_config: DuckDB settings that apply while the connection is open. It must be empty
            for a PostgreSQL warehouse.

    Example:
        >>> from dq_assets import WarehouseResource
        >>> with WarehouseResource(project="shop").get_connection() as connection:
        ...     connection.execute("SELECT count(*) FROM items__wide").fetchone()
        (3,)
    """

    project: str  # the path of dq.yaml, so that no password is in a run's configuration
    database: str = ""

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
