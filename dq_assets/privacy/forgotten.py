"""`_dq.forgotten`: keyed hashes of the keys that `dq forget` has erased.

A feed or manifest set leaves their records out of any file that is read later. The keys of elements
are listed too, with no fields, so that a restore which brings them back is noticed.
"""

import hashlib
import json
import math
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, NamedTuple

from dq_assets.engines.session import Session
from dq_assets.privacy import secret
from dq_assets.privacy.key_texts import Key, as_text, folded
from dq_assets.privacy.secret import Secret

TABLE = "_dq.forgotten"

# The error of a dead letter that has been emptied.
WITHHELD = "it may have a key that is forgotten, so its text is not kept"

_ROWS_AT_ONCE = 2000
_MAX_GUESSES = 100_000  # at a key of several fields, from the words of a text
_SEPARATORS = [re.compile(signs) for signs in (r'[",;|\t\r\n]', r"""[\s"',;|:={}\[\]]""")]

# A key is `restored` if the warehouse is from before its erasure, and may hold its data again.
State = Literal["erased", "restored", "readmitted"]
Listed = tuple[str, str, str]  # a table's name, the key's fields as JSON, and the key's hash


class Decision(NamedTuple):
    """What was last decided of a key. Of two decisions, the later one holds."""

    at: int  # in nanoseconds
    state: State


@dataclass(frozen=True)
class Forgotten:
    """The erased keys of one feed or manifest set, as hashes by the fields that they are in."""

    hashes: dict[tuple[str, ...], set[str]] = field(default_factory=dict)
    secrets: Sequence[Secret] = field(default=(), compare=False)  # that the hashes are keyed by

    def add(self, fields: Sequence[str], keys: Iterable[Key]) -> None:
        self.hashes.setdefault(tuple(fields), set()).update(*map(self.hashes_of, keys))

    def hashes_of(self, key: Key) -> list[str]:
        text = "\0".join(map(folded, key)).encode(errors="backslashreplace")
        plain = hashlib.blake2b(text, digest_size=12).hexdigest()
        return [each.hash(plain) for each in self.secrets] or [plain]

    def has(self, record: Any) -> bool:
        if type(record) is not dict:
            return False
        for fields, hashes in self.hashes.items():
            values = [*map(record.get, fields)]
            if None not in values and not hashes.isdisjoint(
                self.hashes_of((*map(as_text, values),))
            ):
                return True
        return False

    def resembles(self, record: Any) -> bool:
        """Whether a record has a key but for spaces or leading zeros, which may make it invalid."""
        if type(record) is not dict:
            return False
        for fields, hashes in self.hashes.items():
            values = [_trimmed([as_text(record.get(name, ""))]) for name in fields]
            if any(not hashes.isdisjoint(self.hashes_of(key)) for key in product(*values)):
                return True
        return False

    def may_be_in(self, text: str) -> bool:
        """Whether a text that is no record may have a key, as far as its words tell."""
        for fields, hashes in self.hashes.items():
            values = [_possible_values(text, name) for name in fields]
            if len(fields) > 1 and math.prod(map(len, values)) > _MAX_GUESSES:
                return True
            if any(not hashes.isdisjoint(self.hashes_of(key)) for key in product(*values)):
                return True
        return False


def _possible_values(text: str, field_name: str) -> set[str]:
    """What follows the field's name in broken JSON, or else each cell and word."""
    named = re.findall(rf'"{re.escape(field_name)}"\s*:\s*(?:"([^"]*)|([^\s,}}]*))', text)
    return _trimmed([*map("".join, named)] or [w for s in _SEPARATORS for w in s.split(text)])


def _trimmed(texts: Sequence[str]) -> set[str]:
    """The texts as they are, and without spaces around them or zeros before a number."""
    words = {*texts, *map(str.strip, texts)}
    return words | {word.lstrip("0") for word in words if word.isdecimal()}


def read(session: Session, name: str) -> Forgotten:
    """The keys that a feed or manifest set leaves out."""
    if not session.columns_of(TABLE):
        return Forgotten()
    found = Forgotten(secrets=secret.read_all(session))
    is_out = "state <> 'readmitted'" if found.secrets else "TRUE"
    sql = f"SELECT fields, hash FROM {TABLE} WHERE name = $1 AND {is_out}"
    for fields, hash_ in session.rows(sql, name):
        found.hashes.setdefault(tuple(json.loads(fields)), set()).add(hash_)
    return found


def add(session: Session, name: str, fields: Sequence[str], keys: Collection[Key]) -> None:
    """Lists keys as erased. For the keys of an anchor, `fields` is empty."""
    _decide(session, [*_listed(session, name, fields, keys).values()], "erased")


def remove(session: Session, name: str, fields: Sequence[str], keys: Collection[Key]) -> int:
    """Lets the keys' records land again, and returns how many had been forgotten."""
    out = {listed for listed, last in decisions(session).items() if last.state != "readmitted"}
    freed = [each for each in _listed(session, name, fields, keys).values() if out & {*each}]
    _decide(session, freed, "readmitted")
    return len(freed)


def decisions(session: Session) -> dict[Listed, Decision]:
    rows = session.rows(f"SELECT name, fields, hash, decided_at, state FROM {TABLE}")
    return {(name, fields, hash_): Decision(at, state) for name, fields, hash_, at, state in rows}


def write(session: Session, decided: Mapping[Listed, Decision]) -> None:
    rows = [(*listed, *decision) for listed, decision in decided.items()]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        listed = ", ".join(f"({session.literals(*row[:3])})" for row in some)
        session.run(
            f"DELETE FROM {TABLE} WHERE (name, fields, hash) IN "
            f"(SELECT * FROM (VALUES {listed}) AS listed)"
        )
        session.insert(TABLE, some)


def _listed(
    session: Session, name: str, fields: Sequence[str], keys: Collection[Key]
) -> dict[Key, list[Listed]]:
    hashes_of = Forgotten(secrets=secret.read_all(session)).hashes_of
    return {key: [(name, json.dumps([*fields]), h) for h in hashes_of(key)] for key in keys}


def _decide(session: Session, keys: Sequence[Sequence[Listed]], state: State) -> None:
    """A decision is dated after all others, even if this machine's clock is behind."""
    [(last,)] = session.rows(f"SELECT coalesce(max(decided_at), 0) FROM {TABLE}")
    decision = Decision(max(time.time_ns(), last + 1), state)
    write(session, {listed: decision for of_key in keys for listed in of_key})
