"""What is remembered of a source's catalog, so that `*` and `follow` work while it is down.

These classes are stored as JSON, so a new field needs a default.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from dq_assets.model.identity import SourceIdentity


class TablePath(NamedTuple):
    """The name of a table in its source."""

    schema: str  # empty for the default one
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.schema, self.name) if self.schema else (self.name,)

    def matches(self, globs: Iterable[str]) -> bool:
        """Whether a glob matches the name, with or without its schema, in any case."""
        names = (self.name.lower(), str(self).lower())
        return any(fnmatchcase(name, glob.lower()) for glob in globs for name in names)


class TablePaths:
    """Finds a source's tables by the names that users write.

    If the `default_schema` is not known, it is any schema that none of the paths has.
    """

    def __init__(self, paths: Iterable[TablePath], default_schema: str | None = None) -> None:
        self._default = default_schema
        self._by_name: dict[str, list[TablePath]] = {}
        for path in paths:
            self._by_name.setdefault(path.name.lower(), []).append(path)
        self._schemas = {p.schema.lower() for alike in self._by_name.values() for p in alike}

    def find(self, parts: Sequence[str]) -> TablePath | None:
        schema, name = ["", *parts][-2:]
        schema, alike = schema.lower(), self._by_name.get(name.lower(), [])
        if schema not in self._schemas and (self._default or schema).lower() == schema:
            schema = ""
        in_schema = [path for path in alike if path.schema.lower() == schema]
        candidates = in_schema or (alike if len(parts) == len(alike) == 1 else [])
        return min(candidates, key=lambda path: path.name != name, default=None)


@dataclass(frozen=True)
class SeenColumn:
    name: str
    id: str = ""  # the catalog's own number for it, which a rename keeps. Few catalogs have one
    former: tuple[str, ...] = ()  # the names that it is proven to have had
    withheld: str = ""  # why `*` does not take it, as in "looks secret"
    is_personal: bool = False
    refers_to: tuple[TablePath, str] | None = None  # the table and column of its foreign key


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key that a table has, or has had."""

    columns: tuple[str, ...]
    parent: TablePath  # its `origin`
    referred: tuple[str, ...]  # the parent's columns
    is_inexact: bool = False  # whether a collation lets its values differ from the parent's
    is_replaced: bool = False  # whether its columns have since referred to another table


@dataclass(frozen=True)
class SeenTable:
    """A table that `dq.yaml` follows, has an entry for, or ignores by its exact name."""

    origin: TablePath  # its name when it was first seen. Any table of that name takes its place
    path: TablePath  # its name now, which is another only after a proven rename
    columns: tuple[SeenColumn, ...]
    id: str = ""  # as for a column
    former: tuple[TablePath, ...] = ()  # the other names that it is proven to have had
    # For each name that no column has any more, the column that is proven to have had it last.
    renamed: Mapping[str, str] = field(default_factory=dict)
    name_here: str = ""  # that of its anchor, once it is followed
    key: tuple[str, ...] | None = None  # chosen once it is followed, and empty if it has none
    is_key_declared: bool = False  # by a constraint, and not just unique in the rows of one day
    is_gone: bool = False
    loss: str = ""  # what it has lost at once, if that is too much to accept without a person
    foreign_keys: tuple[ForeignKey, ...] = ()
    personal: tuple[str, ...] = ()  # the names under which `*` could take a personal column
    # By column, also one that is gone since, the names that it is proven to have had.
    earlier_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    was: TablePath | None = None  # the `origin` that it had, until another table took that name
    withheld: str = ""  # why `follow` does not take it

    @property
    def is_copied(self) -> bool:
        """Whether `follow` takes it, if it matches."""
        return not (self.is_gone or self.withheld)


@dataclass(frozen=True)
class Rulings:
    """Facts that no catalog shows, for the code that reads one. Tables are keyed by `origin`."""

    accept_source: bool = False  # even if the URL now leads to another database
    accepted_losses: frozenset[TablePath] = frozenset()  # however large they are
    wrong_keys: frozenset[TablePath] = frozenset()  # guessed ones, which rows have since repeated


@dataclass(frozen=True)
class Notice:
    """One change in a source, to tell its owner once."""

    table: TablePath  # its `origin`
    column: str  # empty for a change of the table itself
    headline: str  # as in "a column was renamed"
    detail: str
    remedy: str  # `{table}` stands for the table's name in the warehouse
    at: datetime
    name_here: str = ""  # filled in when `dq.yaml` is loaded, and then also in the `remedy`

    @property
    def cause(self) -> str:
        """The key that distinguishes this notice from all others."""
        return f"{self.table} {self.detail} {self.at}"

    def __str__(self) -> str:
        return f"{self.name_here}: {self.detail} {self.remedy}"


@dataclass(frozen=True)
class SeenSource:
    """One source as it was last read."""

    identity: SourceIdentity
    wishes: str  # a hash of what `dq.yaml` asked for when it was read
    tables: tuple[SeenTable, ...]
    entries: Mapping[str, TablePath]  # the `origin` of each entry's table, by the entry's name
    notices: tuple[Notice, ...] = ()  # the recent ones
    token: str = ""  # of the warehouse's record that this is, or was worked out from
