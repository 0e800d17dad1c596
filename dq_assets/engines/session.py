"""What a database provides to serve as the warehouse. The rest of the warehouse's SQL is shared."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from dq_assets.model.elements import Column

if TYPE_CHECKING:
    import pyarrow as pa

_TEMP_NUMBERS = itertools.count()


class Session(ABC):
    """One connection. Values in SQL are `$1`, `$2` and so on."""

    own_types: ClassVar[dict[str, str]]  # our types, where the database spells them otherwise
    digest_columns: ClassVar[str] = "slot BIGINT, digest BIGINT, n INTEGER"

    @staticmethod
    def quote(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def own_type(self, type_name: str) -> str:
        """One of our types, as `columns_of` spells it."""
        return self.own_types.get(type_name, type_name)

    def common_type(self, own_type: str) -> str:
        """The reverse of `own_type`: our name for a type that `columns_of` returned."""
        return next((ours for ours, own in self.own_types.items() if own == own_type), own_type)

    def stored_type(self, column: Column) -> str:
        """The type of a table's column, as `columns_of` spells it."""
        return self.own_type(column.type)

    def own_name(self, name: str) -> str:
        """A column's name, as `columns_of` gives it."""
        return name

    def has_table(self, name: str) -> bool:
        return name.lower() in self.table_names()

    def has_columns(self, name: str, columns: Sequence[Column]) -> bool:
        """Whether there is such a table, with just these columns."""
        wanted = [(self.own_name(c.name), self.stored_type(c)) for c in columns]
        return self.columns_of(self.quote(name)) == wanted

    def declared(self, columns: Sequence[Column]) -> str:
        return ", ".join(f"{self.quote(c.name)} {self.stored_type(c)}" for c in columns)

    def stand_in(self, tables: Mapping[str, Sequence[Column]]) -> None:
        """Lets those of these tables that do not exist yet be read as empty."""
        for name in (name for name in tables if not self.has_table(name)):
            self.run(f"CREATE TEMP TABLE {self.quote(name)} ({self.declared(tables[name])})")

    def temp_table(self, stem: str, select: str, *values: object) -> str:
        """Stores a query's rows until the transaction ends, and returns the new table's name."""
        name = f"_dq_{stem}_{next(_TEMP_NUMBERS)}"
        self.run(f"CREATE TEMP TABLE {name} AS {select}", *values)
        return name

    def count(self, relation: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def begin(self, locks: Sequence[str] | None = None) -> None:
        """Starts a transaction: one that writes under these `locks`, or else one that reads."""
        self.run("BEGIN")

    def commit(self) -> None:
        """Commits the transaction. Its temporary tables must not be used again."""
        self.run("COMMIT")

    def lock_table(self, table: str) -> None:  # noqa: B027
        """Keeps other programs from writing a table, where we would see that mid-transaction."""

    def lock(self, name: str) -> None:  # noqa: B027
        """Keeps other writers from `name` until the transaction ends."""

    def index(self, table: str, column: str) -> None:  # noqa: B027
        """Makes rows quick to find by a column, where scanning for them is not."""

    def fill(self, table: str, select: str) -> None:
        """Inserts what may be very many rows, in any order."""
        self.run(f"INSERT INTO {table} {select}")

    def delete(self, table: str, condition: str, picks: str, rows: int) -> None:
        """Deletes about as many of the table's `rows` as `picks` has. Its alias is `old`."""
        self.run(f"DELETE FROM {table} AS old WHERE {condition}")

    def recreating(self, *names: str) -> AbstractContextManager[None]:
        """Around a block that makes tables and views anew. Their grants and users' views stay."""
        return nullcontext()

    def extend_view(self, name: str, query: str) -> bool:
        """Adds columns to a view in place and returns True, if dropping it would disturb users."""
        return False

    def check_rights(self) -> None:  # noqa: B027
        """Raises unless we may create all that a sync does."""

    def clear(self, table: str) -> bool:
        """Empties a table in place and returns True, if that is better than making it anew."""
        return False

    @abstractmethod
    def run(self, sql: str, *values: object) -> None:
        """Without values, `sql` may hold several statements."""

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def batches(self, sql: str, rows: int = 65_536) -> "Iterator[pa.RecordBatch]": ...

    @abstractmethod
    def stage(self, name: str, rows: Any) -> None:
        """Makes Arrow data readable as the table `name`, for as long as the session lasts."""

    @abstractmethod
    def table_names(self) -> set[str]:
        """Of the tables and views that users see, in lower case."""

    @abstractmethod
    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        """The names and types of a table's columns. None, for no table, may spoil a transaction."""

    @abstractmethod
    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        """Whether every value of a column survives a cast to `wanted` and back."""

    @abstractmethod
    def row_hash(self, types: Mapping[str, str]) -> str:
        """SQL for a BIGINT hash of these columns' values. A change to it needs a migration."""

    @abstractmethod
    def select(self, sql: str) -> "AbstractContextManager[pa.RecordBatchReader]":
        """Runs a user's query, which must change nothing."""


class Database(Protocol):
    holds_nul: bool  # whether its text may contain the character U+0000
    is_checked: bool  # whether its format was found current since we connected
    environment: str | None  # its label, as read by that check

    def exists(self) -> bool: ...

    def session(self, write: bool, wait: float) -> AbstractContextManager[Session]: ...

    def user_session(self, wait: float) -> AbstractContextManager[Session]:
        """One for a user's own query, which may stay open for long."""

    def close(self) -> None:
        """Lets go of whatever keeps other programs out."""
