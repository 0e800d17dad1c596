"""Drafts a new source: its name, its tables, and the place of its URL."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dotenv import dotenv_values

from dq_assets.config.urls import format_server_url
from dq_assets.engines.registry import engine_of
from dq_assets.errors import UsageError
from dq_assets.extract.catalog import Catalog, Table, read_catalog, snake
from dq_assets.following.record import BRIEFLY
from dq_assets.model.elements import Address, Source
from dq_assets.model.identity import SourceIdentity
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold.databases.modelling import Draft, draft_tables, numbered
from dq_assets.scaffold.writing import append_lines

_TIMEOUT = timedelta(minutes=5)  # of each query


class Choice(NamedTuple):
    """The options --table, --exclude and --follow."""

    wanted: Sequence[str] = ()
    unwanted: Sequence[str] = ()
    follow: bool = False


@dataclass
class NewSource:
    catalog: Catalog
    draft: Draft  # which has no tables if they are followed
    follow: Sequence[str] = ()
    default: str | None = None  # the earlier source, if adding this made it `defaults.source`

    @property
    def name(self) -> str:
        return self.catalog.source.name


def draft_source(
    address: Address, choice: Choice, sources: Collection[str] = (), taken: Collection[str] = ()
) -> NewSource:
    """Reads a database's catalog, for a project with these `sources` and the names `taken`."""
    catalog = read_catalog(_source(address, sources))
    chosen = chosen_tables(list(catalog.tables.values()), choice.wanted, choice.unwanted)
    if choice.follow:
        return NewSource(catalog, Draft(ignore=[*choice.unwanted]), choice.wanted or ["*"])
    draft = draft_tables(catalog, chosen, taken=taken)
    globs = [pattern.lower() for pattern in choice.unwanted]
    others = (p for p in draft.ignore if not any(fnmatchcase(p.lower(), glob) for glob in globs))
    draft.ignore = [*choice.unwanted, *others]
    return NewSource(catalog, draft)


def chosen_tables(
    tables: list[Table], wanted: Sequence[str], unwanted: Sequence[str]
) -> list[Table]:
    """Filters tables by the patterns of --table and --exclude."""
    wanted, readable = wanted or ["*"], [table for table in tables if table.columns]

    for pattern in wanted:
        if not any(table.path.matches([pattern]) for table in readable):
            examples = ", ".join(map(str, readable[:10]))
            raise UsageError(
                f"the database user can read no table that matches {pattern!r}.",
                f"The tables that it can read include {examples}."
                if readable
                else "Check the URL.",
            )
    return [t for t in tables if t.path.matches(wanted) and not t.path.matches(unwanted)]


def names_in_use(context: ProjectContext) -> set[str]:
    """The names that no new element may take."""
    histories = (e.history_name for e in context.config.elements.values() if e.history)
    return {*context.named(), *histories}


def identify(address: Address) -> SourceIdentity:
    """Asks a database what it is, so that it is recognised by any URL."""
    return read_catalog(replace(_source(address), timeout=BRIEFLY)).identity


def url_to_write(address: Address, name: str, folder: Path) -> str:
    """Returns the source's URL for `dq.yaml`. A server's goes into `.env`, under a variable."""
    if address.is_file:
        is_near = address.path.is_relative_to(folder.parent)
        path = os.path.relpath(address.path, folder) if is_near else address.path
        return f"{engine_of(address).schemes[0]}:///{Path(path).as_posix()}"
    url = format_server_url(address)
    defined = {**dotenv_values(folder / ".env", encoding="utf-8-sig"), **os.environ}
    variable = numbered(f"{name.upper()}_URL", lambda other: defined.get(other, url) == url)
    append_lines(folder / ".gitignore", [".env"])
    (folder / ".env").touch(mode=0o600)
    append_lines(folder / ".env", [f"{variable}={url}"])
    return f"${{{variable}}}"


def _source(address: Address, others: Collection[str] = ()) -> Source:
    stem = snake(address.path.stem)[:40]
    stem = stem if stem[:1].isalpha() and stem != "warehouse" else "source"
    name = numbered(stem, lambda name: name not in map(str.lower, others))
    return Source(name, address, ZoneInfo("UTC"), _TIMEOUT, 1, "400MB")
