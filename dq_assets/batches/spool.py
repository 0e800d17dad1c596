"""Keeps record batches out of memory between reading them and writing them."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import pyarrow as pa

from dq_assets.errors import StorageError

_IN_MEMORY = 16 * 2**20


class Spool:
    """Batches that can be read any number of times, also by a database as an Arrow stream.

    Its file has no name, so no crash leaves it behind.
    """

    def __init__(self, schema: pa.Schema, folder: Path) -> None:
        self.schema = schema
        self.rows = 0
        self._folder = folder
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []  # the start and size of each batch
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._extents.clear()
        with suppress(OSError):  # what could not be flushed is no longer needed
            self._file.close()

    def add(self, batch: pa.RecordBatch) -> None:
        data = batch.serialize()
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            raise StorageError(f"cannot write in {self._folder}: {error.strerror}.") from error
        self._extents.append((start, data.size))
        self.rows += batch.num_rows

    @property
    def row_bytes(self) -> int:
        """The average size of a row."""
        return sum(size for _, size in self._extents) // max(self.rows, 1)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, size in self._extents:
            data = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(data)
            yield pa.ipc.read_record_batch(data, self.schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__()
