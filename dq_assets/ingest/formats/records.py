"""The options that every reader takes, the batches that it yields, and the size limits."""

import sys
from bisect import bisect
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.model.feeds import CsvSettings, Feed, Field
from dq_assets.model.lines import LeftOut

MAX_RECORD = 16_000_000  # characters
MAX_COLUMNS = 20_000  # of a header; a sheet has 16,384
MAX_DEPTH = 100
MAX_DIGITS = 400  # of a number, before or after its point
BATCH_RECORDS = 20_000
CHUNK = 2**21  # bytes or characters that are read at a time

TOO_LONG = f"the record is longer than {MAX_RECORD:,} characters"
TOO_DEEP = f"the record nests deeper than {MAX_DEPTH} levels"

BLANK = "blank"  # why an empty line is left out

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
    skip_rows: Sequence[str] = ()
    total: str | None = None
    skip_lists: Sequence[str] = ()
    refuses_doubt: bool = False  # whether even one ambiguous value refuses the file
    hides_sheets: bool = False  # whether sheets go by their numbers, and not by their names

    @classmethod
    def of(cls, feed: Feed, zone: ZoneInfo) -> "ReadOptions":
        return cls(
            feed.fields,
            feed.csv,
            zone,
            feed.records,
            feed.sheet,
            feed.skip_rows,
            feed.total,
            feed.skip_lists,
            hides_sheets=feed.inbox.sensitive,
        )


@dataclass(frozen=True)
class Unreadable:
    """A line that is no record, and becomes a dead letter."""

    line: int
    raw: str
    error: str
    setting: tuple[str, Any] | None = None  # the `csv` key and value under which it may be read


@dataclass
class Batch:
    """Consecutive lines of a file. Each is in one of `lines`, `unreadable` and `left_out`."""

    lines: Sequence[int] = ()
    records: Sequence[Any] = ()
    raws: Sequence[str] | None = None  # each record's own JSON text, where the file has one
    unreadable: list[Unreadable] = field(default_factory=list)
    layout: Mapping[str, Any] = field(default_factory=dict)  # how to parse a row again, in a replay
    ambiguous: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # see CellParser
    has_lines: bool = False  # whether the format has a record on each line
    unended_line: int | None = None  # where the file's last row starts, if no line break ends it
    open_quote: int | None = None  # its first line with a quote that the file has yet to close
    left_out: Mapping[str, Sequence[int]] = field(default_factory=dict)  # lines, by reason
    unread: Sequence[LeftOut] = ()  # whole sheets and lists that are left out
    sheets: Mapping[int, str] = field(default_factory=dict)  # its sheet, if the file has several
    rows: Sequence[Parsed] = ()  # the rows under a table's header that it was made from

    def within(self, after: int, last: int = sys.maxsize) -> "Batch":
        """Returns the part of the batch past line `after`, up to and including line `last`."""

        def span_of(lines: Sequence[int]) -> slice:
            return slice(bisect(lines, after), bisect(lines, last))

        span = span_of(self.lines)
        return replace(
            self,
            lines=self.lines[span],
            records=self.records[span],
            raws=self.raws and self.raws[span],
            unreadable=[bad for bad in self.unreadable if after < bad.line <= last],
            left_out={reason: lines[span_of(lines)] for reason, lines in self.left_out.items()},
        )

    def advice_on(self, position: int) -> list[str]:
        """Returns an error for each ambiguous value of a record, with the setting to read it by."""
        record = self.records[position]
        return [
            f"{name}: the value can be read in two ways. {remedies[text]}"
            for name, remedies in self.ambiguous.items()
            if type(text := record.get(name)) is str and text in remedies
        ]

    def without(self, lines: Container[int]) -> "Batch":
        """Returns the batch without the records on these lines."""
        are_kept = [line not in lines for line in self.lines]
        return replace(
            self,
            lines=[*compress(self.lines, are_kept)],
            records=[*compress(self.records, are_kept)],
            raws=[*compress(self.raws or (), are_kept)],
        )


def unended_line(line: int, text: str) -> int | None:
    """Returns `line` if no line break ends its text. That of an overlong line was cut off by us."""
    is_ended = text.endswith(("\n", "\r")) or not text.strip(" \t\x1a") or len(text) > MAX_RECORD
    return None if is_ended else line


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
