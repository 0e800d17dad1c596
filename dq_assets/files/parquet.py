"""Parquet."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dq_assets.errors import UnreadableError
from dq_assets.files.content import damaged, open_bytes
from dq_assets.files.records import BATCH_RECORDS, CHUNK, Batch, Guide
from dq_assets.files.tabular import field_named
from dq_assets.model.feeds import Field


def read(path: Path, guide: Guide) -> Iterator[Batch]:
    # A table must put NULL where a record would leave the field out.
    nullable = {field.name for field in guide.fields if field.required and "null" in field.types}
    line = 1
    for batch in _batches(path):
        fields = [field_named(name, n, guide) for n, name in enumerate(batch.schema.names, 1)]
        names = [field.name for field in fields]
        if len(set(names)) < len(names):
            raise UnreadableError("two columns have the same name.", "Rename one of them.")
        columns = zip(batch.columns, fields, strict=True)
        rows = zip(*(_values(_as_field(*column), guide) for column in columns), strict=True)
        records = [
            {n: v for n, v in zip(names, row, strict=True) if v is not None or n in nullable}
            for row in rows
        ]
        yield Batch(range(line, line + len(records)), records)
        line += len(records)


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


def _as_field(column: pa.Array, field: Field) -> pa.Array:
    """Writers often store text as bytes, and dates as midnights."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_binary(column.type) and field.column_type == "TEXT":
            return column.cast(pa.string())
        is_time = pa.types.is_timestamp(column.type) and field.format == "date"
        if is_time and pc.floor_temporal(column, unit="day") == column:
            return column.cast(pa.date32())
    return column


def _values(column: pa.Array, guide: Guide) -> list[Any]:
    kind = column.type
    if kind == pa.float32():  # 19.99 as it was written
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        values = list(column.to_pylist(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError):  # a date past what Python can hold
        return list(column.cast(pa.string()).to_pylist())
    is_json = pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_decimal(kind)
    return values if is_json else [_as_json(value, guide) for value in values]


def _as_json(value: Any, guide: Guide) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case datetime():
            return value.replace(tzinfo=value.tzinfo or guide.zone).isoformat()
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
