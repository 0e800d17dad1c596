"""What a project declares: its sources and its elements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from dq_assets.model.periods import Cadence

Kind = Literal["anchor", "attribute", "link"]
Cardinality = Literal["1:1", "N:1", "1:N", "M:N"]
OnInvalid = Literal["dead_letter", "halt"]

_UNIQUE: dict[Cardinality, tuple[int, ...]] = {"1:1": (0, 1), "N:1": (0,), "1:N": (1,), "M:N": ()}


@dataclass(frozen=True)
class Address:
    """Where a database is. `engines.registry.Engine.address` builds one."""

    engine: str  # a label; only `engines.registry` switches on it
    dialect: str  # SQLGlot's name for the database's SQL
    is_file: bool  # as opposed to a database on a server
    database: str  # its name, or a file's absolute path
    location: str  # identifies it in the ledger, and has no credentials
    host: str = ""
    port: int | None = None
    user: str = ""
    password: str = field(default="", repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def path(self) -> Path:
        return Path(self.database)

    def redact(self, text: str) -> str:
        """Removes this address's passwords from a driver's message."""
        secrets = [self.password, *(v for k, v in self.options.items() if "password" in k)]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text


@dataclass(frozen=True)
class Source:
    """A database that elements are read from."""

    name: str
    address: Address
    zone: ZoneInfo  # of its sessions, and of its timestamps that name none
    timeout: timedelta
    max_concurrent: int
    memory_limit: str  # for DuckDB, which runs in our process
    # Only for the source `warehouse`: the tables of its intakes, which are empty until created.
    intake_tables: "Mapping[str, tuple[Column, ...]] | None" = None
    is_timeout_set: bool = False  # if not, a shorter limit on the server is kept
    row_security: bool = False  # whether rows that policies hide from us are meant to be left out

    @property
    def is_warehouse(self) -> bool:
        """Whether it is the built-in source through which elements read feeds."""
        return self.intake_tables is not None


@dataclass(frozen=True)
class JsonSchema:
    """A schema with every file that it refers to, so that using it reads nothing more."""

    document: Any
    uri: str = "urn:dq:schema"
    referred: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LagLimits:
    warn: timedelta
    error: timedelta


@dataclass(frozen=True)
class Element:
    """One narrow table of current state, defined by one query."""

    name: str
    kind: Kind
    anchors: tuple[str, ...]  # the anchors whose ids are in its leading columns; none for an anchor
    cardinality: Cardinality  # "N:1" for anchors and attributes: one row per id
    source: Source
    query: str
    changed_at: str | None
    schema: JsonSchema | None
    cadence: Cadence
    lag: LagLimits
    cross_check: timedelta | None
    min_valid: float
    min_coverage: float
    on_invalid: OnInvalid
    max_delete: float
    catch_up: bool  # whether the daemon starts its owed periods by itself
    owner: str | None
    description: str | None
    declared_at: str  # "dq.yaml:14"

    @property
    def width(self) -> int:
        """The number of its columns."""
        return 1 if self.kind == "anchor" else 2

    @property
    def anchor(self) -> str:
        return self.anchors[0] if self.anchors else self.name

    @property
    def unique(self) -> tuple[int, ...]:
        """The positions of the columns in which no value may occur twice."""
        return _UNIQUE[self.cardinality]

    @property
    def key(self) -> int:
        """The position of the column by which rows are looked up and replaced."""
        return self.unique[0] if self.unique else 0

    @property
    def optional(self) -> tuple[int, ...]:
        """The positions of the columns in which NULL means "not set", and so no row."""
        return {"anchor": (), "attribute": (1,), "link": (0, 1)}[self.kind]


@dataclass(frozen=True)
class Column:
    """A column of a query's result."""

    name: str
    type: str  # its type in the warehouse: BIGINT, DECIMAL(10,2), TEXT and so on
    source_type: str
    is_scale_open: bool = False  # for a decimal whose scale follows its values

    @property
    def is_indexable(self) -> bool:
        """Text and bytes can be too long for an index."""
        return self.type not in ("TEXT", "BLOB")

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.type.startswith(("UBIGINT", "DECIMAL", "REAL", "DOUBLE"))

    @property
    def is_integer(self) -> bool:
        return self.type in ("SMALLINT", "INTEGER", "BIGINT")
