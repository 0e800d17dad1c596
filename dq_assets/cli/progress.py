"""Progress bars on stderr, if it is a terminal. This module is slow to import."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich import progress
from rich.console import Console


class Progress(progress.Progress):
    """One bar for the whole job, and one for each table or feed that is being read."""

    def __init__(self, title: str, expected_rows: Mapping[str, int | None]) -> None:
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,.0f} {task.fields[unit]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, quiet=not sys.stderr.isatty()),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        size = len(expected_rows)
        unit = f"of {size} done" if size else "done"
        self._whole = self.add_task(title, total=size or None, unit=unit)
        self._expected = expected_rows
        self._reading: dict[str, progress.TaskID] = {}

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
        self.stop()
        yield
        self.start()
