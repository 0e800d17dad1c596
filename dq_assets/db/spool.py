"""Keeps record batches out of memory between reading them and writing them."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pyarrow as pa

from dq_assets.errors import StorageError

_IN_MEMORY = 16 * 2**20


class Spool:
    """Batches that can be read any number of times. Its file has no name, so no crash leaves it."""

    def __init__(self, schema: pa.Schema, folder: Path) -> None:
        self.schema = schema
        self.rows = 0
        self.folder = folder
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._extents.clear()
        try:
            self._file.close()
        except OSError:  # what could not be flushed is not wanted any more
            return

    def add(self, batch: pa.RecordBatch) -> None:
        data = batch.serialize()
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            raise StorageError(f"cannot write in {self.folder}: {error.strerror}.") from error
        self._extents.append((start, data.size))
        self.rows += batch.num_rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, size in self._extents:
            with self._lock:
                self._file.seek(start)
                data = self._file.read(size)
            yield pa.ipc.read_record_batch(pa.py_buffer(data), self.schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__()
