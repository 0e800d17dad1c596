"""What must be known while the warehouse is locked: a mirror of the ledger, failures and alerts.

It is a SQLite file in the project's `.dq` folder. Losing it loses no rows and no progress.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from dq_assets.errors import FormatError, PermanentError, StorageError
from dq_assets.model.feeds import Standing
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.trouble import Alert, Incident, Launch, Setback, Sighting

T = TypeVar("T")

MIGRATIONS = (
    """CREATE TABLE notes (
        shelf TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (shelf, name)
    )""",
)


class Notes:
    """Text by shelf and name, in a SQLite file that is made by the first write."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / "journal.sqlite"

    def read(self, shelf: str) -> dict[str, str]:
        if not self._path.exists():
            return {}
        with self._connection() as db:
            return dict(db.execute("SELECT name, value FROM notes WHERE shelf = ?", (shelf,)))

    def write(self, shelf: str, values: Mapping[str, str], gone: Iterable[str]) -> None:
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            rows = [(shelf, name, value) for name, value in values.items()]
            db.executemany("REPLACE INTO notes VALUES (?, ?, ?)", rows)
            rows_gone = [(shelf, name) for name in gone]
            db.executemany("DELETE FROM notes WHERE shelf = ? AND name = ?", rows_gone)
            db.execute("COMMIT")

    @contextmanager
    def claim(self, what: str) -> Iterator[bool]:
        """Whether this process alone now has `what`. It never waits, and a crash frees it."""
        lock = FileLock(self._folder / "locks" / what)
        try:
            self.make_folder()
            lock.acquire(blocking=False)
        except Timeout:
            pass
        except OSError as error:
            raise StorageError(f"cannot write in {self._folder}: {error.strerror}.") from error
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def make_folder(self) -> None:
        if not (ignore := self._folder / ".gitignore").exists():
            self._folder.mkdir(exist_ok=True)
            ignore.write_text("*\n")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self.make_folder()
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as db:
                if _version(db) != len(MIGRATIONS):
                    _migrate(db)
                yield db
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(f"cannot use {self._path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise PermanentError(
                f"{self._path} is damaged: {error}.", "Delete it. No rows are lost with it."
            ) from error


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    if (version := _version(db)) > len(MIGRATIONS):
        raise FormatError("the journal", version, len(MIGRATIONS))
    for statement in MIGRATIONS[version:]:
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Shelf(Generic[T]):
    """Values of one type by name, stored as JSON."""

    def __init__(self, notes: Notes, name: str, kind: type[T]) -> None:
        self._notes = notes
        self._name = name
        self._kind: Any = kind

    def all(self) -> dict[str, T]:
        stored = self._notes.read(self._name)
        return {name: _adapter(self._kind).validate_json(text) for name, text in stored.items()}

    def put(self, values: Mapping[str, T], gone: Iterable[str] = ()) -> None:
        texts = {n: _adapter(self._kind).dump_json(v).decode() for n, v in values.items()}
        if (gone := list(gone)) or texts:
            self._notes.write(self._name, texts, gone)

    def remove(self, *names: str) -> None:
        self.put({}, self._notes.read(self._name).keys() & names)

    def replace(self, values: Mapping[str, T]) -> None:
        stored = self.all()
        changed = {name: value for name, value in values.items() if stored.get(name) != value}
        self.put(changed, stored.keys() - values.keys())


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes = notes = Notes(folder)
        self.ledger = Shelf(notes, "ledger", Entry)
        self.standings = Shelf(notes, "standings", Standing)
        self.sightings = Shelf(notes, "sightings", Sighting)
        self.firsts = Shelf(notes, "firsts", datetime)  # when each thing was first attempted
        self.lasts = Shelf(notes, "lasts", datetime)  # when each chore was last done
        self.beats = Shelf(notes, "beats", datetime)  # each running run's last sign of life
        self.marks = Shelf(notes, "marks", str)
        self.setbacks = Shelf(notes, "setbacks", Setback)
        self.launches = Shelf(notes, "launches", Launch)
        self.cross_checks = Shelf(notes, "cross_checks", list[CrossCheck])  # oldest first
        self.references = Shelf(notes, "references", References)
        self.incidents = Shelf(notes, "incidents", Incident)
        self.outbox = Shelf(notes, "outbox", Alert)

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None:
        with suppress(StorageError):  # the ledger itself is safe, and the next open tries again
            self.ledger.replace(entries)

    def mirror_entry(self, entry: Entry) -> None:
        with suppress(StorageError):
            self.ledger.put({entry.element: entry})

    def mirror_standings(self, standings: Mapping[str, Standing]) -> None:
        with suppress(StorageError):
            self.standings.replace(standings)

    def note_firsts(self, things: Iterable[str], now: datetime) -> None:
        """Keeps `now` for each thing that has no time yet."""
        self.firsts.put(dict.fromkeys(set(things) - self.firsts.all().keys(), now))

    def note_setback(self, name: str, setback: Setback) -> None:
        with suppress(StorageError):  # the failure may be a full disk
            self.setbacks.put({name: setback})
