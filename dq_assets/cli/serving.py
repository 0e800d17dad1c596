"""`dq dev` and `dq demo`."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from dq_assets.cli.shell import Shell, complain, pass_shell, say
from dq_assets.errors import UsageError

if TYPE_CHECKING:
    from dq_assets.project import Project

_HOST = "127.0.0.1"

port_option = click.option(
    "--port", default=3000, show_default=True, type=click.IntRange(1, 65535), help="The UI's port."
)


@click.command()
@port_option
@pass_shell
def dev(shell: Shell, port: int) -> None:
    """Start the Dagster UI and daemon, with a history that lasts.

    \b
    Example: dq dev --port 3001
    """
    if shell.now:
        raise UsageError("the daemon lives in real time.", "Leave out --now.")
    _serve(shell.project, port)


@click.command()
@click.option("--no-ui", is_flag=True, help="Stop before opening the UI.")
@port_option
@pass_shell
def demo(shell: Shell, no_ui: bool, port: int) -> None:
    """Build a sample shop in ./dq-demo, and open the UI on it.

    \b
    Example: dq demo --no-ui
    """
    from dq_assets.cli.syncing import describe
    from dq_assets.demo import FOLDER, play
    from dq_assets.project import Project

    folder = Path(shell.folder or FOLDER)
    for scene in play(folder):
        say(scene if isinstance(scene, str) else f"  {scene.element:18}  {describe(scene)}")
    if not no_ui:
        _serve(Project(folder), port, open_browser=True)


def _serve(project: "Project", port: int, open_browser: bool = False) -> NoReturn:
    _require_free(port)
    home = Path(os.environ.get("DAGSTER_HOME") or project.config.state_folder / "dagster")
    project.journal.create()
    home.mkdir(parents=True, exist_ok=True)
    if not (settings := home / "dagster.yaml").exists():
        settings.write_text((files("dq_assets.cli") / "dagster.yaml").read_text())
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(home.resolve()),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DQ_PROJECT": str(project.config.path),
    }
    complain(f"Starting the UI at http://{_HOST}:{port}. Ctrl-C stops it.")
    if open_browser:
        subprocess.Popen([sys.executable, "-m", "dq_assets.cli.browser", _HOST, str(port)])
    os.chdir(project.config.path.parent)
    command = ["dev", "-m", "dq_assets.definitions", "--host", _HOST, "--port", str(port)]
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *command], environment)


def _require_free(port: int) -> None:
    import socket

    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise UsageError(f"port {port} is in use.", "Choose another with --port.") from None
