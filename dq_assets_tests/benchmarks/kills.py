"""`make kills`: syncs are killed, and servers crashed, at seeded random moments of the work."""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dq_assets_tests.support.chaos import Lines, assert_whole, open_shop, trade
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.servers import Postgres

KILLS = int(os.environ.get("DQ_KILLS", "100"))
FIRST_DAY = -900  # long enough ago that the days do not run into the future


def is_caught_up(lab, day, held):
    return all(
        status.state == "failing"
        if status.name == held
        else status.state == "ok" and not status.lag
        for status in lab.project(day).status()
    )


def survive(lab, servers):
    rng, kills, day = random.Random(8), Counter(), FIRST_DAY
    lines = Lines(lab, day)
    open_shop(lab, 8, day)
    while kills.total() < KILLS or lines.held:
        lines.take_turn(day + 1)
        for day in range(day + 1, day + 6):  # noqa: B020
            trade(lab, day)
            lines.trade(day)
        while kills.total() < KILLS:
            with lab.spawn("sync", day=day) as process:
                process.stdout.readline()
                time.sleep(rng.random() * 0.2)
                if process.poll() is not None or is_caught_up(lab, day, lines.held):
                    break
                kills[victim := rng.choice(["sync", "sync", *servers])] += 1
                if victim == "sync":
                    process.kill()
                else:
                    servers[victim].stop()
                    servers[victim].start()
                assert "unexpected" not in process.communicate()[1]
        last = lab.dq("sync", day=day)
        assert is_caught_up(lab, day, lines.held), last.stderr
        assert (last.exit_code != 0) == bool(lines.held), last.stderr
        lines.assert_whole(day)
        assert_whole(lab, FIRST_DAY, day)
    return dict(kills)


for kind in sys.argv[1:] or ("DuckDB", "PostgreSQL"):
    durable = {"fsync": "on"}
    started = {"source": Postgres(**durable).start()}
    try:
        with tempfile.TemporaryDirectory() as folder:
            lab = Lab(Path(folder), PostgresDatabase(started["source"]))
            if kind == "PostgreSQL":
                started["warehouse"] = Postgres(**durable).start()
                lab.use_warehouse(PostgresDatabase(started["warehouse"]))
            print(f"{kind}: whole after {survive(lab, started)}", flush=True)
    finally:
        for server in started.values():
            server.remove()
