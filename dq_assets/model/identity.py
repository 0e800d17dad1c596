"""Which database an element was read from, so that another is never synced over it by mistake."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from dq_assets.model.elements import Address

_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306}


@dataclass(frozen=True)
class SourceIdentity:
    location: str  # the URL without credentials, or a file's absolute path
    cluster: str = ""  # if two of these differ, so do the databases
    instance: str = ""  # if two of these are equal, so are the databases

    def is_same(self, other: "SourceIdentity") -> bool:
        if self.cluster and other.cluster and self.cluster != other.cluster:
            return False
        return self.location == other.location or (
            bool(self.instance) and self.instance == other.instance
        )


def identity_of(
    address: Address, home: Path, server_ids: tuple[str, str] = ("", "")
) -> SourceIdentity:
    """A file is also known by its path from the project's folder, `home`, which may move."""
    if address.engine not in _DEFAULT_PORTS:
        relative = os.path.relpath(address.path, home) if address.path.anchor == home.anchor else ""
        return SourceIdentity(address.database, instance=relative)
    options = address.options
    hosts = (options.get(key) for key in ("service", "unix_socket", "hostaddr", "host"))
    host = next(filter(None, hosts), address.host or "localhost").lower()
    port = options.get("port") or address.port or _DEFAULT_PORTS[address.engine]
    search_path = re.search(r"search_path=\S+", options.get("options", ""))
    schemas = f"?{search_path[0]}" if search_path else ""
    cluster, instance = server_ids
    location = f"{host}:{port}/{options.get('dbname', address.database)}{schemas}"
    return SourceIdentity(location, cluster, instance and instance + schemas)
