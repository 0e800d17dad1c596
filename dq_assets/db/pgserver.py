"""A PostgreSQL database as the warehouse: its connections and its errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from adbc_driver_postgresql import dbapi

from dq_assets.db.pgsession import ERRORS, PgSession
from dq_assets.db.pgwire import (
    connect,
    is_passing,
    is_refusal,
    libpq_settings,
    server_message,
)
from dq_assets.db.postgres import PostgresReader
from dq_assets.errors import (
    DqError,
    PermanentError,
    TransientError,
    WarehouseUnavailableError,
)
from dq_assets.model.elements import Address

_SETTINGS = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 3; SET jit = off; "
    "SET standard_conforming_strings = on; SET client_min_messages = error; "
    "SET random_page_cost = 1.1; SET temp_buffers = '128MB'; "
    # NOT IN turns quadratic once its list no longer fits.
    "SET work_mem = '128MB'; SET hash_mem_multiplier = 32"
)


class PgServer:
    """The connections that this process has to a warehouse, in which many can write."""

    holds_nul = False

    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_checked = False
        self._idle: list[dbapi.Connection] = []

    def exists(self) -> bool:
        return True

    def close(self) -> None:
        self.is_checked = False

    @contextmanager
    def session(self, write: bool, wait: float, is_light: bool = False) -> Iterator[PgSession]:
        session = self._checked_out(wait)
        try:
            yield session
        except ERRORS as error:
            raise self._explain(error, is_connecting=False) from None
        finally:
            self._check_in(session)

    def disconnect(self) -> None:
        while self._idle:
            with suppress(IndexError, *ERRORS):
                self._idle.pop().close()

    def _checked_out(self, wait: float) -> PgSession:
        patience = f"SET lock_timeout = {max(int(wait * 1000), 1000)}"
        with suppress(IndexError, *ERRORS):  # there is none, or the server has dropped it
            session = PgSession(self._idle.pop())
            session.run(patience)
            return session
        self.disconnect()
        try:
            session = PgSession(connect(self.address))
            session.run(f"{_SETTINGS}; {patience}")
        except ERRORS as error:
            raise self._explain(error, is_connecting=True) from None
        return session

    def _check_in(self, session: PgSession) -> None:
        try:
            session.run("ROLLBACK; DISCARD TEMP; SELECT pg_advisory_unlock_all()")
            self._idle.append(session.connection)
        except ERRORS:
            with suppress(RuntimeError, *ERRORS):
                session.connection.close()

    def _explain(self, error: Exception, is_connecting: bool) -> DqError:
        message, state = (
            self.address.redact(server_message(error)),
            getattr(error, "sqlstate", None),
        )
        if is_connecting and is_refusal(message):
            return PermanentError(f"the warehouse turns us down: {message}", "Check its URL.")
        if is_connecting:
            return WarehouseUnavailableError(
                f"cannot reach the warehouse: {message}", "Check its URL, and that the server runs."
            )
        if state == "55P03":
            return TransientError("a lock in the warehouse was held too long.", "See pg_locks.")
        if is_passing(state):
            return TransientError(f"the warehouse says: {message}", "The next run catches up.")
        if "system column name" in message:
            return PermanentError(
                f"the warehouse says: {message}",
                "Rename it with AS in a query. In a feed's schema, move it to patternProperties.",
            )
        return PermanentError(f"the warehouse says: {message}", "Mend that in the warehouse.")


class OwnPostgresReader(PostgresReader):
    """The warehouse as a source."""

    def _prepare(self) -> None:
        assert self._connection is not None
        session = PgSession(self._connection)
        session.run("DISCARD TEMP")
        session.stand_in(self.source.own_tables or {})


_SERVERS: dict[tuple[int, str], PgServer] = {}


def pg_server(address: Address) -> PgServer:
    return _SERVERS.setdefault((os.getpid(), libpq_settings(address)), PgServer(address))
