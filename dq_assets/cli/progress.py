"""Progress bars on stderr, if it is a terminal. This module is slow to import."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from rich import progress
from rich.console import Console, RenderableType


class Progress(progress.Progress):
    """One bar for the whole job, and one for each table or feed that is being read."""

    def __init__(self, title: str, expected_rows: Mapping[str, int | None]) -> None:
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,.0f} {task.fields[unit]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, quiet=not sys.stderr.isatty()),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        size = len(expected_rows)
        unit = f"of {size} done" if size else "done"
        self._whole = self.add_task(title, total=size or None, unit=unit)
        self._expected = expected_rows
        self._reading: dict[str, progress.TaskID] = {}
        self._terminal, self._ended = threading.Lock(), threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._drawer.join()
        self.stop()

    def get_renderable(self) -> RenderableType:
        """Nothing as the bars stop. Rich would later erase as many lines as it had last drawn."""
        return super().get_renderable() if self.tasks and self.live.is_started else ""

    def _draw(self) -> None:
        """Draw by the clock, since drawing after each result takes as long as a small sync."""
        while not self._ended.wait(0.1):
            with self._terminal:
                self.start()
                self.refresh()

    def read(self, name: str, rows: int) -> None:
        """Count more rows as read for `name`."""
        if name not in self._reading:
            expected = self._expected.get(name)
            self._reading[name] = self.add_task(name, total=expected, unit="rows read")
        self.advance(self._reading[name], rows)

    @contextmanager
    def reporting(self, name: str, finished: bool = True) -> Iterator[None]:
        """Hide the bars while a result of `name` is printed."""
        if name in self._reading:
            self.remove_task(self._reading.pop(name))
        self.advance(self._whole, finished)
        with self._terminal:
            self.stop()
            yield
