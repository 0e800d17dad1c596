"""Types and helpers that the erasures of elements, histories and feeds share."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from dq_assets.model.elements import Element
from dq_assets.model.feeds import Feed, Intake
from dq_assets.privacy.key_texts import Key
from dq_assets.warehouse.store import Session

LETTERS = "dead_letters"
_CHUNK = 10_000  # keys in one statement

Holders = Mapping[str, Sequence[Sequence[int]]]  # by element, the positions of the anchor's ids


@dataclass(frozen=True)
class Records:
    """The records of a feed or manifest set that have one of `keys` in their `fields`."""

    intake: Intake
    fields: Sequence[str]
    keys: Collection[Key]

    @property
    def name(self) -> str:
        return self.intake.inbox.name

    @property
    def columns(self) -> Sequence[str]:
        """The names of the fields in the feed's table."""
        declared = self.intake.fields if isinstance(self.intake, Feed) else ()
        columns = {field.name: field.column_name for field in declared}
        return [columns.get(name, name) for name in self.fields]


@dataclass(frozen=True)
class KeylessRows:
    """The rows of a table without a key that have one of `keys` in their `columns`."""

    table: str
    columns: Sequence[str]
    keys: Collection[Key]


@dataclass(frozen=True)
class Subject:
    """All that one erasure is about: keys by anchor, and records of a feed or manifest set."""

    anchors: Mapping[str, Collection[Key]]
    records: Records | None = None
    tables: Collection[str] = ()  # others that may have had their rows, whose keys are not known


def chunks(keys: Iterable[Key]) -> Iterator[list[Key]]:
    """Splits keys into lists that are short enough for one statement."""
    rest = iter(keys)
    while chunk := list(islice(rest, _CHUNK)):
        yield chunk


def child_end(element: Element) -> int | None:
    """Which of a link's two ends points at the other. Neither does in an M:N link."""
    return element.unique[0] if element.unique else None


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
