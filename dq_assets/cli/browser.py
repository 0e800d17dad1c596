"""Opens a browser once the UI answers. It runs beside the process that Dagster takes over."""

import os
import socket
import sys
import time
import webbrowser
from contextlib import suppress


def open_when_served(host: str, port: int) -> None:
    for _ in range(240):
        with suppress(OSError), socket.create_connection((host, port)):
            # With no screen, a text browser would take over the terminal.
            if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
                webbrowser.open(f"http://{host}:{port}/asset-groups")
            return
        time.sleep(0.25)


if __name__ == "__main__":
    open_when_served(sys.argv[1], int(sys.argv[2]))
