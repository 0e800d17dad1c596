"""The journal's store for many machines: a table in a PostgreSQL warehouse.

Each machine keeps a copy. While the warehouse is away the copy serves, so that its absence can be
alerted, and what was written meanwhile is handed in afterwards.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dq_assets.db.pgserver import PgSession, pg_server
from dq_assets.errors import DqError, FormatError
from dq_assets.journal.notes import MIGRATIONS, Notes
from dq_assets.model.elements import Address

_UNSENT = "(unsent)"
_WAIT = 10.0  # seconds


class SharedNotes(Notes):
    def __init__(self, folder: Path, warehouse: Address) -> None:
        super().__init__(folder)
        self._server = pg_server(warehouse)
        self._has_table = False
        self._away_until = 0.0

    def read(self, shelf: str) -> dict[str, str]:
        copy = super().read(shelf)
        with self._reaching(create=False) as session:
            if session:
                shared = dict(
                    session.rows("SELECT name, value FROM _dq.notes WHERE shelf = $1", shelf)
                )
                if shared != copy:
                    super().write(shelf, shared, copy.keys() - shared.keys())
                return shared
        return copy

    def write(self, shelf: str, values: Mapping[str, str], gone: Iterable[str]) -> None:
        change = shelf, dict(values), list(gone)
        super().write(*change)
        with self._reaching(create=True) as session:
            if session:
                _apply(session, *change)
                return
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

    @contextmanager
    def _reaching(self, create: bool) -> Iterator[PgSession | None]:
        """A session, or None if the warehouse is away. If it goes away, the block ends quietly."""
        with ExitStack() as stack:
            stack.enter_context(suppress(DqError))
            yield self._session(stack, create)

    def _session(self, stack: ExitStack, create: bool) -> PgSession | None:
        if (started := time.monotonic()) < self._away_until:
            return None
        try:
            with self._server.session(True, _WAIT) as session:
                if not self._prepare(session, create):
                    return None
            return stack.enter_context(self._server.session(True, _WAIT))
        except FormatError:
            stack.pop_all()
            raise
        except DqError:  # a host that does not answer is not waited for again and again
            self._away_until = time.monotonic() + 3 * (time.monotonic() - started)
            return None

    def _prepare(self, session: PgSession, create: bool) -> bool:
        unsent = sorted(super().read(_UNSENT).items())
        if not self._has_table:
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
        session.run("COMMIT")


def _apply(session: PgSession, shelf: str, values: Mapping[str, str], gone: list[str]) -> None:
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
