"""The warehouse's stored format.

A migration is a list of steps. A step is SQL, or a function that uses only SQL and JSON and none of
our classes, so that no later change to our code can change what it does. A migration that has been
released is never edited: a new format gets a new one.
"""

from collections.abc import Callable

from dq_assets.engines.session import Session
from dq_assets.errors import FormatError, SetupError
from dq_assets.warehouse import format_4_deliveries, format_4_entries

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

# The warehouse of version 0.4.0.
_FORMAT_2 = f"""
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
"""

# The steps that lead to each format. All that are due run in one transaction.
MIGRATIONS: dict[int, list[str | Callable[[Session], None]]] = {
    2: [_FORMAT_2],
    3: ["CREATE TABLE IF NOT EXISTS _dq.settings (name TEXT NOT NULL, value TEXT NOT NULL)"],
    4: [format_4_deliveries.convert, format_4_entries.convert],
}
CURRENT = max(MIGRATIONS)


def stored_version(session: Session) -> int:
    """The warehouse's format, or 0 if it is empty. Raises for one that we cannot open."""
    ours = "SELECT 1 FROM information_schema.tables WHERE table_schema = '_dq'"
    if not session.rows(f"{ours} AND table_name = 'format'"):
        return 0
    [(version,)] = session.rows("SELECT version FROM _dq.format")
    if version > CURRENT:
        raise FormatError("the warehouse", version, CURRENT)
    if version < min(MIGRATIONS):
        raise SetupError(
            f"the warehouse has format {version}, from a release before 0.4.0.",
            "Run `dq sync` once with version 0.4.0, or name a new `warehouse` and load it again.",
        )
    return int(version)


def has_dead_letters(session: Session) -> bool:
    """That table is the only one of ours outside the schema `_dq`, so users can drop it."""
    return session.columns_of("dead_letters") is not None


def migrate(session: Session) -> None:
    """Brings the warehouse to the current format, in a transaction of its own."""
    session.begin(["(format)"])  # another machine may be doing the same
    version = stored_version(session)
    if version and not session.has_table("dead_letters"):
        session.run(DEAD_LETTERS)
    for target, steps in MIGRATIONS.items():
        for step in steps if target > version else ():
            session.run(step) if isinstance(step, str) else step(session)
    session.run(f"UPDATE _dq.format SET version = {CURRENT}")
    session.commit()
