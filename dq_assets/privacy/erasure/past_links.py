"""Reads from a history which rows ever linked to some keys, across changes of either key."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dq_assets.errors import UsageError
from dq_assets.model.elements import HISTORY_SUFFIX, Column, Element
from dq_assets.model.histories import PastColumn
from dq_assets.privacy.erasure.key_pairs import Found, Pairs, Versions, distinct_keys
from dq_assets.privacy.erasure.owners import End, Owners
from dq_assets.privacy.key_texts import Key, folded, normalized
from dq_assets.warehouse import history
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.keys import OWN_ENDS, UNKNOWN, Era
from dq_assets.warehouse.store import Session, quote


@dataclass(frozen=True)
class Place:
    """Where a history has a link."""

    element: str
    own_end: str  # with the ids of the rows that link
    other_end: str
    columns: Sequence[Column]  # of the other end, as they are named now

    @property
    def table(self) -> str:
        return quote(self.element + HISTORY_SUFFIX)


def past_links(
    session: Session,
    parent: str,
    places: Sequence[Place],
    parents: Collection[Key],
    elements: Mapping[str, Element],
) -> Iterator[tuple[Key, Key]]:
    """Yields today's key of each row that ever linked to one of `parents`, with that parent.

    The session must be able to write. It raises where a history cannot tell whose a version is.
    """
    owners = Owners(session, parent, elements)
    key = history_keys.key_of(elements[parent]) if parent in elements else UNKNOWN
    for place in places:
        name, stored = place.element, history.stored_types(session, place.element)
        recorded = history_keys.read_as_now(session, name, elements)
        is_stored = all(session.native_name(c.name).lower() in stored for c in place.columns)
        if place.own_end not in recorded or not (is_stored or place.other_end in recorded):
            continue
        names, types = zip(*((column.name, column.type) for column in place.columns), strict=True)
        era = Era(parent, key, UNKNOWN, names, types)
        eras = recorded.get(place.other_end) or history_keys.first_eras(session, name, era)
        end = owners.end(name, place.other_end, eras)
        yield from _pointing(session, owners, end, place.own_end, parents, elements)


def former_links(
    session: Session,
    past: PastColumn,
    parent: str,
    parents: Collection[Key],
    elements: Mapping[str, Element],
) -> Iterator[Key]:
    """Yields today's key of each row that linked to one of `parents` by a removed column."""
    owners = Owners(session, parent, elements)
    for end in owners.ends:
        if (end.element, end.name) == (past.table, history_keys.link_end(past.column)):
            pairs = _pointing(session, owners, end, OWN_ENDS[0], parents, elements)
            yield from (child for child, _ in pairs)


def _pointing(
    session: Session,
    owners: Owners,
    end: End,
    own_end: str,
    parents: Collection[Key],
    elements: Mapping[str, Element],
) -> Iterator[tuple[Key, Key]]:
    """The links at one end of a history. The ids at `own_end` are those of the rows that link."""
    eras = history_keys.read_as_now(session, end.element, elements)[own_end]
    for index, found in owners.trace(end, parents).items():
        pointers = Versions(session, end.element, end.eras, index)
        for n in range(len(eras)) if pointers.era.columns else ():
            rows = Versions(session, end.element, eras, n)
            yield from _pairs(rows, own_end, pointers, found, elements)


def _pairs(
    rows: Versions, end: str, pointers: Versions, parents: Found, elements: Mapping[str, Element]
) -> Iterator[tuple[Key, Key]]:
    """The links in the versions that are both among `rows` and among `pointers`."""
    (own, own_types), (other, other_types) = rows.typed_key(), pointers.typed_key()
    parent_of, width = _inverse(parents), len(own)
    linked = f"{rows.table} WHERE {rows.during} AND {pointers.have(parent_of)}"
    found = list(distinct_keys(rows.session, own + other, own_types + other_types, linked))
    today = _todays_keys(rows, end, {both[:width] for both in found}, elements) if found else {}
    for both in found:
        for parent in parent_of.get(tuple(map(folded, both[width:])), ()):
            yield from ((child, parent) for child in today[tuple(map(folded, both[:width]))])


def _todays_keys(
    rows: Versions, end: str, keys: set[Key], elements: Mapping[str, Element]
) -> Found:
    """Follows some keys forward, and keeps those from which the way back leads to them."""
    session, eras, anchor = rows.session, rows.eras, rows.eras[-1].anchor
    later = set(keys)
    for index in range(rows.index, len(eras) - 1):
        old, new = replace(rows, index=index), replace(rows, index=index + 1)
        if old.era.is_same or old.era.has_origin_of(new.era):
            later = {typed for key in later if (typed := normalized(key, new.era.types))}
        else:
            later = (
                Pairs(old, new).new_keys(later) if old.era.columns and new.era.columns else set()
            )
    owners = Owners(session, anchor, elements)
    own = owners.end(rows.element, end, eras)
    later |= {key for old_key, key in own.eras[rows.index].told if old_key in keys}
    today = _inverse(owners.trace(own, later).get(rows.index, {}))
    if not today.keys() >= {tuple(map(folded, key)) for key in keys}:
        raise UsageError(
            f"{rows.element}{HISTORY_SUFFIX} has linked rows under an earlier key ({rows.era}), "
            "and dq cannot tell which keys those rows have today. Nothing was erased.",
            f"Run `dq rekey {anchor}` to list the earlier keys, and then use it to say how that "
            "key changed. If you name each row with --key and --was, give a deleted row a key "
            "that no row has ever had.",
        )
    return today


def _inverse(found: Found) -> Found:
    inverse = defaultdict[Key, set[Key]](set)
    for key, olds in found.items():
        for old in olds:
            inverse[tuple(map(folded, old))].add(key)
    return dict(inverse)
