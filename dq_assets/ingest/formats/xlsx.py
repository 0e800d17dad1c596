"""Reads each visible sheet that has the schema's header. Line numbers run on across sheets."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ErrorCell, format_cell
from dq_assets.ingest.formats.content import archive_error, damaged_error, open_bytes
from dq_assets.ingest.formats.headers import (
    HEADER_WITHIN,
    Row,
    header_among,
    header_score,
    is_short_header,
    names_in,
    no_header_error,
    without_repeats,
)
from dq_assets.ingest.formats.records import BATCH_RECORDS, CHUNK, Batch, ReadOptions, Unreadable
from dq_assets.ingest.formats.tabular import Table
from dq_assets.ingest.formats.totals import without_total

MAX_UNPACKED = 1_000_000_000  # bytes; a workbook is read whole
# A sheet is read as the rectangle from A1 to its last row and column. All of them together may
# span this many cells, or more if one cell in `MAX_SPARSENESS` is filled.
MAX_AREA = 10_000_000
MAX_SPARSENESS = 20
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]{1,3})(\d+)["'][^>]*(?<!/)>(?!</)""")
_WORKBOOK_PARTS = ("[Content_Types].xml", "xl/workbook.xml", "content.xml")


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    sheets = [rows for rows in _sheets(path, options) if rows]
    tops = [row for rows in sheets for row in rows[:HEADER_WITHIN]]
    fullest, above = max(tops, key=lambda row: header_score(row, options), default=[]), 0
    if not (best := header_score(fullest, options)) and sheets:
        raise no_header_error(options)
    for rows in sheets:
        top = rows[:HEADER_WITHIN]
        if (header := header_among(top, options, best)) is not None:
            yield from without_total(partial(_batches, rows, header, above, options))
        elif similar := [n for n, row in enumerate(top) if _resembles(row, fullest, options)]:
            yield _as_dead_letters(rows, similar[0], above, options)
        else:
            continue
        above += len(rows)


def _resembles(row: Row, header: Row, options: ReadOptions) -> bool:
    ours, theirs = names_in(row), names_in(header)
    return is_short_header(row, options) or 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def _names(header: Row) -> list[str]:
    return [str(format_cell(cell)) for cell in header]


def _table(names: list[str], rows: list[Row], options: ReadOptions) -> Table:
    return Table({"delimiter": "", "header": names}, options, lambda: rows)


def _batches(rows: list[Row], header: int, above: int, options: ReadOptions) -> Iterator[Batch]:
    """Reads one sheet. `above` is the number of lines in the sheets before it."""
    table = _table(_names(rows[header]), rows[header + 1 :], options)

    def raw_at(start: int, position: int) -> str:
        return json_text(table.named(rows[start + position]))

    titles = list(enumerate(rows[:header], above + 1))
    yield table.records_above(titles, lambda line: raw_at(0, line - above - 1))
    for start in range(header + 1, len(rows), BATCH_RECORDS):
        chunk = rows[start : start + BATCH_RECORDS]
        lines = list(range(above + start + 1, above + start + 1 + len(chunk)))
        yield table.batch(lines, chunk, partial(raw_at, start))


def _as_dead_letters(rows: list[Row], header: int, above: int, options: ReadOptions) -> Batch:
    """Makes dead letters of a sheet that may hold more records, under a changed header."""
    names = _names(rows[header])
    table = _table(without_repeats(names), rows[header + 1 :], options)
    error = (
        f"the header of its sheet is only in part the schema's: {', '.join(names)[:200]}; "
        "hide a sheet that holds no records"
    )
    named = enumerate(map(table.named, rows[header + 1 :]), above + header + 2)
    letters = [Unreadable(line, json_text(row), error) for line, row in named if row]
    return Batch(unreadable=letters, layout=table.layout)


def _sheets(path: Path, options: ReadOptions) -> list[list[Row]]:
    content = BytesIO()
    with open_bytes(path) as file:
        while content.tell() <= MAX_UNPACKED and (chunk := file.read(CHUNK)):
            content.write(chunk)
    _check_size(content)
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        return [
            _rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=False), options)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if isinstance(error, CalamineError) or type(error).__name__ == "PanicException":
            raise damaged_error("xlsx", error) from error
        raise


def _rows(sheet: CalamineSheet, options: ReadOptions) -> list[Row]:
    def readable(cell: Any) -> Any:
        if type(cell) is not CellError:
            return cell
        return cell.value if cell.value in options.csv.nulls else ErrorCell(cell.value)

    rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
    return [[*map(readable, row)] if CellError in map(type, row) else row for row in rows]


def _check_size(content: BytesIO) -> None:
    """Refuses a workbook that is too large to read. Calamine would abort the process on it."""
    size, extents = content.getbuffer().nbytes, []
    # Calamine reports an archive that is damaged or encrypted.
    with suppress(zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(content) as archive:
        if not any(name in _WORKBOOK_PARTS for name in archive.namelist()):
            raise archive_error()
        size = sum(member.file_size for member in archive.infolist())
        for name in archive.namelist() if size <= MAX_UNPACKED else ():
            if re.search(r"sheet.*\.xml$", name, re.IGNORECASE):
                with archive.open(name) as xml:
                    extents.append(_extent(xml))
    if size > MAX_UNPACKED:
        raise UnreadableError("the workbook unpacks to more than 1 GB.", "Save it as CSV.")
    area, filled = sum(extent[0] for extent in extents), sum(extent[1] for extent in extents)
    if area > max(MAX_AREA, MAX_SPARSENESS * filled):
        raise UnreadableError(
            f"a sheet reaches to {max(extents)[2]}, though only {filled:,} cells are filled.",
            "Delete the stray cells far below or beside the table, or save it as CSV.",
        )


def _extent(xml: IO[bytes]) -> tuple[int, int, str]:
    """Returns a sheet's area, its number of filled cells, and its lower right corner, such as D20.

    The size that a sheet declares is often wrong, so its cells are counted.
    """
    columns, height, filled, rest = {b"A"}, 0, 0, b""
    while chunk := xml.read(CHUNK):
        whole, _, rest = (rest + chunk).rpartition(b"</")  # so that no cell's tag is cut in two
        if cells := _FILLED_CELL.findall(whole + b"</"):
            letters, numbers = zip(*cells, strict=True)
            columns.update(letters)
            height, filled = max(height, *map(int, {*numbers})), filled + len(cells)
    last = max(columns, key=lambda letters: (len(letters), letters))
    width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(last)))
    return width * height, filled, f"{last.decode()}{height}"
