"""Which database an element was read from, so that another is never synced over it by mistake."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dq_assets.model.elements import Address

_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306}


class ServerIds(NamedTuple):
    """What a server says of itself, whatever URL reaches it. Any of these may be unknown."""

    cluster: str = ""  # if two of these differ, so do the databases
    instance: str = ""  # if two of these are equal, so are the databases
    lineage: str = ""  # shared by a primary, its standbys and also its clones
    is_standby: bool = False


@dataclass(frozen=True)
class SourceIdentity:
    location: str  # the URL without credentials, or a file's absolute path
    server: ServerIds
    schemas: Mapping[str, str]  # where the query's tables were found, which a search path decides

    def is_same(self, now: "SourceIdentity") -> bool:
        ours, theirs = self.server, now.server
        if self.moved_tables(now) or (ours.cluster and theirs.cluster not in ("", ours.cluster)):
            return False
        is_our_standby = theirs.is_standby and theirs.lineage == ours.lineage != ""
        return (
            self.location == now.location
            or theirs.instance == ours.instance != ""
            or is_our_standby
        )

    def moved_tables(self, now: "SourceIdentity") -> list[str]:
        return [
            name for name, schema in self.schemas.items() if now.schemas.get(name, schema) != schema
        ]

    def beside(self, other: "SourceIdentity") -> str:
        """Its name in a message that also names `other`."""
        tables = [f" ({self.schemas[name]}.{name})" for name in self.moved_tables(other)]
        return self.location + "".join(tables[:1])


def identity_of(address: Address, home: Path) -> SourceIdentity:
    """What a URL tells by itself. A file is also known by its path from the project's `home`."""
    if address.engine not in _DEFAULT_PORTS:
        relative = os.path.relpath(address.path, home) if address.path.anchor == home.anchor else ""
        return SourceIdentity(address.database, ServerIds(instance=relative), {})
    options = address.options
    hosts = (options.get(key) for key in ("service", "unix_socket", "hostaddr", "host"))
    host = next(filter(None, hosts), address.host or "localhost").lower()
    port = options.get("port") or address.port or _DEFAULT_PORTS[address.engine]
    search_path = re.search(r"search[-_]path=\S+", options.get("options", ""))
    schemas = f"?{search_path[0]}" if search_path else ""
    location = f"{host}:{port}/{options.get('dbname', address.database)}{schemas}"
    return SourceIdentity(location, ServerIds(), {})
