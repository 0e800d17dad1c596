"""Makes a record of a sheet's row. A cell that nobody edited keeps its dead letter's value."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.errors import AmbiguousError, UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser, ErrorCell, format_cell
from dq_assets.ingest.formats.headers import fields_named
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.numerals import ABBREVIATED
from dq_assets.ingest.formats.records import ReadOptions
from dq_assets.ingest.sheets import conversions
from dq_assets.ingest.sheets.reader import MendedSheet, SheetRow
from dq_assets.model.feeds import Feed, Field
from dq_assets.outputs.sheets import cells
from dq_assets.outputs.sheets.cells import ERRORS, EXTRA, LETTER, RAW
from dq_assets.outputs.sheets.rows import LetterRow, field_columns

_UNTOUCHED: Any = object()
_JSON_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_NOT_TEXT = re.compile("[\ud800-\udfff]")

# These quote no value, so that a sensitive feed can show them.
_CODE_PAGE = (
    "saving the sheet may have changed this cell's characters; save as xlsx or as CSV UTF-8"
)
_CONVERTED = (
    "the spreadsheet may have turned the value into a date or a number; type it again with an "
    "apostrophe (') in front"
)
_ROUNDED = (
    "the spreadsheet has rounded the number; type all its digits with an apostrophe (') in front"
)
_IS_CUT = "the cell has only the start of a long value; leave it as it was, or replace all of it"
_TWO_READINGS = (
    "the value can be read in two ways; write a number as 1234 or 1.2340, and a day as 2026-04-27"
)
_BOTH = f"both {RAW} and the fields were edited; clear one or the other"


class RowError(ValueError):
    """Some cells of a row cannot be read. Its arguments say why, one for each cell."""


class RowReader:
    """Reads the rows of one sheet as records of one feed."""

    def __init__(self, feed: Feed, options: ReadOptions, sheet: MendedSheet) -> None:
        self._columns = {*field_columns(feed)}
        options = replace(options, fields=[f for f in feed.fields if f.name in self._columns])
        self._sheet, self._options = sheet, options
        self._fields_of = cache(self._match)
        # The sheet has decimal points. To a supplier who writes commas, 1.234 has two readings.
        self._typed_options = replace(options, csv=replace(options.csv, decimal=None))
        self._reader = cache(self._new_reader)

    def added(self, row: SheetRow) -> dict[str, Any]:
        """Returns the record of a row that has no letter, or raises `RowError`."""
        edits = self._edits(row, None, {})
        if edits.pop(RAW, ABSENT) is not ABSENT:
            raise RowError(
                f"{RAW}: leave this cell empty, and type a new record into the columns of its "
                "fields"
            )
        return self._applied({}, edits)

    def mended(self, row: SheetRow, original: LetterRow, layout: Mapping[str, Any]) -> Any:
        """Returns a letter's mended record, or raises `RowError`.

        For a letter without fields it may be the edited text, or None if nothing was edited.
        `layout` is that of the letter's file.
        """
        edits = self._edits(row, original, layout)
        if original.record is not None:
            edits.pop(RAW, None)
            untouched = (original.faults & self._columns & original.record.keys()) - edits.keys()
            fields = (field for field in self._options.fields if field.name in untouched)
            again = {f.name: self._read_again(original.record[f.name], f, layout) for f in fields}
            return self._applied(original.record, again | edits)
        text = edits.pop(RAW, ABSENT)
        if not any(value not in (ABSENT, None, "") for value in edits.values()):
            return None if text is ABSENT else text
        if text is not ABSENT:
            raise RowError(_BOTH)
        return self._applied({}, edits)

    def is_edited(self, row: SheetRow, original: LetterRow, layout: Mapping[str, Any]) -> bool:
        """Whether any cell of a letter's row was edited. Raises `RowError` like `mended`."""
        return bool(self._edits(row, original, layout))

    def _match(self, header: tuple[str, ...]) -> list[Field | None]:
        """Returns each column's field. A column that somebody added is a field, as in any file."""
        by_text = {cells.text_of(field.name): field for field in self._options.fields}
        try:
            matched = fields_named(header, self._options)
        except UnreadableError as error:
            raise RowError(error.cause.rstrip(".")) from None
        if twice := [name for name in header if name.strip() and header.count(name) > 1]:
            raise RowError(f"the sheet has two columns named {twice[0]!r}")
        return [
            None if name in (LETTER, ERRORS) else by_text.get(name, field)
            for name, field in zip(header, matched, strict=True)
        ]

    def _edits(
        self, row: SheetRow, original: LetterRow | None, layout: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Returns the new value of each cell that was edited, by its column."""
        edits, errors = {}, []
        record = original.record if original else None
        has_commas = "," in (self._options.csv.decimal, *layout.get("points", ()))
        has_commas |= layout.get("delimiter") == ";" or self._sheet.delimiter == ";"
        for field, cell in zip(self._fields_of(row.header), row.cells, strict=True):
            if field is None:
                continue
            name, value, shown = field.name, ABSENT, ""
            if original and name in original.values:
                value, shown = original.values[name], original.text(name)
            elif record and name in record:  # a field that has left the schema since the export
                value = record[name]
                shown = cells.text_of(value) if cell != "" else ""
            is_in_schema = name in self._columns
            if cell == shown and (record is not None or shown or not is_in_schema):
                continue
            try:
                is_marked = original is not None and name in original.faults
                if (cell := self._edited(cell, shown, field, is_marked)) is not _UNTOUCHED:
                    edits[name] = self._value(cell, field, value, has_commas)
            except ValueError as error:
                errors.append(f"{name}: {error}")
        if errors:
            raise RowError(*errors)
        return edits

    def _edited(self, cell: Any, shown: str, field: Field, is_marked: bool) -> Any:
        """Returns what a person has typed, or `_UNTOUCHED`. Raises if that cannot be known."""
        is_text = type(cell) is str
        if is_text and shown:
            cell = cell.replace("\r\n", "\n")
            bare = cell[1:] if cell[:1] == "'" else cell
            if shown in (cell, bare) or conversions.is_recoded(bare, shown, self._sheet.is_unicode):
                return _UNTOUCHED
            is_in_doubt = not self._sheet.is_unicode and conversions.may_be_recoded(bare, shown)
            if is_in_doubt or bare.count("\ufffd") > shown.count("\ufffd"):
                raise ValueError(_CODE_PAGE)
        if is_text and cell[:1] == "'":
            had_one = shown and cells.for_csv(shown) != shown and shown[0] != "'"
            return cell[1:] if had_one or cells.takes_apostrophe(cell) else cell
        if is_text and not self._sheet.delimiter:
            return cell
        if not is_marked and conversions.is_same_value(cell, shown):
            return _UNTOUCHED
        if conversions.is_rounded(cell, shown) or (is_text and ABBREVIATED.fullmatch(cell)):
            raise ValueError(_ROUNDED)
        if is_marked and type(cell) in (str, int, float):
            return cell
        # A date that is typed into an empty cell of an untyped column is read as in any file.
        may_be_text = field.column_type == "TEXT" or (field.column_type == "JSON" and shown)
        if may_be_text and conversions.may_be_converted(cell, shown):
            raise ValueError(_CONVERTED)
        if not is_marked and conversions.may_be_same_value(cell, shown):
            raise ValueError(_CONVERTED)
        return cell

    def _value(self, cell: Any, field: Field, before: Any, has_commas: bool) -> Any:
        """Parses an edited cell as its field's type, like a cell of any other file."""
        if isinstance(cell, ErrorCell):
            raise ValueError(f"the cell holds {cell.text}")
        if type(cell) is str:
            cell = self._text(cell, before)
        if field.name == RAW:
            return str(format_cell(cell)) or ABSENT
        if cell == cells.EMPTY_TEXT:
            return ""
        if field.column_type == "JSON":
            if cell == "":
                return None if field.required and "null" in field.types else ABSENT
            for value in _json_values(cell, field, before):
                return value
        try:
            value = self._reader(field, has_commas)(cell)
        except AmbiguousError:
            raise ValueError(_TWO_READINGS) from None
        if type(cell) is float and type(value) is dict:  # the parser's word for lost digits
            raise ValueError(_ROUNDED)
        return value

    def _text(self, cell: str, before: Any) -> str:
        if cells.CUT in cell:
            raise ValueError(_IS_CUT)
        if _NOT_TEXT.search(cell):
            try:
                cell = cell.encode(errors="surrogateescape").decode(
                    self._options.csv.encoding or "utf-8"
                )
            except UnicodeError:
                raise ValueError(_CODE_PAGE) from None
        if before is ABSENT:
            return cell
        return cells.without_pictures(cell, before if type(before) is str else json_text(before))

    def _new_reader(self, field: Field, has_commas: bool) -> Callable[[Any], Any]:
        layout = {"delimiter": ";" if has_commas else ","}
        return CellParser(self._typed_options, layout, list).reader(field)

    def _read_again(self, value: Any, field: Field, layout: Mapping[str, Any]) -> Any:
        """Returns an untouched value that is at fault, with the type that its cell reads as.

        The cell of the text "7" shows 7, so nobody could mend it by typing that. A table's cell
        is parsed as in any replay, since the feed may have a new setting for it.
        """
        if layout and type(value) is str:
            with suppress(AmbiguousError):
                return CellParser(self._options, layout, list).reader(field)(value)
        elif type(value) is not str:
            is_plain = value is not None and not isinstance(value, list | dict)
            return json_text(value) if is_plain and field.types - {"null"} == {"string"} else value
        elif "string" not in field.types and not _THOUSANDS.fullmatch(value):
            with suppress(ValueError):
                if _type_of(parsed := parse_record(value)) in field.types - {"null"}:
                    return parsed
        return value

    def _applied(self, record: dict[str, Any], edits: dict[str, Any]) -> dict[str, Any]:
        if EXTRA in edits:
            if (extras := edits.pop(EXTRA)) is not ABSENT and type(extras) is not dict:
                raise RowError(f'{EXTRA}: write it as {{"name": "value"}}, or clear it')
            record = {name: value for name, value in record.items() if name in self._columns}
            if extras is not ABSENT:
                edits = {n: v for n, v in edits.items() if v is not ABSENT or n not in extras}
                record |= extras
        return {name: value for name, value in (record | edits).items() if value is not ABSENT}


def _json_values(cell: Any, field: Field, before: Any) -> Iterator[Any]:
    """Yields the value of a cell that is JSON: one that is nested, or that was no text before."""
    if type(cell) is not str:
        return
    is_nested, was_nested = cell.lstrip().startswith(("[", "{")), isinstance(before, list | dict)
    if type(before) is str and "string" in field.types:
        return
    if is_nested or before not in (ABSENT, None):
        try:
            value = parse_record(cell)
        except ValueError:
            if is_nested and (was_nested or "string" not in field.types):
                raise
            return
        if _type_of(value) in field.types:
            yield value


def _type_of(value: Any) -> str:
    return "null" if value is None else _JSON_TYPES.get(type(value), "number")
