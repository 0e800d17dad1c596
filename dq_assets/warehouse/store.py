"""The warehouse as a whole: its sessions, its transactions and its ledger."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from dq_assets.db.duckfile import DuckSession, duck_file
from dq_assets.errors import SupersededError
from dq_assets.model.feeds import Standing
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import deliveries
from dq_assets.warehouse.migrations import MIGRATIONS, is_current, migrate, stored_version

Session = DuckSession


class Mirror(Protocol):
    """Keeps a copy of the ledger for the times when the warehouse is locked."""

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None: ...

    def mirror_entry(self, entry: Entry) -> None: ...

    def mirror_standings(self, standings: Mapping[str, Standing]) -> None: ...


quote = DuckSession.quote


class Warehouse:
    def __init__(self, path: Path, lock_timeout: timedelta, memory: str, mirror: Mirror) -> None:
        self.file = duck_file(path)
        self.file.memory_limit = memory
        self.lock_timeout = self.file.lock_timeout = lock_timeout.total_seconds()
        self._mirror = mirror

    def exists(self) -> bool:
        return self.file.exists()

    def release(self) -> None:
        """Lets other programs have the file at once."""
        self.file.close()

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A session on the current format. Whatever it has not committed is rolled back."""
        with self.file.session(write=True, wait=self.lock_timeout) as session:
            if not self.file.is_checked and not is_current(
                session, version := stored_version(session)
            ):
                migrate(session, version)
            self.file.is_checked = True
            yield session

    @contextmanager
    def reading(self, wait: float | None = None) -> Iterator[Session | None]:
        """A session that other readers do not block; None if nothing was ever written."""
        if not self.file.exists():
            yield None
            return
        wait = self.lock_timeout if wait is None else wait
        with self.file.session(write=False, wait=wait) as session:
            version = len(MIGRATIONS) if self.file.is_checked else stored_version(session)
            if self.file.is_checked or not version or is_current(session, version):
                self.file.is_checked = bool(version)
                yield session if version else None
                return
        with self.writing() as session:
            yield session

    @contextmanager
    def visiting(self, wait: float | None = None) -> Iterator[Session | None]:
        """`reading`, for a caller with nothing more to do here."""
        try:
            with self.reading(wait) as session:
                yield session
        finally:
            self.release()

    def ledger(self, wait: float | None = None) -> dict[str, Entry]:
        with self.reading(wait) as session:
            entries = self.entries(session) if session else {}
            self._mirror.mirror_ledger(entries)
        return entries

    def entries(self, session: Session) -> dict[str, Entry]:
        found = session.rows("SELECT element, entry FROM _dq.elements")
        return {element: Entry.from_json(text) for element, text in found}

    def standing_entries(self, session: Session) -> dict[str, Entry]:
        """Those whose tables nobody has dropped."""
        existing = session.table_names()
        return {name: e for name, e in self.entries(session).items() if name.lower() in existing}

    def state(self, session: Session) -> object:
        """A value that changes with every commit."""
        return (
            session.rows("SELECT entry FROM _dq.elements ORDER BY element"),
            session.rows("SELECT query FROM _dq.views ORDER BY name"),
            session.rows("SELECT status, count(*) FROM dead_letters GROUP BY 1 ORDER BY 1"),
            session.rows("SELECT count(*), CAST(max(received_at) AS TEXT) FROM _dq.deliveries"),
        )

    def entry(self, element: str) -> Entry | None:
        with self.reading() as session:
            return _entry(session, element) if session else None

    @contextmanager
    def since(self, element: str, entry: Entry | None, write: bool) -> Iterator[Session]:
        """A transaction, provided that nobody has written the element since `entry` was read."""
        with self.writing() if write else self.reading() as session:
            if session is None or _entry(session, element) != entry:
                raise SupersededError
            session.run("BEGIN")
            yield session

    @contextmanager
    def changing(self, *names: str) -> Iterator[Session]:
        """A transaction in which nobody else writes these feeds or manifest sets."""
        with self.writing() as session:
            session.run("BEGIN")
            yield session

    def commit_intake(self, session: Session) -> None:
        session.run("COMMIT")
        self._mirror.mirror_standings(deliveries.standings(session))

    def standings(self, wait: float | None = None) -> dict[str, Standing]:
        with self.reading(wait) as session:
            found = deliveries.standings(session) if session else {}
            self._mirror.mirror_standings(found)
        return found

    def commit(self, session: Session, entry: Entry) -> None:
        """Commits the session's rows together with their line in the ledger."""
        session.run("DELETE FROM _dq.elements WHERE element = $1", entry.element)
        session.run(
            "INSERT INTO _dq.elements VALUES ($1, $2, $3, $4)",
            entry.element,
            entry.last_period,
            entry.verified_at,
            entry.to_json(),
        )
        session.run("COMMIT")
        self._mirror.mirror_entry(entry)


def _entry(session: Session, element: str) -> Entry | None:
    found = session.rows("SELECT entry FROM _dq.elements WHERE element = $1", element)
    return Entry.from_json(found[0][0]) if found else None
