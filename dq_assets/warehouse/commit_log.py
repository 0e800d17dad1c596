"""The log of commits, `_dq.history`. Dagster learns from it of syncs that ran elsewhere."""

from dataclasses import astuple
from datetime import datetime

from dq_assets.model.outcomes import Changes, Commit
from dq_assets.warehouse.store import Session


def record(session: Session, element: str, commit: Commit, now: datetime) -> None:
    session.run(
        "INSERT INTO _dq.history VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        element,
        now,
        commit.token,
        commit.period,
        commit.verified,
        commit.resync,
        commit.rows,
        commit.invalid,
        commit.seconds,
        *astuple(commit.changes),
    )


def commits(session: Session, element: str) -> list[Commit]:
    """The element's commits, oldest first."""
    rows = session.rows(
        "SELECT token, period, verified, resync, valid, invalid, seconds, "
        "inserted, updated, deleted, unstamped "
        "FROM _dq.history WHERE element = $1 ORDER BY committed_at, period",
        element,
    )
    return [Commit(*row[:7], Changes(*row[7:])) for row in rows]  # type: ignore[call-arg]
