"""The warehouse as a whole: its sessions, its transactions and its ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from dq_assets.db.duckfile import DuckSession, duck_file
from dq_assets.errors import SupersededError, UsageError
from dq_assets.model.ledger import Entry
from dq_assets.warehouse.migrations import MIGRATIONS, migrate, stored_version

if TYPE_CHECKING:
    import pyarrow as pa

Session = DuckSession


class Mirror(Protocol):
    """Keeps a copy of the ledger for the times when the warehouse is locked."""

    def mirror_ledger(self, entries: list[Entry]) -> None: ...

    def mirror_entry(self, entry: Entry) -> None: ...


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Warehouse:
    def __init__(self, path: Path, lock_timeout: timedelta, mirror: Mirror) -> None:
        self.file = duck_file(path)
        self.lock_timeout = lock_timeout.total_seconds()
        self._mirror = mirror

    def release(self) -> None:
        """Lets other programs have the file at once."""
        self.file.close()

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A session on the current format. Whatever it has not committed is rolled back."""
        with self.file.session(write=True, wait=self.lock_timeout) as session:
            if (version := stored_version(session)) < len(MIGRATIONS):
                migrate(session, version)
            yield session

    @contextmanager
    def reading(self, wait: float | None = None) -> Iterator[Session | None]:
        """A session that other readers do not block; None if nothing was ever written."""
        if not self.file.exists():
            yield None
            return
        wait = self.lock_timeout if wait is None else wait
        with self.file.session(write=False, wait=wait) as session:
            version = stored_version(session)
            if version in (0, len(MIGRATIONS)):
                yield session if version else None
                return
        with self.writing() as session:
            yield session

    def ledger(self, wait: float | None = None) -> dict[str, Entry]:
        with self.reading(wait) as session:
            found = session.rows("SELECT entry FROM _dq.elements") if session else []
            entries = [Entry.from_json(text) for (text,) in found]
            self._mirror.mirror_ledger(entries)
        return {entry.element: entry for entry in entries}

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

    @contextmanager
    def select(self, sql: str) -> "Iterator[pa.RecordBatchReader]":
        with self.reading() as session:
            if session is None:
                raise UsageError("the warehouse holds nothing yet.", "Run `dq sync` first.")
            with session.select(sql) as reader:
                yield reader


def _entry(session: Session, element: str) -> Entry | None:
    found = session.rows("SELECT entry FROM _dq.elements WHERE element = $1", element)
    return Entry.from_json(found[0][0]) if found else None
