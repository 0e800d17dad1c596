"""Writes a new project."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from dotenv import dotenv_values

from dq_assets.config.urls import parse_url
from dq_assets.errors import UsageError
from dq_assets.model.elements import Address, Source
from dq_assets.scaffold.catalog import Table, read_catalog, snake
from dq_assets.scaffold.modelling import Model, Modeller
from dq_assets.scaffold.project_file import STARTER, project_text

_IGNORED = (".env", ".dq/", "warehouse.duckdb*", ".warehouse.duckdb.*")


def init(
    folder: Path, url: str | None = None, tables: Sequence[str] = (), exclude: Sequence[str] = ()
) -> Model:
    """Writes `dq.yaml` in `folder`, drafted from the database at `url` if there is one."""
    folder = folder.resolve()
    if (path := folder / "dq.yaml").exists():
        raise UsageError(
            f"{path} exists, and is left as it is.", "Name another folder with --project."
        )
    text, model = STARTER, Model()
    if url:
        address = parse_url(url, Path.cwd())
        name = _source_name(address)
        catalog = read_catalog(
            Source(name, address, ZoneInfo("UTC"), timedelta(minutes=5), 1, "400MB")
        )
        model = Modeller(catalog, _chosen(list(catalog.tables.values()), tables, exclude)).model
    folder.mkdir(parents=True, exist_ok=True)
    _append(folder / ".gitignore", _IGNORED)
    if url:
        text = project_text(name, _url_to_write(address, name, folder), model)
    if not (schema := folder / "dq.schema.json").exists():
        schema.write_bytes((files("dq_assets") / "dq.schema.json").read_bytes())
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return model


def _chosen(found: list[Table], wanted: Sequence[str], unwanted: Sequence[str]) -> list[Table]:
    def matches(table: Table, patterns: Sequence[str]) -> bool:
        names = (table.name.lower(), str(table).lower())
        return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in patterns)

    for pattern in wanted or ["*"]:
        if not any(matches(table, [pattern]) for table in found):
            some = ", ".join(map(str, found[:10]))
            raise UsageError(
                f"the user can read no table that matches {pattern!r}.",
                f"Among those that it can read are {some}." if found else "Check the URL.",
            )
    return [
        table for table in found if matches(table, wanted or ["*"]) and not matches(table, unwanted)
    ]


def _source_name(address: Address) -> str:
    name = snake(address.path.stem)[:40]
    return name if name[:1].isalpha() and name != "warehouse" else "source"


def _url_to_write(address: Address, name: str, folder: Path) -> str:
    """A server's URL goes into `.env`, and `dq.yaml` gets its variable."""
    if address.engine in ("sqlite", "duckdb"):
        is_near = address.path.is_relative_to(folder.parent)
        path = os.path.relpath(address.path, folder) if is_near else address.path
        return f"{address.engine}:///{Path(path).as_posix()}"
    login = quote(address.user, safe="") + f":{quote(address.password, safe='')}" * bool(
        address.password
    )
    host = f"[{address.host}]" if ":" in address.host else quote(address.host, safe="")
    scheme = "postgresql" if address.engine == "postgres" else "mysql"
    url = f"{scheme}://{login}{'@' * bool(login)}{host}"
    url += f"{f':{address.port}' * bool(address.port)}/{quote(address.database, safe='')}"
    url += f"?{urlencode(address.options, quote_via=quote)}" * bool(address.options)
    known = {**dotenv_values(folder / ".env"), **os.environ}
    variables = (f"{name.upper()}_URL{f'_{n}' * (n > 1)}" for n in range(1, 100))
    variable = next(one for one in variables if known.get(one, url) == url)
    (folder / ".env").touch(mode=0o600)
    _append(folder / ".env", [f"{variable}={url}"])
    return f"${{{variable}}}"


def _append(path: Path, lines: Sequence[str]) -> None:
    """Adds the lines that the file lacks."""
    before = path.read_text(errors="replace") if path.exists() else ""
    new = [line for line in lines if line not in before.splitlines()]
    with path.open("a") as file:
        file.write(
            "\n" * bool(re.search(r"[^\n]\Z", before)) + "".join(f"{line}\n" for line in new)
        )
