"""An element's ledger entry: the last period that was loaded, and what the table then held."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter

from dq_assets.model.elements import Column, Source, with_own_columns
from dq_assets.model.identity import SourceIdentity, identity_of
from dq_assets.model.wide import SUFFIX

CLOCK_SKEW = timedelta(minutes=1)  # by which the clocks of two machines may differ
# How long an entry notes a repair or a changed type, so that the next day's sync ends its alert.
NOTED_FOR = timedelta(hours=20)


@dataclass(frozen=True)
class Checksum:
    """A number of rows and the sum of their digests. Equal checksums mean equal rows."""

    rows: int = 0
    digest: int = 0

    def __add__(self, other: "Checksum") -> "Checksum":
        return Checksum(self.rows + other.rows, self.digest + other.digest)

    def __sub__(self, other: "Checksum") -> "Checksum":
        return Checksum(self.rows - other.rows, self.digest - other.digest)


@dataclass(frozen=True)
class Definition:
    """The settings in `dq.yaml` that decide which rows an element holds."""

    query: str
    rules: str  # a hash of the kind, cardinality, source and schema


@dataclass(frozen=True)
class StoredMember:
    """A listed column as it is stored in its table's rows, even while its view is held back."""

    element: str
    definition: Definition
    column: Column | None  # None for a link on a column of the key
    valid: int = 0
    invalid: int = 0


@dataclass(frozen=True)
class StarredColumn:
    """A column that `*` has taken, as it is stored in its table's rows."""

    name: str  # in the source
    column: Column
    is_sensitive: bool


@dataclass(frozen=True)
class FormerColumn:
    """A column that `*` no longer reads. Only the wide view has it, until `dq drop`."""

    name: str  # that it had in the source
    column: Column
    same_as: str | None  # the stored column that it was renamed to. Without one, it is NULL


@dataclass(frozen=True)
class LeftoverColumn:
    """A column that a table's wide view keeps, though `*` no longer reads it."""

    table: str
    name: str
    same_as: str | None  # the column that it was renamed to. Without one, it is NULL

    @property
    def view(self) -> str:
        return self.table + SUFFIX

    def __str__(self) -> str:
        return f"{self.view}.{self.name}"


@dataclass(frozen=True)
class Horizon:
    """Where a source's row versions stood at a snapshot."""

    server: str  # the run of the server that gave them out. Another run may use them again
    oldest: int  # all transactions before this one had ended
    layouts: Mapping[str, str]  # by table or partition, the catalog's numbers of the columns read


@dataclass(frozen=True)
class Retyped:
    """A change of a column's type that is no widening, such as from INTEGER to TEXT."""

    column: str
    old: str  # the type in the warehouse, as `dq plan` names it
    new: str
    at: datetime  # when a sync applied it


@dataclass(frozen=True)
class Entry:
    """One element's line in the ledger. It commits together with the rows."""

    element: str
    token: str  # new with every commit, so a writer can tell that another came between
    definition: Definition
    columns: tuple[Column, ...]
    unique: tuple[int, ...]  # see `Element.unique`
    digest_version: str  # how the digests were made
    loaded_from: datetime  # the start of the period that the first load marked done
    loaded_at: datetime
    done_until: datetime
    last_period: str
    verified_at: datetime
    verified_until: datetime
    verified_rows: int
    verified_invalid: int
    source_checksum: Checksum  # of all rows read, even invalid ones
    table_checksum: Checksum  # shows whether others wrote to it
    invalid: int
    # Whether the last verification found changes that `changed_at` did not show.
    needed_buckets: bool = False
    logged: int = 0  # the rows added to its digests since those were compacted
    checksum_version: str = ""  # how the table checksum was made
    source: SourceIdentity | None = None
    repaired_at: datetime | None = None  # when an outside edit was undone, for a day after that
    inputs: str = ""  # the state of the feeds that it reads, when it was last verified
    # For an element of a `tables:` entry, the table in the schema `_dq` that it is a view of.
    storage: str | None = None
    ids: str = ""  # and the source's table and key that its ids are from
    # For the anchor of one. Its checksums are then those of the whole stored table.
    members: tuple[StoredMember, ...] | None = None
    horizon: Horizon | None = None  # of its last verification, if its digests are of row versions
    histories: tuple[str, ...] = ()  # the elements in its table whose histories have its rows
    retyped: tuple[Retyped, ...] = ()  # the changes to its own columns, for a day after each
    history_accepted_at: datetime | None = None  # when its owner last accepted outside edits of it
    has_star: bool = False  # even if `*` has found no column to take
    starred: tuple[StarredColumn, ...] = ()
    former: tuple[FormerColumn, ...] = ()
    has_changes: bool = False  # from an anchor's first sync with `changes`, until `dq drop`

    @property
    def source_columns(self) -> tuple[Column, ...]:
        """The columns that were read together: its own, its members', and those of `*`."""
        listed = (member.column for member in self.members or () if member.column)
        return (*self.columns, *listed, *(starred.column for starred in self.starred))

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        if self.members is None:
            return self.columns
        return with_own_columns(self.source_columns, self.is_keyless)

    @property
    def is_keyless(self) -> bool:
        return not self.columns

    @property
    def incomplete(self) -> int:
        """The number of rows that have landed without a value of `*`, and so are also `invalid`."""
        counted_twice = self.table_checksum.rows + self.invalid - self.source_checksum.rows
        return max(counted_twice, 0) if self.starred else 0

    @property
    def is_member(self) -> bool:
        """Whether it is a view of rows that the anchor of a table keeps, or once kept."""
        return self.storage is not None and self.members is None

    def has_checksum_version(self, checksum_version: str) -> bool:
        """Whether the table checksum can be compared with one of this version."""
        return self.checksum_version == checksum_version

    def source_has_moved(self, source: Source, home: Path) -> bool:
        """Whether the source's URL alone no longer shows it to be the database that was read."""
        if self.source is None or source.is_warehouse:
            return False
        return not self.source.is_same(identity_of(source.address, home))

    def is_ahead_of(self, real_time: datetime) -> bool:
        """Whether a fast clock wrote the entry. Its periods then cannot be trusted."""
        return max(self.done_until, self.verified_at) > real_time + CLOCK_SKEW

    def dropped(self) -> "Entry":
        """The entry to use while its table is gone. It fits no definition, so a re-sync follows."""
        return replace(self, definition=replace(self.definition, rules=""))

    @property
    def is_dropped(self) -> bool:
        return not self.definition.rules

    def to_json(self) -> str:
        """The stored form. A change to it needs a migration."""
        return _ENTRY.dump_json(self).decode()

    @staticmethod
    def from_json(text: str) -> "Entry":
        return _ENTRY.validate_json(text)


_ENTRY = TypeAdapter(Entry)


def remedy_for_edited_history(element: str) -> str:
    return (
        "A history cannot be rebuilt. Undo the change or restore the table from a backup, or keep "
        f"it as it is with `dq resync {element} --accept-history`."
    )
