"""Things that happen to a warehouse: another program opens it, its disk fills, it is restored."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from dq_assets.engines.postgres import server as postgres_server
from dq_assets.errors import StorageError
from dq_assets.warehouse.feeds.landing import FeedTable
from dq_assets_tests.support.databases import PostgresDatabase


@contextmanager
def analyst(lab, read_only=True):
    """Holds the DuckDB warehouse open in another process."""
    code = (
        "import duckdb, sys\n"
        f"held = duckdb.connect('warehouse.duckdb', read_only={read_only})\n"
        "print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=lab.folder, **pipes) as process:
        process.stdout.readline()
        yield process


@contextmanager
def full_disk(name=""):
    """Fails the files whose names have this text, in the midst of their transactions."""
    insert = FeedTable.insert

    def failing(self, relation, tags, key, *values):
        insert(self, relation, tags, key, *values)
        if name in values[1]:
            raise StorageError("the disk is full.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeedTable, "insert", failing)
        yield


def back_up(lab):
    """Returns the function that restores the warehouse to what it is at present."""
    if not lab.warehouse:
        file = lab.folder / "warehouse.duckdb"
        backup = shutil.copy(file, lab.folder / "backup")
        return lambda: shutil.copy(backup, file)
    name = lab.warehouse.name

    def copy(source, target):
        for server in postgres_server._SERVERS.values():
            server.disconnect()
        PostgresDatabase(lab.warehouse.server, "postgres").run(
            f"DROP DATABASE IF EXISTS {target} WITH (FORCE)",
            f"CREATE DATABASE {target} TEMPLATE {source}",
        )

    copy(name, f"{name}_backup")
    return lambda: copy(f"{name}_backup", name)
