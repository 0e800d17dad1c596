"""What every reader gives, and the limits that all share."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.model.feeds import CsvSettings, Field

MAX_RECORD = 16_000_000  # characters
MAX_COLUMNS = 20_000  # of a header; a sheet has 16,384
MAX_DEPTH = 100
MAX_DIGITS = 400  # of a number, before or after its point
BATCH_RECORDS = 20_000
CHUNK = 2**21

TOO_LONG = f"the record is longer than {MAX_RECORD:,} characters"
TOO_DEEP = f"the record nests deeper than {MAX_DEPTH} levels"


@dataclass(frozen=True)
class ReadOptions:
    """What the schema and the project tell a reader."""

    fields: Sequence[Field]
    csv: CsvSettings
    zone: ZoneInfo  # of times that name none


@dataclass(frozen=True)
class Unreadable:
    line: int
    raw: str
    error: str


@dataclass
class Batch:
    lines: Sequence[int] = ()
    records: Sequence[Any] = ()
    raws: Sequence[str] | None = None  # each record's own JSON text, where the file has one
    unreadable: list[Unreadable] = field(default_factory=list)
    layout: Mapping[str, Any] = field(default_factory=dict)  # how to read a table's mended row
    open_quote: int | None = None  # its first line with a quote that the file has yet to close
    totals: Sequence[int] = ()  # the lines that were left out because they sum up the others

    def within(self, after: int, last: int) -> "Batch":
        """Its records on the lines in between."""
        some = slice(bisect(self.lines, after), bisect(self.lines, last))
        unreadable = [one for one in self.unreadable if after < one.line <= last]
        raws = self.raws and self.raws[some]
        return Batch(self.lines[some], self.records[some], raws, unreadable, self.layout)


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        if not nests:
            return False
        level = [inner for nest in nests for inner in nest]
    return True


def storable(text: str, longest: int = MAX_RECORD) -> str:
    """Text for a dead letter: bytes that were no text as \\xNN, and cut at the limit."""
    raw = text[:longest].rstrip("\r\n").encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace").replace("\0", "\\x00")
