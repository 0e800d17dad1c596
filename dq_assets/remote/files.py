"""Lists, fetches, writes and removes files, whether they are on this machine or on a server.

A server that cannot be asked is an error, and never looks like a missing file or an empty folder.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dq_assets.errors import DqError, SetupError
from dq_assets.model.locations import Location, RemotePath, Stat
from dq_assets.remote import clients

GONE: Stat = (0, 0)  # of a file that is not there

_COPIES = "fetched"  # the folder of the copies that are being read
_LONGEST_NAME = 255  # bytes of a local file's name. One on S3 may have more


class StillWritingError(DqError):
    def __init__(self) -> None:
        super().__init__(
            "the file is still being written.", "dq loads the file once it is complete."
        )


class NoFolderError(SetupError):
    def __init__(self, folder: RemotePath) -> None:
        super().__init__(
            f"there is no folder {folder}.",
            "Correct the path in dq.yaml. For a folder inside the account's home, start the path "
            "with /~/. If the path names a file, put a * after it.",
        )


def file_stat(file: Location) -> Stat:
    """Returns a file's size and time, or `GONE`. A server is not asked about a listed file."""
    if isinstance(file, RemotePath):
        return file.listed or _stat_now(file)
    try:
        stat = file.stat()
    except OSError:
        return GONE
    return stat.st_size, stat.st_mtime_ns


def is_file(file: Location) -> bool:
    return file.is_file() if isinstance(file, Path) else file_stat(file) != GONE


def is_folder(path: RemotePath) -> bool:
    with suppress(FileNotFoundError):
        return clients.call(path.server, lambda client: client.stat(path.path)) is None
    return False


def listing(folder: Location, pattern: str) -> dict[str, Location]:
    """Returns the files that match a glob, by their paths from the folder."""
    if isinstance(folder, Path):
        found = (path for path in folder.glob(pattern) if path.is_file())
        return {path.relative_to(folder).as_posix(): path for path in found}
    from fsspec.utils import glob_translate

    try:
        stats = clients.call(folder.server, lambda client: dict(client.files(folder.path, pattern)))
    except FileNotFoundError:
        raise NoFolderError(folder) from None
    matches = re.compile(glob_translate(pattern)).match
    return {
        name: RemotePath(folder.server, f"{folder.path}/{name}", stat)
        for name, stat in stats.items()
        if matches(name)
    }


@contextmanager
def fetched(file: Location, scratch: Path) -> Iterator[Path]:
    """Gives a local file to read. A remote one is copied, with its time, for the block alone.

    Raises `StillWritingError` if that has changed since it was listed, or while it was copied.
    """
    if isinstance(file, Path):
        yield file
        return
    if (stat := _stat_now(file)) == GONE and _is_still_listed(file):
        raise SetupError(
            f"{file.server} lists the file, but cannot find it under that name.",
            "Rename the file on the server.",
        )
    if stat == GONE or stat != (file.listed or stat):
        raise StillWritingError
    name = file.name if len(os.fsencode(file.name)) <= _LONGEST_NAME else file.name[-60:]
    with ExitStack() as stack:
        try:
            (copy := stack.enter_context(_own_folder(scratch)) / name).touch()
        except OSError as error:
            raise clients.local_error(error) from None
        with suppress(FileNotFoundError):
            clients.call(file.server, lambda client: client.get(file.path, copy))
        if _stat_now(file) != stat:
            raise StillWritingError
        if not copy.is_file() or copy.stat().st_size != stat[0]:
            raise clients.ServerFaultError(
                f"{file.server} sent a file whose size differs from the size in its listing."
            )
        os.utime(copy, ns=(stat[1], stat[1]))
        yield copy


def remove_abandoned_copies(scratch: Path) -> None:
    """Removes what a process had fetched when it was killed."""
    for lock in (scratch / _COPIES).glob("*.lock"):
        with suppress(Timeout), FileLock(lock, blocking=False):
            _remove_folder_of(lock)


def put(local: Path, target: Location) -> None:
    """Copies a file to its place, and makes the folders. No reader sees a part of it."""
    if isinstance(target, RemotePath):
        try:
            return clients.call(target.server, lambda client: client.put(local, target.path))
        except FileNotFoundError:
            raise NoFolderError(target.parent) from None
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".dq-{uuid.uuid4().hex}.part")
    try:
        shutil.copyfile(local, unfinished)
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def remove(file: Location) -> None:
    """Removes a file, if it is there."""
    with suppress(FileNotFoundError):
        if isinstance(file, RemotePath):
            clients.call(file.server, lambda client: client.remove(file.path))
        else:
            file.unlink()


def _stat_now(file: RemotePath) -> Stat:
    with suppress(FileNotFoundError):
        return clients.call(file.server, lambda client: client.stat(file.path)) or GONE
    return GONE


def _is_still_listed(file: RemotePath) -> bool:
    with suppress(NoFolderError):
        same = listing(file.parent, "*").get(file.name)
        return same is not None and file_stat(same) == file.listed
    return False


@contextmanager
def _own_folder(scratch: Path) -> Iterator[Path]:
    """A folder that only this user can read. Its lock tells others that it is in use."""
    (scratch / _COPIES).mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(lock := scratch / _COPIES / f"{uuid.uuid4().hex}.lock"):
        try:
            lock.with_suffix("").mkdir()
            yield lock.with_suffix("")
        finally:
            _remove_folder_of(lock)


def _remove_folder_of(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
