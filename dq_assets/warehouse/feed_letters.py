"""The dead letters of a feed's earlier files, which a later file may resolve one by one."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from dq_assets.model.feeds import Delivery
from dq_assets.warehouse.store import Session


@dataclass(frozen=True)
class Letter:
    id: str
    line: int
    status: str  # open or replayed
    reason: str
    raw: str
    errors: list[str]


def of_delivery(session: Session, delivery: Delivery) -> list[Letter]:
    """Its open and replayed letters, by line."""
    found = session.rows(
        "SELECT id, origin, status, reason, raw, errors FROM dead_letters "
        "WHERE name = $1 AND received_at = $2 AND status IN ('open', 'replayed')",
        delivery.name,
        delivery.received_at,
    )
    letters = [Letter(id_, int(origin.split(":")[-1]), *rest) for id_, origin, *rest in found]
    return sorted(letters, key=lambda letter: letter.line)


def resolve(session: Session, ids: Collection[str]) -> None:
    if ids:
        session.stage("_dq_resolved", pa.table({"id": list(ids)}))
        session.run(
            "UPDATE dead_letters SET status = 'resolved' WHERE id IN (SELECT id FROM _dq_resolved)"
        )
