"""Finds the line on which a later file has a dead letter's record, fixed or not.

That line is the dead letter's counterpart. A counterpart has the same key, or else it is the same
record apart from the invalid fields. Sometimes no field is left to compare, as with a line that
could not be read. The counterpart must then have the same line number and the same words.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.ingest.deliveries.corrections import fields_at_fault
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.records import Batch
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse.letters.feed_letters import Letter


class Counterparts:
    """Dead letters, indexed by what their counterparts must have, apart from `ignored` fields."""

    def __init__(
        self, letters: Sequence[Letter], validator: RecordValidator, ignored: Collection[str]
    ) -> None:
        self._key, self._ignored = set(validator.feed.key).difference(ignored), frozenset(ignored)
        self._has_key = bool(validator.feed.key)
        self._by_key: dict[Hashable, list[str]] = defaultdict(list)
        self._by_rest: dict[frozenset[str], dict[Hashable, deque[str]]] = {}  # by omitted fields
        self._by_line: dict[int, list[Letter]] = defaultdict(list)
        records = [_record_of(letter) for letter in letters]
        # A replay that fails stores its own errors, which may name only some of the faults.
        invalid = validator.validate(records).invalid
        for position, (letter, record) in enumerate(zip(letters, records, strict=True)):
            _, errors = invalid.get(position, ("", []))
            self._add(letter, record, fields_at_fault([*letter.errors, *errors]))

    def _add(self, letter: Letter, record: dict[str, Any], faults: set[str]) -> None:
        omit = self._ignored | faults
        if self._has_key and self._key <= record.keys() - faults:
            self._by_key[_values(record, self._key)].append(letter.id)
        elif record.keys() - omit:
            rests = self._by_rest.setdefault(omit, defaultdict(deque))
            rests[self._rest(letter.line, record, omit)].append(letter.id)
        else:
            self._by_line[letter.line].append(letter)

    def _rest(self, line: int, record: dict[str, Any], omit: frozenset[str]) -> Hashable:
        """Returns the other values, and on a keyed feed the line, since those may all be alike."""
        return line if self._has_key else 0, _values(record, record.keys() - omit)

    def find(self, batches: Iterable[Batch], matched: Collection[int]) -> dict[str, int]:
        """Returns each counterpart's line by letter id, passing over lines already `matched`."""
        lines_by_id: dict[str, int] = {}
        for batch in batches:
            for line, record in zip(batch.lines, batch.records, strict=True):
                if line not in matched:
                    lines_by_id.update(dict.fromkeys(self._match(line, record), line))
            for bad in batch.unreadable:
                lines_by_id.update(dict.fromkeys(self._match_line(bad.line, bad.raw), bad.line))
        return lines_by_id

    def _match(self, line: int, record: Any) -> list[str]:
        """Returns the ids of the letters that a record matches: all with its key, or else one."""
        if type(record) is not dict:
            return self._match_line(line, record)
        if self._by_key and (ids := self._by_key.pop(_values(record, self._key), None)):
            return ids
        for omit, rests in self._by_rest.items():
            if waiting := rests.get(self._rest(line, record, omit)):
                return [waiting.popleft()]
        if line not in self._by_line:
            return []
        return self._match_line(line, {k: v for k, v in record.items() if k not in self._ignored})

    def _match_line(self, line: int, content: Any) -> list[str]:
        letters = self._by_line.get(line, ())
        return [letter.id for letter in letters if _has_words(letter.raw, content)][:1]


def _record_of(letter: Letter) -> dict[str, Any]:
    """Returns the letter's JSON object, if any. An unreadable letter may hold one: a total."""
    try:
        record = parse_record(letter.raw)
    except ValueError:
        return {}
    return record if type(record) is dict else {}


def _values(record: dict[str, Any], names: Iterable[str]) -> Hashable:
    return frozenset((name, _comparable(record.get(name))) for name in names)


def _comparable(value: Any) -> Hashable:
    """Returns a hashable form in which equal values are equal, such as 1.5 and 1.50."""
    if type(value) in (str, int, Decimal):
        return (value,)
    return (Decimal(str(value)),) if type(value) is float else json_text(value)


def _has_words(raw: str, content: Any) -> bool:
    """Whether `content` is `raw` with some words and numbers only dropped, or only added."""
    old, values = _words(raw), content.values() if type(content) is dict else [content]
    new = {word for value in values for word in _words(value)}
    names = _words(list(content)) if type(content) is dict else set()
    return bool(new and old - names) and (new <= old or old - names <= new)


def _words(value: Any) -> set[str]:
    return set(re.findall(r"\w+", value if type(value) is str else json_text(value)))
