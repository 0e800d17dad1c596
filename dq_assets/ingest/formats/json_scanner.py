"""Streams a JSON document, and cuts out the text of its values without parsing them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.content import damaged_error, open_text
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, TOO_DEEP

UNPARSED = json.JSONDecoder(parse_float=str, parse_int=str)

_DEEPEST = 5  # levels of objects, in which lists of records are looked for
_SPACE = re.compile(r"[ \t\r\n\x1a\ufeff]*")

Steps = tuple[str, ...]  # the keys that lead to a value
Member = tuple[Steps, Iterator[str] | None]  # a path, and the items of a list there


@contextmanager
def scanning(path: Path) -> Iterator["Scanner"]:
    with open_text(path) as text:
        yield Scanner(text)


class Scanner:
    """Steps through a document's outer lists and objects, and cuts out the values inside them."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._line = 1  # on which `_text` begins

    def peek(self) -> str:
        """Skips white space, and returns the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def value(self) -> str:
        """Returns the text of the next value."""
        self.peek()
        while True:
            try:
                end = UNPARSED.raw_decode(self._text, self._at)[1]
            except RecursionError:
                raise self.error(TOO_DEEP) from None
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > MAX_RECORD or not self._read():
                    raise self._value_error(error) from None
            else:
                if end + 2 < len(self._text) or not self._read():  # a number may be cut short
                    start, self._at = self._at, end
                    return self._text[start:end]

    def items(self) -> Iterator[str]:
        """Yields the text of each item of the list that comes next."""
        return (self.value() for _ in self._entries("[]"))

    def members(self, steps: Steps = ()) -> Iterator[Member]:
        """Yields the path of each key in the next value, and again with its items if a list."""
        if self.peek() == "[":
            yield steps, (items := self.items())
            for _ in items:  # those that the caller has left
                pass
        elif self.peek() == "{" and len(steps) < _DEEPEST:
            for _ in self._entries("{}"):
                key = str(UNPARSED.decode(self.value()))
                self._expect(":")
                yield (*steps, key), None
                yield from self.members((*steps, key))
        else:
            self.value()

    def error(self, problem: str, at: int | None = None) -> UnreadableError:
        line = self._line + self._text.count("\n", 0, self._at if at is None else at)
        return damaged_error("JSON", f"on line {line:,}, {problem}")

    def _value_error(self, error: json.JSONDecodeError) -> UnreadableError:
        if error.pos - self._at < MAX_RECORD // 2:
            return self.error(error.msg.removesuffix(" at").lower(), error.pos)
        return UnreadableError(
            f"a record is longer than {MAX_RECORD:,} characters.",
            "If the records are in a list inside it, name that list on the feed, as in `records: "
            "data`.",
        )

    def _entries(self, brackets: str) -> Iterator[None]:
        """Stops before each entry of a list or an object, for the caller to read it."""
        self._expect(brackets[0])
        if self.peek() == brackets[1]:
            self._at += 1
            return
        yield
        while self._expect(f",{brackets[1]}") == ",":
            yield

    def _expect(self, characters: str) -> str:
        if not (character := self.peek()):
            raise self.error("it ends too early")
        if character not in characters:
            raise self.error(f"expecting {' or '.join(map(repr, characters))}")
        self._at += 1
        return character

    def _read(self) -> bool:
        """Appends more of the file, and drops what has been scanned. False at the end."""
        if more := self._file.read(CHUNK):
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
