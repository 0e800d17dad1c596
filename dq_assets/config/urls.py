"""Reads a database URL. No message here repeats it, since it may hold a password."""

import re
from pathlib import Path
from urllib.parse import unquote

from dq_assets.errors import ConfigError
from dq_assets.model.elements import Address, Engine

_ENGINES: dict[str, Engine] = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
}
_FORMS = (
    "Write postgresql://user:password@host:5432/database, mysql://user:password@host/database, "
    "sqlite:///file.db or duckdb:///file.duckdb."
)
_SERVER = (
    r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.%-]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<database>[^?@]*))?(?:\?(?P<options>[\w-]+=.*))?"
)
# People paste passwords without escaping them, so the second form takes any character.
_SERVER_URLS = (
    re.compile(rf"(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?{_SERVER}"),
    re.compile(rf"(?P<user>[^:/]*):(?P<password>.*)@{_SERVER}"),
)


def parse_url(url: str, folder: Path) -> Address:
    scheme, _, rest = url.strip().partition("://")
    engine = _ENGINES.get(scheme.lower().partition("+")[0])
    if engine is None or not rest:
        raise ConfigError("the URL does not start with a known kind of database.", _FORMS)
    if engine in ("sqlite", "duckdb"):
        if not rest.startswith("/"):
            raise ConfigError("the URL of a file needs three slashes before its path.", _FORMS)
        return Address(engine, str(resolved(folder, rest[1:])))
    return _server_address(engine, rest)


def resolved(folder: Path, path: str) -> Path:
    try:
        return (folder / Path(path).expanduser()).resolve()
    except RuntimeError:
        raise ConfigError("its path names a user without a home.", "Start it with ~/.") from None


def _server_address(engine: Engine, rest: str) -> Address:
    found = next(filter(None, (form.fullmatch(rest) for form in _SERVER_URLS)), None)
    if found is None or int(found["port"] or 0) > 65535:
        raise ConfigError("the URL's host, port or database cannot be read.", _FORMS)
    pairs = (pair.partition("=") for pair in (found["options"] or "").split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    return Address(
        engine,
        database=unquote(found["database"] or ""),
        host=unquote(found["host"]).strip("[]"),
        port=int(found["port"]) if found["port"] else None,
        user=options.pop("user", unquote(found["user"] or "")),
        password=options.pop("password", unquote(found["password"] or "")),
        options=options,
    )
