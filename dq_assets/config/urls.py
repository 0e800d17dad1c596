"""Parses and formats database URLs. No message repeats a URL, since it may contain a password.

SQLAlchemy's `URL` is not used: it misreads a password with an unescaped @, and it does not escape
a host that is a socket's folder.
"""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from dq_assets.engines.registry import ENGINES, FILE_WAREHOUSE, Engine, engine_of, warehouse_file
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Address

_SERVER = (
    r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.%-]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<database>[^?@]*))?(?:\?(?P<options>[\w-]+=.*))?"
)
# People paste passwords without escaping them, so the second form takes any character.
_SERVER_URLS = (
    re.compile(rf"(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?{_SERVER}"),
    re.compile(rf"(?P<user>[^:/]*):(?P<password>.*)@{_SERVER}"),
)
_CONNECTION_STRING = r"\w\w:/|:[^/\\]*@|(^| )(host|password|dbname)="
# A URL, also with a slash too few. One letter before the colon is a drive of Windows.
_URL = re.compile(r"\s*[a-zA-Z][\w+.:-]+:/")
# What `deltalake` cannot address in the path of a folder, and in that of an S3 URL.
_NOT_IN_LAKE_FOLDER = re.compile(r"[][|#?\x00-\x1f\x7f]")
_NOT_IN_LAKE_URL = re.compile(rf"{_NOT_IN_LAKE_FOLDER.pattern}|[:\\]|//|/\.\.?(?=/|$)")


def parse_url(url: str, folder: Path) -> Address:
    """Parses a database's URL. A relative path starts at `folder`."""
    prefix, _, rest = url.strip().partition("://")
    scheme = prefix.lower().partition("+")[0]  # without a driver, as in postgresql+psycopg
    engine = next((engine for engine in ENGINES if scheme in engine.schemes), None)
    if engine is None or not rest:
        raise _bad_url("the URL does not start with a known kind of database.")
    if not engine.is_file:
        return _server_address(engine, rest)
    if not rest.startswith("/"):
        raise _bad_url("the URL of a file needs three slashes before its path.")
    return engine.address(str(_resolve(folder, rest[1:])))


def parse_warehouse(text: str, folder: Path) -> Address:
    """Parses the setting `warehouse`: a server's URL, or a file's path or URL."""
    if "://" not in text or text.startswith(f"{FILE_WAREHOUSE.schemes[0]}:"):
        return warehouse_file(parse_file(text, folder))
    address = parse_url(text, folder)
    if address.is_file or not engine_of(address).warehouse:
        raise ConfigError("it is neither a DuckDB file nor PostgreSQL.", "Use one.")
    return address


def parse_file(text: str, folder: Path) -> Path:
    """Parses the path or URL of a warehouse file. A mistyped URL must not become a file's name."""
    path = text.removeprefix(f"{FILE_WAREHOUSE.schemes[0]}:///")
    servers = (engine for engine in ENGINES if engine.warehouse and not engine.is_file)
    without_colon = tuple(f"{scheme}//" for engine in servers for scheme in engine.schemes)
    if path.startswith(without_colon) or re.search(_CONNECTION_STRING, path):
        raise ConfigError(
            "this is neither a file's path nor a URL that it takes.",
            "Write the path of a DuckDB file. The warehouse may be postgresql://...",
        )
    return _resolve(folder, path)


def parse_lake(text: str, folder: Path) -> str:
    """Parses the setting `lake` into an absolute path or an S3 URL, without a final slash."""
    if not _URL.match(text):
        location = str(_resolve(folder, text))
        odd, shown = _NOT_IN_LAKE_FOLDER.search(location), location
    elif url := re.fullmatch(r"s3://[\w.-]+(/[^@]*)?", location := text.rstrip("/")):
        odd, shown = _NOT_IN_LAKE_URL.search(url[1] or ""), "this URL"
    else:
        raise ConfigError(
            "this is neither a folder nor a URL like s3://bucket/path.",
            "Write one of those. S3's credentials and endpoint come from the AWS variables.",
        )
    if odd:
        raise ConfigError(
            f"Delta cannot use a path with {odd[0]!r} in it, as {shown} has.",
            "Name a place whose whole path is without it.",
        )
    return location


def format_server_url(address: Address) -> str:
    """The reverse of `parse_url` for a server, with every part escaped."""
    login = quote(address.user, safe="")
    if address.password:
        login += f":{quote(address.password, safe='')}"
    host = f"[{address.host}]" if ":" in address.host else quote(address.host, safe="")
    if address.port:
        host += f":{address.port}"
    authority = f"{login}@{host}" if login else host
    url = f"{engine_of(address).schemes[0]}://{authority}/{quote(address.database, safe='')}"
    return f"{url}?{urlencode(address.options, quote_via=quote)}" if address.options else url


def _resolve(folder: Path, path: str) -> Path:
    try:
        return (folder / Path(path).expanduser()).resolve()
    except RuntimeError:
        raise ConfigError("its path names a user without a home.", "Start it with ~/.") from None


def _server_address(engine: Engine, rest: str) -> Address:
    parts = next(filter(None, (form.fullmatch(rest) for form in _SERVER_URLS)), None)
    if parts is None or int(parts["port"] or 0) > 65535:
        raise _bad_url("the URL's host, port or database cannot be read.")
    pairs = (pair.partition("=") for pair in (parts["options"] or "").split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    return engine.address(
        database=unquote(parts["database"] or ""),
        host=unquote(parts["host"]).strip("[]"),
        port=int(parts["port"]) if parts["port"] else None,
        user=options.pop("user", unquote(parts["user"] or "")),
        password=options.pop("password", unquote(parts["password"] or "")),
        options=options,
    )


def _bad_url(cause: str) -> ConfigError:
    *examples, last = (engine.example_url for engine in ENGINES)
    return ConfigError(cause, f"Write {', '.join(examples)} or {last}.")
