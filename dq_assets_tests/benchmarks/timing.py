"""Times whole processes."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass, replace

import psutil

from dq_assets.engines.duckdb.seal import seal_path
from dq_assets_tests.benchmarks.environments import programs
from dq_assets_tests.support.lab import after

REPEATS = int(os.environ.get("DQ_BENCH_REPEATS", 3))

# Linux counts a parent's memory at the fork towards the child's peak, so a small process forks.
_METER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float  # peak memory
    cpu: float  # processor seconds of the process itself
    other_cpu: float  # processor seconds of the rest of the machine, which is mostly the server
    transferred: float  # bytes over loopback


def once(command, codes=(0,), **environment):
    environment = {**os.environ, "DAGSTER_DISABLE_TELEMETRY": "1", **environment}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    sent, busy = _loopback(), _busy()
    metered = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(metered, env=environment, capture_output=True, text=True)
    assert done.returncode in codes, done.stderr[-3000:]
    seconds, mebibytes, cpu = map(float, done.stdout.split())
    return Cost(seconds, mebibytes, cpu, max(_busy() - busy - cpu, 0), _loopback() - sent)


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
    middle = Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))
    return replace(middle, mebibytes=max(cost.mebibytes for cost in costs))


def dq(lab, *arguments, day=None):
    now = [] if day is None else ["--now", after(day).isoformat()]
    return [programs("dq-assets") / "dq", "--project", lab.folder, *now, *arguments]


def delete_warehouse(lab):
    (lab.folder / "warehouse.duckdb").unlink(missing_ok=True)
    shutil.rmtree(lab.folder / ".dq", ignore_errors=True)


def save_warehouse(lab, name):
    """Saves the warehouse with its seal, and returns a function that restores both."""
    file = lab.folder / "warehouse.duckdb"
    saved, seal = shutil.copy(file, lab.folder / name), seal_path(file)
    sealed = seal.read_bytes() if seal.exists() else b""

    def restore():
        shutil.copy(saved, file)
        seal.write_bytes(sealed)

    return restore


def row(work, cost, against="", target=""):
    spent = f"{cost.seconds:.2f} | {cost.cpu:.1f} + {cost.other_cpu:.1f} | {cost.mebibytes:.0f}"
    print(f"| {work} | {spent} | {against} | {target} |", flush=True)


def note(work, result, target=""):
    print(f"| {work} | | | | {result} | {target} |", flush=True)


def _busy():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + getattr(times, "softirq", 0)


def _loopback():
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent
