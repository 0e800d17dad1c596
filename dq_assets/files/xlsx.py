"""Excel workbooks. Every visible sheet with the schema's header is read, and lines count on."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from dq_assets.db.cells import json_text
from dq_assets.errors import UnreadableError
from dq_assets.files.content import damaged, open_bytes
from dq_assets.files.records import BATCH_RECORDS, Batch, Guide
from dq_assets.files.tabular import HEADER_WITHIN, Row, Table, header_score, no_header

MAX_UNPACKED = 1_000_000_000  # bytes; a workbook is read whole


def read(path: Path, guide: Guide) -> Iterator[Batch]:
    sheets = [rows for rows in map(_rows, _sheets(path)) if rows]
    scores = [[header_score(row, guide) for row in rows[:HEADER_WITHIN]] for rows in sheets]
    best, above = max(map(max, scores), default=None), 0
    if best == 0:
        raise no_header(guide)
    for rows, own in zip(sheets, scores, strict=True):
        if best in own:
            yield from _batches(rows, own.index(best), above, guide)
            above += len(rows)


def _batches(rows: list[Row], header: int, above: int, guide: Guide) -> Iterator[Batch]:
    table = Table(rows[header], guide, "", lambda: rows[header + 1 :])
    for start in range(header + 1, len(rows), BATCH_RECORDS):
        some = rows[start : start + BATCH_RECORDS]
        lines = list(range(above + start + 1, above + start + 1 + len(some)))
        yield table.batch(lines, some, lambda position, some=some: json_text(some[position]))  # type: ignore[misc]


def _rows(sheet: CalamineSheet) -> list[Row]:
    return list(sheet.to_python(skip_empty_area=False))


def _sheets(path: Path) -> list[CalamineSheet]:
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
        return [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in shown]
    except CalamineError as error:
        raise damaged("xlsx", error) from error
