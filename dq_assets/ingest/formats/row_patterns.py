"""The patterns of a feed's `skip_rows` and `total`, such as `Printed on {date}` or `kg | m`."""

import re
from collections.abc import Iterable

from dq_assets.ingest.formats.cell_parser import format_cell
from dq_assets.ingest.formats.records import Parsed

_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = (
    rf"(?:{_WEEKDAY},? )?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    rf"|(?:\d\d?(?:st|nd|rd|th)?[ -])?{_MONTH}[ -](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{1,4}})"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?:z|[+-]\d\d:?\d\d)?"

DATE = rf"(?i:{_DAY}(?:(?:,? |t){_CLOCK})?|{_CLOCK})"
NUMBER = r"-?\d++(?:[.,'\u2019]\d++)*"
_PLACEHOLDERS = {"{date}": DATE, "{number}": NUMBER, "{text}": "[^|]*"}


def compiled(patterns: Iterable[str]) -> re.Pattern[str]:
    """Returns a regular expression whose `fullmatch` accepts a text that any pattern describes."""
    tidied = (_tidy(pattern) for pattern in patterns)
    split = (re.split(r"(\{(?:date|number|text)\})", pattern) for pattern in tidied)
    choices = ("".join(_PLACEHOLDERS.get(p) or re.escape(p) for p in parts) for parts in split)
    return re.compile("|".join(choices) or "(?!)")


def row_text(parsed: Parsed) -> str:
    """Returns a row's filled cells with ` | ` between them, which is what patterns describe.

    A sentence that was not quoted is split at its commas, and is put together again here.
    """
    _, row, line_text = parsed
    if isinstance(row, str):
        return _tidy(line_text)
    cells = [cell if type(cell) is str else format_cell(cell) for cell in row if cell != ""]
    return _tidy("|".join(filter(str.strip, cells)).replace("| ", ", "))


def _tidy(text: str) -> str:
    return " ".join(text.replace("|", " | ").split())
