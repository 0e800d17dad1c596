"""The environment that a warehouse belongs to. A project of another one must not use it."""

from dq_assets.engines.session import Session
from dq_assets.errors import WrongEnvironmentError


def read(session: Session) -> str | None:
    ours = "SELECT 1 FROM information_schema.tables WHERE table_schema = '_dq'"
    if not session.rows(f"{ours} AND table_name = 'settings'"):
        return None
    found = session.rows("SELECT value FROM _dq.settings WHERE name = 'environment'")
    return found[0][0] if found else None


def write(session: Session, environment: str) -> None:
    session.run("DELETE FROM _dq.settings WHERE name = 'environment'")
    session.run("INSERT INTO _dq.settings VALUES ('environment', $1)", environment)


def write_first(session: Session, environment: str) -> str:
    """Labels the warehouse unless another machine just has, and returns its label."""
    session.begin(["(format)"])
    if (label := read(session)) is None:
        write(session, label := environment)
    session.commit()
    return label


def require(label: str | None, environment: str | None) -> None:
    if label and environment and label != environment:
        raise WrongEnvironmentError(label, environment)
