"""The label that ties a warehouse to one environment, so that no other project writes to it."""

from dq_assets.engines.session import Session
from dq_assets.errors import UsageError, WrongEnvironmentError


def read(session: Session) -> str | None:
    ours = "SELECT 1 FROM information_schema.tables WHERE table_schema = '_dq'"
    if not session.rows(f"{ours} AND table_name = 'settings'"):
        return None
    found = session.rows("SELECT value FROM _dq.settings WHERE name = 'environment'")
    return found[0][0] if found else None


def write_if_absent(session: Session, environment: str) -> str:
    """Labels the warehouse unless another machine just has, and returns its label."""
    session.begin(["(format)"])
    if (label := read(session)) is None:
        session.run("INSERT INTO _dq.settings VALUES ('environment', $1)", label := environment)
    session.commit()
    return label


def replace(session: Session, old: str, new: str) -> None:
    session.begin(["(format)"])
    if (label := read(session)) != old:
        raise UsageError(
            f"the warehouse does not belong to the environment {old}.",
            f"It belongs to {label}."
            if label
            else "It belongs to no environment yet, so there is nothing to relabel.",
        )
    session.run("UPDATE _dq.settings SET value = $1 WHERE name = 'environment'", new)
    session.commit()


def require(label: str | None, environment: str | None) -> None:
    if label and environment and label != environment:
        raise WrongEnvironmentError(label, environment)
