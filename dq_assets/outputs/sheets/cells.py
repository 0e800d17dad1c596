"""The text of a sheet's cells.

A cell need not hold its value exactly. If a cell comes back unedited, the value in the dead letter
is used. So a cell only has to be text that a spreadsheet will not change.
"""

import re
from typing import Any

from dq_assets.batches.columns import json_text

LETTER = "_dq_letter"
ERRORS = "_dq_errors"
RAW = "_dq_raw"  # the text of a line that has no fields
EXTRA = "_dq_extra"  # the fields that have no column, as JSON

CUT = "[cut: too long for a cell]"
EMPTY_TEXT = '""'

_LONGEST = 32_000  # UTF-16 units. Excel's limit is 32,767
_START = 500  # characters that are shown of a longer text
# Spreadsheets drop or change these characters, so each is shown as its Unicode picture.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) != "\n"} | {
    0x7F: 0x2421,
    **dict.fromkeys((0x85, 0x2028, 0x2029), 0x2424),
    **dict.fromkeys((0xFEFF, 0xFFFE, 0xFFFF), 0xFFFD),
}
_UNPRINTABLE = re.compile(f"[{''.join(map(chr, _PICTURES))}]")

# What starts a formula, with the full-width forms, unless only a number follows. The library that
# writes workbooks would take `<r>` for markup.
_FORMULA = re.compile(r"\s*(?![-+][\d .,]*\Z)[-=+@\uff0d\uff1d\uff0b\uff20]|<r>")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# What a spreadsheet may take for a number, a date, a time or a truth value when it opens CSV.
_CONVERTIBLE = re.compile(
    rf"(?=.{{1,60}}\Z)(?=.*\d)(?:[-+\d\s.,/:%()$€£¥₹et]|[ap]m|{_MONTH})*|\s*(?:true|false)\s*",
    re.IGNORECASE,
)
# The numbers that come back the same. 1.234 may be read as thousands, and 12 digits are rounded.
_STABLE = re.compile(r"-?(?=[\d.]{1,11}\Z)(?![1-9]\d{0,2}\.\d{3}\Z)(0|[1-9]\d*)(\.\d*[1-9])?")


def text_of(value: Any, is_at_fault: bool = False) -> str:
    """Returns what a cell shows of a value. An empty one at fault is shown, to be cleared."""
    if value is None or value == "":
        return json_text(value) if is_at_fault else ""
    text = value if type(value) is str else str(value) if type(value) is int else json_text(value)
    if _UNPRINTABLE.search(text):
        text = text.translate(_PICTURES)
    if len(text) > _LONGEST // 2 and len(text.encode("utf-16-le")) > 2 * _LONGEST:
        return f"{text[:_START]} {CUT}"
    return text


def without_pictures(text: str, original: str) -> str:
    """Turns the pictures in an edited cell back into the characters that the original has there.

    Raises `ValueError` if one stood for several characters.
    """
    for char in {*_UNPRINTABLE.findall(original)}:
        if (picture := chr(_PICTURES[ord(char)])) in text:
            if original.translate(_PICTURES).count(picture) > original.count(char):
                raise ValueError(
                    f"{picture} stands for more than one character in this cell, so remove it"
                )
            text = text.replace(picture, char)
    return text


def is_convertible(text: str) -> bool:
    """Whether a spreadsheet may turn this text into a number, a date or a truth value."""
    return _CONVERTIBLE.fullmatch(text) is not None


def takes_apostrophe(text: str) -> bool:
    """Whether an apostrophe before this text only says that it is text."""
    bare = text.lstrip("'")
    return _FORMULA.match(bare) is not None or is_convertible(bare)


def for_workbook(text: str) -> str:
    """Puts an apostrophe before text that would be a formula once the workbook is saved as CSV."""
    is_at_risk = takes_apostrophe(text) if text[:1] == "'" else _FORMULA.match(text)
    return f"'{text}" if is_at_risk else text


def for_csv(text: str, is_string: bool = True) -> str:
    """Puts an apostrophe before all that a spreadsheet would change when it opens the file."""
    if not is_string and text in ("true", "false"):
        return text
    if _STABLE.fullmatch(text) and not (is_string and "." in text):
        return text
    return f"'{text}" if takes_apostrophe(text) else text
