"""Loads a workbook's sheets as rows of cells, as a spreadsheet program shows them."""

from collections import defaultdict
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ErrorCell, PaddedCell
from dq_assets.ingest.formats.content import (
    damaged_error,
    expansion_error,
    expansion_limit,
    open_bytes,
)
from dq_assets.ingest.formats.records import CHUNK, ReadOptions, Row
from dq_assets.ingest.formats.sheet_markup import MAX_UNPACKED, Markup, markup_of
from dq_assets.model.lines import SHEET_LINES, LeftOut, hidden_sheet

NOT_CHOSEN = "not in `sheet`"
_UNSAVED = ErrorCell("a formula with no saved value; open the workbook and save it")


@dataclass(frozen=True)
class Sheet:
    name: str
    number: int  # its place in the workbook, from 1
    rows: list[Row]
    text_size: int  # the bytes of text that its cells take from other places

    @property
    def first_line(self) -> int:
        return (self.number - 1) * SHEET_LINES + 1

    def left_out(self, reason: str) -> LeftOut:
        return _whole_sheet(self.name, len(self.rows), reason)


@dataclass(frozen=True)
class Workbook:
    sheets: list[Sheet]  # those that the feed names, or else the visible ones, if not empty
    unread: list[LeftOut]  # the others that are not empty
    has_several: bool  # whether an origin must name a sheet


def workbook_of(path: Path, options: ReadOptions) -> Workbook:
    content = BytesIO()
    with open_bytes(path) as file:
        while content.tell() <= MAX_UNPACKED and (chunk := file.read(CHUNK)):
            content.write(chunk)
    limit = min(expansion_limit(path), MAX_UNPACKED)
    markup = defaultdict(Markup, markup_of(content, limit))
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        numbers = {name: number for number, name in enumerate(workbook.sheet_names, 1)}
        chosen = sorted(_chosen(workbook, options), key=numbers.__getitem__)
        loaded = {name: _rows(workbook, name, markup[name], options) for name in chosen}
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if isinstance(error, CalamineError) or type(error).__name__ == "PanicException":
            raise damaged_error("xlsx", error) from error
        raise
    if sum(sheet.text_size for sheet in markup.values()) > limit:
        raise expansion_error()
    shown = {name: hidden_sheet(n) if options.hides_sheets else name for name, n in numbers.items()}
    sheets = [
        Sheet(shown[n], numbers[n], rows, markup[n].text_size) for n, rows in loaded.items() if rows
    ]
    reason = NOT_CHOSEN if options.sheet else "it is hidden"
    others = [name for name in numbers if name not in loaded and markup[name].height]
    unread = [_whole_sheet(shown[name], markup[name].height, reason) for name in others]
    return Workbook(sheets, unread, len(numbers) > 1)


def _whole_sheet(name: str, height: int, reason: str) -> LeftOut:
    return LeftOut(reason, height, ((1, height),), name)


def _chosen(workbook: CalamineWorkbook, options: ReadOptions) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not options.sheet:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = {sheet.name.strip().casefold(): sheet.name for sheet in sheets}
    if missing := [name for name in options.sheet if name.strip().casefold() not in names]:
        raise UnreadableError(
            f"it has no sheet {missing[0]!r}, only {', '.join(map(repr, names.values()))}.",
            "Check the feed's `sheet`.",
        )
    return list(dict.fromkeys(names[name.strip().casefold()] for name in options.sheet))


def _rows(workbook: CalamineWorkbook, name: str, markup: Markup, options: ReadOptions) -> list[Row]:
    """Loads a sheet's rows, and adds the text that its merged cells repeat to `markup`."""

    def readable(cell: Any) -> Any:
        if type(cell) is not CellError:
            return cell
        return cell.value if cell.value in options.csv.nulls else ErrorCell(cell.value)

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
    rows = [[*map(readable, row)] if CellError in map(type, row) else row for row in rows]
    if markup.unsaved:  # which Calamine takes for empty, so they may lie outside its rows
        rows += [[] for _ in range(markup.height - len(rows))]
        rows = [row + [""] * (markup.width - len(row)) for row in rows]
    for row, column in markup.unsaved:
        rows[row][column] = _UNSAVED
    for (row, column), pattern in markup.padded.items():
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = _padded(rows[row][column], pattern)
    for (top, column), (bottom, _) in merged:
        for cells in rows[top + 1 : bottom + 1]:
            if column < len(cells) and cells.count("") < len(cells):  # or one record would be two
                cells[column] = value = rows[top][column]
                markup.text_size += len(value) if type(value) is str else 0
    return list(rows)


def _padded(cell: Any, pattern: str) -> Any:
    """Fills a pattern such as `00000-0000` with the digits of a whole number."""
    if type(cell) not in (int, float) or cell % 1 or not 0 <= cell < 2**53:
        return cell
    digits = [*str(int(cell)).zfill(pattern.count("0"))]
    shown = [digits.pop() if sign == "0" else sign for sign in reversed(pattern)]
    return PaddedCell(int(cell), "".join([*digits, *reversed(shown)]))
