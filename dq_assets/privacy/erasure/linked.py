"""Finds the rows that link to some keys, or ever did, and the rows that link to those.

A link is followed only from the row that it points at to the rows that point there: from a
customer to their orders and on to the order lines, and never from a line to its product.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.model.ledger import Entry
from dq_assets.privacy.erasure.elements import _letter_text as letter_text
from dq_assets.privacy.erasure.rows import letters_of, parsed
from dq_assets.privacy.key_texts import Key, as_text, folded, has_key, normalized
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.store import Session, quote

Keys = Mapping[str, set[Key]]  # by anchor
Row = tuple[str, Key]  # an anchor, and one of its keys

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
        with self._context.warehouse.read_session() as session:
            links = _links(session, self._context.config.elements) if session else []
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


@dataclass(frozen=True)
class _Link:
    """One link, and the places in the warehouse that have its pairs of a child and a parent."""

    session: Session
    child: str  # the anchor whose rows point at others
    parent: str
    types: tuple[list[str], list[str]]  # of the child's key, and of the parent's
    columns: list[str]  # those of the child's key, and then the one that has the parent's
    tables: list[tuple[str, list[str]]]  # each as SQL, with its own names for those columns
    letters: list[str]  # the elements whose dead letters have those columns

    def pairs(self, parents: Collection[Key]) -> Iterator[tuple[Key, Key]]:
        """Yields each child's key with its parent's, for these parents."""
        if not parents:
            return
        wanted = {tuple(map(folded, key)): key for key in parents}
        for texts in (*self._in_tables(parents), *self._in_letters()):
            width = len(self.types[0])
            child, parent = map(_spelt, (texts[:width], texts[width:]), self.types)
            if asked := wanted.get(tuple(map(folded, parent))):
                yield child, asked

    def _in_tables(self, parents: Collection[Key]) -> Iterator[Key]:
        session, width = self.session, len(self.types[0])
        for table, columns in self.tables:
            selected = ", ".join(f"{quote(name)} AS c{n}" for n, name in enumerate(columns))
            is_set = " AND ".join(f"{quote(name)} IS NOT NULL" for name in columns)
            for chunk in chunks(parents):
                is_theirs = has_key(session, table, [columns[width:]], chunk)
                query = f"SELECT DISTINCT {selected} FROM {table} WHERE {is_theirs} AND {is_set}"
                for batch in session.batches(query):
                    yield from (tuple(map(as_text, row.values())) for row in batch.to_pylist())

    def _in_letters(self) -> Iterator[Key]:
        for letter in letters_of(self.session, self.letters):
            record: dict[str, Any] = parsed(letter["raw"]) or {}
            if None not in (values := [record.get(name) for name in self.columns]):
                yield tuple(map(letter_text, values, [*self.types[0], *self.types[1]]))


def _links(session: Session, elements: Mapping[str, Element]) -> list[_Link]:
    """The declared links that have a direction, and are loaded together with their anchors."""
    entries = ledger.entries(session)
    return [
        _link(session, entries, element, end)
        for element in elements.values()
        if element.kind == "link" and (end := child_end(element)) is not None
        if entries.keys() >= {element.name, *element.anchors}
        if len(entries[element.name].columns) == element.width
    ]


def _link(session: Session, entries: Mapping[str, Entry], element: Element, end: int) -> _Link:
    entry, child, parent = entries[element.name], element.anchors[end], element.anchors[1 - end]
    positions = [*element.ends[end], *element.ends[1 - end]]
    columns = [entry.columns[n].name for n in positions]
    owners = [element.name, child] if element.table else [element.name]  # a table has it too
    is_of_former_key = entry.is_member and entry.ids != entries[child].ids
    tables = [] if is_of_former_key else [(quote(element.name), columns)]
    in_history = history.history_columns(entry.columns)
    *key, pointer = [in_history[n].name for n in positions]
    for table in (quote(name + HISTORY_SUFFIX) for name in owners):
        stored = [name for name, _ in session.columns_of(table) or ()]
        set_aside = [n for n in stored if re.fullmatch(rf"{re.escape(pointer)}_before_\d+", n)]
        tables += [(table, [*key, name]) for name in (pointer, *set_aside)]
    key_types, parent_types = ([c.type for c in entries[name].columns] for name in (child, parent))
    readable = [(table, names) for table, names in tables if _has(session, table, names)]
    return _Link(session, child, parent, (key_types, parent_types), columns, readable, owners)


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
