"""The progress bars, on a terminal."""

import io
import re

from dq_assets.cli.progress import Progress
from dq_assets_tests.support.servers import eventually


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def shown(self):
        """The lines that are left, once the cursor has moved and erased."""
        lines, at = {}, 0
        for part in re.split(r"(\x1b\[[\d;?]*[A-Za-z]|[\r\n])", self.getvalue()):
            at += {"\n": 1, "\x1b[1A": -1}.get(part, 0)
            if part == "\x1b[2K":
                lines[at] = ""
            elif part.isprintable():
                lines[at] = lines.get(at, "") + part
        return [lines[number] for number in sorted(lines) if lines[number].strip()]


def test_the_bars_return_below_the_results_and_leave_only_those(monkeypatch):
    terminal, names = Terminal(), [f"table_{n}" for n in range(50)]
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Progress("Syncing", dict.fromkeys([*names, "slow"])) as progress:
        progress.read("slow", 7)
        eventually(lambda: "7 rows read" in terminal.getvalue())
        for name in names:
            with progress.reporting(name):
                print(name, file=terminal)
        eventually(lambda: any("50 of 51 done" in line for line in terminal.shown()))
    assert terminal.shown() == names
    assert terminal.getvalue().count("Syncing") < len(names)
