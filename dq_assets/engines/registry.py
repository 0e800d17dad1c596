"""Finds the code for a kind of database. Nothing else switches on an engine."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dq_assets.engines.session import Database
from dq_assets.model.elements import Address, Source

if TYPE_CHECKING:
    from dq_assets.engines.base import Reader

# By name, so that only the drivers in use are imported.
_READERS = {
    "postgres": ("dq_assets.engines.postgres.reader", "PostgresReader"),
    "mysql": ("dq_assets.engines.mysql.reader", "MysqlReader"),
    "sqlite": ("dq_assets.engines.sqlite", "SqliteReader"),
    "duckdb": ("dq_assets.engines.duckdb.reader", "DuckReader"),
}

_OWN_READERS = {
    "postgres": ("dq_assets.engines.postgres.server", "OwnPostgresReader"),
    "duckdb": ("dq_assets.engines.duckdb.reader", "OwnDuckReader"),
}


def reader_for(source: Source) -> "Reader":
    module, name = (_READERS if source.own_tables is None else _OWN_READERS)[source.address.engine]
    reader: Reader = getattr(import_module(module), name)(source)
    return reader


def warehouse_file(path: Path) -> Address:
    """The address of a warehouse, or a copy of one, that is a file."""
    return Address("duckdb", str(path))


def open_warehouse(address: Address, lock_timeout: float, memory_limit: str) -> Database:
    """Only the driver in use is imported."""
    if address.engine == "postgres":
        from dq_assets.engines.postgres.server import pg_server

        return pg_server(address)
    from dq_assets.engines.duckdb.file import duck_file

    file = duck_file(address.path)
    file.lock_timeout, file.memory_limit = lock_timeout, memory_limit
    return file
