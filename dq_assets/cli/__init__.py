"""The command `dq`: a thin layer over `Project`. A module is named after its main command."""

import atexit
import gc
import os
import signal
import sys

# These modules add the commands.
from dq_assets.cli import (  # noqa: F401
    checks,
    dev,
    forget,
    ingest,
    init,
    move,
    report,
    sql,
    status,
    sync,
)
from dq_assets.cli.render import complain
from dq_assets.cli.shell import Exit, main
from dq_assets.cli.streams import replace_standard_streams

__all__ = ["main", "run"]


def run() -> None:
    """The entry point: `main`, with the streams, signals and garbage collection set up for it."""
    output = replace_standard_streams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's idle threads spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cancels running queries
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        main(prog_name="dq")
    except SystemExit:
        output.flush()
        if output.error:
            complain(f"cannot write the output: {output.error.strerror}.\nSend it to another file.")
            sys.exit(Exit.NOT_DONE)
        raise
