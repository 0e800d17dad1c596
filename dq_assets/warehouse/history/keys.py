"""Records which key each version of a history had.

Each id in a history's rows is called an *end*: the row's own id, and each id that the row links to.
An end has a list of *eras*. An era is a stretch of time in which the key did not change, so that an
id always meant the same row. A version belongs to the last era that began by its `valid_from`. The
record is a row of `_dq.settings`, so the history gains no column.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import TypeAdapter

from dq_assets import queries
from dq_assets.model.elements import HISTORY_SUFFIX, Column, Element
from dq_assets.warehouse import settings
from dq_assets.warehouse.fitting import candidate_type
from dq_assets.warehouse.history import KEYS_SETTING, instant, stored_types
from dq_assets.warehouse.store import Session, quote

OWN_ENDS = ("first", "second")  # of an element's own rows. Only a link has the second

Origin = tuple[str, str]  # the tables and expressions of a source that some ids come from
UNKNOWN: Origin = ("", "")


@dataclass(frozen=True)
class Era:
    """A stretch of time in which one end of a history kept the same key."""

    anchor: str
    key: Origin  # of the anchor's ids
    origin: Origin  # of the history's own columns, which differs for a link or a query
    columns: tuple[str, ...]  # of the history. There are none if they are unknown or dropped
    types: tuple[str, ...]  # that the source gave them. The history may store them as text
    since: datetime | None = None  # None for the first
    # What `dq rekey` was told, once the era had ended:
    is_same: bool = False  # its keys are those of the next era
    told: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()  # its keys, with today's
    settled: tuple[str, ...] = ()  # keyed hashes of today's keys that have no other versions in it

    def continues(self, last: "Era") -> bool:
        """Whether ids are written as before. Text may spell a number or a date in many ways."""
        return self.has_origin_of(last) and (
            [name.lower() for name in self.columns] == [name.lower() for name in last.columns]
            and all(
                old == new or candidate_type(old, new) not in (None, "TEXT")
                for old, new in zip(last.types, self.types, strict=True)
            )
        )

    def has_origin_of(self, other: "Era") -> bool:
        return (self.key, self.origin) == (other.key, other.origin) and self.key != UNKNOWN

    def __str__(self) -> str:
        columns = ", ".join(map(" ".join, zip(self.columns, self.types, strict=True)))
        return (columns or "unknown") + (f" from {self.origin[0][:80]}" if self.origin[0] else "")


Keys = dict[str, list[Era]]  # by end, oldest first

_KEYS = TypeAdapter(Keys)


def read(session: Session, element: str) -> Keys:
    return _KEYS.validate_json(settings.get(session, KEYS_SETTING + element) or "{}")


def read_as_now(session: Session, element: str, elements: Mapping[str, Element]) -> Keys:
    """The record, with today's names for the tables and columns that the source has renamed."""
    own = elements.get(element)
    return {end: _eras_as_now(eras, own, elements) for end, eras in read(session, element).items()}


def _eras_as_now(
    eras: list[Era], own: Element | None, elements: Mapping[str, Element]
) -> list[Era]:
    """Keys that differed stay apart, though one has taken the other's name. The later keeps it."""
    now = [as_now(era.key, elements.get(era.anchor)) for era in eras]
    last = {key: era.key for key, era in zip(now, eras, strict=True)}
    return [
        replace(era, key=key, origin=as_now(era.origin, own))
        if last[key] == era.key
        else replace(era, key=(era.key[0], f"the earlier {era.key[1]}"))
        for key, era in zip(now, eras, strict=True)
    ]


def as_now(origin: Origin, element: Element | None) -> Origin:
    """An origin in an element's table, by the names that the source has for it now."""
    if element is None or (table := element.table) is None:
        return origin
    origin = _unwrapped(origin, element)
    if not (table.former_parts or table.renamed):
        return origin
    today = queries.origin_of(table.query(), element.source.address.dialect, (0,))[0]
    former = {".".join(parts).lower() for parts in table.former_parts}
    if origin[0] != today and former.isdisjoint([origin[0], origin[0].removeprefix("public.")]):
        return origin
    listed = () if table.has_star else table.named  # these keep their names until they are mended
    names = {old.lower(): new.lower() for old, new in table.renamed if old.lower() not in listed}
    return today, ", ".join(names.get(name, name) for name in origin[1].split(", "))


def has_same_origin(stored: str, element: Element, positions: tuple[int, ...]) -> bool:
    """Whether some columns of a `stored` query mean what the element's do now."""
    dialect = element.source.address.dialect
    then, now = (queries.origin_of(query, dialect, positions) for query in (stored, element.query))
    return as_now(then, element) == _unwrapped(now, element)


def _unwrapped(origin: Origin, element: Element) -> Origin:
    """A column's `sql` is selected in parentheses, which make no difference to a plain name."""
    return (origin[0], re.sub(r"^\(([^()]*)\)$", r"\1", origin[1])) if element.table else origin


def write(session: Session, element: str, keys: Keys) -> None:
    settings.put(session, KEYS_SETTING + element, _KEYS.dump_json(keys).decode())


def copy(source: Session, target: Session, element: str, names: Mapping[str, str]) -> None:
    """Carries the record to another warehouse, where the columns have these `names`."""
    if keys := read(source, element):
        write(target, element, renamed(keys, names))


def renamed(keys: Keys, names: Mapping[str, str]) -> Keys:
    new = {old.lower(): name for old, name in names.items()}
    return {
        end: [replace(e, columns=tuple(new.get(c.lower(), c) for c in e.columns)) for e in eras]
        for end, eras in keys.items()
    }


def with_moved_links(keys: Keys, names: Mapping[str, str]) -> Keys:
    """The end of a link is named after its column, which now has one of these `names`."""
    ends = {link_end(old): link_end(new) for old, new in names.items()}
    moved = {ends[end]: eras for end, eras in keys.items() if end in ends}
    return {end: eras for end, eras in keys.items() if end not in ends} | moved


def link_end(column: str) -> str:
    """The name of the end for a column of a table's history that links to another table."""
    return f"link {column.lower()}"


def key_of(anchor: Element) -> Origin:
    return queries.origin_of(anchor.query, anchor.source.address.dialect, anchor.ends[0])


def declared_era(
    element: Element, end: int, columns: Sequence[Column], elements: Mapping[str, Element]
) -> Era:
    """The era of one of an element's `ends`, as `dq.yaml` now declares it."""
    anchor = elements[(element.anchors or [element.name])[end]]
    origin = queries.origin_of(element.query, element.source.address.dialect, element.ends[end])
    names, types = tuple(c.name for c in columns), tuple(c.type for c in columns)
    return Era(anchor.name, key_of(anchor), _unwrapped(origin, element), names, types)


def first_eras(session: Session, element: str, era: Era) -> list[Era]:
    """The eras of an end with no record. Ids older than its anchor's key are of no known key.

    Nor are any ids in a column that has also held text.
    """
    table, stored = quote(element + HISTORY_SUFFIX), stored_types(session, element)
    types = tuple(
        "TEXT" if stored.get(session.native_name(name).lower()) == "TEXT" else type_
        for name, type_ in zip(era.columns, era.types, strict=True)
    )
    anchors = read(session, era.anchor).get(OWN_ENDS[0]) if era.anchor != element else None
    since = anchors[-1].since if anchors else None
    if not (since := after_last_version(session, element) if types != era.types else since):
        return [era]
    older = f"valid_from < {instant(since)} AND {quote(era.columns[0])} IS NOT NULL"
    if not session.count(f"{table} WHERE {older}"):
        return [era]
    return [replace(era, key=UNKNOWN, types=types), replace(era, since=since)]


def after_last_version(session: Session, element: str) -> datetime | None:
    table = quote(element + HISTORY_SUFFIX)
    [(last,)] = session.rows(f"SELECT CAST(max(valid_from) AS TEXT) FROM {table}")
    return datetime.fromisoformat(last) + timedelta(microseconds=1) if last else None


def is_during(eras: Sequence[Era], index: int) -> str:
    """SQL for whether a version belongs to one of these eras."""
    since, until = eras[index].since, eras[index + 1].since if eras[index + 1 :] else None
    conditions = [f"valid_from >= {instant(since)}" if since else "TRUE"]
    conditions += [f"valid_from < {instant(until)}"] if until else []
    return f"({' AND '.join(conditions)})"
