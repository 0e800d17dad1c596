"""Distinguishes a person's edit of a cell from a change that the spreadsheet made by itself.

A spreadsheet may turn the text 00123 into the number 123, round a long number, write a date its own
way, or save in a code page that lacks some characters. None of that is an edit. If a change could
be either, the row's dead letter stays open.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from dq_assets.ingest.formats.cell_parser import PaddedCell
from dq_assets.ingest.formats.numerals import NUMBERS, read_number
from dq_assets.outputs.sheets.cells import for_csv, is_convertible

_NUMBER = re.compile(r"\s*[-+]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][-+]?\d{1,3})?\s*", re.ASCII)
_SHORT_DATE = re.compile(r"(\d{1,4})([/.-])(\d{1,2})\2(\d{1,4})(?: 0?0:00(?::00)?)?")
_SAVED_WIDTH = 11  # the characters of a number that Excel writes to a CSV file
_CODE_PAGES = (*(f"cp{n}" for n in (*range(1250, 1259), 437, 850, 874, 932, 936, 949)), "mac_roman")


def is_same_value(cell: Any, shown: str) -> bool:
    """Whether a cell can only be the exported text as a number, a date or a truth value."""
    if type(cell) is bool or (type(cell) is str and cell in ("TRUE", "FALSE")):
        return str(cell).lower() == shown.strip().lower()
    if _NUMBER.fullmatch(shown):
        return _numbers(cell) == {Decimal(shown)} or is_rounded(cell, shown)
    with suppress(ValueError):
        if isinstance(cell, time):
            return cell == time.fromisoformat(shown)
        return _moments(cell) == {datetime.fromisoformat(shown)}
    return False


def is_rounded(cell: Any, shown: str) -> bool:
    """Whether a cell is the exported number, less the digits that a spreadsheet cannot keep."""
    is_abbreviated = type(cell) is str and "E" in cell.upper()
    return _agrees(cell, shown, _digits(cell) if is_abbreviated else 15)


def may_be_same_value(cell: Any, shown: str) -> bool:
    """Whether a cell has some reading that a spreadsheet may have made of the exported text.

    1234 may be 1.234 read as thousands, and 4/5/2026 may be either of two days.
    """
    is_shortened = type(cell) is str and len(shown) > len(cell) >= _SAVED_WIDTH - 1
    if is_shortened and _agrees(cell, shown, _digits(cell)):
        return True
    return bool(_numbers(cell) & _numbers(shown) or _moments(cell) & _moments(shown))


def may_be_converted(cell: Any, shown: str) -> bool:
    """Whether a cell of a text field may be a spreadsheet's own reading of the exported text.

    That may be anything: with the locale, `1.5` becomes `01. Mai` and `(5)` becomes `-5`.
    """
    if isinstance(cell, date | time | timedelta):
        return True
    return cell != "" and is_convertible(shown) and for_csv(shown) != shown


def is_recoded(cell: str, shown: str, is_unicode: bool) -> bool:
    """Whether a cell is the exported text, saved in a code page or opened as if it were in one.

    In a file that `is_unicode`, Zoë in place of ZoÃ« is somebody's correction.
    """
    if shown.isascii():
        return False
    pages = _CODE_PAGES if cell.isascii() or not is_unicode else ()
    saved = cell.encode(errors="surrogateescape")
    return cell == shown.encode().decode("cp1252", "replace") or any(
        saved == shown.encode(page, "replace") for page in pages
    )


def may_be_recoded(cell: str, shown: str) -> bool:
    """Whether a cell of a file in a code page may have lost characters, as ł becomes l or ?."""
    if shown.isascii():
        return False
    is_in_step = all(a == b or not b.isascii() for a, b in zip(cell, shown, strict=False))
    return cell.count("?") > shown.count("?") or (len(cell) == len(shown) and is_in_step)


def _digits(cell: str) -> int:
    return min(len(re.sub(r"\D", "", cell.upper().partition("E")[0]).lstrip("0")), 15)


def _agrees(cell: Any, shown: str, digits: int) -> bool:
    """Whether a cell is another number than the exported one, with the same first digits."""
    if not _NUMBER.fullmatch(shown):
        return False
    exact = Decimal(shown)
    return any(
        0 < abs(number - exact) < Decimal(10) ** (exact.adjusted() + 1 - digits)
        # Where it has all 15 digits, what follows them is zeros.
        and (type(cell) is not str or number == Decimal(f"{number:.14e}"))
        for number in _numbers(cell)
    )


def _numbers(cell: Any) -> set[Decimal]:
    """Returns each number that a cell may stand for."""
    if isinstance(cell, PaddedCell):
        return {Decimal(cell.number)}
    if type(cell) in (int, float):
        return {Decimal(repr(cell))}
    marks = (p for p, number in NUMBERS.items() if type(cell) is str and number.fullmatch(cell))
    return {Decimal(str(n)) for point in marks if (n := read_number(cell, point)) is not None}


def _moments(cell: Any) -> set[datetime]:
    """Returns each day or local time that a cell may stand for."""
    if isinstance(cell, date):
        return {cell if isinstance(cell, datetime) else datetime.combine(cell, time())}
    moments = set()
    if type(cell) is str and (match := _SHORT_DATE.fullmatch(cell)):
        a, b, c = int(match[1]), int(match[3]), int(match[4])
        year = c if c > 99 else c + (2000 if c < 30 else 1900)  # as spreadsheets read it
        # No spreadsheet writes the month first between dots.
        days = [(year, b, a)] if match[2] == "." else [(year, b, a), (year, a, b)]
        for day in [(a, b, c)] if len(match[1]) == 4 else days:
            with suppress(ValueError):
                moments.add(datetime.combine(date(*day), time()))
    return moments
