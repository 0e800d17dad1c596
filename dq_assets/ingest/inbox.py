"""Finds the files in inboxes, and tells when one is complete."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from dq_assets.errors import DqError, SetupError
from dq_assets.model.feeds import Inbox, Intake

SETTLE = timedelta(seconds=2)  # for a file that no feed claims
PATIENCE = 30.0  # seconds for which a file that keeps growing is waited for

GONE = (0, 0)  # the file stat of a file that is not there

_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload", ".download", "~")


class StillWritingError(DqError):
    def __init__(self) -> None:
        super().__init__("it is still being written.", "It is taken once it is complete.")


def files_in(inbox: Inbox) -> list[Path]:
    """Returns an inbox's files, oldest first, which is their order of arrival."""
    files = _real_files(inbox.folder, inbox.pattern) if inbox.pattern else []
    return sorted(files, key=lambda path: (file_stat(path)[1], path))


def files_around(inboxes: Iterable[Inbox], home: Path) -> set[Path]:
    """Returns the files in the inboxes' own folders, or in a parent folder named `inbox`."""
    files = set[Path]()
    for inbox in (inbox for inbox in inboxes if inbox.pattern):
        above = [p for p in (inbox.folder, *inbox.folder.parents) if not home.is_relative_to(p)]
        if shared := next((folder for folder in above if folder.name == "inbox"), None):
            files.update(_real_files(shared, "**/*"))
        elif above and any(sign in str(inbox.pattern) for sign in "*?["):
            files.update(_real_files(inbox.folder, "*"))
    return files


def _real_files(folder: Path, pattern: str) -> Iterator[Path]:
    """Globs a folder, without hidden files, unfinished downloads and system files."""
    for path in folder.glob(pattern):
        is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        is_system = path.name in ("Thumbs.db", "desktop.ini", "_SUCCESS")
        if not (is_hidden or is_system or path.name.endswith(_UNFINISHED)) and path.is_file():
            yield path


def file_stat(path: Path) -> tuple[int, int]:
    """Returns a file's size and modification time in nanoseconds, or `GONE`."""
    try:
        stat = path.stat()
    except OSError:
        return GONE
    return stat.st_size, stat.st_mtime_ns


def is_settled(path: Path, intake: Intake | None) -> bool:
    """Whether a file has been unchanged for long enough to count as complete."""
    settle = intake.inbox.settle if intake else SETTLE
    return abs(time.time() - file_stat(path)[1] / 1e9) >= settle.total_seconds()


def wait_until_settled(path: Path, intake: Intake | None) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_settled(path, intake):
        if time.monotonic() > deadline:
            raise StillWritingError
        time.sleep(0.05)


@contextmanager
def unchanged(path: Path, stat: tuple[int, int]) -> Iterator[None]:
    """Wraps a block that reads the file, and raises if its file stat is no longer `stat` after."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"it cannot be read: {error.strerror}.", "Check the file.") from None
    if file_stat(path) != stat:
        raise StillWritingError
