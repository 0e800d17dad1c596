"""Makes dead letters of the incomplete rows at a table's end that may be notes.

A sheet pads a note with empty cells, so a schema that requires little would take it as a record.
A row that fills every column is never in doubt here.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.records import BLANK, Batch, ReadOptions, Unreadable
from dq_assets.ingest.formats.row_patterns import row_text
from dq_assets.ingest.formats.shapes import filled, kind_of
from dq_assets.ingest.formats.totals import FOOTER, TOTAL, Read, has_total_word, without_total

_MAY_BE_NOTE = "the row may be a note; add it to `skip_rows`, or replay it if it is a record"
_LABEL = re.compile(r"[^:|]{1,30}:(?: |$)")  # as in `Source: ERP`


def checked_at_end(read: Read, options: ReadOptions) -> Iterator[Batch]:
    """Filters `read()`: a total is left out, and rows that may be notes become dead letters."""
    held: list[Batch] = []  # the batches from the first of the `notes` on
    notes: dict[int, str] = {}  # the text of the last rows, by line, while all may be notes
    last_record = 0  # the line of the record above them
    for batch in _with_doubt_under_total(without_total(read, options.total), options):
        lines = reversed(batch.lines[-FOOTER - 1 :])
        last = dict(takewhile(lambda item: item[1], ((n, _note_on(batch, n)) for n in lines)))
        if len(last) < len(batch.lines):
            yield from held
            held, notes, last_record = [], {}, batch.lines[-len(last) - 1]
        notes |= last
        held.append(batch)
        if not 0 < len(notes) <= FOOTER:
            yield from held
            held = []
    in_doubt = _in_doubt(notes, held, last_record, read, options) if held else []
    yield from (_as_letters(batch, in_doubt, options) for batch in held)


def _with_doubt_under_total(batches: Iterator[Batch], options: ReadOptions) -> Iterator[Batch]:
    total = None
    for batch in batches:
        total = max(batch.left_out.get(TOTAL, ()), default=total)
        under = batch.within(total).lines if total else ()
        yield _as_letters(batch, [line for line in under if _text_if_short(batch, line)], options)


def _text_if_short(batch: Batch, line: int) -> str:
    """Returns the text of a table's row if it leaves a column empty, and else ""."""
    if not batch.rows:
        return ""
    parsed = batch.rows[bisect_left(batch.rows, line, key=lambda row: row[0])]
    return row_text(parsed) if len(filled(parsed[1])) < len(filled(batch.layout["header"])) else ""


def _note_on(batch: Batch, line: int) -> str:
    """Returns the text of an incomplete row that is one text or begins with a label, or ""."""
    text = _text_if_short(batch, line)
    first, _, others = text.partition(" | ")
    return text if (first.endswith(":") if others else kind_of(text) == "text") else ""


def _in_doubt(
    notes: dict[int, str], held: list[Batch], last_record: int, read: Read, options: ReadOptions
) -> list[int]:
    """Returns the lines from the first one that has a label, a blank line above it, or words.

    Words count only where neither the feed nor the records above show that rows may be so empty.
    """
    blanks = [
        line for batch in held for line in batch.left_out.get(BLANK, ()) if line > last_record
    ]
    above = (batch.within(0, last_record) for batch in read())
    is_usual = options.csv.short_rows or any(_note_on(b, n) for b in above for n in b.lines)
    for line, text in sorted(notes.items()):
        has_label = _LABEL.match(text) or has_total_word(text)
        if has_label or (blanks and blanks[0] < line) or (" " in text and not is_usual):
            return [other for other in notes if other >= line]
    return []


def _as_letters(batch: Batch, lines: Sequence[int], options: ReadOptions) -> Batch:
    """Leaves a record that lacks a required field to validation, whose error says more."""
    if not lines:
        return batch
    required = {field.name for field in options.fields if field.required}
    letters = [
        Unreadable(line, json_text(record), _MAY_BE_NOTE)
        for line, record in zip(batch.lines, batch.records, strict=True)
        if line in lines and required <= record.keys()
    ]
    without = batch.without({letter.line for letter in letters})
    return replace(without, unreadable=[*batch.unreadable, *letters])
