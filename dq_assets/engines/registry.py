"""The kinds of database that a URL can name. Nothing else switches on an engine.

To add a source, subclass `engines.base.Reader` and list an `Engine` here. Code is named as
"module:name" and imported on first use, so that loading `dq.yaml` imports no driver.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dq_assets.engines import mysql, postgres
from dq_assets.engines.session import Database
from dq_assets.model.elements import Address, Source

if TYPE_CHECKING:
    from dq_assets.engines.base import Reader


@dataclass(frozen=True)
class Engine:
    name: str  # a label, which Dagster shows as an asset's kind
    schemes: tuple[str, ...]  # of its URLs; `dq init` writes the first
    example_url: str
    dialect: str  # SQLGlot's name for its SQL
    reader: str  # its `Reader` class
    # Returns the `Address.location` of a database on a server. None if the database is a file.
    locate: Callable[[Address], str] | None = None
    warehouse: str | None = None  # a function like `open_warehouse`, if it can be the warehouse
    warehouse_reader: str | None = None  # the `Reader` class for the source `warehouse`
    reserved_names: tuple[str, ...] = ()  # which no column of a table may have in it

    @property
    def is_file(self) -> bool:
        return self.locate is None

    def address(self, database: str, **server: Any) -> Address:
        """Builds an address from a file's path, or from a database's name and its server."""
        address = Address(self.name, self.dialect, self.is_file, database, database, **server)
        return replace(address, location=self.locate(address)) if self.locate else address


FILE_WAREHOUSE = Engine(
    name="duckdb",
    schemes=("duckdb",),
    example_url="duckdb:///file.duckdb",
    dialect="duckdb",
    reader="dq_assets.engines.duckdb.reader:DuckReader",
    warehouse="dq_assets.engines.duckdb.file:open_warehouse",
    warehouse_reader="dq_assets.engines.duckdb.reader:DuckWarehouseReader",
)
ENGINES = [
    Engine(
        name="postgres",
        schemes=("postgresql", "postgres"),
        example_url="postgresql://user:password@host:5432/database",
        dialect="postgres",
        reader="dq_assets.engines.postgres.reader:PostgresReader",
        locate=postgres.locate,
        warehouse="dq_assets.engines.postgres.server:open_warehouse",
        warehouse_reader="dq_assets.engines.postgres.server:PostgresWarehouseReader",
        reserved_names=("cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"),
    ),
    Engine(
        name="mysql",
        schemes=("mysql", "mariadb"),
        example_url="mysql://user:password@host/database",
        dialect="mysql",
        reader="dq_assets.engines.mysql.reader:MysqlReader",
        locate=mysql.locate,
    ),
    Engine(
        name="sqlite",
        schemes=("sqlite",),
        example_url="sqlite:///file.db",
        dialect="sqlite",
        reader="dq_assets.engines.sqlite.reader:SqliteReader",
    ),
    FILE_WAREHOUSE,
]


def engine_of(address: Address) -> Engine:
    return next(engine for engine in ENGINES if engine.name == address.engine)


def reader_for(source: Source) -> "Reader":
    engine = engine_of(source.address)
    name = engine.reader if not source.is_warehouse else engine.warehouse_reader
    assert name
    reader: Reader = resolve_name(name)(source)
    return reader


def warehouse_file(path: Path) -> Address:
    """The address of a warehouse, or a copy of one, that is a file."""
    return FILE_WAREHOUSE.address(str(path))


def open_warehouse(address: Address, lock_timeout: float, memory_limit: str) -> Database:
    name = engine_of(address).warehouse
    assert name
    database: Database = resolve_name(name)(address, lock_timeout, memory_limit)
    return database
