"""What must be known while the warehouse is locked: a mirror of the ledger, and the failures.

It is a SQLite file in the project's `.dq` folder. Losing it loses no data.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from dq_assets.errors import FormatError, PermanentError, StorageError
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure

MIGRATIONS = (
    (
        "CREATE TABLE ledger (element TEXT PRIMARY KEY, entry TEXT NOT NULL)",
        "CREATE TABLE firsts (what TEXT PRIMARY KEY, at TEXT NOT NULL)",
        """CREATE TABLE failures (
            element TEXT PRIMARY KEY, kind TEXT NOT NULL, cause TEXT NOT NULL,
            remedy TEXT NOT NULL, at TEXT NOT NULL, attempts INTEGER NOT NULL
        )""",
    ),
)


@dataclass(frozen=True)
class Setback:
    """An element's latest failure, and how many runs in a row have failed."""

    failure: Failure
    at: datetime
    attempts: int


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "journal.sqlite"

    def create(self) -> None:
        with self._connection():
            pass

    def mirror_ledger(self, entries: list[Entry]) -> None:
        current = {entry.element: entry.to_json() for entry in entries}
        with suppress(StorageError):  # the ledger itself is safe, and the next open tries again
            if dict(self._rows("SELECT * FROM ledger")) != current:
                with self._writing() as db:
                    db.execute("DELETE FROM ledger")
                    db.executemany("INSERT INTO ledger VALUES (?, ?)", current.items())

    def mirror_entry(self, entry: Entry) -> None:
        with suppress(StorageError), self._writing() as db:
            db.execute("REPLACE INTO ledger VALUES (?, ?)", (entry.element, entry.to_json()))
            db.execute("DELETE FROM failures WHERE element = ?", (entry.element,))

    def ledger(self) -> dict[str, Entry]:
        return {name: Entry.from_json(text) for name, text in self._rows("SELECT * FROM ledger")}

    def note_firsts(self, things: list[str], now: datetime) -> None:
        """Keeps `now` for each thing that has no time yet."""
        if set(things) - self.firsts().keys():
            with self._writing() as db:
                rows = [(what, now.isoformat()) for what in things]
                db.executemany("INSERT OR IGNORE INTO firsts VALUES (?, ?)", rows)

    def firsts(self) -> dict[str, datetime]:
        return {what: datetime.fromisoformat(at) for what, at in self._rows("SELECT * FROM firsts")}

    def note_failure(self, element: str, failure: Failure, now: datetime) -> None:
        with suppress(StorageError), self._writing() as db:  # the failure may be a full disk
            db.execute(
                """
                INSERT INTO failures VALUES (?1, ?2, ?3, ?4, ?5, 1) ON CONFLICT DO UPDATE
                SET kind = ?2, cause = ?3, remedy = ?4, at = ?5, attempts = attempts + 1
                """,
                (element, failure.kind, failure.cause, failure.remedy, now.isoformat()),
            )

    def setbacks(self) -> dict[str, Setback]:
        return {
            element: Setback(Failure(kind, cause, remedy), datetime.fromisoformat(at), attempts)
            for element, kind, cause, remedy, at, attempts in self._rows("SELECT * FROM failures")
        }

    def _rows(self, sql: str, *values: object) -> list[Any]:
        if not self._path.exists():
            return []
        with self._connection() as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.execute("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self.folder.mkdir(exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n")
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as db:
                if _version(db) != len(MIGRATIONS):
                    _migrate(db)
                yield db
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(f"cannot use {self._path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise PermanentError(
                f"{self._path} is damaged: {error}.", "Delete it. No data is lost with it."
            ) from error


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    if (version := _version(db)) > len(MIGRATIONS):
        raise FormatError("the journal", version, len(MIGRATIONS))
    for migration in MIGRATIONS[version:]:
        for statement in migration:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")
