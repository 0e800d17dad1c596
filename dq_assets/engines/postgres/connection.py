"""Connections to PostgreSQL, as a source or as the warehouse, and the errors that they raise.

Nothing set on a connection outlasts a transaction, so a transaction pooler can sit in between.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.sql import quote
from psycopg.types.string import TextLoader

from dq_assets.model.elements import Address

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]
Rows: TypeAlias = list[tuple[Any, ...]]

# Has the server stop a statement whose client was killed. Only Linux can, from version 14 on.
_NOTICE_LOST_CLIENT = """(
    SELECT set_config(name, '1000', true)
    FROM (VALUES ('client_connection_check_interval')) AS wanted(name)
    WHERE current_setting(name, true) = '0' AND version() ~ 'linux'
)"""
_TRANSIENT_STATES = ("08", "25P03", "25P04", "40", "53", "55P03", "57", "58", "72")
_REFUSALS = re.compile(
    r"authentication failed|no password supplied|does not exist|no such (database|user)|pg_hba"
    r"|permission denied|not permitted|(invalid|unsupported) .*(option|value|parameter)"
    r"|does not support SSL|certificate"
)


def libpq_settings(address: Address) -> dict[str, str]:
    settings = {
        "host": address.host,
        "port": address.port,
        "dbname": address.database,
        "user": address.user,
        "password": address.password,
        "application_name": "dq-assets",
        "connect_timeout": 10,
        "keepalives_idle": 60,
        **address.options,
        "client_encoding": "UTF8",
    }
    return {name: str(value) for name, value in settings.items() if value}


def connect(address: Address) -> Connection:
    """Connects in autocommit mode, with no prepared statements. JSON and uuids are read as text."""
    settings = make_conninfo(**libpq_settings(address))
    connection = psycopg.connect(settings, autocommit=True, prepare_threshold=None)
    for type_name in ("json", "jsonb", "uuid"):
        connection.adapters.register_loader(type_name, TextLoader)
    return connection


def execute(connection: Connection, sql: str, *values: object) -> Rows:
    """Runs `sql` with `values` for `$1`, `$2` and so on, and returns its rows, if it has any."""
    with psycopg.RawCursor(connection) as cursor:
        cursor.execute(sql.encode(), values or None)
        return [] if cursor.description is None else cursor.fetchall()


def execute_all(connection: Connection, *statements: str) -> list[Rows]:
    """Runs statements in one round trip, and returns the rows of each one that is a query.

    Text from a user may be among them only after `columns.describe` has accepted it.
    """
    with connection.cursor() as cursor:
        cursor.execute("\n;".join(statements).encode())  # a statement may end with a comment
        return [cursor.fetchall() for _ in cursor.results() if cursor.description is not None]


def execute_if_supported(connection: Connection, *statements: str) -> list[Rows] | None:
    """Like `execute_all`, but None if the server lacks or denies something, as hosted ones do."""
    try:
        return execute_all(connection, "SAVEPOINT trial", *statements, "RELEASE trial")
    except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.InternalError):
        execute(connection, "ROLLBACK TO trial")
        return None


def bind(sql: str, *values: object) -> str:
    """Our own `sql` with literals for `$1`, `$2` and so on, since `execute_all` takes no values."""
    return re.sub(r"\$(\d+)", lambda found: quote(values[int(found[1]) - 1]), sql)


def set_local(settings: Mapping[str, object]) -> str:
    """SQL that applies settings until the transaction ends. It can share a call with BEGIN."""
    calls = (f"set_config('{name}', {quote(str(value))}, true)" for name, value in settings.items())
    return f"SELECT {', '.join([*calls, _NOTICE_LOST_CLIENT])}"


def is_refusal(message: str) -> bool:
    """Whether a failure to connect is permanent. libpq has no SQLSTATE for such failures."""
    return bool(_REFUSALS.search(message))


def is_transient(error: Exception) -> bool:
    state = sqlstate(error)
    return not state or state.startswith(_TRANSIENT_STATES)


def sqlstate(error: Exception) -> str:
    return (error.sqlstate or "") if isinstance(error, psycopg.Error) else ""


def server_message(error: Exception) -> str:
    """The server's message and hint, without the statement."""
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        return f"{error.diag.message_primary}. {error.diag.message_hint or ''}".strip()
    first_line = str(error).strip().partition("\n")[0]
    return first_line.removeprefix("connection failed: ").rstrip(". ") + "."
