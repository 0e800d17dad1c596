"""`_dq.deliveries`: a row for each file or stream batch, committed together with its records."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, fields, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any

from dq_assets.engines.session import Session
from dq_assets.model.deliveries import DayTotal, Delivery, FeedSummary, Receipt, Sample
from dq_assets.model.feeds import STDIN, UNCLAIMED
from dq_assets.warehouse import settings

# The first fields of a delivery have columns. The others are in the JSON object `detail`, unless
# they have their defaults. Times are read as text, for which no driver imports a time zone library.
_COLUMNS = [field.name for field in fields(Delivery)[:11]]
_SELECTED = ", ".join(_COLUMNS).replace("received_at", "CAST(received_at AS TEXT)")
_DEFAULTS = vars(Delivery("", "", "", 0, date.min, datetime.min.replace(tzinfo=UTC), "landed"))
_FROM_JSON: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("place", "extends", "corrected_by", "dismissed_after", "rehearsed_at"),
        datetime.fromisoformat,
    ),
    "reserved": lambda times: {file: datetime.fromisoformat(at) for file, at in times.items()},
    "sheets": lambda names: {int(number): name for number, name in names.items()},
    "sample": lambda sample: Sample(**sample),
}
_BY_KEY = "name = $1 AND received_at = $2"

_REPLAYED = """
    SELECT name, day, count(*) FROM dead_letters WHERE status = 'replayed'
    AND (name, received_at) IN (SELECT name, received_at FROM _dq.deliveries WHERE invalid > 0)
    GROUP BY name, day
"""
# Whether a delivery is what `expect_by` waits for. A header alone says "no records today".
IS_DELIVERED = """
    (status = 'landed' AND size + last_line > 0 AND detail NOT LIKE '%"nothing_new":%')
    OR status = 'missing'
    OR (name, received_at) IN (SELECT name, received_at FROM dead_letters WHERE status = 'replayed')
"""
# A file that was corrected is never asked for again, since it would double its correction's rows.
_IS_CURRENT = """detail NOT LIKE '%"corrected_by":%'"""
_HAS_RECORDS = f"valid + invalid > 0 AND {_IS_CURRENT}"
DETAIL = """CASE WHEN detail LIKE '%"{0}":%' THEN CAST(detail AS JSON) ->> '{0}' END"""
_PLACE = DETAIL.format("place")
# The deliveries that no file has corrected or replaced since their letters were last dismissed.
AS_WHEN_DISMISSED = f"""
    SELECT name, received_at FROM _dq.deliveries WHERE invalid > 0
    AND {DETAIL.format("corrected_by")} IS NOT DISTINCT FROM {DETAIL.format("dismissed_after")}
"""
# The fixed files, each with the place of its original in the order of arrival.
PLACES = f"""
    SELECT name, received_at, CAST({_PLACE} AS TIMESTAMPTZ) AS place
    FROM _dq.deliveries WHERE {_PLACE} IS NOT NULL
"""


def select(session: Session, condition: str, *values: object) -> list[Delivery]:
    """Returns the deliveries that meet an SQL condition, in order of arrival."""
    sql = f"SELECT {_SELECTED}, detail FROM _dq.deliveries WHERE {condition} ORDER BY received_at"
    return [_from_row(*row) for row in session.rows(sql, *values)]


def _from_row(*row: Any) -> Delivery:
    stored = dict(zip(_COLUMNS, row, strict=False), **json.loads(row[-1]))
    known = {key: value for key, value in stored.items() if key in _DEFAULTS}
    known |= {key: parse(known[key]) for key, parse in _FROM_JSON.items() if key in known}
    known["received_at"] = _instant(known["received_at"])
    return Delivery(**known)


def _detail(delivery: Delivery) -> str:
    if not delivery.invalid:  # only a replay needs the values of its folders
        delivery = replace(delivery, folders="")
    detail = {k: v for k, v in vars(delivery).items() if k not in _COLUMNS and v != _DEFAULTS[k]}
    return json.dumps(detail, default=lambda v: asdict(v) if type(v) is Sample else v.isoformat())


def _instant(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def files_of(session: Session, name: str) -> list[Delivery]:
    return select(session, f"name = $1 AND file <> '{STDIN}'", name)


def contents(session: Session, name: str) -> list[tuple[int, str]]:
    """Returns the size and digest of each file that a feed or manifest set has received."""
    sql = f"SELECT size, digest FROM _dq.deliveries WHERE name = $1 AND file <> '{STDIN}'"
    return session.rows(sql, name)


def related(session: Session, new: Delivery, digests: Collection[str]) -> list[Delivery]:
    """Returns the earlier files that a new one may repeat, continue or correct, in order.

    `digests` are those of the files that it begins with. The many that simply landed are left out.
    """
    files = f"name = $1 AND file <> '{STDIN}'"
    times = f"SELECT received_at FROM _dq.deliveries WHERE {files}"
    newest = "ORDER BY received_at DESC LIMIT"
    found = select(
        session,
        f"""{files} AND (
            digest IN ({session.literals(new.digest, *digests)})
            OR (valid = 0 AND invalid > 0) OR status IN ('refused', 'rejected', 'missing')
            OR (file = $2 AND (invalid > 0 OR detail LIKE '%"extends":%'))
            OR detail LIKE '%"sent_as":%'
            OR received_at IN (
                ({times} AND file = $2 {newest} 20)
                UNION ({times} AND file = $2 AND valid > 0 ORDER BY received_at LIMIT 1)
                UNION ({times} AND valid > 0 AND detail NOT LIKE '%"nothing_new":%' {newest} 1)
            )
        )""",
        new.name,
        new.file,
    )
    # A file that grew, or that returns under another name, may lead back to any other.
    leads_back = any(
        (d.first_name == new.file and d.extends)
        or (d.digest == new.digest and d.status != "landed")
        for d in found
    )
    return files_of(session, new.name) if leads_back else found


def current(session: Session, name: str) -> list[Delivery]:
    """Returns the deliveries that no later file has replaced."""
    is_live = "status IN ('landed', 'refused', 'missing')"
    return select(session, f"name = $1 AND {is_live} AND ({_IS_CURRENT} OR open > 0)", name)


def held(session: Session, name: str) -> list[Delivery]:
    """Returns the snapshots whose rows the table has: one, unless the feed's `mode` has changed."""
    return [d for d in current(session, name) if d.status == "landed" and not d.nothing_new]


def sheets(session: Session, name: str) -> list[Delivery]:
    """Returns the mended sheets that brought rows of their own, or that were refused."""
    is_sheet = """detail LIKE '%"is_sheet": true%' AND status IN ('landed', 'refused')"""
    return select(session, f"name = $1 AND {is_sheet}", name)


def with_digest(session: Session, digest: str) -> list[Delivery]:
    return select(session, "digest = $1", digest)


def with_reservations(session: Session, name: str) -> list[Delivery]:
    """Returns the deliveries that reserved arrival times for files that they overtook."""
    return select(session, """name = $1 AND detail LIKE '%"reserved":%'""", name)


def with_replayable_letters(session: Session, name: str) -> list[Delivery]:
    """Returns the deliveries with a letter that has its text, and is open or only dismissed."""
    letters = "FROM dead_letters WHERE name = $1 AND status IN ('open', 'dismissed') AND raw <> ''"
    return select(session, f"name = $1 AND received_at IN (SELECT received_at {letters})", name)


def with_line_endings(session: Session, name: str, limit: int) -> list[Delivery]:
    """Returns the latest files that show whether the supplier ends the last line.

    A file that looked cut off shows nothing, unless somebody has replayed a record of it.
    """
    replayed = "SELECT received_at FROM dead_letters WHERE name = $1 AND status = 'replayed'"
    latest = f"""
        SELECT received_at FROM _dq.deliveries WHERE name = $1 AND status = 'landed'
        AND (detail LIKE '%"ends_line": true%' OR detail LIKE '%"ends_line": false%')
        AND (detail NOT LIKE '%"cut_off":%' OR received_at IN ({replayed}))
        ORDER BY received_at DESC LIMIT {limit}
    """
    return select(session, f"name = $1 AND received_at IN ({latest})", name)


def landed_batches(session: Session, name: str, after: str, only_latest: bool) -> list[Delivery]:
    """Returns the stream batches that landed right after the line with the hash `after`.

    `only_latest` leaves out those from before the latest stream began, or the latest file landed.
    """
    condition = "name = $1 AND after = $2 AND status = 'landed'"
    if only_latest:
        condition += """ AND received_at >= (
            SELECT max(received_at) FROM _dq.deliveries
            WHERE name = $1 AND (after = '' OR (after IS NULL AND valid > 0))
        )"""
    return select(session, condition, name, after)


def failed_batches(session: Session, name: str, after: str, day: date) -> list[Delivery]:
    """Returns the missing stream batches, and those refused on `day` after the line `after`."""
    failed = "status = 'missing' OR (status = 'refused' AND after = $2 AND day = $3)"
    return select(session, f"name = $1 AND file = '{STDIN}' AND ({failed})", name, after, day)


def latest(session: Session, name: str) -> Delivery | None:
    """Returns the last file or stream batch that brought records, valid or not."""
    last = "SELECT max(received_at) FROM _dq.deliveries WHERE name = $1 AND valid + invalid > 0"
    return next(iter(select(session, f"name = $1 AND received_at = ({last})", name)), None)


def next_arrival(session: Session, name: str, now: datetime) -> datetime:
    """Returns `now`, or the first moment after all earlier arrivals if that is later."""
    sql = "SELECT CAST(max(received_at) AS TEXT) FROM _dq.deliveries WHERE name = $1"
    [(last,)] = session.rows(sql, name)
    return max(now, _instant(last) + timedelta(microseconds=1)) if last else now


def record(session: Session, delivery: Delivery, after: str | None = None) -> None:
    """Inserts or replaces a delivery. For a stream batch, `after` is the previous line's hash."""
    forget(session, delivery)
    session.run(
        "INSERT INTO _dq.deliveries "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        *(getattr(delivery, column) for column in _COLUMNS),
        _detail(delivery),
        after,
    )


def rename(session: Session, renamed: Sequence[Delivery]) -> None:
    """Stores the deliveries' new `file` and `detail`, in one statement however many they are."""
    import pyarrow as pa

    if not renamed:
        return
    rows = [
        {"feed": d.name, "arrival": d.received_at, "path": d.file, "more": _detail(d)}
        for d in renamed
    ]
    session.stage("_dq_renamed", pa.Table.from_pylist(rows))
    session.run(
        "UPDATE _dq.deliveries SET file = path, detail = more FROM _dq_renamed "
        "WHERE name = feed AND received_at = arrival"
    )


def forget(session: Session, delivery: Delivery) -> None:
    session.run(f"DELETE FROM _dq.deliveries WHERE {_BY_KEY}", delivery.name, delivery.received_at)


def clear(session: Session, delivery: Delivery) -> None:
    """Takes a delivery out of all counts. Its content stays known, so it does not land again."""
    status = "landed" if delivery.status == "landed" else "replaced"
    sql = f"UPDATE _dq.deliveries SET status = $3, valid = 0, invalid = 0, open = 0 WHERE {_BY_KEY}"
    session.run(sql, delivery.name, delivery.received_at, status)


def recount(session: Session, name: str, among: str = "open > 0") -> None:
    """Brings the count of open dead letters up to date, in the deliveries that meet `among`."""
    session.run(
        f"""
        UPDATE _dq.deliveries AS d SET open = (
            SELECT count(*) FROM dead_letters AS l
            WHERE l.name = d.name AND l.received_at = d.received_at AND l.status = 'open'
        ) WHERE name = $1 AND {among}
        """,
        name,
    )


def feed_summaries(session: Session) -> dict[str, FeedSummary]:
    """Returns the daily totals and unresolved deliveries of each feed and manifest set."""
    days: dict[str, list[DayTotal]] = {}
    times: dict[str, list[datetime]] = {}
    replayed = {(name, day): count for name, day, count in session.rows(_REPLAYED)}
    for name, day, at, is_delivered, *counts in session.rows(
        f"""
        SELECT name, day, CAST(max(received_at) AS TEXT), bool_or({IS_DELIVERED}),
               count(*) FILTER (WHERE status NOT IN ('repeated', 'replaced')),
               sum(valid), sum(invalid), sum(open),
               coalesce(sum(CAST({DETAIL.format("deleted")} AS BIGINT)), 0)
        FROM _dq.deliveries GROUP BY name, day ORDER BY day
        """
    ):
        files, valid, invalid, open_, deleted = map(int, counts)
        total = DayTotal(
            day, files, valid, invalid, open_, is_delivered, replayed.get((name, day), 0), deleted
        )
        days.setdefault(name, []).append(total)
        times.setdefault(name, []).append(_instant(at))
    unresolved = _unresolved(session) if days else []
    erasure = settings.get(session, settings.LAST_ERASURE) if days else ""
    return {
        name: FeedSummary(
            tuple(totals), tuple(d for d in unresolved if d.name == name), max(times[name]), erasure
        )
        for name, totals in days.items()
    }


def _unresolved(session: Session) -> list[Delivery]:
    """Returns deliveries with open letters or a dropped table. A stream's day counts as one."""
    is_batch = f"file = '{STDIN}' AND status <> 'missing'"
    unresolved = [
        replace(
            Delivery(*(getattr(d, column) for column in _COLUMNS)),
            valid=d.valid + d.records_replaced,  # for the share of its letters
            cause=d.cause,
            remedy=d.remedy,
            cut_off=d.cut_off,
            rules=d.rules,
        )
        for d in select(session, f"open > 0 AND NOT ({is_batch})")
    ]
    streams = f"""
        SELECT name, day, sum(valid), sum(invalid), sum(open), CAST(min(received_at) AS TEXT),
               array_agg(DISTINCT {DETAIL.format("rules")})
        FROM _dq.deliveries WHERE {is_batch} GROUP BY name, day HAVING sum(open) > 0
    """
    for name, day, valid, invalid, open_, at, rules in session.rows(streams):
        counts = (int(valid), int(invalid), int(open_))
        stream = Delivery(name, STDIN, str(day), 0, day, _instant(at), "landed", *counts)
        unresolved.append(replace(stream, rules=" ".join(sorted(filter(None, rules)))))
    for name in dropped(session):
        unresolved += [receipt.as_lost() for receipt in with_rows(session, name)]
    return unresolved


def receipts(session: Session, condition: str = "TRUE", *values: object) -> list[Receipt]:
    """Returns receipts for the deliveries that meet an SQL condition, in order of arrival."""
    rows = session.rows(
        f"""
        SELECT name, file, digest, size, day, CAST(received_at AS TEXT), has_records, {_PLACE}
        FROM (
            SELECT *, bool_or({_HAS_RECORDS}) OVER same AS has_records,
                   max(received_at) OVER same AS last_at
            FROM _dq.deliveries
            WHERE {condition}
            WINDOW same AS (
                PARTITION BY name, day, CASE WHEN file <> '{STDIN}' THEN received_at END
            )
        ) AS delivery WHERE received_at = last_at ORDER BY last_at
        """,
        *values,
    )
    return [
        Receipt(name, file, digest, size, day, _instant(at), has_records, place and _instant(place))
        for name, file, digest, size, day, at, has_records, place in rows
    ]


def with_rows(session: Session, name: str) -> list[Receipt]:
    """Returns receipts for the deliveries whose records are in the feed's table."""
    return receipts(session, f"name = $1 AND status = 'landed' AND {_HAS_RECORDS}", name)


def dropped(session: Session) -> list[str]:
    """Returns the feeds and manifest sets whose records have landed, and whose tables are gone."""
    feeds = session.rows("SELECT name, max(valid) FROM _dq.deliveries GROUP BY name")
    tables = session.table_names() if feeds else ()
    replayed = "SELECT 1 FROM dead_letters WHERE name = $1 AND status = 'replayed' LIMIT 1"
    return [
        name
        for name, valid in feeds
        if name != UNCLAIMED
        and name.lower() not in tables
        and (valid or session.rows(replayed, name))
    ]


def forget_all(session: Session, name: str) -> None:
    """Forgets a feed or manifest set, so that the files still in its inbox land again."""
    session.run("DELETE FROM _dq.deliveries WHERE name = $1", name)
    session.run("DELETE FROM _dq.versions WHERE name = $1", name)
    session.run(
        "UPDATE dead_letters SET status = 'resolved' WHERE name = $1 AND status <> 'dismissed'",
        name,
    )


def statuses(session: Session) -> list[tuple[str, str, str, str, int]]:
    """Returns the name, file, digest, status and open letters of each file."""
    return session.rows(
        f"SELECT name, file, digest, status, open FROM _dq.deliveries WHERE file <> '{STDIN}'"
    )
