"""Runs `dagster dev` on a project, and reloads it whenever the project is edited."""

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import requests

from dq_assets.errors import UsageError
from dq_assets.project import Project
from dq_assets.project.lasting import Lasting

HOST = "127.0.0.1"


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise UsageError(f"port {port} is in use.", "Choose another with --port.") from None


def serve(project: Project, port: int, open_browser: bool) -> int:
    """Returns Dagster's exit code."""
    url, lasting = f"http://{HOST}:{port}", Lasting(project)
    # A job in the background of a script ignores SIGINT, and Dagster would inherit that.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    dagster = _start(project, port)
    # With no screen, a text browser would take over the terminal.
    open_browser &= sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ})
    try:
        while dagster.poll() is None:
            time.sleep(2)
            if open_browser and _ask(url, "{ version }"):
                webbrowser.open(f"{url}/asset-groups")
                open_browser = False
            edited, _ = lasting.current()
            if edited is not project and _ask(url, "mutation { reloadWorkspace { __typename } }"):
                project = edited
    except KeyboardInterrupt:
        dagster.terminate()
        with suppress(KeyboardInterrupt):
            dagster.wait()
        return 0
    return dagster.returncode


def _start(project: Project, port: int) -> subprocess.Popen[bytes]:
    home = Path(os.environ.get("DAGSTER_HOME") or project.config.state_folder / "dagster")
    project.journal.notes.make_folder()
    home.mkdir(parents=True, exist_ok=True)
    if not (settings := home / "dagster.yaml").exists():
        settings.write_text((files("dq_assets.cli") / "dagster.yaml").read_text())
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(home.resolve()),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DQ_PROJECT": str(project.config.path),
    }
    command = ["dev", "-m", "dq_assets.definitions", "--host", HOST, "--port", str(port)]
    return subprocess.Popen([sys.executable, "-m", "dagster", *command], env=environment, cwd=home)


def _ask(url: str, query: str) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # loopback needs no proxy
        return session.post(f"{url}/graphql", json={"query": query}, timeout=120).ok
    return False
