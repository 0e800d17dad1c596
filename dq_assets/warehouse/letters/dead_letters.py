"""The table `dead_letters`: each row, record or file that was rejected, with its errors.

A letter is `open` until it is `replayed`, `dismissed` by a user, or `resolved` because its cause is
gone. Its `name` is that of its element, feed or manifest set.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import TYPE_CHECKING

from dq_assets.model.deliveries import Delivery
from dq_assets.model.elements import Element
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Sample, Validity
from dq_assets.privacy import secret
from dq_assets.privacy.disclosure import without_value
from dq_assets.warehouse import secret_ids
from dq_assets.warehouse.store import Session

if TYPE_CHECKING:
    import pyarrow as pa

SAMPLES = 10


def letter_id(*identity: str) -> str:
    """A plain hash of what was rejected, so that no letter is opened twice.

    It would give a short value away, so `open_letters` keys it with the secret before storing it.
    """
    return hashlib.blake2b("\0".join(identity).encode(), digest_size=10).hexdigest()


def stored_ids(session: Session, plain: Iterable[str]) -> list[str]:
    """The ids under which the letters with these plain hashes are stored."""
    own = secret.read(session)
    return list(map(own.hash, plain) if own else plain)


def current_ids(session: Session, ids: Collection[str]) -> dict[str, str]:
    """Maps each id to its letter's present one. Older versions exported the plain hashes."""
    keyed = dict(zip(ids, stored_ids(session, ids), strict=True))
    among = f"id IN (SELECT unnest(ARRAY[{session.literals('', *keyed.values())}]))"
    stored = {id_ for (id_,) in session.rows(f"SELECT id FROM dead_letters WHERE {among}")}
    return {given: id_ if id_ in stored else given for given, id_ in keyed.items()}


def open_letters(
    session: Session, name: str, letters: str, day: date, now: datetime, rewrites: bool = False
) -> str:
    """Opens or reopens the letters in the relation `letters`. Dismissed ones stay dismissed.

    Unless it `rewrites` them, they keep the `raw` and `origin` that they were first opened with.
    Returns a relation of the same letters, with their stored id as `keyed`.
    """
    secret_ids.stage(session, f"SELECT id FROM {letters}")
    letters = f"(SELECT * FROM {letters} JOIN {secret_ids.KEYED} ON plain = id)"
    side = "new" if rewrites else "dead_letters"
    session.run(
        f"""
        UPDATE dead_letters SET
            errors = new.errors,
            raw = {side}.raw,
            origin = {side}.origin,
            day = CASE status WHEN 'resolved' THEN $2 ELSE day END,
            received_at = CASE status WHEN 'resolved' THEN $3 ELSE received_at END,
            status = CASE status WHEN 'resolved' THEN 'open' ELSE status END
        FROM {letters} AS new WHERE name = $1 AND dead_letters.id = new.keyed
        """,
        name,
        day,
        now,
    )
    session.run(
        f"""
        INSERT INTO dead_letters
        SELECT keyed, $1, $2, $3, origin, reason, raw, errors, 'open' FROM {letters} AS new
        WHERE NOT EXISTS (SELECT 1 FROM dead_letters old WHERE name = $1 AND old.id = new.keyed)
        """,
        name,
        day,
        now,
    )
    return letters


def resolve_all_but(session: Session, name: str, ids: str) -> None:
    """Closes an element's letters whose id the query `ids` does not return, and empties them.

    Their rows are gone from the source, so we keep none of their values either.
    """
    session.run(
        f"""
        UPDATE dead_letters SET raw = '{{}}', origin = '', errors = CAST(ARRAY[] AS TEXT[]),
            status = CASE status WHEN 'open' THEN 'resolved' ELSE status END
        WHERE name = $1 AND id NOT IN ({ids}) AND (
            status = 'open' OR id IN (SELECT id FROM _dq.dead_rows WHERE element = $1)
        )
        """,
        name,
    )


def having_any(session: Session, *names: str) -> set[str]:
    """Those of the names that have a letter that is not resolved."""
    unresolved = f"name IN ({session.literals(*names)}) AND status <> 'resolved'"
    return {
        n for (n,) in session.rows(f"SELECT DISTINCT name FROM dead_letters WHERE {unresolved}")
    }


def open_counts(session: Session) -> dict[str, int]:
    return dict(
        session.rows("SELECT name, count(*) FROM dead_letters WHERE status = 'open' GROUP BY 1")
    )


def samples(
    session: Session, name: str, among: str = "TRUE", *values: object
) -> tuple[Sample, ...]:
    """A few open letters, taken from each of the newest deliveries in turn."""
    rows = session.rows(
        f"""
        WITH chosen AS (
            SELECT id, row_number() OVER (
                PARTITION BY received_at ORDER BY length(origin), origin, id
            ) AS turn
            FROM dead_letters WHERE name = $1 AND status = 'open' AND {among}
            ORDER BY turn, received_at DESC LIMIT {SAMPLES}
        )
        SELECT left(raw, 2000), errors, origin, id FROM dead_letters JOIN chosen USING (id)
        WHERE name = $1 ORDER BY received_at DESC, turn
        """,
        name,
        *values,
    )
    return tuple(Sample(raw, tuple(errors), at, id_, name) for raw, errors, at, id_ in rows)


def validity_of(
    session: Session, element: Element, valid: int, invalid: int, incomplete: int = 0
) -> Validity:
    examples = samples(session, element.name) if invalid else ()
    return Validity(valid, invalid, element.min_valid, examples, incomplete)


def validity_of_delivery(session: Session, delivery: Delivery, min_valid: float) -> Validity:
    examples = (
        samples(session, delivery.name, "received_at = $2", delivery.received_at)
        if delivery.invalid
        else ()
    )
    return Validity(delivery.valid, delivery.invalid, min_valid, examples)


def resolve_delivery(session: Session, delivery: Delivery) -> None:
    session.run(
        "UPDATE dead_letters SET status = 'resolved' "
        "WHERE name = $1 AND received_at = $2 AND status = 'open'",
        delivery.name,
        delivery.received_at,
    )


def resolve_unclaimed(session: Session, digest: str) -> None:
    """Resolves the letter of a file that no feed claimed, once a feed has ingested it."""
    claimed = "UPDATE _dq.deliveries SET open = 0 WHERE name = $1 AND digest = $2 RETURNING 1"
    if session.rows(claimed, UNCLAIMED, digest):
        session.run(
            "UPDATE dead_letters SET status = 'resolved' WHERE id = $1",
            *stored_ids(session, [letter_id(UNCLAIMED, digest)]),
        )


def record_replay(session: Session, results: str) -> None:
    """Closes the letters that were replayed, and gives the others their new errors."""
    session.run(
        f"""
        UPDATE dead_letters SET status = 'replayed'
        WHERE id IN (SELECT id FROM {results} WHERE replayed);
        UPDATE dead_letters SET errors = new.errors FROM {results} AS new
        WHERE dead_letters.id = new.id AND NOT replayed
        """
    )


@dataclass(frozen=True)
class Choice:
    """A selection of the open letters, by name and day, and by their file's name and arrival."""

    names: Sequence[str] | None
    start: date = date.min
    end: date = date.max
    origin: str | None = None
    received_at: datetime | None = None

    @property
    def sql(self) -> str:
        return f"status = 'open' AND {self.scope}"

    @property
    def is_of_file(self) -> bool:
        return self.origin is not None or self.received_at is not None

    @property
    def scope(self) -> str:
        """SQL for the chosen letters of any status."""
        conditions = [f"day BETWEEN DATE '{self.start}' AND DATE '{self.end}'"]
        if self.names:
            conditions.append(f"name IN ({Session.literals(*self.names)})")
        if self.origin is not None:
            files = f"_dq.deliveries WHERE file = {Session.literals(self.origin)}"
            conditions.append(f"(name, received_at) IN (SELECT name, received_at FROM {files})")
        if self.received_at:
            conditions.append(f"received_at = TIMESTAMPTZ '{self.received_at.isoformat()}'")
        return " AND ".join(conditions)


@dataclass(frozen=True)
class Group:
    """Letters that break the same rule in the same field."""

    name: str
    reason: str
    error: str
    count: int
    first_day: date
    last_day: date
    example: str

    def hidden(self, columns: Collection[str]) -> "Group":
        """The group of a sensitive feed, whose letters may be from before it was marked."""
        return replace(self, example=without_value(self.example, columns))


def groups(session: Session, choice: Choice) -> list[Group]:
    # An error reads "field: the value and what is wrong (rule)", and the middle varies.
    gist = r"regexp_replace(error, '^([^ ]+: )?(?:.|\n)* (\([^()]+\))$', '\1\2')"
    rows = session.rows(
        rf"""
        SELECT name, reason, gist, count(DISTINCT id), min(day), max(day), min(error) FROM (
            SELECT *, regexp_replace({gist}, '([ .])\d[\d,]*', '\1N', 'g') AS gist FROM (
                SELECT id, name, reason, day, unnest(errors) AS error
                FROM dead_letters WHERE {choice.sql}
            ) AS each_error
        ) AS grouped GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 3
        """
    )
    return [Group(*row) for row in rows]


def export(session: Session, choice: Choice) -> "Iterator[pa.RecordBatch]":
    return session.batches(
        "SELECT id, name, CAST(day AS TEXT) AS day, received_at, origin, reason, raw, errors, "
        f"status FROM dead_letters WHERE {choice.sql} "
        "ORDER BY received_at, length(origin), origin",
        4096,
    )
