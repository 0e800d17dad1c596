"""A reader who does what a page of the manual says, and compares what it prints.

The words after a code block's language say what to do with the block. GitHub does not show them.

    console exit=0,3    Run each `$` command. It must print the lines under it, and exit so (or 0).
    sh                  Run the commands, which must succeed.
    yaml file=PATH      Save the block. `append=` adds it, and `part-of=` expects it in the file.
    diff file=PATH      Make this edit.
    sql run=source      Run it in the source database.

A line `...` in an output stands for any lines.
"""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
WRITTEN_ON = date(2026, 4, 28)  # the "today" of every page

_BLOCK = re.compile(r"^```(\w+)(.*)\n((?s:.*?))^```$", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_VARYING = {
    r"\x1b\[\d*m": "",
    r"\b\d+[dh] \d+[hm]\b": "<lag>",
    r"\b\d\d:\d\d:\d\d\b": "<time>",
    r" in \d+\.\d+s": " in <seconds>",
    r"-?\b\d{15,}\b": "<digest>",
}


def page(name):
    return (ROOT / name).read_text()


@dataclass
class Block:
    language: str
    settings: dict
    text: str


class Reader:
    """`real` maps the page's example hosts and paths to those of the test."""

    def __init__(self, name, folder, source=None, real=(), **environment):
        self.folder, self.source = folder, source
        self.real = dict(real) | {"/srv/shop": str(folder)}
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path} | environment
        self.blocks = [
            Block(language, dict(word.split("=") for word in words.split()), text)
            for language, words, text in _BLOCK.findall(page(name))
        ]
        self.exit_code = 0

    def follow(self, until=None):
        """Does the blocks before the next one that has the text `until`, or all that are left."""
        while self.blocks and not (until and until in self.blocks[0].text):
            self._do(self.blocks.pop(0))
        assert self.blocks or not until, f"the page has no further block with {until!r}"

    def take(self, text):
        """Follows the page up to the block with this text, and leaves that block to the test."""
        self.follow(until=text)
        return self.made_real(self.blocks.pop(0).text)

    def made_real(self, text):
        pattern = "|".join(map(re.escape, sorted(self.real, key=len, reverse=True)))
        return re.sub(pattern, lambda found: self.real[found[0]], text)

    def run(self, command):
        """Each command has a shell of its own, which inherits the last one's exit code."""
        done = subprocess.run(
            ["bash", "-c", f"(exit {self.exit_code}); {command}"],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.exit_code = done.returncode
        return done.stdout

    @contextmanager
    def started(self, command):
        """Runs a command in the background, and kills whatever is left of it at the end."""
        shell = ["bash", "-c", f"exec {command}"]
        process = psutil.Popen(shell, cwd=self.folder, env=self.environment)
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for left in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        left.kill()

    def _do(self, block):
        text = self.made_real(block.text)
        settings = {name: self.made_real(value) for name, value in block.settings.items()}
        match block.language, settings:
            case "console", _:
                self._type(text, settings.get("exit"))
            case "diff", {"file": name}:
                _edit(self.folder / name, text)
            case _, {"file": name}:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_text(text)
            case _, {"append": name}:
                (self.folder / name).write_text((self.folder / name).read_text() + text)
            case _, {"part-of": name}:
                assert text in (self.folder / name).read_text()
            case "sql", {"run": "source"}:
                self.source.run(text)
            case "sh", _:
                printed = self.run(f"set -e\n{text}")
                assert self.exit_code == 0, printed
            case _:
                raise AssertionError(f"nothing says what to do with this block:\n{text}")

    def _type(self, text, exit_codes):
        commands = _COMMAND.findall(text)
        codes = map(int, exit_codes.split(",")) if exit_codes else [0] * len(commands)
        for (command, shown), code in zip(commands, codes, strict=True):
            printed = self.run(command)
            is_sync = re.match(r"dq .*\bsync\b", command)
            expected = "".join(
                r"(?:.*\n)*" if line == "...\n" else re.escape(line)
                for line in _lines(_as_of_today(shown), is_sync)
            )
            matches = re.fullmatch(expected, "".join(_lines(printed, is_sync)))
            report = f"$ {command}\n{printed}(exit code {self.exit_code})\n\nThe page has:\n{shown}"
            assert matches, report
            assert self.exit_code == code, report


def _edit(path, diff):
    def side(other):
        return "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(other))

    text = path.read_text()
    assert text.count(side("+")) == 1, text
    path.write_text(text.replace(side("+"), side("-")))


def _as_of_today(text):
    """Moves the days of the page's April to the days before today."""
    shift = datetime.now(UTC).date() - WRITTEN_ON
    return re.sub(r"2026-04-\d\d", lambda day: str(date.fromisoformat(day[0]) + shift), text)


def _lines(text, is_sync):
    """Tables are synced side by side, so only each table's own lines have an order."""
    for varying, fixed in _VARYING.items():
        text = re.sub(varying, fixed, text)
    lines = [" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip()]
    return sorted(lines, key=lambda line: line.split()[0]) if is_sync else lines
