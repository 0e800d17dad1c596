"""Parses the URLs and paths of `dq.yaml`. No message repeats a URL, which may hold a password.

SQLAlchemy's `URL` is not used: it misreads a password with an unescaped @, and it does not escape
a host that is a socket's folder.
"""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from dq_assets.engines.registry import ENGINES, FILE_WAREHOUSE, Engine, engine_of, warehouse_file
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Address
from dq_assets.model.locations import Location, RemotePath, Server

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
# The start of a URL, or of a name like md:shop or :memory:. One letter is a drive of Windows.
_URL = re.compile(r"\s*([\w+.-]{2,})?:")
# A bucket and a path. Azure writes container@account, which is a name and no login.
_LAKE_URL = re.compile(r"(?:s3://|gs://|abfss://(?:[\w-]+@)?)[\w.-]+(?P<path>/[^@]*)?")
_S3_URL = re.compile(r"s3://(?P<host>[\w.-]+)(?P<path>/.*)?")
_SFTP_URL = re.compile(
    r"sftp://(?P<user>[^:/]+)(?::(?P<password>[^/]*))?"
    r"@(?P<host>\[[0-9a-fA-F:.]+\]|\w[\w.-]*)(?::(?P<port>\d{1,5}))?(?P<path>/.*)?"
)
# What `deltalake` cannot address in the path of a folder, and in that of a URL.
_NOT_IN_LAKE_FOLDER = re.compile(r"[][|#?\x00-\x1f\x7f]")
_NOT_IN_LAKE_URL = re.compile(rf"{_NOT_IN_LAKE_FOLDER.pattern}|[:\\]|//|/\.\.?(?=/|$)")


def parse_url(url: str, folder: Path) -> Address:
    """Parses a source's URL. A relative path starts at `folder`."""
    *examples, last = (engine.example_url for engine in ENGINES)
    remedy = f"Write {', '.join(examples)} or {last}."
    engine, rest = _split(url, ENGINES)
    if engine is None:
        raise ConfigError("the URL does not start with a known kind of database.", remedy)
    if not engine.is_file:
        return _server_address(engine, rest)
    if not rest.startswith("/"):
        raise ConfigError("the URL of a file needs three slashes before its path.", remedy)
    path = local_path(rest[1:], f"Name a local file, as in {engine.example_url}.")
    return engine.address(str((folder / path).resolve()))


def parse_warehouse(text: str, folder: Path) -> Address:
    """Parses the setting `warehouse`: a server's URL, or a file's path or URL."""
    servers = _warehouse_servers()
    engine, rest = _split(text, servers)
    if engine:
        return _server_address(engine, rest)
    examples = " or ".join(server.example_url for server in servers)
    remedy = f"Write the path of a local DuckDB file, or {examples}."
    if "://" in text and not text.startswith(f"{FILE_WAREHOUSE.schemes[0]}:"):
        raise ConfigError("this URL names neither a DuckDB file nor a PostgreSQL database.", remedy)
    return warehouse_file(parse_file(text, folder, remedy))


def parse_file(text: str, folder: Path, remedy: str) -> Path:
    """Parses the path or URL of a warehouse file. A mistyped URL must not become a file's name."""
    path = text.removeprefix(f"{FILE_WAREHOUSE.schemes[0]}:///")
    no_colon = tuple(f"{scheme}//" for engine in _warehouse_servers() for scheme in engine.schemes)
    if _URL.match(path) or path.startswith(no_colon) or re.search(_CONNECTION_STRING, path):
        raise ConfigError(
            "this is neither a file's path nor a URL that this setting accepts.", remedy
        )
    return (folder / local_path(path, remedy)).resolve()


def local_path(text: str, remedy: str) -> Path:
    """Parses a path of this machine, with `~` expanded. A URL is refused with `remedy`."""
    if _URL.match(text):
        raise ConfigError("this is a URL, where a local path is needed.", remedy)
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ConfigError(
            "the path starts with the home folder of a user who has none.",
            "Start the path with ~/, or write it in full.",
        ) from None


def location_of(text: str, folder: Path) -> Location:
    """Parses the path or URL of a feed's files. A relative path starts at `folder`."""
    remedy = (
        "Write a path, s3://bucket/path or sftp://user@host/path. A password follows the user, "
        "as in user:password@host, with any / in it written as %2F."
    )
    if not _URL.match(text):
        return folder / local_path(text, remedy)
    if url := _S3_URL.fullmatch(text):
        server = Server("s3", url["host"])
    elif (url := _SFTP_URL.fullmatch(text)) and int(url["port"] or 0) <= 65535:
        host, port = url["host"].strip("[]"), int(url["port"]) if url["port"] else None
        server = Server("sftp", host, port, unquote(url["user"]), unquote(url["password"] or ""))
    else:
        raise ConfigError("this is neither a path nor a URL of S3 or SFTP.", remedy)
    if server.password and "@" in (url["path"] or ""):
        raise ConfigError(
            "the URL has an @ after a /, so it is unclear where the password ends.", remedy
        )
    return RemotePath(server, (url["path"] or "").rstrip("/"))


def parse_lake(text: str, folder: Path) -> str:
    """Parses the setting `lake` into an absolute path or a store's URL, without a final slash."""
    remedy = (
        "Write a folder's path, s3://bucket/path, gs://bucket/path or "
        "abfss://container@account.dfs.core.windows.net/path. "
        "Credentials come from the AWS_, GOOGLE_ or AZURE_ variables of the environment."
    )
    if not _URL.match(text):
        location = str((folder / local_path(text, remedy)).resolve())
        odd, shown = _NOT_IN_LAKE_FOLDER.search(location), location
    elif url := _LAKE_URL.fullmatch(location := text.rstrip("/")):
        odd, shown = _NOT_IN_LAKE_URL.search(url["path"] or ""), "this URL"
    else:
        raise ConfigError("this is neither a folder nor the plain URL of an object store.", remedy)
    if odd:
        raise ConfigError(
            f"Delta cannot use a path with {odd[0]!r} in it, and {shown} is such a path.",
            "Choose a location that does not have this anywhere in its path.",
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


def _warehouse_servers() -> list[Engine]:
    return [engine for engine in ENGINES if engine.warehouse and not engine.is_file]


def _split(url: str, engines: list[Engine]) -> tuple[Engine | None, str]:
    """Returns the one of `engines` that a URL's scheme names, and what follows the scheme."""
    prefix, _, rest = url.strip().partition("://")
    scheme = prefix.lower().partition("+")[0]  # without a driver, as in postgresql+psycopg
    return next((engine for engine in engines if rest and scheme in engine.schemes), None), rest


def _server_address(engine: Engine, rest: str) -> Address:
    parts = next(filter(None, (form.fullmatch(rest) for form in _SERVER_URLS)), None)
    if parts is None or int(parts["port"] or 0) > 65535:
        raise ConfigError(
            "the URL's host, port or database cannot be read.", f"Write {engine.example_url}."
        )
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
