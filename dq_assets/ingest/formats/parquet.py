"""Reads Parquet files as JSON records."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import chain
from pathlib import Path
from typing import IO, Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.cell_parser import is_unambiguous_time
from dq_assets.ingest.formats.content import (
    damaged_error,
    expansion_error,
    expansion_limit,
    open_bytes,
)
from dq_assets.ingest.formats.headers import fields_named
from dq_assets.ingest.formats.records import BATCH_RECORDS, CHUNK, Batch, ReadOptions, Unreadable
from dq_assets.model.feeds import Field

_FEW_ROWS = 256  # that are read at a time where their size is not known beforehand


@dataclass(frozen=True)
class _Unrepresentable:
    """A value that JSON cannot hold. Its record becomes a dead letter."""

    shown: str
    problem: str

    def __str__(self) -> str:
        return self.shown


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    # A table must put NULL where a record would leave the field out.
    nullable = {field.name for field in options.fields if field.required and "null" in field.types}
    first = 1
    for batch in _batches(path):
        fields = fields_named(batch.schema.names, options)
        names = [field.name for field in fields]
        columns = [_values(*pair, options) for pair in zip(batch.columns, fields, strict=True)]
        records = [
            {n: v for n, v in zip(names, row, strict=True) if v is not None or n in nullable}
            for row in zip(*columns, strict=True)
        ]
        has_errors = any(_Unrepresentable in map(type, column) for column in columns)
        lines = range(first, first := first + len(records))
        yield _split_off_errors(lines, records) if has_errors else Batch(lines, records)


def _split_off_errors(lines: range, records: list[dict[str, Any]]) -> Batch:
    readable, unreadable = {}, []
    for line, record in zip(lines, records, strict=True):
        errors = [f"{n}: {v.problem}" for n, v in record.items() if type(v) is _Unrepresentable]
        if errors:
            unreadable.append(Unreadable(line, json_text(record), "; ".join(errors)))
        else:
            readable[line] = record
    return Batch(list(readable), list(readable.values()), unreadable=unreadable)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with open_bytes(path) as content:
            file = pq.ParquetFile(content, buffer_size=CHUNK, pre_buffer=False)
            size = _decoded_size(content, file.metadata, expansion_limit(path))
            rows = 4 * CHUNK * file.metadata.num_rows // (size + 1) + 1
            yield from file.iter_batches(min(rows, BATCH_RECORDS))
    except (pa.ArrowException, OSError) as error:
        raise damaged_error("Parquet", error) from error


def _decoded_size(content: IO[bytes], meta: pq.FileMetaData, limit: int) -> int:
    """Returns about how many bytes the file's values come to. Raises as soon as they pass `limit`.

    The metadata counts a text that many rows share only once, so text columns are measured.
    """
    size, texts, unshared = 0, set[str](), set[str]()
    for group in map(meta.row_group, range(meta.num_row_groups)):
        for number in range(group.num_columns):
            chunk, width = group.column(number), meta.schema.column(number).length
            size += max(chunk.total_uncompressed_size, chunk.num_values * max(width, 1))
            if chunk.physical_type == "BYTE_ARRAY":
                texts.add(chunk.path_in_schema)
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    unshared.add(chunk.path_in_schema)  # Arrow cannot read it as a dictionary
    file = pq.ParquetFile(content, metadata=meta, read_dictionary=[*(texts - unshared)])
    batches = chain(
        file.iter_batches(BATCH_RECORDS, columns=[*(texts - unshared)]) if texts - unshared else (),
        file.iter_batches(_FEW_ROWS, columns=[*unshared]) if unshared else (),
    )
    while size <= limit:
        if (batch := next(batches, None)) is None:
            return size
        size += sum(map(_bytes_of, batch.columns))
    raise expansion_error()


def _bytes_of(values: pa.Array) -> int:
    """Returns the size of an array with its dictionaries decoded, and does not decode them."""
    if isinstance(values, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if isinstance(values, pa.StructArray):
        return sum(map(_bytes_of, values.flatten()))
    return _bytes_of(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)


def _values(column: pa.Array, field: Field, options: ReadOptions) -> list[Any]:
    kind = column.type
    if kind == pa.float32():  # 19.99 as it was written
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        values = list(column.to_pylist(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError):
        values = [_one_value(column, position) for position in range(len(column))]
    is_json = pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_decimal(kind)
    return values if is_json else [_as_field(value, field, options) for value in values]


def _one_value(column: pa.Array, position: int) -> Any:
    try:
        return column[position].as_py(maps_as_pydicts="lossy")
    except UnicodeDecodeError as error:
        return _not_text(error.object)
    except (OverflowError, ValueError):
        shown = " ".join(column.slice(position, 1).to_string().split())
        return _Unrepresentable(shown, "it holds a time outside the years 1 to 9999")


def _not_text(value: bytes) -> _Unrepresentable:
    shown = base64.b64encode(value).decode()
    return _Unrepresentable(shown, "its bytes are not UTF-8 text, and are shown in base64")


def _as_field(value: Any, field: Field, options: ReadOptions) -> Any:
    """Converts a value for its field: writers often store text as bytes, and dates as midnights."""
    match value:
        case bytes() if field.column_type == "TEXT" and field.format not in ("base64", "byte"):
            with suppress(UnicodeDecodeError):
                return value.decode()
            return _not_text(value)
        case float() if not math.isfinite(value) and field.column_type == "TEXT":
            return _Unrepresentable(str(value), f"{value} is not a text")
        case datetime() if field.format == "date" and value.time() == time():
            return value.date().isoformat()
    return _as_json(value, options)


def _as_json(value: Any, options: ReadOptions) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case datetime() if value.tzinfo is None:
            local = value.replace(tzinfo=options.zone)
            return (local if is_unambiguous_time(local) else value).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta() | UUID():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {str(k): _as_json(v, options) for k, v in value.items() if v is not None}
        case list():
            return [_as_json(item, options) for item in value]
    return value
