"""A journal as versions 0.4.0 and 0.5.0 laid it out."""

import sqlite3
from contextlib import closing

from dq_assets.journal.migrations import TABLE


def write_format_1(lab, *notes):
    """Replaces the journal with one of these notes, each a namespace, a name and a text."""
    path = lab.folder / ".dq/journal.sqlite"
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(f"{TABLE}; PRAGMA user_version = 1")
        db.executemany("INSERT INTO notes VALUES (?, ?, ?)", notes)
