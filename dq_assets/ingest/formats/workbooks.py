"""Loads a workbook's sheets as rows of cells, as a spreadsheet program shows them."""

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
from dq_assets.ingest.formats.content import damaged_error, open_bytes
from dq_assets.ingest.formats.records import CHUNK, ReadOptions, Row
from dq_assets.ingest.formats.sheet_markup import MAX_UNPACKED, Markup, markup_of

_UNSAVED = ErrorCell("a formula with no saved value; open the workbook and save it")


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[Row]


def sheets_of(path: Path, options: ReadOptions) -> list[Sheet]:
    """Returns the sheets that the feed names, or else the visible ones, without the empty ones."""
    content = BytesIO()
    with open_bytes(path) as file:
        while content.tell() <= MAX_UNPACKED and (chunk := file.read(CHUNK)):
            content.write(chunk)
    markup = markup_of(content)
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        names = _chosen(workbook, options)
        sheets = [Sheet(n, _rows(workbook, n, markup.get(n, Markup()), options)) for n in names]
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if isinstance(error, CalamineError) or type(error).__name__ == "PanicException":
            raise damaged_error("xlsx", error) from error
        raise
    return [sheet for sheet in sheets if sheet.rows]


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
                cells[column] = rows[top][column]
    return list(rows)


def _padded(cell: Any, pattern: str) -> Any:
    """Fills a pattern such as `00000-0000` with the digits of a whole number."""
    if type(cell) not in (int, float) or cell % 1 or not 0 <= cell < 2**53:
        return cell
    digits = [*str(int(cell)).zfill(pattern.count("0"))]
    shown = [digits.pop() if sign == "0" else sign for sign in reversed(pattern)]
    return PaddedCell(int(cell), "".join([*digits, *reversed(shown)]))
