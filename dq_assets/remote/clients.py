"""Keeps a connection to each server, and turns the errors of its library into ours."""

import errno
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from dq_assets.errors import DqError, SetupError, SourceUnavailableError, StorageError
from dq_assets.model.locations import Server, Stat

T = TypeVar("T")

TIMEOUT = 15  # seconds for which a silent server is waited for

_OF_OUR_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # no server's answer becomes one of these


class ServerFaultError(StorageError):
    """A server answers, but fails at one request. Others may work."""

    REMEDY = (
        "If this goes on, ask the server's owner. A file may be locked on the server, or its disk "
        "may be full."
    )


class Client(ABC):
    """One server's file system. Its paths are those of `RemotePath`."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.filesystem = self.connect()

    @abstractmethod
    def connect(self) -> Any:
        """Returns fsspec's file system, which must cache nothing."""

    @abstractmethod
    def files(self, folder: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        """Yields at least the files that match a glob, by their paths from the folder."""

    @abstractmethod
    def stat(self, path: str) -> Stat | None:
        """Returns None if the path is a folder."""

    @abstractmethod
    def get(self, path: str, local: Path) -> None: ...

    @abstractmethod
    def put(self, local: Path, path: str) -> None:
        """Writes a file, so that no reader sees a part of it."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @staticmethod
    @abstractmethod
    def explain(error: Exception, server: Server) -> DqError | None:
        """Returns the error to raise, unless this one means that the server cannot be reached."""


_OPEN: dict[tuple[int, Server], Client] = {}  # by process, since a connection survives no fork


def call(server: Server, work: Callable[[Client], T]) -> T:
    """Does some work on a server. Of its library's errors, only `FileNotFoundError` gets out."""
    kind, key = _kind_of(server), (os.getpid(), server)
    was_open = key in _OPEN
    try:
        if not was_open:
            _OPEN[key] = kind(server)
        return work(_OPEN[key])
    except Exception as error:
        if isinstance(error, FileNotFoundError) and key in _OPEN:
            raise
        _OPEN.pop(key, None)
        if isinstance(error, OSError) and error.errno in _OF_OUR_DISK:
            raise local_error(error) from None
        if known := error if isinstance(error, DqError) else kind.explain(error, server):
            raise known from None
        if was_open:  # servers close idle connections
            return call(server, work)
        raise SourceUnavailableError(
            f"{server} cannot be reached: {_reason(error)}.", "Check the server and the network."
        ).caused_by(error) from None


def local_error(error: OSError) -> StorageError:
    return StorageError(f"a server's file cannot be copied to this machine: {_reason(error)}.")


def disconnect() -> None:
    _OPEN.clear()


def _reason(error: Exception) -> str:
    """Leaves out the error's own text, which may have a file's name."""
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    number = errno.ETIMEDOUT if isinstance(error, TimeoutError) else getattr(error, "errno", None)
    return os.strerror(number) if number and number > 0 else type(error).__name__


def _kind_of(server: Server) -> type[Client]:
    try:
        module = import_module(f"dq_assets.remote.{server.scheme}")
    except ImportError:
        raise SetupError(
            f"{server} needs the extra `{server.scheme}`.",
            f"Run `pip install 'dq-assets[{server.scheme}]'`.",
        ) from None
    kind: type[Client] = module.CLIENT
    return kind
