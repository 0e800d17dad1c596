"""Proposes a column's types, and the `csv` settings that they need, from a sample of its values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.config.intakes import feed_of, inbox_of
from dq_assets.config.spec import FeedSpec
from dq_assets.errors import AmbiguousError
from dq_assets.ingest.formats import ReadOptions
from dq_assets.ingest.formats.cell_parser import SHORT_DATE, CellParser
from dq_assets.model.elements import JsonSchema, LagLimits
from dq_assets.model.feeds import Feed
from dq_assets.scaffold.files.profiles import SURE_NULLS, ColumnProfile
from dq_assets.validation.records import RecordValidator

Rules = dict[str, Any]  # the schema of one property

TEXT: Rules = {"type": "string"}
_INTEGER, _NUMBER, _BOOLEAN = ({"type": name} for name in ("integer", "number", "boolean"))
_DATE, _INSTANT = ({**TEXT, "format": name} for name in ("date", "date-time"))
_BOOLEAN_PAIRS = ({"yes", "no"}, {"y", "n"}, {"t", "f"})  # one alone may be a sex or a country
_TOO_PRECISE = re.compile(r":\d\d[.,]\d{7}")  # for a warehouse, which keeps microseconds
_PHONE = re.compile(r"\d+(?: \d+)+|\+\d+")
_VERSION = re.compile(r"\d+\.[1-9]")


@dataclass(frozen=True)
class Reading:
    """A feed's settings for reading files, with which to try schemas on values."""

    settings: Mapping[str, Any]  # as in `dq.yaml`
    zone: ZoneInfo
    delimiter: str | None = None  # of the table whose cells are read, and "" for a workbook

    @property
    def is_table(self) -> bool:
        return self.delimiter is not None

    @property
    def csv(self) -> Mapping[str, Any]:
        return dict(self.settings.get("csv", {}))

    def with_csv(self, **csv: Any) -> "Reading":
        """Adds `csv` settings, where none was given."""
        return replace(self, settings={**self.settings, "csv": {**csv, **self.csv}})

    def feed(self, schema: Mapping[str, Any]) -> Feed:
        spec = FeedSpec.model_validate({**self.settings, "schema": schema})
        inbox = inbox_of("sample", spec, LagLimits(spec.settle, spec.settle), Path(), "")
        return feed_of(inbox, spec, JsonSchema(schema))

    def with_settings(self, **settings: Any) -> "Reading":
        """Adds other settings, where none was given."""
        added = {key: value for key, value in settings.items() if key not in self.settings}
        return replace(self, settings={**self.settings, **added})

    def options(self, feed: Feed) -> ReadOptions:
        """No value may be ambiguous, since a sample is to land whole."""
        return replace(ReadOptions.of(feed, self.zone), refuses_doubt=True)

    def parse(self, rules: Rules, values: Sequence[Any]) -> list[Any]:
        """Returns the values as a field with these rules would have them."""
        if not self.is_table:
            return list(values)
        options = self.options(self.feed({"properties": {"v": rules}}))
        cells = [(options.fields[0], value) for value in values if type(value) is str]
        parser = CellParser(options, {"delimiter": self.delimiter}, lambda: cells)
        return list(map(parser.reader(options.fields[0]), values))

    def lands(self, rules: Rules, values: Sequence[Any]) -> bool:
        """Whether all the values land under these rules. The rest of a file may settle a doubt."""
        validator = RecordValidator(self.feed({"properties": {"v": rules}}), "")
        try:
            parts = (self.parse(rules, part) for part in (values[:1], values))  # most fail at once
            return not any(validator.validate([{"v": v} for v in part]).invalid for part in parts)
        except AmbiguousError:
            return rules != _INTEGER


def table_candidates(column: ColumnProfile, reading: Reading) -> list[Rules]:
    """Returns the types under which a table's column may land unaltered, narrowest first."""
    values = [*column.values, *(column.nulls - {*reading.csv.get("nulls", ())})]
    texts = {value.strip().lower() for value in values if type(value) is str}
    if not values or column.is_code or any(map(_TOO_PRECISE.search, texts)):
        return [TEXT]
    candidates = []
    if not _are_altered_as_numbers(texts):
        has_fraction = any(re.search(r"\d[.,]\d\d?(?!\d)", text) for text in texts)
        candidates += [*([] if has_fraction else [_INTEGER]), _NUMBER, *_decimal(values, reading)]
    if texts <= {"true", "false"} or texts in _BOOLEAN_PAIRS:
        candidates.append(_BOOLEAN)
    candidates += [_INSTANT] if any(":" in text for text in texts) else [_DATE]
    return [*(rules for rules in candidates if reading.lands(rules, values)), TEXT]


def json_candidates(
    rules: Rules, column: ColumnProfile, reading: Reading, is_typed: bool
) -> list[Rules]:
    """Returns the variants of a property's `rules` under which it may land, narrowest first.

    `is_typed` is for Parquet, where a decimal is declared as one, and text may be bytes.
    """
    values, types = column.values, {*_listed(rules.get("type", []))} - {"null"}
    candidates = [rules] if types or "anyOf" in rules else []
    if types == {"string"}:
        candidates = [rules | {"format": f["format"]} for f in (_DATE, _INSTANT)] + candidates
        if any(map(_TOO_PRECISE.search, values)):
            del candidates[:2]
        candidates += [rules | {"contentEncoding": "base64"}] if is_typed else []
    elif types in ({"integer"}, {"number"}):
        type_ = ["null", "number"] if "null" in _listed(rules["type"]) else "number"
        exact = [rules | decimal | {"type": type_} for decimal in _decimal(values, reading)]
        is_decimal = is_typed and all(type(value) is Decimal for value in values)
        candidates = exact + candidates if is_decimal else candidates + exact
    return [*(rules for rules in candidates if reading.lands(rules, values)), {}]


def with_conventions(columns: Sequence[ColumnProfile], reading: Reading) -> Reading:
    """Adds the table's decimal mark and words for "no value", which apply to all its columns."""
    reading = reading.with_csv(**dict(_decimal_mark(columns, reading)))
    typed, text = set[str](), set[str]()  # the words for "no value" in columns of either kind
    for column in (column for column in columns if column.nulls and column.values):
        if table_candidates(replace(column, nulls=set()), reading) == [TEXT]:
            text |= column.nulls
        else:
            typed |= column.nulls
    seen = set[str]().union(*(column.nulls for column in columns))
    nulls = sorted((typed - text) | (seen & {*SURE_NULLS}))
    return reading.with_csv(nulls=nulls) if nulls else reading


def date_format_of(dates: Sequence[Any], day_first: Sequence[bool]) -> str | None:
    """Returns the format of dates like 27/04/2026, which settles a later file's 03/04/2026."""
    matches = (SHORT_DATE.fullmatch(date.strip()) for date in dates if type(date) is str)
    separators = {match[2] for match in matches if match}
    if len(separators) != 1 or len(day_first) != 1:
        return None
    return separators.pop().join(["%d", "%m", "%Y"] if day_first[0] else ["%m", "%d", "%Y"])


def _decimal_mark(columns: Sequence[ColumnProfile], reading: Reading) -> Iterator[tuple[str, str]]:
    """Yields the `decimal` setting, if numbers have commas and agree on what those mean."""

    def numeric_columns(mark: str) -> set[tuple[str, ...]]:
        lands = reading.with_csv(decimal=mark).lands
        numeric = (c for c in columns if not c.is_code and lands(_NUMBER, c.values))
        return {tuple(map(str, column.values)) for column in numeric}

    with_point, with_comma = numeric_columns("."), numeric_columns(",")
    if not any("," in text for texts in with_point | with_comma for text in texts):
        return
    needs_point, needs_comma = with_point - with_comma, with_comma - with_point
    # In a comma-separated file, 1.234 is hardly a thousand, whatever another column suggests.
    has_doubtful_point = any("." in text for texts in with_point & with_comma for text in texts)
    if not needs_comma and (needs_point or reading.delimiter == ","):
        yield "decimal", "."
    elif needs_comma and not needs_point and not (has_doubtful_point and reading.delimiter == ","):
        yield "decimal", ","


def _decimal(values: Sequence[Any], reading: Reading) -> list[Rules]:
    """Returns the rules of a decimal column with enough places, if the values are all numbers."""
    try:
        numbers = reading.parse(_NUMBER, values)
    except AmbiguousError:
        return []
    if not numbers or not all(type(number) in (int, float, Decimal) for number in numbers):
        return []
    places = max(-int(Decimal(str(number)).as_tuple().exponent) for number in numbers)
    return [_NUMBER | {"multipleOf": Decimal(1).scaleb(-max(places, 0))}]


def _are_altered_as_numbers(texts: set[str]) -> bool:
    """Whether they are phone numbers, versions like 1.1 and 1.10, or in several currencies."""
    are_phones = bool(texts) and all(map(_PHONE.fullmatch, texts))
    are_versions = any(text + "0" in texts for text in texts if _VERSION.fullmatch(text))
    return are_phones or are_versions or len({*re.findall("[$€£¥₹₩₽]", "".join(texts))}) > 1


def _listed(types: str | list[str]) -> list[str]:
    return [types] if isinstance(types, str) else types
