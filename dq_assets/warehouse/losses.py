"""Records the deliveries whose rows the warehouse has lost, by a restore or with a dropped table.

Each becomes a delivery with the status `missing` and one dead letter. So it is alerted, it can be
dismissed, and its file gets its old day and place if it comes again.
"""

from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import deliveries
from dq_assets.warehouse.dead_letters import letter_id
from dq_assets.warehouse.store import Session

_ERROR = "the warehouse has lost this delivery's records; send it again"


def record(session: Session, lost: Delivery) -> None:
    deliveries.record(session, lost)
    if lost.status == "missing":
        delete_letter(session, lost)
        session.run(
            "INSERT INTO dead_letters "
            "VALUES ($1, $2, $3, $4, $5, 'missing', '', ARRAY[CAST($6 AS TEXT)], 'open')",
            _letter_of(lost),
            lost.name,
            lost.day,
            lost.received_at,
            lost.file,
            _ERROR,
        )


def delete_letter(session: Session, lost: Delivery) -> None:
    """Such a letter holds no record, so there is nothing to keep."""
    session.run("DELETE FROM dead_letters WHERE id = $1", _letter_of(lost))


def record_dropped_table(session: Session, name: str) -> None:
    """All that had landed in the table is missing. Replayed manifests can be replayed again."""
    lost = [receipt.as_lost() for receipt in deliveries.with_rows(session, name)]
    came = "SELECT received_at FROM _dq.deliveries WHERE name = $1 AND status = $2"
    reset = f"UPDATE dead_letters SET status = $3 WHERE name = $1 AND received_at IN ({came}) AND "
    session.run(f"{reset} status = 'replayed'", name, "rejected", "open")
    session.run(f"{reset} status <> 'dismissed'", name, "landed", "resolved")
    session.run("DELETE FROM _dq.versions WHERE name = $1", name)
    session.run("UPDATE _dq.deliveries SET open = 1 WHERE name = $1 AND status = 'rejected'", name)
    session.run(
        "UPDATE _dq.deliveries SET status = 'repeated', valid = 0, invalid = 0, open = 0 "
        "WHERE name = $1 AND status = 'landed'",
        name,
    )
    for one in lost:
        record(session, one)
    deliveries.recount(session, name)


def _letter_of(lost: Delivery) -> str:
    return letter_id(lost.name, "missing", lost.received_at.isoformat())
