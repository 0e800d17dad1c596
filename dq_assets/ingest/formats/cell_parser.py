"""Parses a cell of a CSV file or a sheet as the type that its field asks for.

A cell that cannot be parsed stays text, for validation to report. An ambiguous one, like 1,234 or
03/04/2026, is settled by the rest of the file. Failing that it stays text too, unless half of its
column is like it: then the file is refused, and is read again once the feed has a setting for it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from dq_assets.config.fields import ANY
from dq_assets.errors import AmbiguousError
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.numerals import NO_INTEGER, NUMBERS, plain_number, read_number
from dq_assets.ingest.formats.records import ReadOptions
from dq_assets.model.feeds import Field

ABSENT: Any = object()  # the value of a cell whose field is left out of the record

FieldCells = Iterable[tuple[Field, Any]]

_SAMPLE = 10_000  # cells
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y")
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # which keeps a spreadsheet from dropping leading zeros
_EXACT = 2.0**53  # from here on, several whole numbers share one float
SHORT_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4})(?:,? +|T|$)(.*)")
_YEAR_FIRST = re.compile(r"(\d{4})([/.-])(\d{1,2})\2(\d{1,2})(?: +|T|$)(.*)")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%Y%m%d")
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(:\d\d)?([.,]\d+)? ?([AP]M)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?")


@dataclass(frozen=True)
class ErrorCell:
    """A spreadsheet's #N/A or #DIV/0!."""

    text: str


@dataclass(frozen=True)
class PaddedCell:
    """A spreadsheet's whole number whose format shows it with leading zeros, like a postcode."""

    number: int
    text: str


class CellParser:
    """Parses one file's cells. `cells` reads the file again, to settle an ambiguous value."""

    def __init__(
        self, options: ReadOptions, layout: Mapping[str, Any], cells: Callable[[], FieldCells]
    ) -> None:
        self._options = options
        self._layout = layout
        self._delimiter = layout["delimiter"]
        self._cells = cells
        self._nulls = {"", *options.csv.nulls}
        self.ambiguous: dict[str, dict[str, str]] = {}  # by field and text, what would settle it
        self._mostly_clear: set[str] = set()  # the fields whose ambiguous cells are the exception

    def conventions(self) -> dict[str, list[Any]]:
        """Returns the file's decimal marks and date orders, to be stored in its layout.

        They come from the file's start, unless an ambiguous value had the whole file searched.
        """
        # These two cached properties are set only if an ambiguous value has needed them.
        marks, day_first = vars(self).get("_decimal_marks"), vars(self).get("_day_first_seen")
        return {
            "points": [*(marks or self._sampled[0])],
            "orders": [*(day_first or self._sampled[1])],
        }

    @cached_property
    def _sampled(self) -> tuple[set[str], set[bool]]:
        cells = list(islice(_texts(self._cells()), _SAMPLE))
        return _decimal_marks_of(cells), _date_orders_of(cells)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return {*self._layout.get("points", ())} or _decimal_marks_of(self._cells())

    @cached_property
    def _day_first_seen(self) -> set[bool]:
        """Has True if some date can only be day first, and False if one can only be month first."""
        return {*self._layout.get("orders", ())} or _date_orders_of(self._cells())

    def reader(self, field: Field) -> Callable[[Any], Any]:
        """Returns a function that parses a cell of this field to its value, or to `ABSENT`."""
        types = field.types - {"null"}
        is_text = "string" in types and not _is_temporal(field)
        null_value = None if "null" in field.types and field.required else ABSENT
        empty_value = "" if field.takes_empty_text and "null" not in field.types else null_value
        if field.types == ANY:
            empty_value = ""

        def read(cell: Any) -> Any:
            if type(cell) is not str:
                if isinstance(cell, ErrorCell):
                    return {"error": cell.text}  # which no schema of a plain value accepts
                if type(cell) is float and _has_lost_digits(cell, field):
                    return {"error": f"{cell!r} has more digits than a numeric cell can hold"}
                cell = format_cell(cell, field)
                if type(cell) is not str:
                    return cell
            elif (
                cell[:1] == "=" and self._options.fields and (code := _TEXT_FORMULA.fullmatch(cell))
            ):
                cell = code[1]
            text = cell.strip()
            is_only_spaces = bool(cell) and not text  # which in a text field is a value
            if text in self._nulls and not (is_text and is_only_spaces):
                return null_value if text else empty_value
            return cell if is_text else self._typed_or_text(text, field)

        return read if is_text else lru_cache(4096, typed=True)(read)

    def _typed_or_text(self, text: str, field: Field) -> Any:
        try:
            return self._typed(text, field)
        except AmbiguousError as error:
            if self._options.refuses_doubt or not self._is_mostly_clear(field):
                raise
            self.ambiguous.setdefault(field.name, {})[text] = error.remedy
            return text

    def _is_mostly_clear(self, field: Field) -> bool:
        """Whether most of a field's filled cells have only one reading."""

        @lru_cache(4096)
        def is_clear(cell: Any) -> bool:
            try:
                if type(cell) is str:  # a sheet's own numbers and dates are always clear
                    self._typed(cell, field)
            except AmbiguousError:
                return False
            return True

        if field.name not in self._mostly_clear:
            cells = (cell for of, cell in self._cells() if of is field)
            stripped = (cell.strip() if type(cell) is str else cell for cell in cells)
            verdicts = Counter(is_clear(cell) for cell in stripped if cell not in self._nulls)
            if verdicts[True] > verdicts[False]:
                self._mostly_clear.add(field.name)
        return field.name in self._mostly_clear

    def _typed(self, text: str, field: Field) -> Any:
        if "number" not in field.types and NO_INTEGER.fullmatch(text):
            return text
        # A field of the type "number" has "integer" among its types too.
        if "integer" in field.types and (number := self._number(text, field)) is not None:
            return number
        if "boolean" in field.types and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if _is_temporal(field):
            with suppress(ValueError, OverflowError):
                return self._date_or_time(text, field)
        if text[0] in "[{" and field.types & {"array", "object"}:
            with suppress(ValueError):
                return parse_record(text)
        return text

    def _number(self, text: str, field: Field) -> Any:
        plain = plain_number(text)
        stated = self._options.csv.decimal
        points = [point for point in stated or ".," if NUMBERS[point].fullmatch(plain)]
        readings = {point: read_number(plain, point) for point in points}
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        # 1.234 is a decimal, unless semicolons or other cells suggest decimal commas.
        point_is_likely = "." in plain and self._delimiter != ";" and "number" in field.types
        if point_is_likely and "," not in self._decimal_marks:
            return readings["."]
        if len(self._decimal_marks) != 1 or (point_is_likely and self._delimiter == ","):
            raise _ambiguous(text, field, readings.values(), ("decimal: '.'", "decimal: ','"))
        return readings[next(iter(self._decimal_marks))]

    def _date_or_time(self, text: str, field: Field) -> str:
        day, clock = self._day_and_clock(text, field)
        if field.format == "date":
            return day.isoformat() if not clock.strip("0:.") else text
        if not (match := _CLOCK.fullmatch(clock.upper() or "0:00")):
            return text
        hour, minute, second, fraction, half, offset = match.groups("")
        if half and not 1 <= int(hour) <= 12:
            return text
        hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
        offset = {"UTC": "Z"}.get(offset, offset)
        if not offset:
            local = datetime.combine(day, time(hours, int(minute)), self._options.zone)
            if not is_unambiguous_time(local):
                return text
            offset = local.strftime("%z")[:5]
        if offset != "Z":
            offset = f"{offset[:3]}:{offset[3:].lstrip(':') or '00'}"
        return f"{day}T{hours:02}:{minute}{second or ':00'}{fraction.replace(',', '.')}{offset}"

    def _day_and_clock(self, text: str, field: Field) -> tuple[date, str]:
        if stated := self._options.csv.date_format:
            for written, clock in ((text, ""), text.partition(" ")[::2]):
                with suppress(ValueError):
                    moment = datetime.strptime(written, stated)  # noqa: DTZ007
                    return moment.date(), clock or moment.timetz().isoformat()
        if match := _YEAR_FIRST.fullmatch(text):
            return date(int(match[1]), int(match[3]), int(match[4])), match[5]
        if not stated and (match := SHORT_DATE.fullmatch(text)):
            first, second, year = int(match[1]), int(match[3]), int(match[4])
            formats = [f"date_format: '{f.replace('/', match[2])}'" for f in _DATE_FORMATS]
            if first == second or max(first, second) > 12:
                return date(year, min(first, second), max(first, second)), match[5]
            day_first, month_first = date(year, second, first), date(year, first, second)
            if len(self._day_first_seen) != 1:
                raise _ambiguous(text, field, (day_first, month_first), formats)
            return day_first if True in self._day_first_seen else month_first, match[5]
        for named in _NAMED_MONTHS if len(text) >= 8 else ():
            with suppress(ValueError):
                return datetime.strptime(text, named).date(), ""  # noqa: DTZ007
        raise ValueError(text)


def _texts(cells: FieldCells) -> FieldCells:
    return ((field, cell) for field, cell in cells if type(cell) is str)


def _decimal_marks_of(cells: FieldCells) -> set[str]:
    """Returns the decimal marks of the cells' unambiguous numbers."""
    marks = set[str]()
    for field, text in _texts(cells):
        if "integer" in field.types and "string" not in field.types:
            plain = plain_number(text.strip())
            points = [p for p, number in NUMBERS.items() if number.fullmatch(plain)]
            marks.update(points if len(points) == 1 else ())
    return marks


def _date_orders_of(cells: FieldCells) -> set[bool]:
    """Returns, for the cells' unambiguous dates, whether the day comes first."""
    temporal = (text for field, text in _texts(cells) if _is_temporal(field))
    dates = (SHORT_DATE.fullmatch(text.strip()) for text in temporal)
    pairs = ((int(match[1]), int(match[3])) for match in dates if match)
    return {pair[0] > 12 for pair in pairs if min(pair) <= 12 < max(pair) <= 31}


def is_unambiguous_time(local: datetime) -> bool:
    """False for a local time that a daylight saving change skipped or repeated."""
    return local.utcoffset() == local.replace(fold=1).utcoffset()


def format_cell(cell: Any, field: Field | None = None) -> Any:
    """Formats a spreadsheet's typed cell as text, unless its field accepts that type."""
    types = field.types if field else frozenset(["string"])
    match cell:
        case bool():
            return cell if "boolean" in types else str(cell).upper()
        case float() if abs(cell) >= _EXACT and "number" in types:
            return cell
        case int() | float() if cell % 1 == 0 and abs(cell) < _EXACT:
            return int(cell) if "integer" in types else str(int(cell))
        case int() | float():
            # A fraction is rounded to the 15 digits that Excel shows: 0.1 + 0.2 is 0.3.
            number = Decimal(f"{cell:.15g}" if abs(cell) < 1e14 else repr(cell))
            return read_number(f"{number:f}", ".") if "integer" in types else f"{number:f}"
        case datetime() | date() | time():
            return cell.isoformat()
        case timedelta():
            return str(cell)
        case ErrorCell():
            return cell.text
        case PaddedCell():
            return cell.text if "string" in types else format_cell(cell.number, field)
    return cell


def _has_lost_digits(cell: float, field: Field) -> bool:
    """Whether a numeric cell may be a long id that was rounded. A quantity like 6.02e23 is not."""
    if abs(cell) < _EXACT or field.column_type == "JSON":
        return False
    return "number" not in field.types or float(f"{cell:.15g}") != cell


def _is_temporal(field: Field) -> bool:
    return field.format in ("date", "date-time") and "string" in field.types


def _ambiguous(
    text: str, field: Field, readings: Iterable[object], settings: Iterable[str]
) -> AmbiguousError:
    (first, second), (for_first, for_second) = readings, settings
    return AmbiguousError(
        field.name,
        f"{text!r} may be {first} or {second}, and nothing in the file shows which is meant.",
        f"Set `csv: {{{for_first}}}` or `csv: {{{for_second}}}` on the feed to say which.",
    )
