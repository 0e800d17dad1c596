"""Times whole processes."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from dq_assets_tests.support.lab import after

BIN = Path(sys.executable).parent
REPEATS = int(os.environ.get("DQ_BENCH_REPEATS", 3))

# Linux counts a parent's memory at the fork towards the child's peak, so a small process forks.
_METER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float  # peak memory
    moved: float  # bytes over loopback


def once(command, codes=(0,), **environment):
    environment = {**os.environ, "DAGSTER_DISABLE_TELEMETRY": "1", **environment}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    before = _loopback()
    metered = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(metered, env=environment, capture_output=True, text=True)
    assert done.returncode in codes, done.stderr[-3000:]
    return Cost(*map(float, done.stdout.split()), _loopback() - before)


def median(command, before=None, check=None, repeats=REPEATS, **options):
    costs = []
    for _ in range(repeats):
        if before:
            before()
        os.sync()
        time.sleep(0.2)
        costs.append(once(command, **options))
        if check:
            check()
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        max(cost.mebibytes for cost in costs),
        statistics.median(cost.moved for cost in costs),
    )


def dq(lab, *arguments, day=None):
    now = [] if day is None else ["--now", after(day).isoformat()]
    return [BIN / "dq", "--project", lab.folder, *now, *arguments]


def forget(lab):
    (lab.folder / "warehouse.duckdb").unlink(missing_ok=True)
    shutil.rmtree(lab.folder / ".dq", ignore_errors=True)


def keep(lab, name):
    """Saves the warehouse, and gives a function that puts it back."""
    saved = shutil.copy(lab.folder / "warehouse.duckdb", lab.folder / name)
    return lambda: shutil.copy(saved, lab.folder / "warehouse.duckdb")


def row(work, cost, against="", target=""):
    print(
        f"| {work} | {cost.seconds:.2f} | {cost.mebibytes:.0f} | {against} | {target} |", flush=True
    )


def _loopback():
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent
