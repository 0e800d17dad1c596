"""`dq dev` and `dq demo`."""

import textwrap
from pathlib import Path

import click

from dq_assets.cli.ingest import describe_file
from dq_assets.cli.render import say
from dq_assets.cli.shell import Exit, Shell, command
from dq_assets.cli.sync_lines import describe
from dq_assets.errors import UsageError
from dq_assets.model.ingested import Ingested
from dq_assets.model.outcomes import Failed, Outcome

port_option = click.option(
    "--port",
    metavar="N",
    default=3000,
    show_default=True,
    type=click.IntRange(1, 65535),
    help="The port on which the UI listens.",
)


@command
@port_option
def dev(shell: Shell, port: int) -> Exit:
    """Start the Dagster UI, and keep loading data until you press Ctrl-C.

    While this command runs, Dagster's daemon syncs the tables on schedule, loads new files, runs
    the checks, sends alerts and keeps the HTML report current. The project is reloaded when you
    edit dq.yaml. The UI listens on 127.0.0.1 only.

    \b
    Example: dq dev --port 3001
    """
    from dq_assets.cli.server import serve

    if shell.now:
        raise UsageError("`dq dev` cannot run at a past time.", "Leave out --now.")
    return serve(shell.project, port, shell.debug)


@command
@click.option(
    "--no-ui", is_flag=True, help="Build the project and its report, and do not start the UI."
)
@port_option
def demo(shell: Shell, no_ui: bool, port: int) -> Exit:
    """Build a sample project, and open the Dagster UI on it.

    The demo makes a small shop database and a project in ./dq-demo, or in the folder that
    --project names. It then plays nine days with an outage, a renamed column and some bad files,
    and prints what dq does about each.

    \b
    Example: dq demo
    Example: dq demo --no-ui
    """
    from dq_assets.cli.server import report_path, serve
    from dq_assets.demo import FOLDER, play
    from dq_assets.project import Project

    folder = Path(shell.folder or FOLDER)
    for scene in play(folder):
        say(scene if isinstance(scene, str) else textwrap.indent(_format(scene), "   "))
    say(f"The project is in {folder}.")
    project = Project(folder)
    if not no_ui:
        return serve(project, port, shell.debug)
    say(f"The report is at {project.report(output=report_path(project)).path.as_uri()}")
    return Exit.FINE


def _format(result: Outcome | Ingested) -> str:
    if isinstance(result, Ingested):
        return describe_file(result)
    return str(result) if isinstance(result, Failed) else describe(result)
