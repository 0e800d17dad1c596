"""Progress is shown only on a terminal. Elsewhere, not even its library is imported."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Progress:
    """Shows nothing."""

    def read(self, name: str, rows: int) -> None:
        """Counts more rows of `name`."""

    @contextmanager
    def reporting(self, name: str, finished: bool = True) -> Iterator[None]:
        """Clears the screen for a result of `name`."""
        yield


@contextmanager
def showing(title: str, expected_rows: Mapping[str, int | None]) -> Iterator[Progress]:
    if sys.stderr.isatty():
        from dq_assets.cli.bars import Bars

        with Bars(title, expected_rows) as bars:
            yield bars
    else:
        yield Progress()
