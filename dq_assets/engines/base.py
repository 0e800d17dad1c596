"""What every kind of source database provides: one read-only snapshot, and SQL in its dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from dq_assets.batches.columns import ColumnBatch
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column, Element, Source
from dq_assets.model.identity import ServerIds

BATCH_ROWS = 65_536
BATCH_BYTES = 8 * 2**20


class Value(NamedTuple):
    """The column of a row that is not its key."""

    column: Column
    ref: str  # SQL for it as the query gives it
    selected: str  # and as `Reader.select` does


class Reader(ABC):
    """A connection to a source. All but `interrupt` is called from one thread."""

    digest_version: str  # names how slots and digests are made; a change of it causes a re-sync
    driver_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def begin(self, closed_at: datetime | None) -> None:
        """Connects, and takes a snapshot that holds all that was committed by `closed_at`."""

    def end(self) -> bool:
        """Raises if what was read turns out not to be one snapshot. True if it can begin again."""
        return False

    def interrupt(self) -> None:  # noqa: B027
        """Cancels the running statement, from another thread."""

    def clock(self) -> datetime | None:
        """The time by the server's own clock, from before the snapshot. A file has none."""
        return None

    def server_ids(self) -> ServerIds | None:
        """None for a file."""
        return None

    def schemas_of(self, tables: Sequence[str]) -> dict[str, str]:
        """The schema in which each of these names is found, where a search path decides that."""
        return {}

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def explain(self, error: Exception) -> DqError:
        """Our error for one of `driver_errors`."""

    @abstractmethod
    def describe(self, query: str) -> list[Column]:
        """The columns of a query, found without reading its rows."""

    def settle(self, query: str, columns: list[Column]) -> list[Column]:
        """The columns with the types that only their values can tell."""
        return columns

    @abstractmethod
    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        """The result of `sql`, a batch at a time, held as `types`."""

    def all_batches(
        self, query: str, select: Callable[[str], str], types: Sequence[str], element: Element
    ) -> Iterator[list[ColumnBatch]]:
        """`batches` of what `select` makes of a whole query that may be large, in any order."""
        return self.batches(select(query), types)

    def own_text(self, query: str) -> str:
        """A user's query as it is sent."""
        return query

    def select(self, column: Column, ref: str) -> str:
        """SQL that reads a column in the form that `batches` holds exactly."""
        return ref

    def stamped(self, stamp: Column, start: datetime, end: datetime | None) -> str:
        """SQL that is true where the column `stamp` lies in the half-open interval."""
        bounds = [(">=", start)] if end is None else [(">=", start), ("<", end)]
        return " AND ".join(f"stamp {sign} {self._bound(stamp, at)}" for sign, at in bounds)

    def instant(self, instant: datetime) -> str:
        return f"TIMESTAMPTZ '{instant.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"

    def _bound(self, stamp: Column, instant: datetime) -> str:
        if stamp.type == "TIMESTAMPTZ":
            return self.instant(instant)
        if stamp.type in ("TIMESTAMP", "DATE"):
            return f"TIMESTAMP '{instant.astimezone(self.source.zone):%Y-%m-%d %H:%M:%S}'"
        if stamp.is_number:
            return str(int(instant.timestamp()))
        raise QueryError(
            f"changed_at names a column of type {stamp.source_type}.",
            "Name a timestamp, a date or a number of epoch seconds, or remove changed_at.",
        )


class DigestingReader(Reader):
    """A database that makes slots and digests itself, so that verifying moves no rows."""

    fence: ClassVar[str] = ""  # ends a subquery whose columns are to be worked out only once

    @abstractmethod
    def slot(self, column: Column, ref: str) -> str:
        """SQL for the slot of a key. Keys that the warehouse takes for equal share one."""

    @abstractmethod
    def digest(self, slot: str, value: Value | None) -> str:
        """SQL for a row's digest. It is NULL where the value is."""

    def repeats_work(self, query: str) -> bool:
        """Whether, short of a `fence`, each use of a query's column would work it out again."""
        return False

    def expect_scan(self, query: str) -> None:
        """Gets ready to add up all the rows of a large query."""

    def as_text(self, number: str) -> str:
        """SQL for a sum that may not fit 64 bits."""
        return f"CAST({number} AS TEXT)"

    def bucket(self, slot: str, shift: int) -> str:
        """SQL for a slot divided by a power of two, rounded down."""
        return f"({slot} >> {shift})"

    def among(self, number: str, values: Sequence[Any]) -> str:
        """SQL that is true where `number` is one of very many integers."""
        return f"{number} IN ({','.join(map(str, values))})"


def in_utc(ref: str) -> str:
    """SQL that spells an instant in UTC, whatever the session's zone."""
    spelled = f"CAST({ref} AT TIME ZONE 'UTC' AS TEXT)"
    return f"({spelled} || CASE WHEN isfinite({ref}) THEN 'Z' ELSE '' END)"


def row_batches(
    cursor: Any, convert: Callable[[Sequence[Any], str], ColumnBatch], types: Sequence[str]
) -> Iterator[list[ColumnBatch]]:
    """Batches from a driver that gives rows, of about the same size however wide those are."""
    size = 256
    while rows := cursor.fetchmany(size):
        columns = zip(*rows, strict=True)
        batch = [convert(values, type_) for values, type_ in zip(columns, types, strict=True)]
        taken = sum(
            c.values.nbytes + (c.unrepresentable.nbytes if c.unrepresentable else 0) for c in batch
        )
        size = max(min(BATCH_BYTES * len(rows) // (taken + 1), BATCH_ROWS, 64 * size), 1)
        yield batch


def not_atomic(name: str, source_type: str) -> QueryError:
    return QueryError(
        f"the column {name!r} has type {source_type}, which is not one atomic value.",
        "Select one field or item of it, or cast it to text.",
    )


def require_file(source: Source) -> Path:
    path = source.address.path
    if not path.is_file():
        raise SourceRefusedError(
            f"the source {source.name} is {path}, and there is no such file.",
            "Check its URL. A relative path starts at the folder of dq.yaml.",
        )
    return path


def refused(source: Source, message: str) -> SourceRefusedError:
    return SourceRefusedError(
        f"the source {source.name} turns us down: {message}", "Check its URL and the user's rights."
    )


def unreachable(source: Source, message: str) -> SourceUnavailableError:
    return SourceUnavailableError(
        f"cannot reach the source {source.name}: {message}",
        "Check its URL, and that the server runs.",
    )
