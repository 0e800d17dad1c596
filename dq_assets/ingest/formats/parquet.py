"""Parquet."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.cell_parser import is_on_the_clock_once
from dq_assets.ingest.formats.content import damaged, open_bytes
from dq_assets.ingest.formats.headers import fields_named
from dq_assets.ingest.formats.records import BATCH_RECORDS, CHUNK, Batch, ReadOptions, Unreadable
from dq_assets.model.feeds import Field


@dataclass(frozen=True)
class _Unfit:
    """A value that JSON has no way to say."""

    shown: str
    problem: str

    def __str__(self) -> str:
        return self.shown


def read(path: Path, guide: ReadOptions) -> Iterator[Batch]:
    # A table must put NULL where a record would leave the field out.
    nullable = {field.name for field in guide.fields if field.required and "null" in field.types}
    first = 1
    for batch in _batches(path):
        fields = fields_named(batch.schema.names, guide)
        names = [field.name for field in fields]
        columns = [_values(*pair, guide) for pair in zip(batch.columns, fields, strict=True)]
        records = [
            {n: v for n, v in zip(names, row, strict=True) if v is not None or n in nullable}
            for row in zip(*columns, strict=True)
        ]
        has_unfit = any(_Unfit in map(type, column) for column in columns)
        lines = range(first, first := first + len(records))
        yield _without_unfit(lines, records) if has_unfit else Batch(lines, records)


def _without_unfit(lines: range, records: list[dict[str, Any]]) -> Batch:
    fit, unreadable = {}, []
    for line, record in zip(lines, records, strict=True):
        if errors := [f"{n}: {v.problem}" for n, v in record.items() if type(v) is _Unfit]:
            unreadable.append(Unreadable(line, json_text(record), "; ".join(errors)))
        else:
            fit[line] = record
    return Batch(list(fit), list(fit.values()), unreadable=unreadable)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with open_bytes(path) as content:
            file = pq.ParquetFile(content, buffer_size=CHUNK, pre_buffer=False)
            meta = file.metadata
            size = sum(meta.row_group(n).total_byte_size for n in range(meta.num_row_groups))
            yield from file.iter_batches(
                min(4 * CHUNK * meta.num_rows // (size + 1) + 1, BATCH_RECORDS)
            )
    except (pa.ArrowException, OSError) as error:
        raise damaged("Parquet", error) from error


def _values(column: pa.Array, field: Field, guide: ReadOptions) -> list[Any]:
    kind = column.type
    if kind == pa.float32():  # 19.99 as it was written
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        values = list(column.to_pylist(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError):
        values = [_one_value(column, position) for position in range(len(column))]
    is_json = pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_decimal(kind)
    return values if is_json else [_as_field(value, field, guide) for value in values]


def _one_value(column: pa.Array, position: int) -> Any:
    try:
        return column[position].as_py(maps_as_pydicts="lossy")
    except UnicodeDecodeError as error:
        return _not_text(error.object)
    except (OverflowError, ValueError):
        shown = " ".join(column.slice(position, 1).to_string().split())
        return _Unfit(shown, "it holds a time outside the years 1 to 9999")


def _not_text(value: bytes) -> _Unfit:
    return _Unfit(base64.b64encode(value).decode(), "its bytes, here in base64, are not UTF-8 text")


def _as_field(value: Any, field: Field, guide: ReadOptions) -> Any:
    """Writers often store text as bytes, and dates as midnights."""
    match value:
        case bytes() if field.column_type == "TEXT" and field.format not in ("base64", "byte"):
            with suppress(UnicodeDecodeError):
                return value.decode()
            return _not_text(value)
        case float() if not math.isfinite(value) and field.column_type == "TEXT":
            return _Unfit(str(value), f"{value} is not a text")
        case datetime() if field.format == "date" and value.time() == time():
            return value.date().isoformat()
    return _as_json(value, guide)


def _as_json(value: Any, guide: ReadOptions) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case datetime() if value.tzinfo is None:
            local = value.replace(tzinfo=guide.zone)
            return (local if is_on_the_clock_once(local) else value).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta() | UUID():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {str(k): _as_json(v, guide) for k, v in value.items() if v is not None}
        case list():
            return [_as_json(item, guide) for item in value]
    return value
