"""Finds the rows that link to some keys, or ever did, and the rows that link to those.

A link is followed only from the row that it points at to the rows that point there: from a
customer to their orders and on to the order lines, and never from a line to its product.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product

from dq_assets.errors import UsageError
from dq_assets.maintenance.past_columns import past_columns
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.privacy.erasure.link_pairs import Link
from dq_assets.privacy.erasure.links import Unfollowed, all_links
from dq_assets.privacy.erasure.past_links import former_links
from dq_assets.privacy.erasure.rows import KeylessRows
from dq_assets.privacy.key_texts import Key, folded
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse.history.keys import as_now, key_of

Keys = Mapping[str, Collection[Key]]  # by anchor
Row = tuple[str, Key]  # an anchor, and one of its keys

_NAMESPACE = "linked keys"


class LinkedRows:
    """The links that lead to some keys, as far as the warehouse and the journal know them.

    A sync deletes the rows that show a link, and an erasure deletes the versions that do. So `save`
    notes the links in the journal before either begins, and a later run starts from those notes.
    """

    def __init__(self, context: ProjectContext, roots: Keys) -> None:
        self._context, self._roots = context, roots
        self.unfollowed: list[Unfollowed] = []  # the foreign keys to the rows that `find` reached
        self.keyless: list[KeylessRows] = []  # the rows without a key that link to those
        self._reached = set[Row]()
        self._children = defaultdict[str, set[Row]](set, self._noted())  # by their parent's name

    def find(self) -> Keys:
        """Follows the links until no new row turns up, and returns the linked rows' keys."""
        roots = {(anchor, key) for anchor, keys in self._roots.items() for key in keys}
        reached, newest, found = set(roots), _by_anchor(roots), list[Row]()
        with self._context.warehouse.transaction() as session:  # which has temporary tables
            known = list(all_links(session, self._context.config))
            links = [link for link in known if isinstance(link, Link) and link.key]
            while newest:
                for link in links:
                    own, other = link.child.element, link.parent.element
                    for child, parent in link.pairs(newest.get(other, ())):
                        self._children[_name((other, parent))].add((own, child))
                names = (_name((anchor, key)) for anchor, keys in newest.items() for key in keys)
                new = sorted(
                    set[Row]().union(*(self._children.get(n, ()) for n in names)) - reached
                )
                reached.update(new)
                found += new
                newest = _by_anchor(new)
            self._reached, anchors = reached, _by_anchor(reached)
            self.keyless = [
                KeylessRows(link.child.element, link.pointer, link.spellings(keys))
                for link in known
                if isinstance(link, Link) and not link.key
                if (keys := anchors.get(link.parent.element))
            ]
        self.unfollowed = [k for k in known if isinstance(k, Unfollowed) and k.parent in anchors]
        self._refuse_former_links()
        return _by_anchor(found)

    def _refuse_former_links(self) -> None:
        """Raises if only a removed column links some rows. It may have been removed as wrong."""
        elements, reached = self._context.config.elements, _by_anchor(self._reached)
        removed = {n: p for n, p in past_columns(self._context).items() if p.table in elements}
        if not removed:
            return
        with self._context.warehouse.transaction() as session:
            for (name, past), (parent, keys) in product(removed.items(), reached.items()):
                children = former_links(session, past, parent, keys, elements)
                if any((past.table, child) not in self._reached for child in children):
                    raise UsageError(
                        f"{past.table}{HISTORY_SUFFIX} has rows that linked to {parent} by "
                        f"{past.column}, which is no longer declared. Nothing was erased.",
                        "Look up the keys of those rows in that history, and run "
                        f"`dq forget {past.table} KEY... --linked`. If that column was not really "
                        f"a link, run `dq drop {name} --history`. Then run this `dq forget` again.",
                    )

    def save(self) -> None:
        """Notes the links that `find` has followed."""
        parents = {name: row[0] for row in self._reached if (name := _name(row)) in self._children}
        notes = {name: self._note(anchor, self._children[name]) for name, anchor in parents.items()}
        self._context.journal.store.write(_NAMESPACE, notes, ())

    def discard(self) -> None:
        """Removes the rows that `find` has reached from the notes, also from other runs' notes."""
        store, ours = self._context.journal.store, set(map(_name, self._reached))
        stored, noted = store.read(_NAMESPACE), self._noted()
        left = {name: rows - self._reached for name, rows in noted.items() if name not in ours}
        ended = [name for name in stored if not left.get(name)]
        shortened = {
            name: self._note(json.loads(stored[name])["parent"], rows)
            for name, rows in left.items()
            if rows and rows != noted[name]
        }
        if shortened or ended:
            store.write(_NAMESPACE, shortened, ended)
            store.erase_deleted()

    def _note(self, parent: str, children: set[Row]) -> str:
        elements = self._context.config.elements
        origins = {a: key_of(elements[a]) for a in elements.keys() & {parent, *dict(children)}}
        return json.dumps({"parent": parent, "origins": origins, "children": sorted(children)})

    def _noted(self) -> dict[str, set[Row]]:
        """A note from before a change of key is left out, since its keys may now be other rows'."""
        texts = self._context.journal.store.read(_NAMESPACE)
        return {
            name: {(anchor, tuple(key)) for anchor, key in note["children"]}
            for name, note in zip(texts, map(json.loads, texts.values()), strict=True)
            if all(self._has_key(anchor, origin) for anchor, origin in note["origins"].items())
        }

    def _has_key(self, anchor: str, origin: Sequence[str]) -> bool:
        """Whether an anchor's keys still come from an origin, or from one of this fingerprint."""
        if (element := self._context.config.elements.get(anchor)) is None:
            return True
        key = key_of(element)
        return origin == fingerprint(key) or as_now((origin[0], origin[1]), element) == key


def _by_anchor(rows: Iterable[Row]) -> Keys:
    keys = defaultdict[str, set[Key]](set)
    for anchor, key in rows:
        keys[anchor].add(key)
    return dict(keys)


def _name(row: Row) -> str:
    return fingerprint(row[0], *map(folded, row[1]))
