"""The dead letters of feeds and manifest sets: opens them, looks them up and closes them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from dq_assets.model.deliveries import Delivery
from dq_assets.model.ingested import Replayed
from dq_assets.model.lines import line_of
from dq_assets.privacy import forgotten
from dq_assets.warehouse.feeds import deliveries, losses
from dq_assets.warehouse.letters import dead_letters
from dq_assets.warehouse.store import Session

_TEXT_COLUMNS = dict.fromkeys(("id", "origin", "reason", "raw"), pa.string())
NEW_LETTERS = pa.schema({**_TEXT_COLUMNS, "errors": pa.list_(pa.string())})
STORED = pa.schema([*NEW_LETTERS, ("file", pa.string()), ("file_status", pa.string())])


class StoredLetter(NamedTuple):
    """A row of `STORED`: what a sheet shows of a dead letter."""

    id: str = ""
    origin: str = ""
    reason: str = ""
    raw: str = ""
    errors: Sequence[str] = ()
    file: str = ""
    file_status: str = ""


@dataclass(frozen=True)
class Letter:
    """The dead letter of one line of a feed's file."""

    id: str
    line: int
    status: str  # open, replayed or dismissed
    raw: str
    errors: list[str]


@dataclass(frozen=True)
class LetterState:
    """What a replay needs to know of a dead letter. The defaults stand for an unknown id."""

    name: str = ""
    status: str = ""
    origin: str = ""
    delivery: Delivery | None = None  # an element's letter has none
    letter: StoredLetter = StoredLetter()  # noqa: RUF009 - a tuple cannot change


def add(session: Session, delivery: Delivery, letters: object) -> None:
    """Opens a delivery's dead letters, given as Arrow data with the schema `NEW_LETTERS`."""
    session.stage("_dq_letters", letters)
    dead_letters.open_letters(
        session, delivery.name, "_dq_letters", delivery.day, delivery.received_at
    )


def add_for_file(
    session: Session, delivery: Delivery, reason: str, raw: str, errors: list[str]
) -> None:
    """Opens one dead letter that stands for a whole file."""
    id_ = dead_letters.letter_id(*delivery.identity)
    if forgotten.read(session, delivery.name).may_be_in(raw):
        raw, errors = "", [forgotten.WITHHELD]
    letter = {"id": id_, "origin": delivery.file, "reason": reason, "raw": raw, "errors": errors}
    add(session, delivery, pa.Table.from_pylist([letter], NEW_LETTERS))


def of_delivery(session: Session, delivery: Delivery, statuses: Sequence[str]) -> list[Letter]:
    """Returns those letters of a feed's file that have one of the statuses, in line order."""
    if not delivery.invalid:
        return []
    rows = session.rows(
        "SELECT id, origin, status, raw, errors FROM dead_letters "
        f"WHERE name = $1 AND received_at = $2 AND status IN ({session.literals(*statuses)})",
        delivery.name,
        delivery.received_at,
    )
    letters = [Letter(id_, line_of(origin), *rest) for id_, origin, *rest in rows]
    return sorted(letters, key=lambda letter: letter.line)


def states(session: Session, ids: Collection[str]) -> dict[str, LetterState]:
    """Looks up dead letters by id. Unknown ids are left out."""
    session.stage("_dq_wanted", pa.table({"id": list(ids)}))
    wanted = "FROM dead_letters WHERE id IN (SELECT id FROM _dq_wanted)"
    has_letter = f"(name, received_at) IN (SELECT name, received_at {wanted})"
    by_arrival = {(d.name, d.received_at): d for d in deliveries.select(session, has_letter)}
    found = {}
    columns = "name, received_at, status, id, origin, reason, raw, errors"
    for name, received_at, status, *texts in session.rows(f"SELECT {columns} {wanted}"):
        delivery = by_arrival.get((name, received_at))
        letter = StoredLetter(*texts, *((delivery.file, delivery.status) if delivery else ()))
        found[letter.id] = LetterState(name, status, letter.origin, delivery, letter)
    return found


def stored(session: Session, name: str, condition: str) -> Iterator[pa.RecordBatch]:
    """Returns a feed's letters that meet an SQL condition, as `STORED`, in order of arrival."""
    return session.batches(
        f"""
        SELECT id, origin, reason, raw, errors, coalesce(file, '') AS file,
            coalesce(d.status, '') AS file_status
        FROM (SELECT * FROM dead_letters WHERE name = {session.literals(name)} AND {condition}) AS l
        LEFT JOIN _dq.deliveries AS d USING (name, received_at)
        ORDER BY received_at, length(origin), origin
        """,
        4096,
    )


def open_sums(session: Session, name: str) -> list[tuple[Delivery, int]]:
    """Returns each delivery that has open letters, with a sum of those letters' hashes."""
    letters = "FROM dead_letters WHERE name = $1 AND status = 'open'"
    texts = f"SELECT received_at, id, raw, CAST(errors AS TEXT) AS errors {letters}"
    hashed = session.row_hash(dict.fromkeys(("id", "raw", "errors"), "TEXT"))
    sums = f"SELECT received_at, sum({hashed}) FROM ({texts}) AS letters GROUP BY 1"
    totals = dict(session.rows(sums, name))
    found = deliveries.select(
        session, f"name = $1 AND received_at IN (SELECT received_at {letters})", name
    )
    return [(delivery, int(totals.get(delivery.received_at, 0))) for delivery in found]


def record_replay(session: Session, name: str, results: Sequence[Replayed]) -> None:
    """Closes the letters that were replayed, and stores the new errors of the others."""
    columns = {
        "id": [result.id for result in results],
        "replayed": [result.outcome == "replayed" for result in results],
        "errors": pa.array([result.errors for result in results], pa.list_(pa.string())),
    }
    session.stage("_dq_results", pa.table(columns))
    dead_letters.record_replay(session, "_dq_results")
    deliveries.recount(session, name)


def resolve(session: Session, ids: Collection[str]) -> None:
    if ids:
        session.stage("_dq_resolved", pa.table({"id": list(ids)}))
        session.run(
            "UPDATE dead_letters SET status = 'resolved' WHERE id IN (SELECT id FROM _dq_resolved)"
        )


def close_delivery(session: Session, delivery: Delivery) -> None:
    """Closes all letters of a delivery that a later one replaces, and zeroes its counts."""
    losses.delete_letter(session, delivery)
    dead_letters.resolve_delivery(session, delivery)
    deliveries.clear(session, delivery)
