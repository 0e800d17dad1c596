"""Excel workbooks. Every visible sheet with the schema's header is read, and lines count on."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from dq_assets.db.cells import json_text
from dq_assets.errors import UnreadableError
from dq_assets.files.content import damaged, open_bytes, packed
from dq_assets.files.headers import (
    HEADER_WITHIN,
    Row,
    header_among,
    header_score,
    is_short_header,
    names_in,
    no_header,
    without_repeats,
)
from dq_assets.files.records import BATCH_RECORDS, Batch, Guide, Unreadable
from dq_assets.files.spelling import ErrorCell, spell
from dq_assets.files.tabular import Table

MAX_UNPACKED = 1_000_000_000  # bytes; a workbook is read whole
_WORKBOOK_PARTS = ("[Content_Types].xml", "xl/workbook.xml", "content.xml")


def read(path: Path, guide: Guide) -> Iterator[Batch]:
    sheets = [rows for rows in _sheets(path, guide) if rows]
    tops = [row for rows in sheets for row in rows[:HEADER_WITHIN]]
    fullest, above = max(tops, key=lambda row: header_score(row, guide), default=[]), 0
    if not (best := header_score(fullest, guide)) and sheets:
        raise no_header(guide)
    for rows in sheets:
        top = rows[:HEADER_WITHIN]
        if (header := header_among(top, guide, best)) is not None:
            yield from _batches(rows, header, above, guide)
        elif alike := [n for n, row in enumerate(top) if _resembles(row, fullest, guide)]:
            yield _set_aside(rows, alike[0], above, guide)
        else:
            continue
        above += len(rows)


def _resembles(row: Row, header: Row, guide: Guide) -> bool:
    ours, theirs = names_in(row), names_in(header)
    return is_short_header(row, guide) or 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def _names(header: Row) -> list[str]:
    return [str(spell(cell)) for cell in header]


def _table(names: list[str], rows: list[Row], guide: Guide) -> Table:
    return Table({"delimiter": "", "header": names}, guide, lambda: rows)


def _batches(rows: list[Row], header: int, above: int, guide: Guide) -> Iterator[Batch]:
    table = _table(_names(rows[header]), rows[header + 1 :], guide)
    for start in range(header + 1, len(rows), BATCH_RECORDS):
        some = rows[start : start + BATCH_RECORDS]
        lines = list(range(above + start + 1, above + start + 1 + len(some)))
        yield table.batch(lines, some, lambda at, some=some: json_text(table.named(some[at])))  # type: ignore[misc]


def _set_aside(rows: list[Row], header: int, above: int, guide: Guide) -> Batch:
    """A sheet that may be more of the same, under a header that somebody has changed."""
    names = _names(rows[header])
    table = _table(without_repeats(names), rows[header + 1 :], guide)
    error = (
        f"the header of its sheet is only in part the schema's: {', '.join(names)[:200]}; "
        "hide a sheet that holds no records"
    )
    named = enumerate(map(table.named, rows[header + 1 :]), above + header + 2)
    letters = [Unreadable(line, json_text(row), error) for line, row in named if row]
    return Batch(unreadable=letters, layout=table.layout)


def _sheets(path: Path, guide: Guide) -> list[list[Row]]:
    with open_bytes(path) as file:
        content = BytesIO(file.read(MAX_UNPACKED + 1))
    size = content.getbuffer().nbytes
    with suppress(zipfile.BadZipFile):
        members = zipfile.ZipFile(content).infolist()
        if not any(member.filename in _WORKBOOK_PARTS for member in members):
            raise packed()
        size = sum(member.file_size for member in members)
    if size > MAX_UNPACKED:
        raise UnreadableError("the workbook unpacks to more than 1 GB.", "Save it as CSV.")
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets: dict[str, list[list[Any]]] = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in shown
        }
    except CalamineError as error:
        raise damaged("xlsx", error) from error
    for name, row, column, error_text in _error_cells(content, shown):
        is_null = error_text in guide.csv.nulls
        sheets[name][row][column] = error_text if is_null else ErrorCell(error_text)
    return [list(rows) for rows in sheets.values()]


def _error_cells(content: BytesIO, names: list[str]) -> Iterator[tuple[str, int, int, str]]:
    """Calamine gives #DIV/0! as an empty cell, so a slower reader finds any such cells."""
    if not zipfile.is_zipfile(content):
        return
    archive = zipfile.ZipFile(content)
    parts = (part for part in archive.namelist() if part.startswith("xl/worksheets/"))
    if any(b' t="e"' in archive.read(part) for part in parts):
        import openpyxl

        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        for name in names:
            for cell in chain.from_iterable(workbook[name].iter_rows()):
                if cell.data_type == "e":
                    yield name, cell.row - 1, cell.column - 1, str(cell.value)
