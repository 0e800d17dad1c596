"""The tables of an output's dataset: their names, columns and rows.

dlt gives the column types, the statements that create tables, and the loading of files. Its
pipeline is not used, since that keeps rows in its folder, and state of its own in the dataset.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.data_writers.writers import DataWriter
from dlt.common.utils import uniq_id

from dq_assets.errors import SetupError, StorageError
from dq_assets.outputs.dlt.column_types import Types, dlt_column
from dq_assets.outputs.dlt.connection import Connection
from dq_assets.outputs.dlt.proof import DIGEST, Proof, proof_sql

_FILE_BYTES = 64 * 2**20
_ROWS_READ = 10_000


class Destination:
    """Except for the names, its methods must be called from `Connection.run`."""

    def __init__(self, connection: Connection) -> None:
        self._client: Any = connection.client
        self._sql, self._capabilities = self._client.sql_client, self._client.capabilities
        self._dialect, self._dialect_name = connection.dialect, connection.dialect_name
        self._is_sqlalchemy = self._client.config.destination_type == "sqlalchemy"

    def table(self, name: str) -> str:
        return self._in_statement(self._sql.make_qualified_table_name(name))

    def column(self, name: str) -> str:
        return self._in_statement(self._sql.escape_column_name(name))

    def folded(self, name: str) -> str:
        """A name as the destination's catalog has it."""
        return str(self._sql.escape_column_name(name, quote=False))

    def check_names(self, table: str, columns: Sequence[str]) -> None:
        """Raises unless the destination can keep these names whole and apart."""
        remedy = "Rename it in dq.yaml, or leave the table out of the output's `tables`."
        longest = self._capabilities.max_column_identifier_length
        for name in (table, *columns):
            if len(name.encode()) > longest:
                raise SetupError(
                    f"the name {name} is over the destination's limit of {longest} bytes.", remedy
                )
        if DIGEST in map(str.lower, columns):
            raise SetupError(
                f"{table} has a column {DIGEST}, and dq reserves that name in outputs.", remedy
            )

    def execute(self, statement: str, *values: object) -> Sequence[Sequence[Any]]:
        return self._sql.execute_sql(statement, *values) or []

    def transaction(self) -> AbstractContextManager[object]:
        """A destination that has no transactions runs the statements one by one."""
        has_them = self._capabilities.supports_transactions
        return self._sql.begin_transaction() if has_them else nullcontext()

    def prove(self, table: str, types: Types, where: str = "") -> Proof:
        columns = {self.column(name): type_ for name, type_ in types.items()}
        # Without an alias, BigQuery would take a column that is named like its table for the row.
        rows = f"{self.table(table)} AS _dq_proven {where}"
        [sums] = self.execute(proof_sql(self._dialect_name, rows, columns, self.column(DIGEST)))
        return Proof(*(int(number or 0) for number in sums))

    def read(self, query: str) -> Iterator[Sequence[Sequence[Any]]]:
        """A query's rows, some at a time. Two drivers would otherwise fetch them all at once."""
        opened: AbstractContextManager[Any]
        if self._is_sqlalchemy:
            from sqlalchemy import text

            streamed: Any = text(query).execution_options(stream_results=True)
            opened = self._sql.execute_query(streamed)
        elif self._dialect_name == "postgres":
            with self.transaction():
                self.execute(f"DECLARE _dq_rows NO SCROLL CURSOR FOR {query}")
                yield from iter(lambda: self.execute(f"FETCH {_ROWS_READ} FROM _dq_rows"), [])
            return
        else:
            opened = self._sql.execute_query(query)
        with opened as cursor:
            while rows := cursor.fetchmany(_ROWS_READ):
                yield rows

    def has_dataset(self) -> bool:
        return bool(self._client.is_storage_initialized())

    def create_dataset(self) -> None:
        self._sql.create_dataset()

    def columns_of(self, table: str) -> dict[str, str]:
        """A description of each column, by its folded name. It is empty without such a table."""
        [(_, columns)] = self._client.get_storage_tables([table])
        return {name: repr(sorted(column.items())) for name, column in columns.items()}

    def create(self, table: str, types: Types, only: Sequence[str] | None = None) -> None:
        """Creates a table, or adds `only` these of its columns to the one that is there."""
        described = self._describe(table, types)
        if self._is_sqlalchemy:
            self._sql.metadata.clear()  # it would recall an earlier table of this name
            created = self._client._to_table_object(described)
            if only is None:
                self._sql.create_table(created)
            else:
                self._sql.alter_table_add_columns([created.c[name] for name in only])
        elif columns := [c for n, c in described["columns"].items() if only is None or n in only]:
            for statement in self._client._get_table_update_sql(table, columns, only is not None):
                self.execute(statement)

    def drop(self, table: str) -> None:
        self._sql.drop_tables(table)

    def load(self, table: str, types: Types, rows: Iterable[pa.RecordBatch], folder: Path) -> None:
        """Appends rows through files in `folder`, each of which is deleted once it is loaded."""
        described, formats = self._describe(table, types), self._capabilities
        preferred = self._dialect.file_format
        if preferred not in formats.supported_loader_file_formats:
            has_parquet = "parquet" in formats.supported_loader_file_formats
            preferred = "parquet" if has_parquet else formats.preferred_loader_file_format
        if preferred == "csv":  # for a nullable column, dlt has PostgreSQL read "" as NULL
            for column in self._client.schema.tables[table]["columns"].values():
                column["nullable"] = False
        for part in _in_parts(rows, _FILE_BYTES // (8 if self._is_sqlalchemy else 1)):
            path = folder / f"{table}.{uniq_id(5)}.0.{preferred}"
            try:
                self._write(path, described, part.rename_columns(list(types)))
                self._load_file(path, described)
            finally:
                path.unlink(missing_ok=True)

    def _write(self, path: Path, table: Any, rows: pa.Table) -> None:
        file_format: Any = path.suffix[1:]
        spec = DataWriter.writer_spec_from_file_format(file_format, "arrow")
        mode, encoding = ("wb", None) if spec.is_binary_format else ("w", "utf-8")
        try:
            with path.open(mode, encoding=encoding) as file:
                writer = DataWriter.from_file_format(file_format, "arrow", file, self._capabilities)
                writer.write_all(
                    table["columns"], [_for_csv(rows) if file_format == "csv" else rows]
                )
                writer.close()
        except OSError as error:
            raise StorageError(f"cannot write in {path.parent}: {error.strerror}.") from None

    def _load_file(self, path: Path, table: Any) -> None:
        # dlt puts the path into DuckDB's statement as it is.
        named = str(path).replace("'", "''") if self._dialect_name == "duckdb" else str(path)
        load_id = uniq_id()
        job = self._client.create_load_job(table, named, load_id)
        job.set_run_vars(load_id, self._client.schema, table)
        job._job_client = self._client  # `run_managed` would reconnect, and log an error's text
        self._client.prepare_load_job_execution(job)
        job.run()

    def _describe(self, table: str, types: Types) -> Any:
        """Puts a table into the client's schema, past the code that would change its names."""
        columns = {name: dlt_column(name, type_) for name, type_ in types.items()}
        described = {"name": table, "columns": columns, "write_disposition": "append"}
        self._client.schema.tables[table] = described | {"resource": table}
        return self._client.prepare_load_table(table)

    def _in_statement(self, name: str) -> str:
        """SQLAlchemy reads a colon as the start of a parameter, and doubles a % once more."""
        if not self._is_sqlalchemy:
            return name
        is_doubled = self._sql.dialect.identifier_preparer._double_percents
        return (name.replace("%%", "%") if is_doubled else name).replace(":", r"\:")


def _in_parts(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    part, filled = [], 0
    for batch in batches:
        part.append(batch)
        if (filled := filled + batch.nbytes) >= size:
            yield pa.Table.from_batches(part)
            part, filled = [], 0
    if part:
        yield pa.Table.from_batches(part)


def _for_csv(rows: pa.Table) -> pa.Table:
    """Spells bytes as PostgreSQL reads them. Arrow formats a time with no zone much faster."""
    columns = []
    for values in rows.columns:
        if pa.types.is_binary(values.type):
            texts = [
                value if value is None else f"\\x{value.hex()}" for value in values.to_pylist()
            ]
            values = pa.array(texts, pa.string())
        elif pa.types.is_timestamp(values.type) and values.type.tz:
            in_utc = values.cast(pa.timestamp("us")).cast(pa.string())
            values = pc.binary_join_element_wise(in_utc, "Z", "")
        columns.append(values)
    return pa.table(columns, rows.column_names)
