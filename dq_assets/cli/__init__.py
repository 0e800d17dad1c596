"""The command `dq`: a thin skin over `Project`."""

import atexit
import gc
import os
import signal

import click

from dq_assets.cli import ingesting, querying, scaffold, serving, syncing, watching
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
    serving.demo,
    serving.dev,
    syncing.check,
    syncing.sync,
    syncing.resync,
    syncing.drop,
    syncing.move,
    syncing.relabel,
    scaffold.init,
    watching.status,
    watching.diff,
    watching.metrics,
    ingesting.ingest,
    ingesting.dead_letters,
    ingesting.replay,
    scaffold.schema,
    querying.sql,
):
    main.add_command(command)


def run() -> None:
    """`main`, as a whole process. It spends no time on collecting what the imports made."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's idle threads spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cancels running queries
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    main(prog_name="dq")
