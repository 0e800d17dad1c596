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
from dq_assets.files.content import damaged, open_bytes
from dq_assets.files.records import BATCH_RECORDS, Batch, Guide
from dq_assets.files.spelling import ErrorCell
from dq_assets.files.tabular import HEADER_WITHIN, Row, Table, header_among, header_score, no_header

MAX_UNPACKED = 1_000_000_000  # bytes; a workbook is read whole


def read(path: Path, guide: Guide) -> Iterator[Batch]:
    sheets = [rows for rows in _sheets(path, guide) if rows]
    scores = (header_score(row, guide) for rows in sheets for row in rows[:HEADER_WITHIN])
    best, above = max(scores, default=None), 0
    if best == 0:
        raise no_header(guide)
    for rows in sheets:
        if (header := header_among(rows[:HEADER_WITHIN], guide, best or 0)) is not None:
            yield from _batches(rows, header, above, guide)
            above += len(rows)


def _batches(rows: list[Row], header: int, above: int, guide: Guide) -> Iterator[Batch]:
    table = Table(rows[header], guide, "", lambda: rows[header + 1 :])
    for start in range(header + 1, len(rows), BATCH_RECORDS):
        some = rows[start : start + BATCH_RECORDS]
        lines = list(range(above + start + 1, above + start + 1 + len(some)))
        yield table.batch(lines, some, lambda position, some=some: json_text(some[position]))  # type: ignore[misc]


def _sheets(path: Path, guide: Guide) -> list[list[Row]]:
    with open_bytes(path) as file:
        content = BytesIO(file.read(MAX_UNPACKED + 1))
    size = content.getbuffer().nbytes
    with suppress(zipfile.BadZipFile):
        size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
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
