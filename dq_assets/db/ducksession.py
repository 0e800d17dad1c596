"""DuckDB connections, and the warehouse's SQL that is DuckDB's own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import duckdb

from dq_assets.db.session import Session
from dq_assets.errors import PermanentError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

_MARK_BYTES = 8
_MOST_TOUCHED = 12_000_000  # rows, whose deletion marks take about 100 MB
_SETTINGS = (
    "SET autoinstall_known_extensions = false; SET enable_progress_bar = false; "
    "SET checkpoint_threshold = '128MB'"  # a checkpoint costs as much as a day's changes
)


def connect(path: Path, read_only: bool, memory_limit: str) -> duckdb.DuckDBPyConnection:
    try:
        connection = duckdb.connect(path, read_only=read_only)
    except duckdb.ConnectionException:
        if not read_only:
            raise
        connection = duckdb.connect(path)  # this process has it open for writing already
    return connection.execute(f"{_SETTINGS}; SET memory_limit = '{memory_limit}'")


def arrow_stream(
    connection: duckdb.DuckDBPyConnection, sql: str, rows: int
) -> "pa.RecordBatchReader":
    return connection.sql(sql).to_arrow_reader(rows)


def out_of_memory(error: Exception) -> PermanentError:
    return PermanentError(
        f"DuckDB ran out of memory: {first_line(error)}", "Raise `memory_limit` in dq.yaml."
    )


def is_locked(error: Exception) -> bool:
    signs = ("lock on file", "used by another process", "different configuration")
    return any(sign in str(error) for sign in signs)


def first_line(error: Exception) -> str:
    text = re.sub(r"^[A-Za-z ]+ Error: ", "", str(error)).partition("\n\nLINE")[0]
    return " ".join(text.split("\n")[:2]).strip().rstrip(".!") + "."


@dataclass
class Marks:
    """DuckDB marks all 2,048 rows around a deleted one, and only a checkpoint frees that memory."""

    room: int  # in bytes, for the tables that are not being written
    held: dict[str, int] = field(default_factory=dict)  # at most, by table


class DuckSession(Session):
    own_types: ClassVar[dict[str, str]] = {
        "TEXT": "VARCHAR",
        "REAL": "FLOAT",
        "TIMESTAMPTZ": "TIMESTAMP WITH TIME ZONE",
    }

    noise = "BIGINT USING COMPRESSION uncompressed"

    def __init__(self, connection: duckdb.DuckDBPyConnection, marks: Marks | None = None) -> None:
        self.connection = connection
        self._marks = marks or Marks(room=0)

    def begin(self, locks: Sequence[str] | None = None) -> None:
        marks, own = self._marks, {self.quote(name) for name in locks or ()}
        if locks and sum(size for t, size in marks.held.items() if t not in own) > marks.room:
            with suppress(duckdb.TransactionException):  # a user's own connection is writing
                self.run("CHECKPOINT")
                marks.held.clear()
        super().begin(locks)

    def run(self, sql: str, *values: object) -> None:
        self.connection.execute(sql, values or None)

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, values or None).fetchall()

    def batches(self, sql: str, rows: int = 65_536) -> "Iterator[pa.RecordBatch]":
        yield from arrow_stream(self.connection, sql, rows)

    def stage(self, name: str, rows: object) -> None:
        self.connection.register(name, rows)

    def delete(self, table: str, condition: str, picks: str, rows: int) -> None:
        """Where the marks of a DELETE would take too much, the rows that stay are copied."""
        picked = f"SELECT count(*) * 2048 FROM {picks}"
        if rows <= _MOST_TOUCHED or self.rows(picked)[0][0] <= _MOST_TOUCHED:
            super().delete(table, condition, picks, rows)
            self._marks.held[table] = _MARK_BYTES * rows
            return
        name = table.removeprefix("_dq.")
        draft = table.replace(name, '"dq_remaining"')
        self.run(
            f"""
            CREATE TABLE {draft} AS SELECT * FROM {table} AS old WHERE ({condition}) IS NOT TRUE;
            DROP TABLE {table};
            ALTER TABLE {draft} RENAME TO {name}
            """
        )

    def table_names(self) -> set[str]:
        here = "database_name = current_database() AND schema_name = 'main'"
        found = self.rows(
            f"SELECT table_name FROM duckdb_tables() WHERE {here} "
            f"UNION ALL SELECT view_name FROM duckdb_views() WHERE {here}"
        )
        return {name.lower() for (name,) in found}

    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        try:
            found = self.connection.execute(f"SELECT * FROM {table} LIMIT 0").description
        except duckdb.CatalogException:
            return None
        return [(name, str(type_)) for name, type_, *_ in found]

    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        back = f"TRY_CAST(TRY_CAST({column} AS {wanted}) AS {stored})"
        return not self.rows(
            f"SELECT 1 FROM {table} WHERE {back} IS DISTINCT FROM {column} LIMIT 1"
        )

    def row_hash(self, columns: Sequence[str]) -> str:
        return f"CAST(hash(hash({', '.join(columns)})) >> 1 AS BIGINT)"

    @contextmanager
    def select(self, sql: str) -> "Iterator[pa.RecordBatchReader]":
        """Runs a user's query. Read-only alone still runs COPY ... TO, even in a WITH."""
        try:
            statements = self.connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise UsageError("only one SELECT can be run here.", "Write a SELECT.")
            self.run("SET TimeZone = 'UTC'; SET enable_external_access = false")
            self.run("BEGIN TRANSACTION READ ONLY")
            yield arrow_stream(self.connection, sql, 8192)
        except BrokenPipeError:
            raise
        except (duckdb.Error, OSError) as error:  # Arrow passes a late error on as an OSError
            raise UsageError(first_line(error), "Mend the query.") from error
