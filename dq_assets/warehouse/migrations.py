"""The warehouse's stored format. A released migration never changes; a new one is appended."""

from collections.abc import Callable
from dataclasses import replace

from dq_assets.engines.session import Session
from dq_assets.errors import FormatError
from dq_assets.model.ledger import Entry
from dq_assets.warehouse.checksums import by_position, seal_of, seals

DEAD_LETTERS = """
    CREATE TABLE dead_letters (
        id TEXT NOT NULL,
        name TEXT NOT NULL,
        day DATE NOT NULL,
        received_at TIMESTAMPTZ NOT NULL,
        origin TEXT NOT NULL,
        reason TEXT NOT NULL,
        raw TEXT NOT NULL,
        errors TEXT[] NOT NULL,
        status TEXT NOT NULL
    )
"""


def _seal_anew(session: Session) -> None:
    """Format 1 hashed every type as it does a number. A seal that was broken stays broken."""
    tables = session.table_names()
    for (text,) in session.rows("SELECT entry FROM _dq.elements"):
        entry = Entry.from_json(text)
        is_there = entry.element.lower() in tables
        if not (is_there and session.has_columns(entry.element, entry.columns)):
            continue
        numbers = [replace(column, type="BIGINT") for column in entry.columns]
        if seals(session, numbers, by_position(entry.element, len(numbers))) == [
            entry.table_checksum
        ]:
            text = replace(entry, table_checksum=seal_of(session, entry)).to_json()
            session.run(
                "UPDATE _dq.elements SET entry = $2 WHERE element = $1", entry.element, text
            )


MIGRATIONS: tuple[str | Callable[[Session], None], ...] = (
    f"""
    CREATE SCHEMA IF NOT EXISTS _dq;
    CREATE TABLE _dq.format (version INTEGER NOT NULL);
    INSERT INTO _dq.format VALUES (0);
    CREATE TABLE _dq.elements (
        element TEXT NOT NULL,
        last_period TEXT NOT NULL,
        verified_at TIMESTAMPTZ NOT NULL,
        entry TEXT NOT NULL
    );
    CREATE TABLE _dq.history (
        element TEXT NOT NULL,
        committed_at TIMESTAMPTZ NOT NULL,
        token TEXT NOT NULL,
        period TEXT NOT NULL,
        verified BOOLEAN NOT NULL,
        resync TEXT,
        valid BIGINT NOT NULL,
        invalid BIGINT NOT NULL,
        seconds DOUBLE PRECISION NOT NULL,
        inserted BIGINT NOT NULL,
        updated BIGINT NOT NULL,
        deleted BIGINT NOT NULL,
        unstamped BIGINT NOT NULL
    );
    {DEAD_LETTERS};
    CREATE TABLE _dq.deliveries (
        name TEXT NOT NULL,
        file TEXT NOT NULL,
        digest TEXT NOT NULL,
        size BIGINT NOT NULL,
        day DATE NOT NULL,
        received_at TIMESTAMPTZ NOT NULL,
        status TEXT NOT NULL,
        valid BIGINT NOT NULL,
        invalid BIGINT NOT NULL,
        open BIGINT NOT NULL,
        last_line BIGINT NOT NULL,
        detail TEXT NOT NULL,
        after TEXT
    );
    CREATE TABLE _dq.versions (
        name TEXT NOT NULL,
        id TEXT NOT NULL,
        version BIGINT NOT NULL,
        is_newest BOOLEAN NOT NULL,
        digest TEXT NOT NULL,
        sent_at TIMESTAMPTZ NOT NULL,
        record JSON NOT NULL
    );
    CREATE TABLE _dq.views (name TEXT NOT NULL, query TEXT NOT NULL);
    CREATE TABLE _dq.dead_rows (element TEXT NOT NULL, slot BIGINT NOT NULL, id TEXT NOT NULL);
    CREATE OR REPLACE VIEW _dq.ledger AS
    SELECT element, last_period, verified_at,
           (SELECT count(*) FROM dead_letters WHERE name = element AND status = 'open')
           AS open_dead_letters
    FROM _dq.elements;
    """,
    _seal_anew,
    "CREATE TABLE IF NOT EXISTS _dq.settings (name TEXT NOT NULL, value TEXT NOT NULL)",
)
OLDEST_READABLE = 1  # later formats differ from it only in their seals and their settings


def stored_version(session: Session) -> int:
    ours = "SELECT 1 FROM information_schema.tables WHERE table_schema = '_dq'"
    if not session.rows(f"{ours} AND table_name = 'format'"):
        return 0
    [(version,)] = session.rows("SELECT version FROM _dq.format")
    if version > len(MIGRATIONS):
        raise FormatError("the warehouse", version, len(MIGRATIONS))
    return int(version)


def is_current(version: int) -> bool:
    return version == len(MIGRATIONS)


def is_readable(session: Session, version: int) -> bool:
    return version >= OLDEST_READABLE and session.columns_of("dead_letters") is not None


def migrate(session: Session) -> None:
    session.begin(["(format)"])  # another machine may be doing the same
    version = stored_version(session)
    if version and not session.has_table("dead_letters"):  # our one table in plain view was dropped
        session.run(DEAD_LETTERS)
    for migration in MIGRATIONS[version:]:
        if isinstance(migration, str):
            session.run(migration)
        else:
            migration(session)
    session.run(f"UPDATE _dq.format SET version = {len(MIGRATIONS)}")
    session.commit()
