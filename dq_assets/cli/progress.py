"""Progress bars on stderr. Without a terminal there are none, and Rich is not imported."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self


class Progress:
    """One bar for the whole job, and one for each table or feed that is being read."""

    def __init__(self, title: str, expected_rows: Mapping[str, int | None]) -> None:
        self._bars = None
        if not sys.stderr.isatty():
            return
        from rich import console, progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,.0f} {task.fields[unit]}"),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        size = len(expected_rows)
        unit = f"of {size} done" if size else "done"
        self._whole = self._bars.add_task(title, total=size or None, unit=unit)
        self._expected = expected_rows
        self._reading: dict[str, progress.TaskID] = {}

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def read(self, name: str, rows: int) -> None:
        """Count more rows as read for `name`."""
        if self._bars:
            if name not in self._reading:
                expected = self._expected.get(name)
                self._reading[name] = self._bars.add_task(name, total=expected, unit="rows read")
            self._bars.advance(self._reading[name], rows)

    @contextmanager
    def reporting(self, name: str, finished: bool = True) -> Iterator[None]:
        """Hide the bars while a result of `name` is printed."""
        if self._bars:
            if name in self._reading:
                self._bars.remove_task(self._reading.pop(name))
            self._bars.advance(self._whole, finished)
        self.__exit__()
        yield
        self.__enter__()
