"""What a project declares: its sources and its elements."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from dq_assets.model.periods import Cadence

Kind = Literal["anchor", "attribute", "link"]
Cardinality = Literal["1:1", "N:1", "1:N", "M:N"]
OnInvalid = Literal["dead_letter", "halt"]

HISTORY_SUFFIX = "__history"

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
    follow: tuple[str, ...] = ()  # globs of the tables that are copied with no entry
    ignore: tuple[str, ...] = ()  # globs of the tables that are left out on purpose

    @property
    def is_warehouse(self) -> bool:
        """Whether it is the built-in source through which elements read feeds."""
        return self.intake_tables is not None


@dataclass(frozen=True)
class JsonSchema:
    """A schema together with the files that it refers to, so that validation reads no file."""

    document: Any
    uri: str = "urn:dq:schema"
    referred: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LagLimits:
    warn: timedelta
    error: timedelta


@dataclass(frozen=True)
class Table:
    """What the elements of one `tables:` entry have in common."""

    name: str  # that of its anchor
    relation: str  # the source's table or view, as SQL
    key: tuple[str, ...]  # its key columns, as SQL
    where: str | None
    parts: tuple[str, ...]  # of the relation's dotted name, unquoted
    named: tuple[str, ...]  # the columns that the entry reads, uses or ignores, in lower case
    key_in_source: tuple[str, ...] = ()  # the names that its key columns have in the source
    has_star: bool = False  # whether it takes the columns that it does not list
    is_followed: bool = False  # whether it has no entry in `dq.yaml`
    has_guessed_key: bool = False  # which is given up if it fails to tell the rows apart
    ignored: tuple[str, ...] = ()  # its `ignore`, in lower case
    # What the source's catalog has shown of it:
    origin: tuple[str, str] | None = None  # see `SeenTable`
    former_parts: tuple[tuple[str, ...], ...] = ()  # the other names that it is proven to have had
    renamed: tuple[tuple[str, str], ...] = ()  # the old and new names of its renamed columns
    withheld: tuple[tuple[str, str], ...] = ()  # the columns that `*` leaves out, each with why
    refusal: tuple[str, str] | None = None  # why it must not be read, and the remedy

    def query(self, *expressions: str) -> str:
        """The query for the key and these other columns. With neither, it shows a `*`."""
        select = f"SELECT {', '.join([*self.key, *expressions]) or '*'} FROM {self.relation}"
        return f"{select} WHERE {self.where}" if self.where else select


@dataclass(frozen=True)
class TableColumn:
    """The column of a `tables:` entry that an attribute or link takes its value from."""

    name: str
    sql: str  # what selects it
    expression: str | None  # the user's own `sql`, if it is computed
    unset: tuple[str, ...]  # the values that mean "not set", besides NULL
    key_position: int | None  # if it is a column of the key, which only a link can be
    read_from: str | None = None  # the source's column, if the `expression` is only that name

    @property
    def name_in_source(self) -> str | None:
        """The source's column whose values it has, or None if they are computed."""
        return self.read_from if self.expression else self.name


@dataclass(frozen=True)
class Element:
    """One narrow table of current state, defined by one query.

    The anchor of a `tables:` entry has two kinds of elements that are read and stored with it. Its
    `members` are the columns that the entry lists. Its `starred` elements are the columns that `*`
    takes. A starred element has no asset, view or ledger entry, so the anchor reports its problems.
    """

    name: str
    kind: Kind
    source: Source
    query: str
    schema: JsonSchema | None
    cadence: Cadence
    lag: LagLimits
    cross_check: timedelta | None
    min_valid: float
    on_invalid: OnInvalid
    max_delete: float
    catch_up: bool  # whether the daemon starts its owed periods by itself
    owner: str | None
    description: str | None
    declared_at: str  # "dq.yaml:14"
    changed_at: str | None = None
    anchors: tuple[str, ...] = ()  # those whose ids are at its `ends`; none for an anchor
    cardinality: Cardinality = "N:1"  # which for anchors and attributes means one row per id
    min_coverage: float = 0
    volume: bool = True  # whether its counts are compared with their past
    refresh: timedelta | None = None  # how often it is verified between periods
    history: bool = False  # whether it keeps each version of its rows
    changes: bool = False  # for an anchor, whether it notes when each wide row last changed
    sensitive: bool = False  # whether its values must not be shown
    has_sensitive_id: bool = False
    reads_sensitive: bool = False  # whether its query, or its table's, reads any such value
    key_width: int = 1  # the number of leading columns that make up its anchor's id
    table: Table | None = None
    column: TableColumn | None = None  # set for a member
    members: tuple["Element", ...] = ()
    starred: tuple["Element", ...] = ()
    reserved_names: tuple[str, ...] = ()  # under which the warehouse cannot store a column

    @property
    def has_value(self) -> bool:
        """Whether it has a column after its anchor's id."""
        is_in_key = self.column is not None and self.column.key_position is not None
        return self.kind != "anchor" and not is_in_key

    @property
    def width(self) -> int:
        """The number of its columns."""
        return self.key_width + self.has_value

    @property
    def is_table(self) -> bool:
        """Whether it is the anchor of a `tables:` entry."""
        return self.table is not None and self.kind == "anchor"

    @property
    def is_keyless(self) -> bool:
        """Whether it is a table with `key: []`. A row's digest then serves as its key hash."""
        return self.key_width == 0

    @property
    def has_star(self) -> bool:
        """Whether it is the anchor of a table that takes the columns that it does not list."""
        return self.is_table and self.table is not None and self.table.has_star

    @property
    def synced_with(self) -> str:
        """The element that a sync of this one runs: itself, or the anchor of its table."""
        return self.table.name if self.table else self.name

    @property
    def value_members(self) -> list["Element"]:
        """The members whose values follow the key in a row of the table, the starred ones last."""
        return [member for member in (*self.members, *self.starred) if member.has_value]

    @property
    def with_members(self) -> tuple["Element", ...]:
        """The element, and then its members."""
        return (self, *self.members)

    @property
    def history_name(self) -> str:
        return self.name + HISTORY_SUFFIX

    @property
    def histories(self) -> list["Element"]:
        """Those of the element and its members that keep a history."""
        return [part for part in self.with_members if part.history]

    @property
    def hidden(self) -> list[bool]:
        """For each column that is read, whether its values must not be shown."""
        own = [self.has_sensitive_id] * self.key_width + [self.sensitive] * self.has_value
        return own + [member.sensitive for member in self.value_members]

    @property
    def alone(self) -> "Element":
        """The element without any members. It keeps the columns of `*`."""
        return replace(self, members=())

    def without(self, names: Collection[str]) -> "Element":
        return replace(self, members=tuple(m for m in self.members if m.name not in names))

    @property
    def anchor(self) -> str:
        return self.anchors[0] if self.anchors else self.name

    @property
    def ends(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The positions of the columns of its first id, and of its value or second id."""
        in_key = self.column.key_position if self.column else None
        return tuple(range(self.key_width)), (self.key_width if in_key is None else in_key,)

    @property
    def unique(self) -> tuple[int, ...]:
        """Which of the `ends` no two rows may share."""
        return _UNIQUE[self.cardinality]

    @property
    def key(self) -> tuple[int, ...]:
        """The positions of the columns by which rows are looked up and replaced."""
        return self.ends[self.unique[0] if self.unique else 0]

    @property
    def primary_key(self) -> tuple[int, ...]:
        """The positions of the columns that tell its rows apart."""
        return self.key if self.unique else tuple(range(self.width))

    def is_unique(self, position: int) -> bool:
        """Whether no value may occur twice in this one column."""
        return any(self.ends[end] == (position,) for end in self.unique)

    @property
    def optional(self) -> tuple[int, ...]:
        """The positions of the columns in which NULL means "not set", and so no row."""
        if self.kind == "link" and self.table is None:
            return (0, 1)
        return (self.key_width,) if self.has_value else ()


@dataclass(frozen=True)
class Column:
    """A column of a query's result."""

    name: str
    type: str  # its type in the warehouse: BIGINT, DECIMAL(10,2), TEXT and so on
    source_type: str
    is_scale_open: bool = False  # for a decimal whose scale follows its values

    @property
    def is_indexable(self) -> bool:
        """Text, bytes and documents can be too long for an index."""
        return self.type not in ("TEXT", "BLOB", "JSON")

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.type.startswith(("UBIGINT", "DECIMAL", "REAL", "DOUBLE"))

    @property
    def is_integer(self) -> bool:
        return self.type in ("SMALLINT", "INTEGER", "BIGINT")


def is_own_hash(key: Sequence[Column]) -> bool:
    """Whether a key is one integer, which serves as its own key hash."""
    return len(key) == 1 and key[0].is_integer


# The last column of a table's rows: the names of those whose value is a dead letter, or NULL.
REJECTED = Column("_dq_rejected", "TEXT[]", "")
# What a table without a key stores before it, to find a row and its repeats. No view shows it.
DIGEST = Column("_dq_digest", "BIGINT", "")
NO_KEY = "(no key)"  # shown where a row of such a table would be named


def with_own_columns(columns: Sequence[Column], is_keyless: bool) -> tuple[Column, ...]:
    """The columns of a stored table that holds these columns of a source."""
    return (*columns, DIGEST, REJECTED) if is_keyless else (*columns, REJECTED)
