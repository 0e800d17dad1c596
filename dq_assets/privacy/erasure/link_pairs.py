"""Reads which rows link to some keys by one link, from its rows, letters and histories."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from dq_assets.errors import UsageError
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.model.ledger import Entry
from dq_assets.privacy.erasure.elements import letter_text
from dq_assets.privacy.erasure.key_pairs import distinct_keys
from dq_assets.privacy.erasure.past_links import Place, past_links
from dq_assets.privacy.erasure.rows import chunks, letters_of, parsed
from dq_assets.privacy.erasure.spellings import spellings
from dq_assets.privacy.key_texts import Key, folded, has_key, normalized
from dq_assets.warehouse import ledger
from dq_assets.warehouse.history.keys import has_same_origin
from dq_assets.warehouse.store import Session, quote

Pair = tuple[Key, Key]  # the key of a child, and that of its parent


@dataclass(frozen=True)
class Link:
    """Reads the pairs of a child and a parent that one link has, or ever had."""

    session: Session
    elements: Mapping[str, Element]
    child: Entry
    parent: Entry
    rows: str  # the table or view that has its rows as of the last sync, or as it was held back
    key: Sequence[str]  # the columns of those rows that have the child's key
    pointer: Sequence[str]  # and those that have the parent's
    names: Sequence[str]  # the elements whose dead letters may have its rows
    places: Sequence[Place]
    is_inexact: bool = False  # whether a pointer may be spelled otherwise than its parent's key

    def pairs(self, parents: Collection[Key]) -> Iterator[Pair]:
        """Yields each child's key with its parent's, for these parents."""
        if not parents:
            return
        self._refuse_changed_ids()
        meant = self.spellings(parents)
        for chunk in chunks(meant):
            wanted = {tuple(map(folded, key)): meant[key] for key in chunk}
            past = past_links(self.session, self.parent.element, self.places, chunk, self.elements)
            for child, pointer in chain(self._in_rows(chunk), self._in_letters(), past):
                if parent := wanted.get(tuple(map(folded, _spelt(pointer, self.parent)))):
                    yield _spelt(child, self.child), parent

    def _refuse_changed_ids(self) -> None:
        names = self.elements.keys() & {*self.names, self.child.element, self.parent.element}
        for name, entry in ledger.entries(self.session, names).items():
            element, stored = self.elements[name], entry.definition.query
            is_same = stored == element.query or (
                len(entry.columns) == element.width
                and all(has_same_origin(stored, element, (n,)) for n in range(element.width))
            )
            if not is_same:
                raise UsageError(
                    f"the ids of {name} have changed since its last sync, so dq cannot tell which "
                    "of its rows link to the keys.",
                    "Run `dq sync`, and then run `dq forget` again.",
                )

    def spellings(self, parents: Collection[Key]) -> Mapping[Key, Key]:
        """By each pointer that means one of the parents, that parent."""
        if not self.is_inexact:
            return {key: key for key in parents}
        parent, key = self.parent, [column.name for column in self.parent.columns]
        past = (self._values(p.table, [c.name for c in p.columns]) for p in self.places)
        lettered = (pointer for _, pointer in self._in_letters())
        values = chain(self._values(self.rows, self.pointer), lettered, *past)
        tables = (ledger.table_of(parent), quote(parent.element + HISTORY_SUFFIX))
        return spellings(parents, values, chain(*(self._values(table, key) for table in tables)))

    def _in_rows(self, parents: list[Key]) -> Iterator[Pair]:
        is_theirs = has_key(self.session, self.rows, [self.pointer], parents)
        for row in self._values(self.rows, [*self.key, *self.pointer], is_theirs):
            yield row[: len(self.key)], row[len(self.key) :]

    def _in_letters(self) -> Iterator[Pair]:
        """A row that its table has rejected has the link's column in the anchor's letter."""
        types = [column.type for column in (*self.child.columns, *self.parent.columns)]
        for letter in letters_of(self.session, self.names):
            record: dict[str, Any] = parsed(letter["raw"]) or {}
            if None not in (values := [record.get(name) for name in (*self.key, *self.pointer)]):
                row = tuple(map(letter_text, values, types))
                yield row[: len(self.key)], row[len(self.key) :]

    def _values(self, table: str, columns: Sequence[str], where: str = "TRUE") -> Iterator[Key]:
        """The distinct values of some columns, or none if the table lacks one."""
        session, names = self.session, list(map(quote, columns))
        stored = {name for name, _ in session.columns_of(table) or ()}
        if stored >= set(map(session.native_name, columns)):
            is_set = " AND ".join([where, *(f"{name} IS NOT NULL" for name in names)])
            types = ["TEXT"] * len(names)
            yield from distinct_keys(session, names, types, f"{table} WHERE {is_set}")


def _spelt(key: Key, anchor: Entry) -> Key:
    """A key as its anchor spells it. One from before a change of type may not fit, and stays."""
    return normalized(key, [column.type for column in anchor.columns]) or key
