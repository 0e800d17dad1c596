"""What the erasures of elements, histories and feeds share."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from dq_assets.warehouse.store import Session

LETTERS = "dead_letters"

Holders = Mapping[str, Sequence[Sequence[int]]]  # by element, the positions of the anchor's ids


def delete(session: Session, table: str, condition: str) -> int:
    if count := session.count(f"{table} WHERE {condition}"):
        session.run(f"DELETE FROM {table} WHERE {condition}")
    return count


def letters_of(session: Session, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    among = f"name IN ({session.literals(*names)}) AND raw NOT IN ('', '{{}}')"
    for batch in (
        session.batches(f"SELECT id, name, raw FROM {LETTERS} WHERE {among}", 1024) if names else ()
    ):
        yield from batch.to_pylist()


def parsed(raw: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(raw, parse_float=Decimal)
    return None
