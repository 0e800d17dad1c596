"""A PostgreSQL database as the warehouse: its connections and its errors."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any

import psycopg

from dq_assets.engines.postgres import vacuum
from dq_assets.engines.postgres.connection import (
    Connection,
    connect,
    is_refusal,
    is_transient,
    libpq_settings,
    server_message,
    sqlstate,
)
from dq_assets.engines.postgres.reader import PostgresReader
from dq_assets.engines.postgres.session import PgSession
from dq_assets.errors import (
    DqError,
    PermanentError,
    SetupError,
    TransientError,
    WarehouseUnavailableError,
)
from dq_assets.model.elements import Address

_DRIVER_ERRORS = (psycopg.Error, OSError)


class PgServer:
    """This process's pool of connections to a PostgreSQL warehouse."""

    allows_nul = False

    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_format_checked = False
        self.environment: str | None = None
        self._idle: list[Connection] = []

    def exists(self) -> bool:
        return True

    def close(self) -> None:
        self.is_format_checked = False

    @contextmanager
    def session(self, write: bool, wait: float) -> Iterator[PgSession]:
        session = self._begin_session(wait)
        try:
            yield session
        except _DRIVER_ERRORS as error:
            raise self._explain(error, is_connecting=False).caused_by(error) from None
        finally:
            if session.release():
                self._idle.append(session.connection)

    def user_session(self, wait: float) -> AbstractContextManager[PgSession]:
        return self.session(False, wait)

    def erase_deleted(self, tables: Sequence[str] = (), wait: float = 0) -> list[str]:
        with self.session(True, wait) as session:
            return vacuum.erase_deleted(session, tables, wait)

    def is_awaited(self) -> bool:
        return False

    def driver_connection(self, settings: Mapping[str, Any]) -> Connection:
        if settings:
            raise SetupError(
                "the warehouse is PostgreSQL, which takes no DuckDB settings.",
                "Remove `connection_config`. Put libpq's options in the warehouse's URL.",
            )
        return connect(self.address)

    def disconnect(self) -> None:
        while self._idle:
            with suppress(IndexError, *_DRIVER_ERRORS):
                self._idle.pop().close()

    def _begin_session(self, wait: float) -> PgSession:
        with suppress(IndexError, *_DRIVER_ERRORS):  # none is idle, or the server has dropped it
            (session := PgSession(self._idle.pop(), wait)).begin(locks=())
            return session
        self.disconnect()
        try:
            (session := PgSession(connect(self.address), wait)).begin(locks=())
        except _DRIVER_ERRORS as error:
            raise self._explain(error, is_connecting=True) from None
        return session

    def _explain(self, error: Exception, is_connecting: bool) -> DqError:
        message = self.address.redact(server_message(error))
        if is_connecting and is_refusal(message):
            return SetupError(
                f"the warehouse rejects the login: {message}",
                "Check the URL of `warehouse` in dq.yaml.",
            )
        if is_connecting:
            return WarehouseUnavailableError(
                f"cannot reach the warehouse: {message}", "Check its URL, and that the server runs."
            )
        if sqlstate(error) == "55P03":
            return TransientError(
                "a lock in the warehouse was held too long.",
                "Look in pg_locks for the session that holds it.",
            )
        if is_transient(error):
            return TransientError(f"the warehouse says: {message}", "The next run catches up.")
        if "system column name" in message:
            return SetupError(
                f"the warehouse says: {message}",
                "If the column comes from a query, rename it with AS. If it comes from a feed's "
                "schema, move it to patternProperties.",
            )
        if sqlstate(error) == "42501":
            return SetupError(
                f"the warehouse says: {message}", "Run `dq check`, which lists missing grants."
            )
        return PermanentError(f"the warehouse says: {message}", "Fix that in the warehouse.")


class PostgresWarehouseReader(PostgresReader):
    """The warehouse as a source."""

    _access = ""  # it writes first

    def begin(self, closed_at: datetime | None) -> None:
        super().begin(closed_at)
        session = PgSession(self.connection, self._timeout)
        session.create_missing_as_empty(self.source.intake_tables or {})
        self._rows("SET TRANSACTION READ ONLY")


_SERVERS: dict[tuple[int, str], PgServer] = {}


def open_warehouse(address: Address, lock_timeout: float, memory_limit: str) -> PgServer:
    """Returns the pool for an address. A forked process gets a pool of its own.

    It needs neither limit: each session is given its wait, and the server manages its memory.
    """
    return _SERVERS.setdefault((os.getpid(), repr(libpq_settings(address))), PgServer(address))
