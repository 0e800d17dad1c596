"""Finds the files in inboxes, and tells when one is complete."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from dq_assets.errors import DqError, SetupError
from dq_assets.model.feeds import Inbox, Intake
from dq_assets.model.locations import Location, RemotePath, Stat
from dq_assets.model.outcomes import Failure, Probe
from dq_assets.remote.files import StillWritingError, file_stat, is_folder, listing

SETTLE = timedelta(seconds=2)  # for a file that no feed claims
PATIENCE = 30.0  # seconds for which a file that keeps growing is waited for

_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload", ".download", "~")


def files_in(inbox: Inbox) -> list[Location]:
    """Returns an inbox's files, oldest first, which is their order of arrival."""
    files = _real_files(inbox.folder, inbox.pattern) if inbox.pattern else []
    return sorted(files, key=lambda path: (file_stat(path)[1], str(path).split("/")))


def failed_probes(inboxes: Iterable[Inbox]) -> Iterator[Probe]:
    """Lists each remote inbox, and yields why for those where that fails."""
    for inbox in (inbox for inbox in inboxes if isinstance(inbox.folder, RemotePath)):
        try:
            if not files_in(inbox):
                refuse_folder_taken_for_file(inbox)
        except DqError as error:
            yield Probe(inbox.name, inbox.declared_at, (), Failure.of(error))


def refuse_folder_taken_for_file(inbox: Inbox) -> None:
    """A URL that ends like `acme.com` is taken for a file's, and only its server knows better."""
    folder, name = inbox.folder, inbox.pattern
    is_one_file = name and not any(sign in name for sign in "*?[")
    if isinstance(folder, RemotePath) and name and is_one_file and is_folder(folder / name):
        raise SetupError(
            f"{folder / name} is a folder.", "Put a / at the end of `path` in dq.yaml."
        )


def files_around(inboxes: Iterable[Inbox], home: Path) -> set[Location]:
    """Returns the files in the inboxes' own local folders, or in a parent folder named `inbox`."""
    files = set[Location]()
    for inbox in inboxes:
        if not (inbox.pattern and isinstance(inbox.folder, Path)):
            continue
        above = [p for p in (inbox.folder, *inbox.folder.parents) if not home.is_relative_to(p)]
        if shared := next((folder for folder in above if folder.name == "inbox"), None):
            files.update(_real_files(shared, "**/*"))
        elif above and any(sign in inbox.pattern for sign in "*?["):
            files.update(_real_files(inbox.folder, "*"))
    return files


def _real_files(folder: Location, pattern: str) -> Iterator[Location]:
    """Globs a folder, without hidden files, unfinished downloads and system files."""
    for name, path in listing(folder, pattern).items():
        is_hidden = any(part.startswith((".", "~$")) for part in name.split("/"))
        is_system = path.name in ("Thumbs.db", "desktop.ini", "_SUCCESS")
        if not (is_hidden or is_system or name.endswith(_UNFINISHED)):
            yield path


def is_settled(path: Path, intake: Intake | None) -> bool:
    """Whether a local file has been unchanged for long enough to count as complete."""
    settle = intake.inbox.settle if intake else SETTLE
    return abs(time.time() - file_stat(path)[1] / 1e9) >= settle.total_seconds()


def wait_until_settled(path: Path, intake: Intake | None) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_settled(path, intake):
        if time.monotonic() > deadline:
            raise StillWritingError
        time.sleep(0.05)


@contextmanager
def unchanged(path: Path, stat: Stat) -> Iterator[None]:
    """Wraps a block that reads the file, and raises if its file stat is no longer `stat` after."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"it cannot be read: {error.strerror}.", "Check the file.") from None
    if file_stat(path) != stat:
        raise StillWritingError
