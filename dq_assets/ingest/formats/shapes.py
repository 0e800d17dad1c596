"""Finds a table among rows by their shape alone, where no schema names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

from dq_assets.ingest.formats.cell_parser import format_cell
from dq_assets.ingest.formats.records import Row

_KINDS = re.compile(
    r"(?P<date>(?:\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[ -][a-z]{3,9}[ -]\d{2,4})(?:[ T].*)?"
    r"|\d\d?:\d\d.{0,15})"
    r"|(?P<number>[-+(\u2212$€£¥ ]{0,3}\.?\d[\d.,'\s]*(?:e[-+]?\d+)?[-)%$€£ ]{0,3})"
    r"|(?P<boolean>true|false)"
    r"|(?P<address>[^\s@]+@[^\s@]+|https?://\S+)",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"-?[\d.]+,\d+")


@dataclass(frozen=True)
class Shape:
    """A table, as found among a file's first rows."""

    first: int  # the position of its first row, under any titles
    has_header: bool  # whether that row names the columns
    width: int
    height: int  # how many of its rows have as many cells as the first


def kind_of(cell: Any) -> str:
    """Returns `number`, `date`, `boolean`, `address` or `text`, and "" for an empty cell."""
    text = str(format_cell(cell)).strip()
    match = _KINDS.fullmatch(text) if len(text) < 200 else None
    return str(match.lastgroup) if match else text and "text"


def filled(row: Row) -> list[Any]:
    return [cell for cell in row if cell != "" and str(cell).strip()]


def shape_of(rows: Sequence[Row], within: int) -> Shape:
    """Finds the table that begins in the first `within` rows."""
    counts = [len(filled(row)) for row in rows]
    extents = Counter(_extent(row) for row, count in zip(rows, counts, strict=True) if count)
    if not extents:
        return Shape(0, True, 0, 0)
    usual = max(extents, key=lambda extent: extent * extents[extent])
    wide = [
        n
        for n, row in enumerate(rows[:within])
        if 2 * counts[n] + (_extent(row) >= usual) > usual and not _is_remark(row)
    ]
    first, *others = wide or [counts.index(max(counts))]
    for later in others:
        if _follows_titles(rows, counts, first, later):
            first = later
    row, below = rows[first], rows[first + 1 :]
    height = sum(len(other) == len(row) for other in rows[first:])
    return Shape(first, _header_votes(row, below) >= 0 or _is_series(row, below), len(row), height)


def is_one_column(rows: Sequence[Row], delimiter: str) -> bool:
    """Whether the rows are one column under a header, and the delimiter just part of its values."""
    header, *below = rows
    split = [row for row in below if len(row) > 1]
    if len(header) != 1 or not (below and below[0] and split):
        return False
    are_decimals = all(_DECIMAL.fullmatch(delimiter.join(row)) for row in split)
    are_phrases = all(cell.startswith(" ") for row in split for cell in row[1:])
    return are_decimals or (are_phrases and _header_votes(split[0], split[1:]) <= 0)


def _extent(row: Row) -> int:
    """Counts the cells up to the last filled one."""
    return len(row) - sum(1 for _ in takewhile(lambda cell: not str(cell).strip(), reversed(row)))


def _is_remark(row: Row) -> bool:
    return str(row[0]).startswith(("# ", "##", "//")) and any(" " in str(c) for c in row[1:2])


def _follows_titles(rows: Sequence[Row], counts: Sequence[int], first: int, later: int) -> bool:
    """Whether the row at `later` is the header, and those from `first` on are only its titles.

    `counts` has each row's number of filled cells. Over columns of text, nothing but its width
    tells a header from a record.
    """
    row, is_after_blank = rows[later], not counts[later - 1]
    is_fuller = counts[later] > max(counts[:later]) + (not str(rows[first][0]).strip())
    if not (is_fuller or is_after_blank) or row == rows[first]:
        return False
    if _header_votes(row, rows[later + 1 :]) <= 0:
        is_wider = later == first + 1 or is_after_blank
        is_wider &= len(row) > len(rows[first]) or counts[later] >= 2 * max(counts[:later])
        is_usual = any(len(below) == len(row) for below in rows[later + 1 : later + 2])
        return is_fuller and is_wider and is_usual and {*map(kind_of, filled(row))} == {"text"}
    above = list(takewhile(filled, rows[first + 1 : later]))
    return is_fuller or not above or _header_votes(rows[first], above) < 0


def _header_votes(row: Row, below: Sequence[Row]) -> float:
    """Weighs whether a row names the columns below it. It is negative if the row is like them.

    `qty` above numbers counts for that. `4.5`, a date, or a text that recurs below counts against.
    """
    records = [other for other in below[:50] if other != row]
    votes = 0.0
    for position, cell in enumerate(row):
        cells = filled([other[position] for other in records if position < len(other)])
        kinds, kind = Counter(map(kind_of, cells)), kind_of(cell)
        usual = max(kinds, key=lambda k: kinds[k], default="")
        if kind and usual not in ("", "text", kind):
            votes += 1
        elif kind not in ("", "text"):
            votes -= 1.01  # so that a tie counts as a record, which is never lost
        elif kind and cell in cells and len(row) > 1:
            votes -= 0.5
    return votes


def _is_series(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row's numbers are years, or 0, 1, 2 as pandas names columns, unlike the next's."""

    def is_series(cells: Row) -> bool:
        texts = [str(format_cell(c)).strip() for c in cells if kind_of(c) not in ("", "text")]
        if not (texts and all(text.isdecimal() and len(text) <= 4 for text in texts)):
            return False
        numbers = list(map(int, texts))
        steps = {after > before for before, after in pairwise(numbers)}
        are_years = all(1800 <= number <= 2200 for number in numbers) and len(steps) < 2
        return are_years or numbers == list(range(max(len(filled(cells)), 2)))

    return is_series(row) and bool(below) and not is_series(below[0])
