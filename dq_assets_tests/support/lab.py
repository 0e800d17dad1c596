"""A project in a temporary folder. Day 0 is Sunday 2026-04-26, and runs happen at 00:15."""

import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
from click.testing import CliRunner

from dq_assets import Failed, Project
from dq_assets.cli import main
from dq_assets_tests.support.servers import unavailable
from dq_assets_tests.support.warehouse_files import reading

DAY_0 = datetime(2026, 4, 26, tzinfo=UTC)
SKU_QUERY = "SELECT id, sku FROM items WHERE sku IS NOT NULL AND sku <> ''"
ORDER = {
    "type": "object",
    "required": ["num", "price"],
    "properties": {"num": {"type": "integer"}, "price": {"type": "number", "minimum": 0}},
}
THINGS = "SELECT 1 AS id UNION SELECT 2 UNION SELECT 3"


def shared_data(name):
    default = Path(__file__).parents[3] / "shared" / "data"
    path = Path(os.environ.get("DQ_TEST_DATA", default)) / name
    return path if path.exists() else unavailable(f"{path} is absent; set DQ_TEST_DATA")


def stamp(day, clock="12:00:00"):
    return f"'{DAY_0 + timedelta(days=day):%Y-%m-%d} {clock}'"


def label(day):
    return f"{DAY_0 + timedelta(days=day):%Y-%m-%d}"


def after(day):
    """The time of the run that follows `day`."""
    return DAY_0 + timedelta(days=day + 1, minutes=15)


def ordered(rows):
    return sorted(map(tuple, rows), key=repr)


class Lab:
    def __init__(self, folder, db):
        self.folder, self.db, self.warehouse = folder, db, None
        self.config = {"sources": {"shop": db.url}}
        self.timestamp = "DATETIME(6)" if db.engine == "mysql" else "TIMESTAMP"
        self.save()

    def save(self, **settings):
        self.config.update(settings)
        (self.folder / "dq.yaml").write_text(json.dumps(self.config, indent=1))  # JSON is YAML

    def use_warehouse(self, database):
        self.warehouse = database
        self.save(warehouse=database.url)

    def declare(self, section, name, **spec):
        self.config.setdefault(section, {})[name] = spec
        self.save()

    def attribute(self, query, name="value", **spec):
        self.config.setdefault("anchors", {}).setdefault("things", {"query": THINGS})
        self.declare("attributes", name, anchor="things", query=query, **spec)

    def link(self, query, cardinality, name="link", **spec):
        self.config.setdefault("anchors", {}).setdefault("things", {"query": THINGS})
        between = ["things", "things"]
        self.declare("links", name, between=between, cardinality=cardinality, query=query, **spec)

    def declare_table(self, name, key="id", **spec):
        self.declare("tables", name, key=key, **spec)

    def items(self, count=3, **spec):
        """The table `items` with SKUs S1, S2 and so on, and the attribute `sku` over it."""
        self.db.run(f"CREATE TABLE items (id BIGINT, sku VARCHAR(40), at_ {self.timestamp})")
        rows = ", ".join(f"({n}, 'S{n}', {stamp(0)})" for n in range(1, count + 1))
        if count:
            self.db.run(f"INSERT INTO items VALUES {rows}")
        self.attribute(SKU_QUERY, "sku", **{"changed_at": "at_", **spec})

    def feed(self, schema=ORDER, name="orders", **spec):
        self.declare("feeds", name, path=f"inbox/{name}/*", schema=schema, **spec)

    def drop(self, name, content, folder="orders"):
        """Puts a file in an inbox, complete since a minute ago and after those before it."""
        path = self.folder / "inbox" / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(f"{json.dumps(record)}\n" for record in content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (time.time() - 60,) * 2)
        return path

    def ingest(self, day=0):
        found = self.project(day).ingest()
        assert not (failed := [str(one) for one in found if one.outcome == "failed"]), failed
        return found

    def records(self, name="orders"):
        columns = ", ".join(f'"{c}"' for c in self.columns(name) if not c.startswith("_dq_"))
        return ordered(self.sql(f"SELECT {columns} FROM {name}"))

    def project(self, day=None):
        return Project(self.folder, now=day if day is None or day == str(day) else after(day))

    def attempt(self, name, day, **options):
        return list(self.project(day).iter_sync(name, **options))

    def sync(self, name, day, **options):
        outcomes = self.attempt(name, day, **options)
        for outcome in outcomes:
            if isinstance(outcome, Failed):
                raise outcome.error
        return outcomes

    def fail(self, name, day, **options):
        failed = self.attempt(name, day, **options)[-1]
        assert isinstance(failed, Failed), failed
        return failed.failure

    def status(self, name, day):
        [status] = self.project(day).status(name)
        return status

    def sql(self, query, write=False):
        if self.warehouse:
            return self.warehouse.run(query) if write else self.warehouse.rows(query)
        path = self.folder / "warehouse.duckdb"
        with duckdb.connect(path) if write else reading(path) as connection:
            return connection.execute("SET TimeZone = 'UTC'").execute(query).fetchall()

    def held_open(self):
        """While the file is open, more connections to it cost next to nothing."""
        path = self.folder / "warehouse.duckdb"
        return nullcontext() if self.warehouse else duckdb.connect(path, read_only=True)

    def columns(self, name):
        """No columns means no table."""
        wanted = f"table_name = '{name}' AND table_schema IN ('main', 'public')"
        query = f"SELECT column_name FROM information_schema.columns WHERE {wanted}"
        return [column for (column,) in self.sql(f"{query} ORDER BY ordinal_position")]

    def table(self, name):
        return ordered(self.sql(f'SELECT * FROM "{name}"'))

    def letters(self, status="open", name="%"):
        wanted = f"status = '{status}' AND name LIKE '{name}'"
        found = self.sql(f"SELECT raw FROM dead_letters WHERE {wanted} ORDER BY raw")
        return [tuple(json.loads(raw).values()) for (raw,) in found]

    def dq(self, *arguments, day=None, **options):
        return CliRunner().invoke(main, self._arguments(arguments, day), **options)

    def spawn(self, *arguments, day=None, **options):
        command = [sys.executable, "-m", "dq_assets", *self._arguments(arguments, day)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, **{**pipes, **options})

    def _arguments(self, arguments, day):
        now = [] if day is None else ["--now", after(day).isoformat()]
        return ["--project", str(self.folder), *now, *map(str, arguments)]
