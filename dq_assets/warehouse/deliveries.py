"""`_dq.deliveries`: the files and batches that have arrived. It commits with their records."""

import json
from dataclasses import astuple, replace
from datetime import UTC, datetime, timedelta

from dq_assets.db.session import Session
from dq_assets.model.feeds import STDIN, DayTotal, Delivery, Standing

# Times are read as text, for which no driver imports a time zone library.
_COLUMNS = (
    "name, file, digest, size, day, CAST(received_at AS TEXT), status, "
    "valid, invalid, open, last_line, detail"
)


def select(session: Session, condition: str, *values: object) -> list[Delivery]:
    found = session.rows(
        f"SELECT {_COLUMNS} FROM _dq.deliveries WHERE {condition} ORDER BY received_at", *values
    )
    deliveries = [Delivery(*row) for row in found]
    return [
        replace(d, received_at=_instant(str(d.received_at)), detail=json.loads(str(d.detail)))
        for d in deliveries
    ]


def _instant(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def files_of(session: Session, name: str) -> list[Delivery]:
    return select(session, f"name = $1 AND file <> '{STDIN}'", name)


def next_arrival(session: Session, name: str, now: datetime) -> datetime:
    """`now`, unless that would not come after all earlier arrivals."""
    sql = "SELECT CAST(max(received_at) AS TEXT) FROM _dq.deliveries WHERE name = $1"
    [(last,)] = session.rows(sql, name)
    return max(now, _instant(last) + timedelta(microseconds=1)) if last else now


def record(session: Session, delivery: Delivery, after: str | None = None) -> None:
    """`after` is the digest of the stream before this batch."""
    forget(session, delivery)
    session.run(
        "INSERT INTO _dq.deliveries "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        *astuple(delivery)[:-1],
        json.dumps(delivery.detail),
        after,
    )


def forget(session: Session, delivery: Delivery) -> None:
    session.run(
        "DELETE FROM _dq.deliveries WHERE name = $1 AND received_at = $2",
        delivery.name,
        delivery.received_at,
    )


def recount(session: Session, name: str) -> None:
    """Brings each delivery's count of open dead letters up to date."""
    session.run(
        """
        UPDATE _dq.deliveries AS d SET open = (
            SELECT count(*) FROM dead_letters AS l
            WHERE l.name = d.name AND l.received_at = d.received_at AND l.status = 'open'
        ) WHERE name = $1 AND open > 0
        """,
        name,
    )


def standings(session: Session) -> dict[str, Standing]:
    days: dict[str, list[DayTotal]] = {}
    for name, day, *counts in session.rows(
        "SELECT name, day, count(*), sum(valid), sum(invalid), sum(open) "
        "FROM _dq.deliveries GROUP BY name, day ORDER BY day"
    ):
        days.setdefault(name, []).append(DayTotal(day, *map(int, counts)))
    troubled: dict[str, list[Delivery]] = {}
    for delivery in select(session, f"open > 0 AND file <> '{STDIN}'") if days else ():
        why = {key: delivery.detail[key] for key in ("cause", "remedy") if key in delivery.detail}
        troubled.setdefault(delivery.name, []).append(replace(delivery, detail=why))
    streams = f"""
        SELECT name, day, sum(valid), sum(invalid), sum(open), CAST(min(received_at) AS TEXT)
        FROM _dq.deliveries WHERE file = '{STDIN}' GROUP BY name, day HAVING sum(open) > 0
    """
    for name, day, valid, invalid, open_, at in session.rows(streams) if days else ():
        whole_day = Delivery(name, STDIN, str(day), 0, day, _instant(at), "landed")
        counted = replace(whole_day, valid=int(valid), invalid=int(invalid), open=int(open_))
        troubled.setdefault(name, []).append(counted)
    return {n: Standing(tuple(days[n]), tuple(troubled.get(n, []))) for n in days}


def dropped(session: Session) -> list[str]:
    """The feeds and manifest sets whose records have landed, and whose tables are gone."""
    landed = "SELECT DISTINCT name FROM _dq.deliveries WHERE status = 'landed' AND valid > 0"
    return [name for (name,) in session.rows(landed) if not session.has_table(name)]


def forget_all(session: Session, name: str) -> None:
    """After this, the files that are still there land anew."""
    session.run("DELETE FROM _dq.deliveries WHERE name = $1", name)
    session.run("DELETE FROM _dq.versions WHERE name = $1", name)
    session.run(
        "UPDATE dead_letters SET status = 'resolved' WHERE name = $1 AND status <> 'dismissed'",
        name,
    )


def statuses(session: Session) -> dict[tuple[str, str], str]:
    """The status of each file, by name and digest."""
    found = session.rows(f"SELECT name, digest, status FROM _dq.deliveries WHERE file <> '{STDIN}'")
    return {(name, digest): status for name, digest, status in found}
