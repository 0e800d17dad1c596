"""`_dq.settings`: a small key-value table in the warehouse."""

from dq_assets.engines.session import Session

LAST_ERASURE = "last erasure"  # changes with each `dq forget`, so that copies are made again
SEAL = "seal"  # starts the names of the seals, which the engines renew at each write
SEEN = "seen in the source "  # with a source's name, the record of its catalog
IDENTITY = "identity"  # by which a sink knows this warehouse from others. Set on first use


def starting_with(session: Session, prefix: str) -> dict[str, str]:
    """Returns the settings whose names have this prefix, by the rest of their names."""
    rows = session.rows("SELECT name, value FROM _dq.settings WHERE starts_with(name, $1)", prefix)
    return {name.removeprefix(prefix): value for name, value in rows}


def get(session: Session, name: str) -> str:
    rows = session.rows("SELECT value FROM _dq.settings WHERE name = $1", name)
    return str(rows[0][0]) if rows else ""


def put(session: Session, name: str, value: str | None) -> None:
    """Writes a setting, or with None deletes it."""
    session.run("DELETE FROM _dq.settings WHERE name = $1", name)
    session.insert("_dq.settings", [] if value is None else [(name, value)])
