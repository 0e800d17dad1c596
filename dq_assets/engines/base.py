"""The base classes of a source: it provides one read-only snapshot, and SQL in its dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dq_assets.batches.columns import ColumnBatch
from dq_assets.engines.catalog import CatalogQueries
from dq_assets.engines.evidence import Evidence
from dq_assets.errors import DqError, QueryError, SourceRefusedError, SourceUnavailableError
from dq_assets.model.elements import Column, Source
from dq_assets.model.identity import ServerIds
from dq_assets.model.ledger import Horizon

BATCH_ROWS = 65_536
BATCH_BYTES = 8 * 2**20

Locations = NDArray[np.void]  # where some rows are stored, in one snapshot


class ValueColumn(NamedTuple):
    """A column that goes into a digest."""

    column: Column
    ref: str  # SQL that refers to the column
    selected: str  # `Reader.select` of that reference


class Inspection(NamedTuple):
    """What a source tells of an element's query without reading its rows."""

    columns: list[Column]
    schemas: Mapping[str, str]  # of its tables, where a search path decides that
    repeats_work: bool  # whether each use of a column would compute it again, without a barrier


class RowVersions(ABC):
    """Versions of a table's rows. Every write gives a row a new one, whatever it changes."""

    horizon: Horizon  # of this snapshot
    covered: Collection[str]  # the columns whose values cannot change without a write
    selected: ClassVar[Sequence[str]]  # the system columns to add to the table's query
    location_type: ClassVar[str]  # how a row's location is packed, as a NumPy type

    @abstractmethod
    def version(self) -> str:
        """SQL for a row's version as a BIGINT, from the `selected` columns."""

    @property
    @abstractmethod
    def can_recur(self) -> bool:
        """Whether a write can have given a row the same version that it had long ago."""

    @abstractmethod
    def continues(self, earlier: Horizon) -> bool:
        """Whether a row that has the same version as at `earlier` has the same values."""

    @abstractmethod
    def written_since(self, earlier: Horizon, condition: str, limit: int) -> str:
        """SQL for an aggregate: the locations of up to `limit` rows, packed into one BLOB.

        Of the rows that meet `condition`, those are all that `earlier` did not see, and few others.
        """

    @abstractmethod
    def is_at(self, locations: Locations, earlier: Horizon) -> str:
        """SQL that is true for those of the rows of `written_since`, and that needs no scan."""


class Reader(ABC):
    """A connection to a source. Only `interrupt` is called from a second thread."""

    digest_version: str  # names how key hashes and digests are computed; a new one causes a re-sync
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    catalog: ClassVar[CatalogQueries | None] = None  # which `dq init --from` needs

    def __init__(self, source: Source) -> None:
        self.source = source
        self.connection: Any = None  # the driver's, once `begin` has connected
        self.clock: datetime | None = None  # a server's own time, from just before the snapshot
        self.server_ids: ServerIds | None = None  # None for a file
        self.evidence = Evidence()  # that a replica is current. A run's readers share theirs

    @abstractmethod
    def begin(self, closed_at: datetime | None) -> None:
        """Connects, and takes a snapshot that has all that was committed by `closed_at`."""

    @abstractmethod
    def describe(self, query: str) -> list[Column]:
        """Returns the columns of a query, without reading its rows."""

    @abstractmethod
    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        """Streams the result of `sql`, with its columns converted to `types`."""

    @abstractmethod
    def explain(self, error: Exception) -> DqError:
        """Translates one of `driver_errors` into our own error."""

    def end(self) -> bool:
        """Ends the snapshot, and returns whether `begin` may reuse the connection.

        Raises if the reads turn out not to have seen one consistent state.
        """
        return False

    def interrupt(self) -> None:  # noqa: B027
        """Cancels the running statement, from another thread."""

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()

    def inspect(self, query: str, tables: Sequence[str]) -> Inspection:
        """Describes the query that a snapshot is for, before any other is described.

        `tables` are those that it names without a schema.
        """
        return Inspection(self.describe(query), {}, repeats_work=False)

    def table_types(self, query: str, columns: list[Column]) -> list[Column]:
        """Gives the described columns of a `tables:` entry the types that only those get.

        It reads no rows.
        """
        return columns

    def infer_types(
        self, query: str, columns: list[Column], is_table: bool, known: Sequence[Column] = ()
    ) -> list[Column]:
        """Fills in the types that `describe` cannot tell without reading values.

        `is_table` says that the query is that of a `tables:` entry. `known` has the columns as they
        were last stored.
        """
        return columns

    def prepare_query(self, query: str) -> str:
        """Returns the text to send for a user's query."""
        return query

    def select(self, column: Column, ref: str) -> str:
        """SQL that selects a column in a form that `batches` converts without loss."""
        return ref

    def transfer(self, column: Column, ref: str) -> str:
        """Like `select`, for a value that is only read. One that is hashed must keep its form."""
        return self.select(column, ref)

    def changed_between(self, column: Column, start: datetime, end: datetime | None) -> str:
        """SQL that is true where `start <= change_timestamp < end`. `column` has its type."""
        condition = f"change_timestamp >= {self._time_literal(column, start)}"
        if end is None:
            return condition
        return f"{condition} AND change_timestamp < {self._time_literal(column, end)}"

    def timestamptz_literal(self, instant: datetime) -> str:
        return f"TIMESTAMPTZ '{instant.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"

    def _time_literal(self, column: Column, instant: datetime) -> str:
        if column.type == "TIMESTAMPTZ":
            return self.timestamptz_literal(instant)
        if column.type in ("TIMESTAMP", "DATE"):
            return f"TIMESTAMP '{instant.astimezone(self.source.zone):%Y-%m-%d %H:%M:%S}'"
        if column.is_number:
            return str(int(instant.timestamp()))
        raise QueryError(
            f"changed_at names a column of type {column.source_type}.",
            "Name a timestamp, a date or a number of epoch seconds, or remove changed_at.",
        )


class DigestingReader(Reader):
    """A source that computes key hashes and digests in SQL, so that verifying moves no rows."""

    optimization_barrier: ClassVar[str] = ""  # a clause that keeps a subquery from being inlined

    @abstractmethod
    def key_hash(self, column: Column, ref: str) -> str:
        """SQL for a key's BIGINT hash. Keys that are equal in the warehouse must hash alike."""

    @abstractmethod
    def digest(self, key_hash: str, value: ValueColumn | None) -> str:
        """SQL for a row's digest, which is NULL where the value is NULL."""

    @abstractmethod
    def row_digest(self, key_hash: str, values: Sequence[ValueColumn]) -> str:
        """SQL for the digest of a table's row. It is never NULL, though any value may be."""

    def row_versions(
        self, relation: str, columns: Sequence[str], key: Sequence[str], has_where: bool
    ) -> RowVersions | None:
        """The versions of a table's rows, if it has any that we may read."""
        return None

    def expect_scan(self) -> None:
        """Tunes the session for reading all rows of the inspected query."""

    def as_text(self, number: str) -> str:
        """SQL that selects a sum that may not fit 64 bits."""
        return f"CAST({number} AS TEXT)"

    def bucket(self, key_hash: str, shift: int) -> str:
        """SQL for a key hash divided by `2 ** shift`, rounded down."""
        return f"({key_hash} >> {shift})"

    def is_in(self, number: str, values: Sequence[int]) -> str:
        """SQL that is true where `number` is one of very many integers."""
        return f"{number} IN ({','.join(map(str, values))})"


def in_utc(ref: str) -> str:
    """SQL that formats an instant in UTC, whatever the session's zone."""
    text = f"CAST({ref} AT TIME ZONE 'UTC' AS TEXT)"
    return f"({text} || CASE WHEN isfinite({ref}) THEN 'Z' ELSE '' END)"


def row_batches(
    cursor: Any, convert: Callable[[Sequence[Any], str], ColumnBatch], types: Sequence[str]
) -> Iterator[list[ColumnBatch]]:
    """Fetches from a DB-API cursor in batches of about `BATCH_BYTES`, however wide the rows."""
    size = 256
    while rows := cursor.fetchmany(size):
        columns = zip(*rows, strict=True)
        batch = [convert(values, type_) for values, type_ in zip(columns, types, strict=True)]
        nbytes = sum(
            c.values.nbytes + (c.unrepresentable.nbytes if c.unrepresentable else 0) for c in batch
        )
        size = max(min(BATCH_BYTES * len(rows) // (nbytes + 1), BATCH_ROWS, 64 * size), 1)
        yield batch


def require_file(source: Source) -> Path:
    path = source.address.path
    if not path.is_file():
        raise SourceRefusedError(
            f"the source {source.name} is {path}, and there is no such file.",
            "Check the source's URL. A relative path starts at the folder of dq.yaml.",
        )
    return path


def refused(source: Source, message: str) -> SourceRefusedError:
    return SourceRefusedError(
        f"the source {source.name} rejects the login: {message}",
        "Check the source's URL and the user's rights.",
    )


def unreachable(source: Source, message: str) -> SourceUnavailableError:
    return SourceUnavailableError(
        f"cannot reach the source {source.name}: {message}",
        "Check the source's URL, and that the server runs.",
    )
