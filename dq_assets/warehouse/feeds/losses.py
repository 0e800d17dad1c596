"""Records the deliveries whose rows the warehouse has lost, by a restore or with a dropped table.

Each becomes a delivery with the status `missing` and one dead letter. So it is alerted, it can be
dismissed, and its file gets its old day and place if it comes again.
"""

from dq_assets.model.deliveries import Delivery
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters.dead_letters import letter_id
from dq_assets.warehouse.store import Session

_ERROR = "the warehouse has lost this delivery's records; send it again"


def record(session: Session, lost: Delivery) -> None:
    """Stores a lost delivery, with a dead letter if it had records."""
    deliveries.record(session, lost)
    if lost.status == "missing":
        delete_letter(session, lost)
        session.run(
            "INSERT INTO dead_letters "
            "VALUES ($1, $2, $3, $4, $5, 'missing', '', ARRAY[CAST($6 AS TEXT)], 'open')",
            _letter_id(lost),
            lost.name,
            lost.day,
            lost.received_at,
            lost.file,
            _ERROR,
        )


def delete_letter(session: Session, lost: Delivery) -> None:
    """Deletes the letter that reports a delivery as missing. It holds no record to keep."""
    session.run("DELETE FROM dead_letters WHERE id = $1", _letter_id(lost))


def record_dropped_table(session: Session, name: str) -> None:
    """Marks all that had landed in the table as missing, and reopens replayed manifests."""
    lost = [receipt.as_lost() for receipt in deliveries.with_rows(session, name)]
    times = "SELECT received_at FROM _dq.deliveries WHERE name = $1 AND status = $2"
    reset = f"UPDATE dead_letters SET status = $3 WHERE name = $1 AND received_at IN ({times}) AND "
    session.run(f"{reset} status = 'replayed'", name, "rejected", "open")
    session.run(f"{reset} status <> 'dismissed'", name, "landed", "resolved")
    session.run("DELETE FROM _dq.versions WHERE name = $1", name)
    session.run("UPDATE _dq.deliveries SET open = 1 WHERE name = $1 AND status = 'rejected'", name)
    session.run(
        "UPDATE _dq.deliveries SET status = 'repeated', valid = 0, invalid = 0, open = 0 "
        "WHERE name = $1 AND status = 'landed'",
        name,
    )
    for delivery in lost:
        record(session, delivery)
    deliveries.recount(session, name)


def _letter_id(lost: Delivery) -> str:
    return letter_id(lost.name, "missing", lost.received_at.isoformat())
