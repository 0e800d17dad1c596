"""An SFTP server. Keys, known hosts and settings come from `~/.ssh`, as they do for `sftp`."""

import asyncio
import posixpath
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import asyncssh
from fsspec.callbacks import Callback
from sshfs import SSHFileSystem

from dq_assets.errors import DqError, SetupError, SourceRefusedError
from dq_assets.model.locations import Server, Stat
from dq_assets.remote.clients import TIMEOUT, Client, ServerFaultError

_LONGEST_LISTING = 20 * TIMEOUT  # seconds, since a listing does not show its progress


class SftpClient(Client):
    def connect(self) -> Any:
        server = self.server
        # () is asyncssh's word for the user's own setting.
        login = {"host": server.host, "port": server.port or (), "username": server.user}
        try:
            settings = asyncssh.SSHClientConnectionOptions(**login, client_keys=None)
            return SSHFileSystem(
                **login,
                # None, from sshfs or from `UserKnownHostsFile none`, would accept any host key.
                known_hosts=settings.known_hosts or [],  # [] is ~/.ssh/known_hosts
                password=server.password or None,
                connect_timeout=TIMEOUT,
                keepalive_interval=TIMEOUT / 3,
                skip_instance_cache=True,
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and not error.filename:
                raise
            raise SourceRefusedError(
                f"the SSH settings for {server} cannot be used: {error}.",
                "Correct the settings in ~/.ssh.",
            ) from None

    def files(self, folder: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        self.stat(folder)  # which soon tells a server that hangs from a listing that is long
        return self._walk(folder, pattern)

    def stat(self, path: str) -> Stat | None:
        return _stat_of(self._info(path))

    def get(self, path: str, local: Path) -> None:
        self._copy(self.filesystem._get_file, _native(path), str(local))

    def put(self, local: Path, path: str) -> None:
        unfinished = f"{posixpath.dirname(path).rstrip('/')}/.dq-{uuid.uuid4().hex}.part"
        try:
            self._copy(self.filesystem._put_file, str(local), _native(unfinished))
            with suppress(FileNotFoundError):  # not every server renames over a file
                self.remove(path)
            self.filesystem.mv(_native(unfinished), _native(path), timeout=TIMEOUT)
        except Exception:
            with suppress(Exception):
                self.remove(unfinished)
            raise

    def remove(self, path: str) -> None:
        self.filesystem.rm_file(_native(path), timeout=TIMEOUT)

    def _info(self, path: str) -> Any:
        return self.filesystem.info(_native(path), timeout=TIMEOUT)

    def _walk(self, folder: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        """Opens only the folders that match. As in a local folder, `**` follows no link to one."""
        part, _, rest = pattern.partition("/")
        below = pattern if part == "**" else rest
        for entry in self.filesystem.ls(_native(folder), timeout=_LONGEST_LISTING):
            if not fnmatchcase(name := posixpath.basename(entry["name"]), part):
                continue
            with suppress(FileNotFoundError):  # it has just gone, or is a broken link
                target = self._info(f"{folder}/{name}") if entry["type"] == "link" else entry
                is_folder = (entry if part == "**" else target)["type"] == "directory"
                if stat := _stat_of(target):
                    yield name, stat
                elif is_folder and below and not name.startswith("."):
                    found = self._walk(f"{folder}/{name}", below)
                    yield from ((f"{name}/{path}", stat) for path, stat in found)

    def _copy(self, transfer: Callable[..., Any], source: str, target: str) -> None:
        """Waits for as long as bytes keep coming. SSH may be alive while its SFTP hangs."""
        progress, copied = Callback(), 0
        work = transfer(source, target, callback=progress)
        task = asyncio.run_coroutine_threadsafe(work, self.filesystem.loop)
        while futures.wait([task], TIMEOUT).not_done:
            if progress.value == copied:
                task.cancel()
                raise TimeoutError
            copied = progress.value
        task.result()

    @staticmethod
    def explain(error: Exception, server: Server) -> DqError | None:
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            port = f" -p {server.port}" if server.port else ""
            return SourceRefusedError(
                f"the host key of {server} is unknown, or has changed.",
                f"Compare the output of `ssh-keyscan{port} {server.host}` with the key that the "
                "server's owner gives you. If they are equal, add the key to ~/.ssh/known_hosts.",
            )
        if isinstance(error.__cause__, asyncssh.PermissionDenied):
            return SourceRefusedError(
                f"{server} refuses the login.",
                "Check the user, and the password in the URL or the key in ~/.ssh. "
                "A key with a passphrase must be in the SSH agent.",
            )
        if isinstance(error, PermissionError):
            return SetupError(
                f"{server} denies access.", "Ask the server's owner to give this account access."
            )
        if isinstance(error, asyncssh.SFTPFailure):
            return ServerFaultError(f"{server} reports a failure.")
        return None


def _native(path: str) -> str:
    """A URL's path is absolute, unless it starts with /~, which is the account's home."""
    return f".{path[2:]}" if path.split("/")[1:2] == ["~"] else path or "/"


def _stat_of(entry: Mapping[str, Any]) -> Stat | None:
    if entry["type"] != "file":
        return None
    if entry["size"] is None or entry["mtime"] is None:
        raise SetupError(
            "the SFTP server does not report the sizes and times of its files, so dq cannot see "
            "when a file changes.",
            "Copy the files to a local folder, and set `path` to that folder.",
        )
    return entry["size"], int(entry["mtime"].timestamp()) * 10**9


CLIENT = SftpClient
