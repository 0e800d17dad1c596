"""Keeps record batches out of memory between reading them and writing them."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa

from dq_assets.errors import StorageError

_IN_MEMORY = 16 * 2**20


class _Extent(NamedTuple):
    start: int
    size: int
    schema: pa.Schema  # of the columns that were written
    places: list[int | None]  # of each of the batch's columns among those; None if it is all NULL


class Spool:
    """Batches that can be read any number of times. Its file has no name, so no crash leaves it."""

    def __init__(self, schema: pa.Schema, folder: Path) -> None:
        self.schema = schema
        self.rows = 0
        self.folder = folder
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._extents: list[_Extent] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._extents.clear()
        try:
            self._file.close()
        except OSError:  # what could not be flushed is not wanted any more
            return

    @property
    def size(self) -> int:
        return sum(extent.size for extent in self._extents)

    def add(self, batch: pa.RecordBatch) -> None:
        places, written = _without_waste(batch)
        data = written.serialize()
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            raise StorageError(f"cannot write in {self.folder}: {error.strerror}.") from error
        self._extents.append(_Extent(start, data.size, written.schema, places))
        self.rows += batch.num_rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, size, schema, places in self._extents:
            data = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(data)
            written = pa.ipc.read_record_batch(data, schema)
            columns = [
                pa.nulls(len(written), field.type) if place is None else written.column(place)
                for place, field in zip(places, self.schema, strict=True)
            ]
            yield pa.record_batch(columns, schema=self.schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__()


def _without_waste(batch: pa.RecordBatch) -> tuple[list[int | None], pa.RecordBatch]:
    """Leaves out columns that are all NULL, or repeat the first: a key is often its own slot."""
    first, kept, places = batch.column(0), [0], list[int | None]([0])
    for position, column in enumerate(batch.columns[1:], 1):
        if column.null_count == len(column):
            places.append(None)
        elif pa.types.is_integer(column.type) and column.equals(first):
            places.append(0)
        else:
            places.append(len(kept))
            kept.append(position)
    return places, batch.select(kept)
