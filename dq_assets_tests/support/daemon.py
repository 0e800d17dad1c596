"""`dq dev` as a user starts it: the real web server and the real daemon."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from importlib.resources import files

import dagster as dg
import psutil

from dq_assets_tests.support.servers import eventually, free_port


class Dev:
    def __init__(self, lab):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = lab.folder / ".dq" / "dagster"
        self.log = lab.folder / "dev.log"
        with self.log.open("a") as log:
            self.process = lab.spawn("dev", "--port", self.port, stdout=log, stderr=log)

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(
            f"{self.url}/graphql", body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)["data"]

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return bool(self.graphql("{ assetNodes { id } }")["assetNodes"])
        return False

    def ended_runs(self):
        return [run for run in self.instance.get_runs() if run.is_finished]

    def materialized(self, name):
        """The partition and outcome of each materialization, oldest first."""
        records = self.instance.fetch_materializations(
            dg.AssetKey(name), 999, ascending=True
        ).records
        events = [record.asset_materialization for record in records]
        return [(event.partition, event.metadata["outcome"].value) for event in events]

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)


@contextmanager
def dq_dev(lab, stopped=()):
    for name in stopped:  # as a user would in the UI, but before the daemon's first tick
        (home := lab.folder / ".dq" / "dagster").mkdir(parents=True, exist_ok=True)
        (home / "dagster.yaml").write_text((files("dq_assets.cli") / "dagster.yaml").read_text())
        subprocess.run(
            [
                sys.executable,
                "-m",
                "dagster",
                "sensor",
                "stop",
                name,
                "-m",
                "dq_assets.definitions",
            ],
            env={**os.environ, "DAGSTER_HOME": str(home), "DQ_PROJECT": str(lab.folder)},
            cwd=home,
            capture_output=True,
            check=True,
        )
    dev = Dev(lab)
    try:
        eventually(dev.is_ready, 120, "the UI's start")
        with dg.DagsterInstance.from_config(str(dev.home)) as dev.instance:
            yield dev
    finally:
        dev.kill()
