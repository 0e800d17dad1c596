"""The table `dead_letters`."""

import hashlib
from datetime import date, datetime

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Sample, Validity
from dq_assets.warehouse.store import Session

SAMPLES = 10


def letter_id(*identity: str) -> str:
    """The same thing gets the same id whenever it is seen, so no letter is ever doubled."""
    return hashlib.blake2b("\0".join(identity).encode(), digest_size=10).hexdigest()


def post(session: Session, name: str, letters: str, day: date, now: datetime) -> None:
    """Opens the letters of the relation `letters`. A dismissed one stays dismissed."""
    session.run(
        f"""
        UPDATE dead_letters SET
            errors = new.errors,
            status = CASE status WHEN 'resolved' THEN 'open' ELSE status END
        FROM {letters} AS new WHERE name = $1 AND dead_letters.id = new.id
        """,
        name,
    )
    session.run(
        f"""
        INSERT INTO dead_letters
        SELECT id, $1, $2, $3, origin, reason, raw, errors, 'open' FROM {letters} AS new
        WHERE NOT EXISTS (SELECT 1 FROM dead_letters old WHERE name = $1 AND old.id = new.id)
        """,
        name,
        day,
        now,
    )


def resolve_all_but(session: Session, name: str, ids: str) -> None:
    """Resolves the open letters whose id the query `ids` does not return."""
    session.run(
        "UPDATE dead_letters SET status = 'resolved' "
        f"WHERE name = $1 AND status = 'open' AND id NOT IN ({ids})",
        name,
    )


def resolve_mended_rows(session: Session, element: str) -> None:
    resolve_all_but(session, element, "SELECT id FROM _dq.dead_rows WHERE element = $1")


def open_counts(session: Session) -> dict[str, int]:
    return dict(
        session.rows("SELECT name, count(*) FROM dead_letters WHERE status = 'open' GROUP BY 1")
    )


def samples(session: Session, name: str) -> tuple[Sample, ...]:
    found = session.rows(
        "SELECT raw, errors FROM dead_letters WHERE name = $1 AND status = 'open' "
        f"ORDER BY received_at DESC, origin, id LIMIT {SAMPLES}",
        name,
    )
    return tuple(Sample(raw, tuple(errors)) for raw, errors in found)


def validity_of(session: Session, element: Element, valid: int, invalid: int) -> Validity:
    shown = samples(session, element.name) if invalid else ()
    return Validity(valid, invalid, element.min_valid, shown)
