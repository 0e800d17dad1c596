"""The journal's store for many machines: a table in a PostgreSQL warehouse.

Each machine keeps a copy. While the warehouse is away the copy serves, so that its absence can be
alerted, and what was written meanwhile is handed in afterwards.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from dq_assets.engines.postgres.server import pg_server
from dq_assets.engines.postgres.session import PgSession
from dq_assets.errors import DqError, FormatError
from dq_assets.journal.store import MIGRATIONS, StateStore
from dq_assets.model.elements import Address
from dq_assets.warehouse import environment as labels

T = TypeVar("T")

_UNSENT = "(unsent)"
_WAIT = 10.0  # seconds


class SharedStateStore(StateStore):
    def __init__(self, folder: Path, warehouse: Address, environment: str) -> None:
        super().__init__(folder)
        self._environment = environment
        self._server = pg_server(warehouse)
        self._has_table = False
        self._away_until = 0.0

    def read(self, shelf: str) -> dict[str, str]:
        copy = super().read(shelf)
        select = "SELECT name, value FROM _dq.notes WHERE shelf = $1"
        shared = self._ask(lambda session: dict(session.rows(select, shelf)), create=False)
        if shared is None:
            return copy
        if shared != copy:
            super().write(shelf, shared, copy.keys() - shared.keys())
        return shared

    def write(self, shelf: str, values: Mapping[str, str], gone: Iterable[str]) -> None:
        change = shelf, dict(values), list(gone)
        super().write(*change)
        if not self._ask(lambda session: _apply(session, *change), create=True):
            super().write(_UNSENT, {f"{time.time_ns():020}": json.dumps(change)}, ())

    @contextmanager
    def claim(self, what: str) -> Iterator[bool]:
        with ExitStack() as held:
            try:
                session = held.enter_context(self._server.session(True, _WAIT))
                ours = session.try_lock(what)
            except DqError:
                ours = held.enter_context(super().claim(what))
            try:
                yield ours
            finally:
                held.close()  # before the session can take the caller's error for its own

    def _ask(self, work: Callable[[PgSession], T], create: bool) -> T | None:
        """The work's result, or None if the warehouse is away or has no notes yet."""
        if (started := time.monotonic()) < self._away_until:
            return None
        try:
            with self._server.session(True, _WAIT) as session:
                result = work(session) if self._prepare(session, create) else None
                session.commit()
                return result
        except FormatError:
            raise
        except DqError:  # a host that does not answer is not waited for again and again
            self._away_until = time.monotonic() + 3 * (time.monotonic() - started)
            return None

    def _prepare(self, session: PgSession, create: bool) -> bool:
        unsent = sorted(super().read(_UNSENT).items())
        if not self._has_table:
            labels.require(labels.read(session), self._environment)  # else our notes stay here
            if session.columns_of("_dq.notes") is None:
                if not (create or unsent):
                    return False
                self._create(session)
            [(version,)] = session.rows("SELECT value::int FROM _dq.notes WHERE shelf = '(format)'")
            if version > len(MIGRATIONS):
                raise FormatError("the journal", version, len(MIGRATIONS))
            self._has_table = True
        for key, change in unsent:
            _apply(session, *json.loads(change))
            session.commit()
            super().write(_UNSENT, {}, [key])
        return True

    def _create(self, session: PgSession) -> None:
        """It starts as this machine's copy, so a project that moves here keeps what it knew."""
        session.begin(["(format)"])
        if session.columns_of("_dq.notes") is None:
            session.run("CREATE SCHEMA IF NOT EXISTS _dq")
            session.run(";".join(MIGRATIONS).replace("TABLE notes", "TABLE _dq.notes"))
            _apply(session, "(format)", {"version": str(len(MIGRATIONS))}, [])
            for shelf in self.shelves() - {_UNSENT, "ledger", "standings"}:
                _apply(session, shelf, super().read(shelf), [])
        session.commit()


def _apply(session: PgSession, shelf: str, values: Mapping[str, str], gone: list[str]) -> bool:
    session.run(
        """
        WITH dropped AS (
            DELETE FROM _dq.notes
            WHERE shelf = $1 AND name IN (SELECT json_array_elements_text($3))
        )
        INSERT INTO _dq.notes SELECT $1, key, value FROM json_each_text($2) ORDER BY key
        ON CONFLICT (shelf, name) DO UPDATE SET value = excluded.value
        """,
        shelf,
        json.dumps(values),
        json.dumps(gone),
    )
    return True
