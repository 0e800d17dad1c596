"""Reads the records in a JSON file: an array, a list inside an object, or values in a row.

The file is streamed, and a record's number serves as its line.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.content import damaged_error, format_of, open_text
from dq_assets.ingest.formats.jsonl import parse_lines, read_lines
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, TOO_DEEP, Batch, ReadOptions

_DEEPEST = 5  # levels of objects, in which the list of records is looked for
_USUAL_LISTS = ("data", "features", "hits", "items", "records", "results", "rows", "value")
_SPACE = re.compile(r"[ \t\r\n\x1a\ufeff]*")
_UNPARSED = json.JSONDecoder(parse_float=str, parse_int=str)

Member = tuple[tuple[str, ...], Iterator[str] | None]  # a path, and the items of a list there


@dataclass(frozen=True)
class Envelope:
    """The object at the top of a document, which may hold the records in one of its lists."""

    keys: set[str]
    lists: dict[str, tuple[int, set[str]]]  # by path: its length as text, and its first item's keys
    is_alone: bool  # whether the file ends after it


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    if not options.records and _is_json_lines(path):
        yield from read_lines(path)
        return
    wanted = options.records or _list_of_fields(path, options)
    first, texts, size = 1, list[str](), 0
    with _scanning(path) as scanner:
        for text in _records(scanner, wanted):
            texts.append(text)
            if (size := size + len(text)) > CHUNK:
                yield parse_lines(texts, first)
                first, texts, size = first + len(texts), [], 0
    if texts:
        yield parse_lines(texts, first)


def envelope_of(path: Path) -> Envelope | None:
    """Surveys a document that starts with an object. Lists of plain values are left out."""
    if _is_json_lines(path):
        return None
    with _scanning(path) as scanner:
        if scanner.peek() != "{":
            return None
        keys, lists = set[str](), {}
        for steps, items in scanner.members():
            keys.update(steps[:1])
            if items is not None and (first := next(items, ""))[:1] in ("", "{", "["):
                names = set(_UNPARSED.decode(first)) if first.startswith("{") else set()
                lists[".".join(steps)] = len(first) + sum(map(len, items)), names
        return Envelope(keys, lists, not scanner.peek())


def _list_of_fields(path: Path, options: ReadOptions) -> str | None:
    """Returns the path of the list whose items have the schema's fields, if the top lacks them."""
    names = {field.name for field in options.fields}
    required = {field.name for field in options.fields if field.required}
    if not (names and (envelope := envelope_of(path))):
        return None
    shared = len(names & envelope.keys)
    if shared and required and required <= envelope.keys:
        return None
    lists = {at: rest for at, rest in envelope.lists.items() if at.split(".")[0] not in names}
    found = [at for at, (_, keys) in lists.items() if len(names & keys) > shared]
    if len(found) > 1:
        raise UnreadableError(
            f"its lists {found[0]} and {found[1]} both have fields of the schema.",
            f"Name the one with the records on the feed, as in `records: {found[0]}`.",
        )
    empty = [at for at, (size, _) in lists.items() if not size and is_usual_list(at)]
    if not (found or empty or shared) and envelope.is_alone:
        raise UnreadableError(
            "it is one object, with no field of the schema and no list of records.",
            "Check whether it is an error message. Name an empty list with `records: ...`.",
        )
    return next(iter(found or empty), None)


def is_usual_list(path: str) -> bool:
    """Whether a list has a name that APIs give to their records, unlike `errors` or `links`."""
    return path.rpartition(".")[2].lower() in _USUAL_LISTS


def _records(scanner: "_Scanner", wanted: str | None) -> Iterator[str]:
    """Yields the text of each record."""
    are_arrays = scanner.peek() == "["
    while start := scanner.peek():
        if are_arrays and start != "[":
            raise scanner.error("something other than an array follows an array")
        if are_arrays:
            yield from scanner.items()
        elif wanted:
            yield from _items_at(scanner, wanted)
        else:
            yield scanner.value()


def _items_at(scanner: "_Scanner", wanted: str) -> Iterator[str]:
    lists = []
    for steps, items in scanner.members():
        if items is not None:
            lists.append(".".join(steps))
            yield from items if lists[-1] == wanted else ()
    if wanted not in lists:
        others = f" Its lists are: {', '.join(lists[:10])}." if lists else ""
        raise UnreadableError(
            f"it has no list named {wanted}.{others}", "Check the feed's `records`."
        )


def _is_json_lines(path: Path) -> bool:
    """Tells JSON Lines from a document by the first lines, of which one may be broken."""
    with open_text(path) as text:
        head = text.read(MAX_RECORD // 16).lstrip()
    lines = [line.strip("\ufeff \t\r") for line in re.split(r"[\r\n]\s*", head, maxsplit=3)[:3]]
    first, *rest = [line for line in lines if line] or [""]
    is_named_so = format_of(path) == "JSON Lines"
    if first.startswith("["):
        return is_named_so and first.endswith("]") and bool(rest)
    if not rest:
        return is_named_so
    is_whole = [line[0] == "{" and line[-1] == "}" for line in (first, *rest)]
    if is_whole[0] or all(is_whole[1:]):
        return rest[0][0] not in ",]}"
    return is_named_so and first[-1] not in "{[," and rest[0][0] not in '",]}'


@contextmanager
def _scanning(path: Path) -> Iterator["_Scanner"]:
    with open_text(path) as text:
        yield _Scanner(text)


class _Scanner:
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
                end = _UNPARSED.raw_decode(self._text, self._at)[1]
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

    def members(self, steps: tuple[str, ...] = ()) -> Iterator[Member]:
        """Yields the path of each key in the next value, and again with its items if a list."""
        if self.peek() == "[":
            yield steps, (items := self.items())
            for _ in items:  # those that the caller has left
                pass
        elif self.peek() == "{" and len(steps) < _DEEPEST:
            for _ in self._entries("{}"):
                key = str(_UNPARSED.decode(self.value()))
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
            "If it holds the list of records, name that on the feed, as in `records: data`.",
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
