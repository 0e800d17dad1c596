"""Moves rows between PostgreSQL and Arrow, as CSV through COPY."""

import io
import selectors
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import psycopg
import pyarrow as pa
from psycopg import pq
from pyarrow import csv

from dq_assets.batches.columns import ColumnBatch, arrow_type, convert
from dq_assets.engines.base import BATCH_BYTES
from dq_assets.engines.postgres.connection import Connection

_PARSED_BY_ARROW = ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE")
PARSED_ON_READING = (*_PARSED_BY_ARROW, "BLOB")  # the types in which every value fits
_DIALECT = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
_MAX_BATCH_ROWS = 262_144  # in a batch, however narrow they are
_STAGED_TYPES = {
    pa.bool_(): "boolean",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.uint64(): "numeric",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.time64("us"): "time",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
}


def copy_out(connection: Connection, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
    """Streams the rows of a query, with its columns converted to `types`."""
    encoding, codec = _encoding(connection)
    columns = {
        f"c{position}": arrow_type(type_) if type_ in _PARSED_BY_ARROW else pa.binary()
        for position, type_ in enumerate(types)
    }
    conversion = csv.ConvertOptions(
        column_types=columns,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        true_values=["t"],
        false_values=["f"],
    )
    statement = f"COPY (\n{sql}\n) TO STDOUT (FORMAT csv, ENCODING '{encoding}')"
    # A header goes first, or Arrow would drop a byte order mark that begins the first value.
    header = f"{','.join(columns)}\n".encode()

    def parse(chunk: bytearray) -> list[list[ColumnBatch]]:
        as_one_block = csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1)
        table = csv.read_csv(pa.py_buffer(chunk), as_one_block, _DIALECT, conversion)
        return [
            [
                convert(_from_hex(array) if type_ == "BLOB" else array, type_, codec)
                for array, type_ in zip(batch.columns, types, strict=True)
            ]
            for batch in table.to_batches(_MAX_BATCH_ROWS)
        ]

    # The server stalls whenever we stop receiving, so a chunk is parsed while the next one arrives.
    with (
        connection.cursor() as cursor,
        cursor.copy(statement.encode()),
        ThreadPoolExecutor(1) as parser,
    ):
        parsed = (parser.submit(parse, chunk) for chunk in _chunks(connection, header))
        for current, _ in pairwise(chain(parsed, [None])):
            assert current
            yield from current.result()


def copy_in(connection: Connection, name: str, rows: pa.RecordBatchReader) -> int:
    """Creates the temporary table `name` from Arrow rows, and returns their number."""
    columns = ", ".join(f'"{field.name}" {_staged_type(field.type)}' for field in rows.schema)
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE {name} ({columns})".encode())
        with cursor.copy(f"COPY {name} FROM STDIN (FORMAT csv)".encode()) as copy:
            for batch in rows:
                text, arrays = io.BytesIO(), list(map(_as_literals, batch.columns))
                no_header = csv.WriteOptions(include_header=False)
                csv.write_csv(pa.record_batch(arrays, batch.schema.names), text, no_header)
                copy.write(text.getbuffer())
        return cursor.rowcount


def _encoding(connection: Connection) -> tuple[str, str]:
    """The encoding to ask for, and Python's name for it.

    Some encodings can store invalid bytes. Converting them on the server would fail the query.
    """
    stored = connection.info.parameter_status("server_encoding") or ""
    if stored.startswith("WIN"):
        return stored, stored.replace("WIN", "cp")
    return "SQL_ASCII" if stored == "SQL_ASCII" else "UTF8", "utf-8"


def _chunks(connection: Connection, header: bytes) -> Iterator[bytearray]:
    """Yields whole lines of a running COPY. Reading from libpq is twice as fast as `Copy.read`."""
    libpq, chunk = connection.pgconn, bytearray(header)
    with selectors.DefaultSelector() as selector:
        selector.register(libpq.socket, selectors.EVENT_READ)

        def receive() -> None:
            selector.select(0.1)
            libpq.consume_input()

        while True:
            size, line = libpq.get_copy_data(1)
            if size > 0:
                chunk += line
                if len(chunk) >= BATCH_BYTES:
                    yield chunk
                    chunk = bytearray(header)
            elif size == 0:
                receive()
            else:
                break
        while libpq.is_busy():
            receive()
    for result in list(iter(libpq.get_result, None)):
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
    yield chunk


def _from_hex(texts: pa.Array) -> pa.Array:
    values = [text and bytes.fromhex(text[2:].decode()) for text in texts.to_pylist()]
    return pa.array(values, pa.binary())


def _staged_type(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return "numeric"
    return "text[]" if pa.types.is_list(type_) else _STAGED_TYPES.get(type_, "text")


def _as_literals(array: pa.Array) -> pa.Array:
    """Formats bytes and lists of text for PostgreSQL. Arrow's CSV writer knows the rest."""
    if pa.types.is_binary(array.type):
        return pa.array([v if v is None else rf"\x{v.hex()}" for v in array.to_pylist()], "string")
    if pa.types.is_list(array.type):
        return pa.array(
            [v if v is None else _array_literal(v) for v in array.to_pylist()], "string"
        )
    return array


def _array_literal(texts: Sequence[str]) -> str:
    escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
    return "{" + ",".join(f'"{text}"' for text in escaped) + "}"
