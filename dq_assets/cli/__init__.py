"""The command `dq`: a thin layer over `Project`. A module is named after its main command."""

import atexit
import gc
import os
import signal

# These modules add the commands.
from dq_assets.cli import checks, dev, forget, ingest, init, sql, status, sync  # noqa: F401
from dq_assets.cli.shell import main

__all__ = ["main", "run"]


def run() -> None:
    """The entry point: `main`, with garbage collection tuned for a short-lived process."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's idle threads spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cancels running queries
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    main(prog_name="dq")
