"""Reads each sheet that has the schema's header. Line numbers run on across sheets."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.cell_parser import format_cell
from dq_assets.ingest.formats.footnotes import split_off_notes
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
    Batch,
    Parsed,
    ReadOptions,
    Row,
    Unreadable,
)
from dq_assets.ingest.formats.shapes import filled, shape_of
from dq_assets.ingest.formats.tabular import Table
from dq_assets.ingest.formats.totals import without_total
from dq_assets.ingest.formats.workbooks import Sheet, sheets_of


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    if not (sheets := sheets_of(path, options)):
        return
    options = options if options.fields else _with_names_by_shape(sheets, options)
    above, skipped = 0, []
    for sheet, header, is_like_header in _headers(sheets, options):
        if header is None:
            skipped.append(sheet)
            continue
        if is_like_header:
            yield _as_dead_letters(sheet, header, above, options)
        else:
            yield from without_total(partial(_batches, sheet, header, above, options))
        above += len(sheet.rows)
    if skipped:
        yield Batch(notes=[_skipped_note(skipped)])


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


def _batches(sheet: Sheet, header: int, above: int, options: ReadOptions) -> Iterator[Batch]:
    """Reads one sheet. `above` is the number of lines in the sheets before it."""
    rows: list[Parsed] = [(line, row, "") for line, row in enumerate(sheet.rows, above + 1)]
    titles = rows[: max(header, 0)]
    body = [p for p in rows[header + 1 :] if p[1].count("") < len(p[1])]
    names = _names(sheet.rows[header]) if header >= 0 else [f.name for f in options.fields]
    title_count = sum(bool(filled(row)) for _, row, _ in titles)
    layout = {"delimiter": "", "header": names, "sheet": sheet.name, "titles": title_count}
    table = Table(layout, options, lambda: sheet.rows[header + 1 :])
    yield table.records_above(titles)
    chunks = (body[start : start + BATCH_RECORDS] for start in range(0, len(body), BATCH_RECORDS))
    for chunk, notes in split_off_notes(chunks, table.width):
        yield replace(table.batch(chunk), notes=notes)


def _as_dead_letters(sheet: Sheet, header: int, above: int, options: ReadOptions) -> Batch:
    """Makes dead letters of a sheet that may hold more records, under a changed header."""
    names, rows = _names(sheet.rows[header]), sheet.rows[header + 1 :]
    table = Table({"delimiter": "", "header": names}, replace(options, fields=()), lambda: rows)
    error = (
        f"the header of its sheet {sheet.name!r} is only in part the schema's: "
        f"{', '.join(names)[:200]}; name the sheets that hold records with `sheet:`"
    )
    named = enumerate(map(table.named, rows), above + header + 2)
    letters = [Unreadable(line, json_text(row), error) for line, row in named if row]
    return Batch(unreadable=letters, layout=table.layout)


def _skipped_note(sheets: list[Sheet]) -> str:
    sizes = {sheet.name: sum(bool(filled(row)) for row in sheet.rows) for sheet in sheets}
    named = ", ".join(f"{name!r} ({n:,} row{'s' if n > 1 else ''})" for name, n in sizes.items())
    return f"Other sheets were not read: {named}. A feed's `sheet:` chooses."
