"""Progress bars on stderr, drawn by Rich."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from rich import progress
from rich.console import Console

from dq_assets.cli.progress import Progress


class Bars(Progress):
    """One bar for the whole job, and one for each thing that is being read."""

    def __init__(self, title: str, expected_rows: Mapping[str, int | None]) -> None:
        self._expected = expected_rows
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,.0f} {task.fields[unit]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        size = len(expected_rows)
        self._whole = self._bars.add_task(
            title, total=size or None, unit=f"of {size} done" if size else "done"
        )
        self._reading: dict[str, progress.TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def read(self, name: str, rows: int) -> None:
        if name not in self._reading:
            expected = self._expected.get(name)
            self._reading[name] = self._bars.add_task(name, total=expected, unit="rows read")
        self._bars.advance(self._reading[name], rows)

    @contextmanager
    def reporting(self, name: str, finished: bool = True) -> Iterator[None]:
        if (task := self._reading.pop(name, None)) is not None:
            self._bars.remove_task(task)
        self._bars.advance(self._whole, finished)
        self.__exit__()
        yield
        self.__enter__()
