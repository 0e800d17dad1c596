"""Reads each sheet of a workbook that has the schema's header."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.cell_parser import format_cell
from dq_assets.ingest.formats.footer import checked_at_end
from dq_assets.ingest.formats.headers import (
    HEADER_WITHIN,
    column_names,
    header_among,
    header_score,
    is_short_header,
    names_in,
    no_header_error,
    untyped_field,
)
from dq_assets.ingest.formats.records import (
    BATCH_RECORDS,
    BLANK,
    CHUNK,
    Batch,
    Parsed,
    ReadOptions,
    Row,
    Unreadable,
)
from dq_assets.ingest.formats.shapes import shape_of
from dq_assets.ingest.formats.tabular import Table
from dq_assets.ingest.formats.workbooks import NOT_CHOSEN, Sheet, workbook_of
from dq_assets.model.lines import CHANGED_HEADER

_NO_HEADER = "it lacks the schema's header"


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    workbook = workbook_of(path, options)
    sheets, unread = workbook.sheets, [*workbook.unread]
    if sheets and not options.fields:
        options = _with_names_by_shape(sheets, options)
    for sheet, header, is_like_header in _headers(sheets, options) if sheets else ():
        if header is None:
            is_headless = options.csv.header is False
            unread.append(sheet.left_out(NOT_CHOSEN if is_headless else _NO_HEADER))
            continue
        if is_like_header:
            batches = iter([_as_dead_letters(sheet, header, options)])
        else:
            batches = checked_at_end(partial(_batches, sheet, header, options), options)
        names = {sheet.number: sheet.name} if workbook.has_several else {}
        yield from (replace(batch, sheets=names) for batch in batches)
    yield Batch(unread=unread)


def _with_names_by_shape(sheets: list[Sheet], options: ReadOptions) -> ReadOptions:
    """Takes the fields from the header of the largest sheet, where there is no schema."""
    rows = max(sheets, key=lambda sheet: len(sheet.rows) * len(sheet.rows[0])).rows
    shape = shape_of(rows[: 4 * HEADER_WITHIN], HEADER_WITHIN)
    if options.csv.header is None and not shape.has_header:
        raise no_header_error(options)
    header = [""] * shape.width if options.csv.header is False else _names(rows[shape.first])
    names = zip(column_names(header), header, strict=True)
    return replace(options, fields=[untyped_field(name, bool(cell)) for name, cell in names])


def _headers(sheets: list[Sheet], options: ReadOptions) -> Iterator[tuple[Sheet, int | None, bool]]:
    """Yields each sheet with its header's position, and whether that is only in part the schema's.

    Under `csv: {header: false}`, only the first sheet or the chosen ones are read, from the top.
    """
    if options.csv.header is False:
        yield from ((s, -1 if options.sheet or s is sheets[0] else None, False) for s in sheets)
        return
    tops = [row for sheet in sheets for row in sheet.rows[:HEADER_WITHIN]]
    fullest = max(tops, key=lambda row: header_score(row, options))
    if not (best := header_score(fullest, options)):
        raise no_header_error(options)
    for sheet in sheets:
        top = sheet.rows[:HEADER_WITHIN]
        if (header := header_among(top, options, best)) is not None:
            yield sheet, header, False
        else:
            similar = (n for n, row in enumerate(top) if _resembles(row, fullest, options))
            yield sheet, next(similar, None), True


def _resembles(row: Row, header: Row, options: ReadOptions) -> bool:
    ours, theirs = names_in(row), names_in(header)
    return is_short_header(row, options) or 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def _names(header: Row) -> list[str]:
    return [str(format_cell(cell)) for cell in header]


def _batches(sheet: Sheet, header: int, options: ReadOptions) -> Iterator[Batch]:
    """Reads one sheet. `header` is the position of its header, or -1 if it has none."""
    rows: list[Parsed] = [(line, row, "") for line, row in enumerate(sheet.rows, sheet.first_line)]
    names = _names(sheet.rows[header]) if header >= 0 else [f.name for f in options.fields]
    layout = {"delimiter": "", "header": names, "sheet": sheet.name}
    table = Table(layout, options, lambda: sheet.rows[header + 1 :])
    if header >= 0:
        yield table.top(rows[:header], [rows[header][0]])
    size = min(BATCH_RECORDS, 4 * CHUNK * len(rows) // (sheet.text_size + 1) + 1)
    for start in range(header + 1, len(rows), size):
        yield table.batch(rows[start : start + size])


def _as_dead_letters(sheet: Sheet, header: int, options: ReadOptions) -> Batch:
    """Makes dead letters of a sheet that may hold more records, under a changed header."""
    names, rows = _names(sheet.rows[header]), sheet.rows[header + 1 :]
    table = Table({"delimiter": "", "header": names}, replace(options, fields=()), lambda: rows)
    error = (
        f"the header of its sheet {sheet.name!r} matches the schema only in part: "
        f"{', '.join(names)[:200]}; name the sheets that hold records with `sheet:`"
    )
    error = CHANGED_HEADER if options.hides_sheets else error
    header_line = sheet.first_line + header
    titles = [(line, row, "") for line, row in enumerate(sheet.rows[:header], sheet.first_line)]
    top = table.top(titles, [header_line])
    named = dict(enumerate(map(table.named, rows), header_line + 1))
    letters = [Unreadable(line, json_text(row), error) for line, row in named.items() if row]
    blank = [*top.left_out.get(BLANK, ()), *(line for line, row in named.items() if not row)]
    left_out = {**top.left_out, BLANK: blank}
    return replace(top, unreadable=[*top.unreadable, *letters], left_out=left_out)
