"""Writes a new project, for `dq init`."""

import os
from collections.abc import Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from zoneinfo import ZoneInfo

from dotenv import dotenv_values

from dq_assets.config.urls import format_server_url, parse_url
from dq_assets.engines.registry import engine_of
from dq_assets.errors import UsageError
from dq_assets.extract.catalog import Table, read_catalog, snake
from dq_assets.model.elements import Address, Source
from dq_assets.scaffold.databases.drafted import remember
from dq_assets.scaffold.databases.modelling import Draft, draft_tables
from dq_assets.scaffold.project_file import STARTER, project_text

_IGNORED = (".env", ".dq/", "warehouse.duckdb*", ".warehouse.duckdb.*")
_TIMEOUT = timedelta(minutes=5)  # of each query


def init(
    folder: Path, url: str | None = None, tables: Sequence[str] = (), exclude: Sequence[str] = ()
) -> Draft:
    """Writes `dq.yaml` in `folder`, drafted from the database at `url` if there is one."""
    folder = folder.resolve()
    if (path := folder / "dq.yaml").exists():
        raise UsageError(
            f"{path} exists, and is left as it is.",
            "Add the tables of its `sources` with --update, or name another folder with --project.",
        )
    text, draft = STARTER, Draft()
    if url:
        address = parse_url(url, Path.cwd())
        name = _source_name(address)
        catalog = read_catalog(Source(name, address, ZoneInfo("UTC"), _TIMEOUT, 1, "400MB"))
        draft = draft_tables(catalog, chosen_tables(list(catalog.tables.values()), tables, exclude))
        globbed = (
            p for p in draft.ignore if not any(fnmatchcase(p.lower(), e.lower()) for e in exclude)
        )
        draft.ignore = [*exclude, *globbed]
    folder.mkdir(parents=True, exist_ok=True)
    _append(folder / ".gitignore", _IGNORED)
    if url:
        text = project_text(name, _url_to_write(address, name, folder), draft)
        remember(path, {name: catalog.readable})
    if not (schema := folder / "dq.schema.json").exists():
        schema.write_bytes((files("dq_assets") / "dq.schema.json").read_bytes())
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return draft


def chosen_tables(
    tables: list[Table], wanted: Sequence[str], unwanted: Sequence[str]
) -> list[Table]:
    """Filters tables by the patterns of --table and --exclude."""
    wanted, readable = wanted or ["*"], [table for table in tables if table.columns]

    def matches(table: Table, patterns: Sequence[str]) -> bool:
        names = (table.name.lower(), str(table).lower())
        return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in patterns)

    for pattern in wanted:
        if not any(matches(table, [pattern]) for table in readable):
            examples = ", ".join(map(str, readable[:10]))
            raise UsageError(
                f"the user can read no table that matches {pattern!r}.",
                f"Among those that it can read are {examples}." if readable else "Check the URL.",
            )
    return [table for table in tables if matches(table, wanted) and not matches(table, unwanted)]


def _source_name(address: Address) -> str:
    name = snake(address.path.stem)[:40]
    return name if name[:1].isalpha() and name != "warehouse" else "source"


def _url_to_write(address: Address, name: str, folder: Path) -> str:
    """Returns the source's URL for `dq.yaml`. A server's goes into `.env`, under a variable."""
    if address.is_file:
        is_near = address.path.is_relative_to(folder.parent)
        path = os.path.relpath(address.path, folder) if is_near else address.path
        return f"{engine_of(address).schemes[0]}:///{Path(path).as_posix()}"
    url, defined = format_server_url(address), {**dotenv_values(folder / ".env"), **os.environ}
    stem = f"{name.upper()}_URL"
    candidates = [stem, *(f"{stem}_{n}" for n in range(2, 100))]
    variable = next(candidate for candidate in candidates if defined.get(candidate, url) == url)
    (folder / ".env").touch(mode=0o600)
    _append(folder / ".env", [f"{variable}={url}"])
    return f"${{{variable}}}"


def _append(path: Path, lines: Sequence[str]) -> None:
    """Adds the lines that the file lacks."""
    before = path.read_text(errors="replace") if path.exists() else ""
    with path.open("a") as file:
        if before and not before.endswith("\n"):
            file.write("\n")
        file.writelines(f"{line}\n" for line in lines if line not in before.splitlines())
