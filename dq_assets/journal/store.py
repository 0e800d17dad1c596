"""The journal's store on this machine: a SQLite file in the project's `.dq` folder."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dq_assets.errors import FormatError, SetupError, StorageError
from dq_assets.journal import migrations

PRIVATE = "(private) "  # the prefix of the namespaces that never leave this machine


class StateStore:
    """Text by namespace (the column `shelf`) and name. The first write creates the file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / "journal.sqlite"

    def read(self, namespace: str, names: Collection[str] | None = None) -> dict[str, str]:
        """The texts of these names, or of the whole namespace."""
        if not os.path.exists(self._path):  # noqa: PTH110 - Path.exists raises if access is denied
            return {}
        select, values = "SELECT name, value FROM notes WHERE shelf = ?", [namespace]
        if names is not None:
            select += " AND name IN (SELECT value FROM json_each(?))"
            values.append(json.dumps([*names]))
        with self._connection() as db:
            return dict(db.execute(select, values))

    def namespaces(self) -> set[str]:
        with self._connection() as db:
            return {name for (name,) in db.execute("SELECT DISTINCT shelf FROM notes")}

    def write(self, namespace: str, values: Mapping[str, str], delete: Iterable[str]) -> None:
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            rows = [(namespace, name, value) for name, value in values.items()]
            db.executemany("REPLACE INTO notes VALUES (?, ?, ?)", rows)
            rows_gone = [(namespace, name) for name in delete]
            db.executemany("DELETE FROM notes WHERE shelf = ? AND name = ?", rows_gone)
            db.execute("COMMIT")

    def setdefault(self, namespace: str, name: str, value: str) -> str:
        """Writes a value on this machine unless there is one, and returns the stored value."""
        with self._connection() as db:
            db.execute("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", (namespace, name, value))
            select = "SELECT value FROM notes WHERE shelf = ? AND name = ?"
            return str(db.execute(select, (namespace, name)).fetchone()[0])

    def erase_deleted(self) -> None:
        """Rewrites the file, whose free pages may still hold what was deleted."""
        with self._connection() as db:
            db.execute("VACUUM")

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        """Tries to take a lock without waiting, and yields whether it did. A crash releases it."""
        lock = FileLock(self._folder / "locks" / name)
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
                # The default's error for invalid UTF-8 would quote the stored text.
                db.text_factory = lambda text: text.decode(errors="replace")
                if _version(db) != migrations.CURRENT:
                    _migrate(db)
                yield db
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(f"cannot use {self._path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise SetupError(
                f"{self._path} is damaged: {error}.", "Delete that file. Your tables lose no rows."
            ) from error


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    if (version := _version(db)) > migrations.CURRENT:
        raise FormatError("the journal", version, migrations.CURRENT)
    if version:
        notes = migrations.converted(db.execute("SELECT * FROM notes"), version)
        db.executemany("REPLACE INTO notes VALUES (?, ?, ?)", notes)
    else:
        db.execute(migrations.TABLE)
    db.execute(f"PRAGMA user_version = {migrations.CURRENT}")
    db.execute("COMMIT")
