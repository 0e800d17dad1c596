"""The deployment page's parts, all started on loopback."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from dq_assets_tests.support.chaos import assert_whole, open_shop, trade
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import Lab, label
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.servers import Postgres, eventually, free_port, program

pytestmark = pytest.mark.server

DOCS = Path(__file__).parents[2] / "docs"


def documented(start):
    return re.search(rf"^{start}.*", (DOCS / "deployment.md").read_text(), re.MULTILINE)[0].split()


def kill(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


@pytest.fixture
def stack():
    with ExitStack() as cleanups:
        yield cleanups


def test_two_workers_catch_up_forty_elements_through_a_kill_and_two_restarts(
    tmp_path, postgres, stack
):
    source, warehouse = Postgres(), Postgres()
    for server in (source, warehouse):
        stack.callback(server.start().remove)
    lab = Lab(tmp_path, PostgresDatabase(source))
    lab.use_warehouse(PostgresDatabase(warehouse))
    open_shop(lab, 40, Y - 3)
    for day in (Y - 2, Y - 1, Y):
        trade(lab, day)

    (home := tmp_path / "home").mkdir()
    shutil.copy(DOCS / "celery" / "dagster.yaml", home)
    port, storage = free_port(), PostgresDatabase(postgres)
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DAGSTER_HOME": str(home),
        "DQ_PROJECT": str(tmp_path),
        "DAGSTER_POSTGRES_URL": storage.url.replace("://", "+psycopg2://"),
        "CELERY_BROKER_URL": f"redis://127.0.0.1:{port}/0",
        "CELERY_RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
    }

    def start(name, *command):
        log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
        process = subprocess.Popen(command, env=environment, cwd=home, stdout=log, stderr=log)
        stack.callback(kill, process)
        return process

    start(
        "redis", program("redis-server", "redis-server"), "--port", str(port), "--bind", "127.0.0.1"
    )
    assert start("migrate", *documented("dagster instance migrate")).wait() == 0

    def worker(name):
        return start(name, *documented("celery "), "-n", name, "--concurrency", "1")

    def await_runs(status, number):
        counted = f"SELECT count(*) FROM runs WHERE status = '{status}'"
        eventually(lambda: storage.rows(counted) == [(number,)], 120, f"{number} runs {status}")

    def commits():
        return lab.sql("SELECT count(*) FROM _dq.history")[0][0]

    # The first worker is kept busy, so it must leave the other run to one that comes later.
    with lab.db.connect() as holder:
        holder.execute("BEGIN; LOCK TABLE items")
        first = worker("one")
        start("daemon", *documented("dagster-daemon "))
        await_runs("STARTED", 1)
        await_runs("STARTING", 1)
        worker("two")
        eventually(
            lambda: len(lab.project().journal.heartbeats.all()) == 2, 120, "two working runs"
        )

    eventually(lambda: commits() > 50, 120, "the first commits")
    kill(first)
    worker("three")
    for server in (warehouse, source):
        server.stop()
        server.start()
    assert commits() < 160

    done = f"SELECT count(*) FROM _dq.ledger WHERE last_period = '{label(Y)}'"
    eventually(lambda: lab.sql(done) == [(40,)], 240, "the catch-up")
    assert_whole(lab, Y - 3, Y)
    ended = {status for (status,) in storage.rows("SELECT status FROM runs")}
    assert "FAILURE" in ended
