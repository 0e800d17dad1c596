"""Finds the rows that link to some keys, or ever did, and the rows that link to those.

A link is followed only from the row that it points at to the rows that point there: from a
customer to their orders and on to the order lines, and never from a line to its product.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.privacy.erasure.elements import _letter_text as letter_text
from dq_assets.privacy.erasure.past_links import past_links
from dq_assets.privacy.erasure.rows import letters_of, parsed
from dq_assets.privacy.key_texts import Key, as_text, folded, has_key, normalized
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.store import Session, quote

Keys = Mapping[str, Collection[Key]]  # by anchor
Row = tuple[str, Key]  # an anchor, and one of its keys
Pair = tuple[Key, Key]  # the key of a child, and that of its parent

_CHUNK = 10_000  # keys in one statement
_NAMESPACE = "linked keys"


def chunks(keys: Iterable[Key]) -> Iterator[list[Key]]:
    """Splits keys into lists that are short enough for one statement."""
    rest = iter(keys)
    while chunk := list(islice(rest, _CHUNK)):
        yield chunk


def child_end(element: Element) -> int | None:
    """Which of a link's two ends points at the other. Neither does in an M:N link."""
    return element.unique[0] if element.unique else None


class LinkedRows:
    """The links that lead to some keys, as far as the warehouse and the journal know them.

    A sync deletes the rows that show a link, and an erasure deletes the versions that do. So `save`
    notes the links in the journal before either begins, and a later run starts from those notes.
    """

    def __init__(self, context: ProjectContext, roots: Keys) -> None:
        self._context, self._roots = context, roots
        self._children = defaultdict[str, set[Row]](set)  # by the fingerprint of their parent
        for parent, text in context.journal.store.read(_NAMESPACE).items():
            self._children[parent] = {(anchor, tuple(key)) for anchor, key in json.loads(text)}
        self._reached = set[Row]()

    def find(self) -> Keys:
        """Follows the links until no new row turns up, and returns the linked rows' keys."""
        roots = {(anchor, key) for anchor, keys in self._roots.items() for key in keys}
        reached, newest = set(roots), roots
        with self._context.warehouse.transaction() as session:  # which has temporary tables
            links = _links(session, self._context.config.elements)
            while newest:
                parents = _by_anchor(newest)
                for link in links:
                    for child, parent in link.pairs(parents.get(link.parent, ())):
                        self._children[_name((link.parent, parent))].add((link.child, child))
                children = (self._children.get(_name(row), ()) for row in newest)
                newest = set[Row]().union(*children) - reached
                reached |= newest
        self._reached = reached
        return _by_anchor(reached - roots)

    def save(self) -> None:
        """Notes the links that `find` has followed."""
        names = self._children.keys() & map(_name, self._reached)
        notes = {name: json.dumps(sorted(self._children[name])) for name in names}
        self._context.journal.store.write(_NAMESPACE, notes, ())

    def discard(self) -> None:
        """Removes the rows that `find` has reached from the notes, also from other runs' notes."""
        store, ours = self._context.journal.store, set(map(_name, self._reached))
        shortened, ended = {}, []
        for name, text in store.read(_NAMESPACE).items():
            noted = json.loads(text)
            rest = [row for row in noted if (row[0], tuple(row[1])) not in self._reached]
            if name in ours or not rest:
                ended.append(name)
            elif rest != noted:
                shortened[name] = json.dumps(rest)
        if shortened or ended:
            store.write(_NAMESPACE, shortened, ended)
            store.erase_deleted()


class _Link:
    """Reads the pairs of a child and a parent that one link has, or ever had."""

    def __init__(
        self,
        session: Session,
        elements: Mapping[str, Element],
        entries: Mapping[str, Entry],
        link: Element,
        end: int,
    ) -> None:
        self._session, self._elements, self._link, self._end = session, elements, link, end
        self.child, self.parent = link.anchors[end], link.anchors[1 - end]
        self._key_types = [column.type for column in entries[self.child].columns]
        self._parent_types = [column.type for column in entries[self.parent].columns]
        entry, positions = entries[link.name], [*link.ends[end], *link.ends[1 - end]]
        # The columns of the child's key, and then the one that has the parent's.
        self._columns = [entry.columns[n].name for n in positions]
        self._in_history = history.history_columns(entry.columns)[positions[-1]].name
        self._has_former_key = entry.is_member and entry.ids != entries[self.child].ids

    def pairs(self, parents: Collection[Key]) -> Iterator[Pair]:
        """Yields each child's key with its parent's, for these parents."""
        for chunk in chunks(parents):
            yield from self._among(self._in_rows(chunk), chunk)
            yield from self._among(self._in_letters(), chunk)
            for child, parent in past_links(
                self._session, self._link, self._end, self._in_history, chunk, self._elements
            ):
                yield _spelt(child, self._key_types), parent

    def _in_rows(self, parents: list[Key]) -> Iterator[Key]:
        """Reads the link's rows as of the last sync, or as it was held back."""
        session, table, columns = self._session, quote(self._link.name), self._columns
        if self._has_former_key or not _has(session, table, columns):
            return
        selected = ", ".join(f"{quote(name)} AS c{n}" for n, name in enumerate(columns))
        is_theirs = has_key(session, table, [columns[len(self._key_types) :]], parents)
        for batch in session.batches(f"SELECT {selected} FROM {table} WHERE {is_theirs}"):
            yield from (tuple(map(as_text, row.values())) for row in batch.to_pylist())

    def _in_letters(self) -> Iterator[Key]:
        """A row that its table has rejected has the link's column in the anchor's letter."""
        for letter in letters_of(self._session, [self._link.name, self._link.synced_with]):
            record: dict[str, Any] = parsed(letter["raw"]) or {}
            if None not in (values := [record.get(name) for name in self._columns]):
                yield tuple(map(letter_text, values, [*self._key_types, *self._parent_types]))

    def _among(self, rows: Iterable[Key], parents: list[Key]) -> Iterator[Pair]:
        """Splits each row into a child and a parent, and keeps those of these parents."""
        wanted, width = {tuple(map(folded, key)): key for key in parents}, len(self._key_types)
        for row in rows:
            if parent := wanted.get(tuple(map(folded, _spelt(row[width:], self._parent_types)))):
                yield _spelt(row[:width], self._key_types), parent


def _links(session: Session, elements: Mapping[str, Element]) -> list[_Link]:
    """The declared links that have a direction, and are loaded together with their anchors."""
    entries = ledger.entries(session)
    return [
        _Link(session, elements, entries, element, end)
        for element in elements.values()
        if element.kind == "link" and (end := child_end(element)) is not None
        if entries.keys() >= {element.name, *element.anchors}
        if len(entries[element.name].columns) == element.width
        if len(entries[element.anchor].columns) == element.key_width
    ]


def _has(session: Session, table: str, columns: Sequence[str]) -> bool:
    stored = {name for name, _ in session.columns_of(table) or ()}
    return stored >= set(map(session.native_name, columns))


def _spelt(key: Key, types: Sequence[str]) -> Key:
    """A key as its anchor spells it. One from before a change of type may not fit, and stays."""
    return normalized(key, types) or key


def _by_anchor(rows: Iterable[Row]) -> Keys:
    keys = defaultdict[str, set[Key]](set)
    for anchor, key in rows:
        keys[anchor].add(key)
    return dict(keys)


def _name(row: Row) -> str:
    return fingerprint(row[0], *map(folded, row[1]))
