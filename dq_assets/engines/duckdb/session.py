"""DuckDB connections, and the warehouse's SQL that is DuckDB's own."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import duckdb

from dq_assets.engines.session import Session
from dq_assets.errors import SetupError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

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


def out_of_memory(error: Exception) -> SetupError:
    return SetupError(
        f"DuckDB ran out of memory: {first_line(error)}", "Raise `memory_limit` in dq.yaml."
    )


def is_locked(error: Exception) -> bool:
    signs = ("lock on file", "used by another process", "different configuration")
    return any(sign in str(error) for sign in signs)


def first_line(error: Exception) -> str:
    text = re.sub(r"^[A-Za-z ]+ Error: ", "", str(error)).partition("\n\nLINE")[0]
    return " ".join(text.split("\n")[:2]).strip().rstrip(".!") + "."


def _hashed(column: str, type_: str) -> str:
    """What to hash for a column. DuckDB's hash is made for joins, and has blind spots."""
    if type_ in ("TEXT", "BLOB"):  # it keeps only 8 bits of all eighth bytes
        length = "strlen" if type_ == "TEXT" else "octet_length"
        moved = f"hash(CAST('....' AS {type_}) || {column})"  # quicker than MD5, but a copy
        again = f"WHEN {length}({column}) < 500 THEN {moved} ELSE hash(md5_number({column}))"
        return f"{column}, CASE {again} END"
    if type_ == "UUID":  # it XORs the halves of 128 bits
        return f"{column}, CAST({column} AS UHUGEINT) >> 64"
    if (digits := re.match(r"DECIMAL\((\d+)", type_)) and int(digits[1]) > 18:
        return f"{column}, -{column}"
    return column


@dataclass
class Marks:
    """DuckDB marks all 2,048 rows around a deleted one, and only a checkpoint frees that memory."""

    room: int  # for the marks of this many rows
    rows: Counter[str | None] = field(default_factory=Counter)  # by table, if it is marked whole

    def have_room(self, table: str | None, rows: int) -> bool:
        """A table that is marked whole takes no more when it is written again."""
        others = self.rows.total() - (self.rows[table] if table else 0)
        return others + rows <= self.room


class DuckSession(Session):
    own_types: ClassVar[dict[str, str]] = {
        "TEXT": "VARCHAR",
        "REAL": "FLOAT",
        "TIMESTAMPTZ": "TIMESTAMP WITH TIME ZONE",
    }

    digest_columns = (  # which spares it trying every compression on them
        "slot BIGINT USING COMPRESSION bitpacking, digest BIGINT USING COMPRESSION uncompressed, "
        "n INTEGER USING COMPRESSION rle"
    )

    def __init__(self, connection: duckdb.DuckDBPyConnection, marks: Marks | None = None) -> None:
        self.connection = connection
        self._marks = marks or Marks(room=0)

    def run(self, sql: str, *values: object) -> None:
        self.connection.execute(sql, values or None)

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, values or None).fetchall()

    def batches(self, sql: str, rows: int = 65_536) -> "Iterator[pa.RecordBatch]":
        yield from arrow_stream(self.connection, sql, rows)

    def stage(self, name: str, rows: object) -> None:
        self.connection.register(name, rows)

    def fill(self, table: str, select: str) -> None:
        # Kept in order, they leave row groups half full, which a checkpoint then writes again.
        self.run("SET SESSION preserve_insertion_order = false")
        super().fill(table, select)

    def delete(self, table: str, condition: str, picks: str, rows: int) -> None:
        """Where the marks of a DELETE would take too much, the rows that stay are copied."""
        marks = self._marks
        whole = table if rows <= marks.room else None
        touched = rows if whole else 2048 * self.rows(f"SELECT count(*) FROM {picks}")[0][0]
        if touched <= marks.room and (
            marks.have_room(whole, touched) or self._free_marks(self.connection.cursor())
        ):
            marks.rows[whole] = touched + (0 if whole else marks.rows[None])
            super().delete(table, condition, picks, rows)
        else:
            self._keep_all_but(table, condition)

    def _free_marks(self, aside: duckdb.DuckDBPyConnection) -> bool:
        """False if an open transaction is in the way."""
        try:
            with aside:
                aside.execute("CHECKPOINT")
        except duckdb.TransactionException:
            return False
        self._marks.rows.clear()
        return True

    def _keep_all_but(self, table: str, condition: str) -> None:
        self.run(f"CREATE TABLE _dq_remaining AS FROM {table} LIMIT 0")
        self.fill("_dq_remaining", f"FROM {table} AS old WHERE ({condition}) IS NOT TRUE")
        self.run(f"DROP TABLE {table}; ALTER TABLE _dq_remaining RENAME TO {table}")

    def table_names(self) -> set[str]:
        here = "database_name = current_database() AND schema_name = 'main'"
        found = self.rows(
            f"SELECT table_name FROM duckdb_tables() WHERE {here} "
            f"UNION ALL SELECT view_name FROM duckdb_views() WHERE {here}"
        )
        return {name.lower() for (name,) in found}

    def columns_of(self, table: str) -> list[tuple[str, str]] | None:
        try:
            found = self.connection.sql(f"FROM {table}").description
        except duckdb.CatalogException:
            return None
        return [(name, str(type_)) for name, type_, *_ in found]

    def casts_back(self, table: str, column: str, stored: str, wanted: str) -> bool:
        back = f"TRY_CAST(TRY_CAST({column} AS {wanted}) AS {stored})"
        return not self.rows(
            f"SELECT 1 FROM {table} WHERE {back} IS DISTINCT FROM {column} LIMIT 1"
        )

    def row_hash(self, types: Mapping[str, str]) -> str:
        parts = ", ".join(map(_hashed, types, types.values()))
        return f"CAST(hash(hash({parts})) >> 1 AS BIGINT)"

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
