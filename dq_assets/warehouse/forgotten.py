"""`_dq.forgotten`: hashes of the keys that `dq forget` has erased from feeds and manifest sets.

Their records are left out of any file that is read later. The table is made by the first erasure.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from dq_assets.engines.session import Session

TABLE = "_dq.forgotten"

Key = tuple[str, ...]  # the text of each of its values

_SEPARATORS = [re.compile(signs) for signs in (r'[",;|\t\r\n]', r"""[\s"',;|:={}\[\]]""")]


@dataclass(frozen=True)
class Forgotten:
    """The erased keys of one feed or manifest set, as hashes by the fields that they are in."""

    hashes: dict[tuple[str, ...], set[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, fields: Sequence[str], keys: Iterable[Key]) -> "Forgotten":
        return cls({tuple(fields): set(map(_hash, keys))})

    def has(self, record: Any) -> bool:
        return type(record) is dict and any(
            _hash(tuple(as_text(record.get(name)) for name in fields)) in hashes
            for fields, hashes in self.hashes.items()
        )

    def is_mentioned_in(self, text: str) -> bool:
        """Whether a text that is no record has a key of one field as a cell or a word."""
        single = [hashes for fields, hashes in self.hashes.items() if len(fields) == 1]
        words = (
            {word.strip() for signs in _SEPARATORS for word in signs.split(text)} if single else ()
        )
        return any(_hash((word,)) in hashes for word in words for hashes in single)


def as_text(value: Any) -> str:
    """Formats a key's value as a user would type it: 5.0 and 5 are both `5`."""
    if isinstance(value, float | Decimal) and value % 1 == 0:
        return str(int(value))
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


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
    text = "\0".join(key).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=12).hexdigest()
