"""The lines of a delivered file: how an origin names one, and which of them were left out.

A line is one number, which gives the order of a file's records. In a workbook it counts
`SHEET_LINES` for each sheet before its own, and then its row.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

SHEET_LINES = 10**9
# The origin of a row in a workbook of several sheets. Python and both warehouses read this alike.
SHEET_ORIGIN = r"(?s)^.*\[sheet ([0-9]{1,6}), [^:]*\]:[0-9]+$"

HEADER = "the header"
KNOWN = "landed already"
CHANGED_HEADER = (  # the error of a row in a sensitive feed's workbook
    "the header of its sheet matches the schema only in part; name the sheets that hold records "
    "with `sheet:`"
)
_LISTED = 10  # ranges of lines, for each reason


def hidden_sheet(number: int) -> str:
    """Returns what stands for the name of a sensitive feed's sheet."""
    return f"#{number}"


def sheet_label(number: int, name: str) -> str:
    """Returns what follows a workbook's name in an origin, such as `[sheet 2, South]`."""
    return f"[sheet {number}, {name.replace(':', ' ')}]"


def origin_of(file: str, line: int, sheets: Mapping[int, str]) -> str:
    """Returns `a.csv:7` or `a.xlsx[sheet 2, South]:7`. `sheets` has the names by number."""
    before, row = divmod(line, SHEET_LINES)
    if before + 1 not in sheets:
        return f"{file}:{line}"
    return f"{file}{sheet_label(before + 1, sheets[before + 1])}:{row}"


def line_of(origin: str) -> int:
    """Returns the line that `origin_of` made an origin from."""
    sheet = re.match(SHEET_ORIGIN, origin)
    return int(origin.rpartition(":")[2]) + (int(sheet[1]) - 1 if sheet else 0) * SHEET_LINES


@dataclass(frozen=True)
class LeftOut:
    """Lines of a file that neither landed nor became dead letters, and why.

    A record of a JSON document or a Parquet file counts as a line.
    """

    reason: str
    count: int
    lines: tuple[tuple[int, int], ...] = ()  # the first ten ranges, each from its first to its last
    sheet: str | None = None  # in a workbook of several sheets
    json_list: str | None = None  # the path of a list in a JSON document, whose items have no lines

    def with_lines(self, lines: Iterable[int]) -> "LeftOut":
        """Adds lines, which are in order and follow those that it has."""
        ranges, count = [*self.lines], self.count
        for line in lines:
            count += 1
            if ranges and ranges[-1][1] == line - 1:
                ranges[-1] = (ranges[-1][0], line)
            elif len(ranges) < _LISTED:
                ranges.append((line, line))
        return replace(self, count=count, lines=tuple(ranges))

    def __str__(self) -> str:
        plural = "" if self.count == 1 else "s"
        if not self.lines:
            where = "other lists" if self.json_list is None else f"the list {self.json_list}"
            return f"{self.count:,} item{plural} of {where} ({self.reason})"
        where = "" if self.sheet is None else f" of the sheet {self.sheet!r}"
        listed = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in self.lines)
        rest = self.count - sum(last - first + 1 for first, last in self.lines)
        more = f" and {rest:,} more" if rest else ""
        return f"line{plural} {listed}{more}{where} ({self.reason})"


def left_out_sentence(left_out: Iterable[LeftOut]) -> str:
    """Lists what was left out. A header goes without saying, and known lines have a note."""
    parts = [str(part) for part in left_out if part.reason not in (HEADER, KNOWN)]
    return f"Left out: {'; '.join(parts)}." if parts else ""
