"""`_dq.deliveries`: the files and batches that have arrived. It commits with their records."""

import json
from dataclasses import astuple, replace
from datetime import UTC, datetime, timedelta

from dq_assets.engines.session import Session
from dq_assets.model.feeds import STDIN, UNCLAIMED, DayTotal, Delivery, FeedSummary, Receipt

# Times are read as text, for which no driver imports a time zone library.
_COLUMNS = (
    "name, file, digest, size, day, CAST(received_at AS TEXT), status, "
    "valid, invalid, open, last_line, detail"
)

_REPLAYED = """
    SELECT name, day, count(*) FROM dead_letters WHERE status = 'replayed'
    AND (name, received_at) IN (SELECT name, received_at FROM _dq.deliveries WHERE invalid > 0)
    GROUP BY name, day
"""
# Whether a delivery is what `expect_by` waits for. A header alone says "no records today".
_IS_DELIVERED = """
    (status = 'landed' AND size + last_line > 0 AND detail NOT LIKE '%"nothing_new":%')
    OR status = 'missing'
    OR (name, received_at) IN (SELECT name, received_at FROM dead_letters WHERE status = 'replayed')
"""
# A file that was corrected is never asked for again, since it would double its correction's rows.
_HAS_RECORDS = """valid + invalid > 0 AND detail NOT LIKE '%"corrected_by":%'"""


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


def latest(session: Session, name: str) -> Delivery | None:
    """The last file or batch of a stream to arrive, of those that have or may get rows."""
    last = "SELECT max(received_at) FROM _dq.deliveries WHERE name = $1 AND valid + invalid > 0"
    return next(iter(select(session, f"name = $1 AND received_at = ({last})", name)), None)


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


def clear(session: Session, delivery: Delivery) -> None:
    """Takes a delivery out of all counts. Its content stays known, so it does not land again."""
    session.run(
        "UPDATE _dq.deliveries SET status = $3, valid = 0, invalid = 0, open = 0 "
        "WHERE name = $1 AND received_at = $2",
        delivery.name,
        delivery.received_at,
        "landed" if delivery.status == "landed" else "replaced",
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


def feed_summaries(session: Session) -> dict[str, FeedSummary]:
    days: dict[str, list[DayTotal]] = {}
    last: dict[str, list[datetime]] = {}
    replayed = {(name, day): count for name, day, count in session.rows(_REPLAYED)}
    for name, day, at, is_delivered, *counts in session.rows(
        f"""
        SELECT name, day, CAST(max(received_at) AS TEXT), bool_or({_IS_DELIVERED}),
               count(*) FILTER (WHERE status NOT IN ('repeated', 'replaced')),
               sum(valid), sum(invalid), sum(open)
        FROM _dq.deliveries GROUP BY name, day ORDER BY day
        """
    ):
        files, valid, invalid, open_ = map(int, counts)
        total = DayTotal(
            day, files, valid, invalid, open_, is_delivered, replayed.get((name, day), 0)
        )
        days.setdefault(name, []).append(total)
        last.setdefault(name, []).append(_instant(at))
    troubled = _troubled(session) if days else []
    return {
        name: FeedSummary(
            tuple(totals), tuple(d for d in troubled if d.name == name), max(last[name])
        )
        for name, totals in days.items()
    }


def _troubled(session: Session) -> list[Delivery]:
    """Those with open letters, where a stream's day counts as one, and those of dropped tables."""
    is_batch = f"file = '{STDIN}' AND status <> 'missing'"
    found = [
        replace(
            d,
            valid=d.valid + d.detail.get("records_replaced", 0),  # for the share of its letters
            detail={key: d.detail[key] for key in ("cause", "remedy") if key in d.detail},
        )
        for d in select(session, f"open > 0 AND NOT ({is_batch})")
    ]
    streams = f"""
        SELECT name, day, sum(valid), sum(invalid), sum(open), CAST(min(received_at) AS TEXT)
        FROM _dq.deliveries WHERE {is_batch} GROUP BY name, day HAVING sum(open) > 0
    """
    for name, day, valid, invalid, open_, at in session.rows(streams):
        whole_day = Delivery(name, STDIN, str(day), 0, day, _instant(at), "landed")
        found.append(replace(whole_day, valid=int(valid), invalid=int(invalid), open=int(open_)))
    for name in dropped(session):
        found += [receipt.as_lost() for receipt in with_rows(session, name)]
    return found


def receipts(session: Session, condition: str = "TRUE", *values: object) -> list[Receipt]:
    """Of the deliveries that meet the condition, in their order of arrival."""
    found = session.rows(
        f"""
        SELECT name, file, digest, size, day, CAST(received_at AS TEXT), has_records FROM (
            SELECT *, bool_or({_HAS_RECORDS}) OVER same AS has_records,
                   max(received_at) OVER same AS last_at
            FROM _dq.deliveries
            WHERE {condition}
            WINDOW same AS (
                PARTITION BY name, day, CASE WHEN file <> '{STDIN}' THEN received_at END
            )
        ) AS each_one WHERE received_at = last_at ORDER BY last_at
        """,
        *values,
    )
    return [
        Receipt(name, file, digest, size, day, _instant(at), has_records)
        for name, file, digest, size, day, at, has_records in found
    ]


def with_rows(session: Session, name: str) -> list[Receipt]:
    return receipts(session, f"name = $1 AND status = 'landed' AND {_HAS_RECORDS}", name)


def dropped(session: Session) -> list[str]:
    """The feeds and manifest sets whose records have landed, and whose tables are gone."""
    came = session.rows("SELECT name, max(valid) FROM _dq.deliveries GROUP BY name")
    tables = session.table_names() if came else ()
    replayed = "SELECT 1 FROM dead_letters WHERE name = $1 AND status = 'replayed' LIMIT 1"
    return [
        name
        for name, valid in came
        if name != UNCLAIMED
        and name.lower() not in tables
        and (valid or session.rows(replayed, name))
    ]


def forget_all(session: Session, name: str) -> None:
    """After this, the files that are still there land anew."""
    session.run("DELETE FROM _dq.deliveries WHERE name = $1", name)
    session.run("DELETE FROM _dq.versions WHERE name = $1", name)
    session.run(
        "UPDATE dead_letters SET status = 'resolved' WHERE name = $1 AND status <> 'dismissed'",
        name,
    )


def statuses(session: Session) -> list[tuple[str, str, str, str, int]]:
    """The name, file, digest, status and open letters of each file."""
    return session.rows(
        f"SELECT name, file, digest, status, open FROM _dq.deliveries WHERE file <> '{STDIN}'"
    )
