"""The options that every reader takes, the batches that it yields, and the size limits."""

import sys
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.model.feeds import CsvSettings, Feed, Field

MAX_RECORD = 16_000_000  # characters
MAX_COLUMNS = 20_000  # of a header; a sheet has 16,384
MAX_DEPTH = 100
MAX_DIGITS = 400  # of a number, before or after its point
BATCH_RECORDS = 20_000
CHUNK = 2**21  # bytes or characters that are read at a time

TOO_LONG = f"the record is longer than {MAX_RECORD:,} characters"
TOO_DEEP = f"the record nests deeper than {MAX_DEPTH} levels"

Row = Sequence[Any]  # the cells of a CSV file's or a sheet's row
Parsed = tuple[int, Row | str, str]  # a line, its row or what is wrong with it, and its text


@dataclass(frozen=True)
class ReadOptions:
    """What the schema and the project tell a reader. Without fields, cells stay as written."""

    fields: Sequence[Field]
    csv: CsvSettings
    zone: ZoneInfo  # of times that name none
    records: str | None = None
    sheet: Sequence[str] = ()

    @classmethod
    def of(cls, feed: Feed, zone: ZoneInfo) -> "ReadOptions":
        return cls(feed.fields, feed.csv, zone, feed.records, feed.sheet)


@dataclass(frozen=True)
class Unreadable:
    """A line that is no record, and becomes a dead letter."""

    line: int
    raw: str
    error: str
    setting: tuple[str, Any] | None = None  # the `csv` key and value under which it may be read


@dataclass
class Batch:
    """Consecutive records of a file, with their line numbers."""

    lines: Sequence[int] = ()
    records: Sequence[Any] = ()
    raws: Sequence[str] | None = None  # each record's own JSON text, where the file has one
    unreadable: list[Unreadable] = field(default_factory=list)
    layout: Mapping[str, Any] = field(default_factory=dict)  # how to parse a row again, in a replay
    has_lines: bool = False  # whether the format has a record on each line
    unended_line: int | None = None  # where the file's last row starts, if no line break ends it
    open_quote: int | None = None  # its first line with a quote that the file has yet to close
    notes: Sequence[str] = ()  # a sentence for each thing that was left out, such as a total

    def within(self, after: int, last: int = sys.maxsize) -> "Batch":
        """Returns the part of the batch past line `after`, up to and including line `last`."""
        span = slice(bisect(self.lines, after), bisect(self.lines, last))
        unreadable = [bad for bad in self.unreadable if after < bad.line <= last]
        lines, records, raws = self.lines[span], self.records[span], self.raws and self.raws[span]
        return replace(self, lines=lines, records=records, raws=raws, unreadable=unreadable)


def lines_named(first: int, last: int) -> str:
    return f"line {first:,}" if first == last else f"lines {first:,} to {last:,}"


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        if not containers:
            return False
        level = [inner for container in containers for inner in container]
    return True


def storable(text: str, longest: int = MAX_RECORD) -> str:
    """Returns text for a dead letter: undecodable bytes as \\xNN, and cut at the limit."""
    raw = text[:longest].rstrip("\r\n").encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace").replace("\0", "\\x00")
