"""`_dq.forgotten`: hashes of the keys that `dq forget` has erased from feeds and manifest sets.

Their records are left out of any file that is read later. The table is made by the first erasure.
"""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from dq_assets.engines.session import Session
from dq_assets.privacy.key_texts import Key, as_text, folded

TABLE = "_dq.forgotten"

# The error of a dead letter that has been emptied.
WITHHELD = "it may have a key that is forgotten, so its text is not kept"

_MAX_GUESSES = 100_000  # at a key of several fields, from the words of a text
_SEPARATORS = [re.compile(signs) for signs in (r'[",;|\t\r\n]', r"""[\s"',;|:={}\[\]]""")]


@dataclass(frozen=True)
class Forgotten:
    """The erased keys of one feed or manifest set, as hashes by the fields that they are in."""

    hashes: dict[tuple[str, ...], set[str]] = field(default_factory=dict)

    def add(self, fields: Sequence[str], keys: Iterable[Key]) -> None:
        self.hashes.setdefault(tuple(fields), set()).update(map(_hash, keys))

    def has(self, record: Any) -> bool:
        return type(record) is dict and any(
            _hash(tuple(as_text(record.get(name)) for name in fields)) in hashes
            for fields, hashes in self.hashes.items()
        )

    def may_be_in(self, text: str) -> bool:
        """Whether a text that is no record may have a key, as far as its words tell."""
        for fields, hashes in self.hashes.items():
            values = [_possible_values(text, name) for name in fields]
            if len(fields) > 1 and math.prod(map(len, values)) > _MAX_GUESSES:
                return True
            if not hashes.isdisjoint(map(_hash, product(*values))):
                return True
        return False


def _possible_values(text: str, field_name: str) -> set[str]:
    """What follows the field's name in broken JSON, or else each cell and word."""
    named = re.findall(rf'"{re.escape(field_name)}"\s*:\s*(?:"([^"]*)|([^\s,}}]*))', text)
    words = [*map("".join, named)] or [
        w.strip() for signs in _SEPARATORS for w in signs.split(text)
    ]
    return {*words, *(word.lstrip("0") for word in words if word.isdecimal())}


def read(session: Session, name: str) -> Forgotten:
    found, sql = Forgotten(), f"SELECT fields, hash FROM {TABLE} WHERE name = $1"
    for fields, hash_ in session.rows(sql, name) if session.columns_of(TABLE) else ():
        found.hashes.setdefault(tuple(json.loads(fields)), set()).add(hash_)
    return found


def add(session: Session, name: str, fields: Sequence[str], keys: Collection[Key]) -> None:
    session.lock("(format)")
    session.run(f"CREATE TABLE IF NOT EXISTS {TABLE} (name TEXT, fields TEXT, hash TEXT)")
    remove(session, name, fields, keys)
    session.insert(TABLE, [(name, json.dumps(fields), _hash(key)) for key in keys])


def remove(session: Session, name: str, fields: Sequence[str], keys: Collection[Key]) -> int:
    """Lets the keys' records land again, and returns how many had been forgotten."""
    if not session.columns_of(TABLE):
        return 0
    among = f"name = $1 AND fields = $2 AND hash IN ({session.literals(*map(_hash, keys))})"
    return len(
        session.rows(f"DELETE FROM {TABLE} WHERE {among} RETURNING 1", name, json.dumps(fields))
    )


def _hash(key: Key) -> str:
    text = "\0".join(map(folded, key)).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=12).hexdigest()
