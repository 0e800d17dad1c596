"""Runs a declared check in a process of its own, which can be ended whatever the check does.

That process reads its job from standard input, and answers on standard output, both pickled.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import IO

from dq_assets.batches.spool import Spool
from dq_assets.checks.violations import find_violations
from dq_assets.config import Config
from dq_assets.engines.registry import open_warehouse
from dq_assets.errors import CheckError, DqError, SetupError, TransientError
from dq_assets.model.checks import DeclaredCheck, Violations
from dq_assets.model.elements import Address
from dq_assets.model.feeds import Feed
from dq_assets.model.periods import format_duration
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.stand_ins import Reader, StandIns

_POLL = 0.05  # seconds
_PACKAGE_ROOT = str(Path(__file__).parents[2])
_START = "import sys; sys.path.append(sys.argv[1]); from {} import serve; serve()"


@dataclass(frozen=True)
class _Job:
    check: DeclaredCheck
    key_width: int  # the number of leading columns that identify a row of an element or view
    key: tuple[str, ...]  # or else the columns that do so
    warehouse: Address
    lock_timeout: float
    memory_limit: str
    scratch: Path
    stand_ins: StandIns


def run_isolated(
    context: ProjectContext, check: DeclaredCheck, stand_ins: StandIns | None = None
) -> Violations:
    """Raises a `DqError` if the check is broken or takes too long.

    A check that keeps a writer waiting for half of `lock_timeout` is ended, and started again.
    """
    config, warehouse = context.config, context.warehouse
    with warehouse.read() as session:  # which refuses the warehouse of another environment
        if session is None:
            raise SetupError("the warehouse holds nothing yet.", "Run `dq sync` first.")
    key_width, key = _key_of(config, check.asset)
    limits = (warehouse.lock_timeout, config.memory_limit, context.journal.folder)
    job = _Job(check, key_width, key, config.warehouse, *limits, stand_ins or StandIns())
    left = check.timeout.total_seconds()
    while left > 0:
        with _Process(job) as process:
            awaited = 0.0
            while left > 0 and awaited < warehouse.lock_timeout / 2:
                started = time.monotonic()
                if (violations := process.answer(_POLL)) is not None:
                    return violations
                if warehouse.database.is_awaited():
                    awaited += time.monotonic() - started
                else:
                    awaited, left = 0, left - (time.monotonic() - started)
    raise SetupError(
        f"the check did not finish within {format_duration(check.timeout)}.",
        f"Make it quicker, or give it a longer `timeout` ({check.declared_at}).",
    )


def _key_of(config: Config, asset: str) -> tuple[int, tuple[str, ...]]:
    if intake := config.intakes.get(asset):
        return 0, (*(intake.key_columns if isinstance(intake, Feed) else ["id"]), "_dq_origin")
    view = config.view_named(asset)
    return (view.anchor if view else config.elements[asset]).key_width, ()


class _Process:
    def __init__(self, job: _Job) -> None:
        command = [sys.executable, "-P", "-c", _START.format(__name__), _PACKAGE_ROOT]
        # What the user's script prints may quote data, so it is shown nowhere.
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere)
        self._pool = ThreadPool(1)
        self._answer = self._pool.apply_async(self._exchange, [job])

    def __enter__(self) -> "_Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._answer.wait(5)
        self._pool.terminate()
        with suppress(OSError):
            self._process.__exit__(None, None, None)

    def answer(self, wait: float) -> Violations | None:
        """Returns None while the check is running."""
        self._answer.wait(wait)
        return self._answer.get() if self._answer.ready() else None

    def _exchange(self, job: _Job) -> Violations:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        try:
            _send(job, stdin)
            answer = pickle.load(stdout)
        except (OSError, EOFError):
            raise SetupError(
                f"the check's process ended with the code {self._process.wait()}.",
                "Make sure that the check does not exit the process, and that the columns it "
                "reads fit in memory.",
            ) from None
        if isinstance(answer, Violations):
            return answer
        kind, cause, remedy = answer
        raise kind(cause, remedy)


def _send(job: _Job, pipe: IO[bytes]) -> None:
    """Writes the job, and then its stand-ins' rows a batch at a time."""
    pickle.dump(replace(job, stand_ins=replace(job.stand_ins, rows={})), pipe)
    for name, rows in job.stand_ins.rows.items():
        for batch in rows:
            pickle.dump((name, batch), pipe)
    pickle.dump(None, pipe)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> _Job:
    job: _Job = pickle.load(pipe)
    rows: dict[str, Spool] = {}
    for name, batch in iter(lambda: pickle.load(pipe), None):
        if name not in rows:
            rows[name] = Spool(batch.schema, job.scratch)
        rows[name].add(batch)
    return replace(job, stand_ins=replace(job.stand_ins, rows=rows))


def serve() -> None:
    """The work of the check's process. It ends with its parent, which holds its input open."""
    jobs, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    job = _receive(jobs)
    threading.Thread(target=_exit_at_end_of, args=[jobs], daemon=True).start()
    database = open_warehouse(job.warehouse, job.lock_timeout, job.memory_limit)
    limits = (job.lock_timeout / 3, job.check.timeout.total_seconds())
    reader = Reader(database, job.warehouse.dialect, *limits, job.stand_ins)
    answer: object
    try:
        answer = find_violations(job.check, reader, job.key_width, job.key)
    except DqError as error:
        kind = next((k for k in (TransientError, SetupError) if isinstance(error, k)), CheckError)
        answer = (kind, error.cause, error.remedy)
    except Exception as error:  # noqa: BLE001 - the user's script may raise anything
        remedy = f"Fix {job.check.script.name if job.check.script else 'its query'}."
        answer = (CheckError, f"it raised {error!r:.300}.", remedy)
    pickle.dump(answer, answers)
    answers.flush()


def _exit_at_end_of(pipe: IO[bytes]) -> None:
    pipe.read()
    os._exit(1)
