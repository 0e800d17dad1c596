"""Writes a feed's dead letters as a workbook or a CSV file, in which every cell is text."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import xlsxwriter

from dq_assets.batches.spool import Spool
from dq_assets.errors import StorageError
from dq_assets.model.feeds import Feed
from dq_assets.outputs.sheets.cells import (
    ERRORS,
    EXTRA,
    LETTER,
    RAW,
    for_csv,
    for_workbook,
    text_of,
)
from dq_assets.outputs.sheets.rows import LetterRow, at_fault, field_columns, record_of, rows_of
from dq_assets.runtime.context import ProjectContext
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse import restores
from dq_assets.warehouse.letters import feed_letters
from dq_assets.warehouse.letters.feed_letters import StoredLetter

ROWS_OF_A_TAB = 1_048_575  # under the header

_CREATED = datetime(2000, 1, 1, tzinfo=UTC)  # so that the same letters give the same bytes
_WIDTHS = {ERRORS: 70, RAW: 50, EXTRA: 30, LETTER: 24}
_SEND_AGAIN = (
    "no record of this file was loaded, so fix the file itself and send it again instead of this "
    "sheet"
)

# The texts of a row's cells, and the positions of those at fault and of those that are no strings.
_Cells = tuple[list[str], set[int], set[int]]


def write_sheet(context: ProjectContext, feed: Feed, condition: str, path: Path) -> int:
    """Writes the feed's letters that meet an SQL condition, and returns their number.

    The ending of `path` gives the format. Temporary files are put beside it.
    """
    allows_nul = context.warehouse.database.allows_nul
    validator = RecordValidator(feed, context.config.environment, allows_nul)
    context.journal.store.make_folder()
    with Spool(feed_letters.STORED, context.journal.folder) as spool:
        with context.warehouse.read() as session:
            if session:
                restores.refuse_if_restored(session)
                for batch in feed_letters.stored(session, feed.inbox.name, condition):
                    spool.add(batch.cast(spool.schema))
        columns = _columns(feed, chain.from_iterable(map(_letters, spool)))
        rows = (row for batch in spool for row in rows_of(_letters(batch), validator))
        write = _write_csv if path.suffix.lower() == ".csv" else _write_workbook
        try:
            write(path, columns, _cells(rows, columns))
        except (OSError, xlsxwriter.exceptions.FileCreateError) as error:
            raise StorageError(f"cannot write a sheet: {error}.") from error
        return spool.rows


def _letters(batch: pa.RecordBatch) -> list[StoredLetter]:
    return list(map(StoredLetter, *batch.to_pydict().values()))


def _columns(feed: Feed, letters: Iterable[StoredLetter]) -> list[str]:
    """Returns the header. It has `EXTRA` and `RAW` only if a letter needs them."""
    fields, needed = field_columns(feed), set()
    are_known = frozenset(fields).issuperset
    for record in map(record_of, letters):
        if record is None or not are_known(record):
            needed.add(RAW if record is None else EXTRA)
    return [*fields, *sorted(needed), ERRORS, LETTER]


def _cells(rows: Iterable[LetterRow], columns: Sequence[str]) -> Iterator[_Cells]:
    of_values, fields = columns[:-2], {*columns}
    for row in rows:
        letter, faults = row.letter, row.faults
        if letter.errors != row.errors and row.record is not None:
            faults = faults | at_fault(letter.errors, fields, row.record)
        errors = [*dict.fromkeys([*letter.errors, *row.errors])]
        errors += [_SEND_AGAIN] if letter.file_status == "refused" else []
        yield (
            [*map(row.text, of_values), text_of("; ".join(errors)), letter.id],
            {n for n, column in enumerate(of_values) if column in faults},
            {n for n, column in enumerate(of_values) if type(row.values.get(column)) is not str},
        )


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[_Cells]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)  # some programs split at any semicolon
        writer.writerow(for_csv(text_of(column)) for column in columns)
        for texts, _, typed in rows:
            writer.writerow([for_csv(text, n not in typed) for n, text in enumerate(texts)])


def _write_workbook(path: Path, columns: Sequence[str], rows: Iterator[_Cells]) -> None:
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    with xlsxwriter.Workbook(path, options) as book:
        book.set_properties({"created": _CREATED})
        plain = book.add_format({"num_format": "@"})
        marked = book.add_format({"num_format": "@", "bg_color": "#FFC7CE", "border": 1})
        bold = book.add_format({"num_format": "@", "bold": True})
        for tab in count(1):
            sheet, last = _add_tab(book, tab, columns, plain, bold), 0
            for last, (texts, faults, _) in enumerate(islice(rows, ROWS_OF_A_TAB), 1):
                for n, text in enumerate(texts):
                    if text:
                        style = marked if n in faults else plain
                        # An id may be all digits, and must outlast any conversion.
                        protect = for_csv if columns[n] == LETTER else for_workbook
                        sheet.write_string(last, n, protect(text), style)
                    elif n in faults:
                        sheet.write_blank(last, n, None, marked)
            sheet.autofilter(0, 0, last, len(columns) - 1)  # so that a sort keeps each row whole
            if (following := next(rows, None)) is None:
                return
            rows = chain([following], rows)


def _add_tab(book: Any, number: int, columns: Sequence[str], plain: Any, bold: Any) -> Any:
    sheet = book.add_worksheet("letters" if number == 1 else f"letters {number}")
    sheet.freeze_panes(1, 0)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for n, column in enumerate(columns):  # whole columns are text, and so are the rows to be added
        sheet.set_column(n, n, _WIDTHS.get(column, min(max(len(column) + 4, 16), 40)), plain)
        sheet.write_string(0, n, for_workbook(text_of(column)), bold)
    return sheet
