"""Sets up the standard output and error of `dq`, so that neither can stop its work.

Text is a report on work that matters more than the report: `dq sync | head` must finish its sync.
So text that cannot be written is dropped. A command whose output is its whole work, as in
`dq sql`, calls `write_result`, and so ends as soon as its reader has gone.
"""

import errno
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from dq_assets.errors import StorageError


class Output(io.TextIOWrapper):
    """A standard stream that drops all further text once a write has failed.

    It writes UTF-8 to a file or a pipe, and the locale's encoding to a terminal.
    """

    error: OSError | None = None  # why text was dropped, unless nobody wanted to read it

    def __init__(self, stream: TextIO | None, descriptor: int) -> None:
        if stream is None:  # it is closed, and the next file to be opened would take its number
            _discard(descriptor)
        buffer: BinaryIO = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        encoding = stream.encoding if stream and stream.isatty() else "utf-8"
        super().__init__(buffer, encoding, "backslashreplace", line_buffering=True)

    def write(self, text: str) -> int:
        with self._dropping():
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping():
            super().flush()

    @contextmanager
    def _dropping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = None if isinstance(error, BrokenPipeError) else error
            _discard(self.fileno())


def write_result(texts: Iterable[str], encoding: str = "utf-8") -> None:
    """Writes to the standard output, and raises a `BrokenPipeError` when its reader has gone."""
    try:
        sys.stdout.buffer.writelines(text.encode(encoding, "backslashreplace") for text in texts)
        sys.stdout.buffer.flush()
    except OSError as error:
        if error.errno in (errno.EPIPE, None):  # one without a number comes from `texts`
            raise
        _discard(1)
        raise StorageError(f"cannot write the output: {error.strerror}.") from None


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def replace_standard_streams() -> Output:
    """Returns the new standard output."""
    sys.stdout = output = Output(sys.stdout, 1)
    sys.stderr = Output(sys.stderr, 2)
    return output
