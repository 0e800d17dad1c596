"""Identifies the database that an element was read from, so that dq notices a changed source."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dq_assets.model.elements import Address


class ServerIds(NamedTuple):
    """The ids that a server reports, whatever URL reaches it. An unknown id is empty."""

    cluster: str = ""  # if two of these differ, so do the databases
    instance: str = ""  # if two of these are equal, so are the databases
    lineage: str = ""  # shared by a primary, its standbys and also its clones
    is_standby: bool = False


@dataclass(frozen=True)
class SourceIdentity:
    """The database that an element was read from, as stored in its ledger entry."""

    location: str  # the URL without credentials, or a file's absolute path
    server: ServerIds
    schemas: Mapping[str, str]  # where the query's tables were found, which a search path decides

    def is_same(self, now: "SourceIdentity") -> bool:
        """Whether `now` is this database, perhaps through another URL or on a standby."""
        old, new = self.server, now.server
        if self.moved_tables(now) or (old.cluster and new.cluster not in ("", old.cluster)):
            return False
        is_our_standby = new.is_standby and new.lineage == old.lineage != ""
        return self.location == now.location or new.instance == old.instance != "" or is_our_standby

    def moved_tables(self, now: "SourceIdentity") -> list[str]:
        """The tables that the search path now finds in another schema."""
        return [
            name for name, schema in self.schemas.items() if now.schemas.get(name, schema) != schema
        ]

    def describe_against(self, other: "SourceIdentity") -> str:
        """The location for a message, with a table's schema if that differs from `other`."""
        tables = [f" ({self.schemas[name]}.{name})" for name in self.moved_tables(other)]
        return self.location + "".join(tables[:1])


def identity_of(address: Address, home: Path) -> SourceIdentity:
    """The identity by URL alone. A file is also known by its path from the project's `home`."""
    is_relative = address.is_file and address.path.anchor == home.anchor
    instance = os.path.relpath(address.path, home) if is_relative else ""
    return SourceIdentity(address.location, ServerIds(instance=instance), {})
