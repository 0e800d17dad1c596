"""Opens and closes PyMySQL connections, and runs small queries on them."""

import socket
import ssl
from contextlib import suppress
from typing import Any

import pymysql

from dq_assets.engines.mysql import DEFAULT_PORT
from dq_assets.errors import SourceRefusedError
from dq_assets.model.elements import Source

TABLE_DENIED, STATEMENT_DENIED = 1142, 1227  # error numbers

_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_mode", "charset")
_ERROR_PACKET = b"\x09\0\0\0\xff\x25\x05#70100"  # 9 bytes: error 1317, "query was interrupted"


def connect(source: Source, connect_timeout: float, read_timeout: float) -> Any:
    address = source.address
    encoders: Any = pymysql.converters.encoders
    return pymysql.connect(
        host=address.host or "localhost",
        port=address.port or DEFAULT_PORT,
        user=address.user or None,
        password=address.password.encode(),
        database=address.database or None,
        charset="utf8mb4",
        conv=encoders,  # of parameters, and no decoders of results
        use_unicode=False,  # values arrive as bytes, and Arrow decodes and parses them
        autocommit=True,
        connect_timeout=connect_timeout,
        read_timeout=read_timeout,
        program_name="dq-assets",
        **_transport(source),
    )


def close(connection: Any) -> None:
    """Closes a connection, and discards any result that has not been read to its end.

    PyMySQL's finalizers try to read such a result, even from a closed socket, until they meet its
    end or an error packet. So the connection is given an error packet, through a socket pair.
    """
    connection.close()
    server_end, client_end = socket.socketpair()
    with server_end, client_end, suppress(pymysql.Error):
        server_end.sendall(_ERROR_PACKET)
        connection.connect(client_end)


def is_mariadb(connection: Any) -> bool:
    """Asks the server, since the version in the greeting may be that of a proxy.

    MariaDB can be told to report any version, and then a variable that MySQL lacks gives it away.
    """
    server = variables(connection, "version", "gtid_domain_id")
    return "mariadb" in server["version"].lower() or bool(server["gtid_domain_id"])


def text_rows(connection: Any, sql: str, *values: object) -> list[dict[str, str]]:
    """Runs `sql` with `values` for each `%s`, and returns its rows as text. NULL is empty."""
    with connection.cursor(pymysql.cursors.DictCursor) as cursor:
        cursor.execute(sql, values or None)
        return [
            {name: (value or b"").decode(errors="replace") for name, value in row.items()}
            for row in cursor.fetchall()
        ]


def variables(connection: Any, *names: str) -> dict[str, str]:
    """The values of system variables. A variable that this server lacks is empty."""
    rows = text_rows(connection, "SHOW VARIABLES WHERE Variable_name IN %s", names)
    return dict.fromkeys(names, "") | {row["Variable_name"]: row["Value"] for row in rows}


def _transport(source: Source) -> dict[str, Any]:
    """PyMySQL's arguments for the socket and TLS options of a URL."""
    options = {k.replace("-", "_").lower(): v for k, v in source.address.options.items()}
    mode = options.get("ssl_mode", "verify_identity" if "ssl_ca" in options else "").lower()
    if options.keys() - _OPTIONS or mode not in ("", *_SSL_MODES):
        raise SourceRefusedError(
            f"the URL of the source {source.name} has an unknown option or ssl_mode.",
            f"The URL's options are {', '.join(_OPTIONS[:-1])}; ssl_mode is one of "
            f"{', '.join(_SSL_MODES)}.",
        )
    transport: dict[str, Any] = {"unix_socket": options.get("unix_socket")}
    if mode == "disabled":
        transport["ssl_disabled"] = True
    elif mode not in ("", "preferred") or "ssl_cert" in options:
        context = transport["ssl"] = ssl.create_default_context(cafile=options.get("ssl_ca"))
        # Python 3.13's strict checks reject the certificates that MySQL makes for itself.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = mode not in ("required", "verify_ca")
        context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    return transport
