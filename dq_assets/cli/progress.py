"""Progress is shown only on a terminal. Elsewhere, not even its library is imported."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Progress:
    """The progress display where there is no terminal: it shows nothing."""

    def read(self, name: str, rows: int) -> None:
        """Count more rows as read for `name`."""

    @contextmanager
    def reporting(self, name: str, finished: bool = True) -> Iterator[None]:
        """Hide the display while a result of `name` is printed."""
        yield


@contextmanager
def showing(title: str, expected_rows: Mapping[str, int | None]) -> Iterator[Progress]:
    if sys.stderr.isatty():
        from dq_assets.cli.bars import Bars

        with Bars(title, expected_rows) as bars:
            yield bars
    else:
        yield Progress()
