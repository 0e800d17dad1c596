"""Reads a DuckDB file without starting a DuckDB for it, which costs far more than a small query."""

import os
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb


@contextmanager
def reading(path):
    """A read-only connection to the file. The file is closed again when the block ends."""
    if _may_be_open(path):  # closing a second descriptor would drop the lock of the first
        with duckdb.connect(path, read_only=True) as connection:
            yield connection
        return
    with _shared_instance().cursor() as connection:
        literal, name = str(path).replace("'", "''"), path.stem
        connection.execute(f"ATTACH '{literal}' AS {name} (READ_ONLY); USE {name}")
        try:
            yield connection
        finally:
            connection.execute(f"USE memory; DETACH {name}")


@cache
def _shared_instance():
    return duckdb.connect()


def _may_be_open(path):
    """Whether this process has the file open. Only Linux can say that it has not."""
    if not ((descriptors := Path("/proc/self/fd")).is_dir() and path.exists()):
        return True
    wanted = path.stat()
    for descriptor in descriptors.iterdir():
        with suppress(OSError):  # it is closed by now
            if os.path.samestat(descriptor.stat(), wanted):
                return True
    return False
