"""Does some work on a project in a child process, whose death this process survives.

The child reads its work from standard input, and answers on standard output, both pickled.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from dq_assets.errors import DqError
from dq_assets.runtime.context import ProjectContext

T = TypeVar("T")

_PACKAGE_ROOT = str(Path(__file__).parents[2])
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import serve; serve()"


class ChildDiedError(Exception):
    """The child process ended without an answer."""

    def __init__(self, code: int) -> None:
        self.how = f"ended with the exit code {code}"
        with suppress(ValueError):
            self.how = f"was ended by {signal.Signals(-code).name}"
        super().__init__(self.how)


def call_in_child(project: ProjectContext, work: Callable[[ProjectContext], T]) -> T:
    """Returns what `work` returns for a copy of the project, or raises its error as a `DqError`."""
    project.warehouse.release()
    job = pickle.dumps((project.config, project.now() if project.is_rehearsal else None, work))
    command = [sys.executable, "-P", "-c", _START, _PACKAGE_ROOT]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL  # a crash report may quote data
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere)
    assert child.stdin
    assert child.stdout
    try:
        with child:
            child.stdin.write(job)
            child.stdin.flush()
            result, error_class, attributes = pickle.load(child.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        raise ChildDiedError(child.wait()) from None
    if error_class:
        error = error_class.__new__(error_class)  # each class has arguments of its own
        vars(error).update(attributes)
        raise error
    return cast(T, result)


def serve() -> None:
    """The child's main function. It ends with its parent, which holds its input open."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    config, now, work = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    project, answer = ProjectContext(config, now=now), tuple[object, ...]()
    try:
        answer = (work(project), None, {})
    except MemoryError:
        answer = (None, MemoryError, {})
    except Exception as caught:  # noqa: BLE001 - the parent raises it again
        error = DqError.of(caught)
        answer = (None, type(error), vars(error))
    project.warehouse.release()
    pickle.dump(answer, answers)
    answers.flush()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
