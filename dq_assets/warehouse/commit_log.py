"""The log of commits, `_dq.history`. Dagster learns from it of syncs that ran elsewhere."""

from collections.abc import Mapping
from dataclasses import astuple
from datetime import datetime

from dq_assets.model.outcomes import Changes, Commit
from dq_assets.warehouse.store import Session


def record(session: Session, commits: Mapping[str, Commit], now: datetime) -> None:
    """Logs a commit for each of these elements."""
    rows = [(name, now, *astuple(c)[:-1], *astuple(c.changes)) for name, c in commits.items()]
    session.insert("_dq.history", rows)


def commits(session: Session, element: str) -> list[Commit]:
    """The element's commits, oldest first."""
    rows = session.rows(
        "SELECT token, period, verified, resync, valid, invalid, seconds, "
        "inserted, updated, deleted, unstamped "
        "FROM _dq.history WHERE element = $1 ORDER BY committed_at, period",
        element,
    )
    return [Commit(*row[:7], Changes(*row[7:])) for row in rows]  # type: ignore[call-arg]
