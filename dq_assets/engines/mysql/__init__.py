"""MySQL and MariaDB, as sources. This module imports no driver."""

from dq_assets.model.elements import Address

DEFAULT_PORT = 3306


def locate(address: Address) -> str:
    """Returns "host:port/database", where the host may be the path of a socket."""
    host = address.options.get("unix_socket") or address.host or "localhost"
    return f"{host.lower()}:{address.port or DEFAULT_PORT}/{address.database}"
