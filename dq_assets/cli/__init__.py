"""The command `dq`: a thin layer over `Project`. A module is named after its main command."""

import atexit
import gc
import os
import signal

import click

from dq_assets.cli import dev, ingest, init, sql, status, sync
from dq_assets.cli.shell import Commands, Shell


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--project", metavar="DIR", help="The folder of dq.yaml. [default: $DQ_PROJECT or .]")
@click.option("--now", metavar="TIME", help="Rehearse a past moment, such as 2026-04-28T00:15.")
@click.option("--debug", is_flag=True, help="Show tracebacks, and all of Dagster's log.")
@click.version_option(package_name="dq-assets")
@click.pass_context
def main(context: click.Context, project: str | None, now: str | None, debug: bool) -> None:
    """Keep warehouse tables equal to their source.

    NAME takes globs, and defaults to everything.

    \b
    Exit codes: 0 fine, 1 a finding in the data,
    2 bad usage or configuration, 3 some work could not be done.
    """
    context.obj = Shell(project, now, debug)


for command in (
    dev.demo,
    dev.dev,
    sync.check,
    sync.sync,
    sync.resync,
    sync.drop,
    sync.move,
    sync.relabel,
    init.init,
    status.status,
    status.diff,
    status.metrics,
    ingest.ingest,
    ingest.dead_letters,
    ingest.replay,
    init.schema,
    sql.sql,
):
    main.add_command(command)


def run() -> None:
    """The entry point: `main`, with garbage collection tuned for a short-lived process."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's idle threads spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cancels running queries
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    main(prog_name="dq")
