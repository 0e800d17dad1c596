"""Looks at a table's last rows. A total is left out, and a row that may be a note is a dead letter.

A sheet pads a note with empty cells, so a schema that requires little would take it as a record.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.records import BLANK, Batch, ReadOptions, Unreadable
from dq_assets.ingest.formats.row_patterns import row_text
from dq_assets.ingest.formats.shapes import filled, kind_of
from dq_assets.ingest.formats.totals import FOOTER, TOTAL, Read, has_total_word, without_total

_MAY_BE_NOTE = (
    "the row may be a note and not a record; if it is a note, add it to `skip_rows`, and if it is "
    "a record, replay it"
)
_LABEL = re.compile(r"[^:|]{1,30}:(?: |$)")  # as in `Source: ERP`


def checked_at_end(read: Read, options: ReadOptions) -> Iterator[Batch]:
    """Yields the batches of `read()`, which is called again only if a last row is in doubt."""
    end: list[Batch] = []  # the batches that have the last rows
    for batch in read():
        end.append(batch)
        while sum(len(later.lines) + len(later.unreadable) for later in end[1:]) > FOOTER + 1:
            yield end.pop(0)
    end = without_total(end, read, options.total)
    notes = {*_short_rows_under_total(end), *_notes(end, read, options)}
    yield from (_as_letters(batch, notes, options) if notes else batch for batch in end)


def _short_rows_under_total(end: Sequence[Batch]) -> Iterator[int]:
    for total in (line for batch in end for line in batch.left_out.get(TOTAL, ())):
        yield from (n for b in end for n in b.within(total).lines if _text_if_short(b, n))


def _notes(end: Sequence[Batch], read: Read, options: ReadOptions) -> list[int]:
    """Returns the last lines, from the first that has a label, a blank line above it, or words.

    Words count only where neither the feed nor the records above show that rows may be so empty.
    """
    last = [(n, _note_on(batch, n)) for batch in end for n in batch.lines[-FOOTER - 1 :]]
    notes = dict(takewhile(lambda row: row[1], reversed(last)))
    if not 0 < len(notes) <= FOOTER:
        return []
    last_record = max((line for line, _ in last if line not in notes), default=0)
    blanks = [n for batch in end for n in batch.left_out.get(BLANK, ()) if n > last_record]
    above = (batch.within(0, last_record) for batch in read())
    is_usual = options.csv.short_rows or any(_note_on(b, n) for b in above for n in b.lines)
    for line, text in sorted(notes.items()):
        has_label = _LABEL.match(text) or has_total_word(text)
        if has_label or (blanks and blanks[0] < line) or (" " in text and not is_usual):
            return [other for other in notes if other >= line]
    return []


def _note_on(batch: Batch, line: int) -> str:
    """Returns the text of an incomplete row that is one text or begins with a label, or ""."""
    text = _text_if_short(batch, line)
    first, _, others = text.partition(" | ")
    return text if (first.endswith(":") if others else kind_of(text) == "text") else ""


def _text_if_short(batch: Batch, line: int) -> str:
    """Returns the text of a table's row if it leaves a column empty, and else ""."""
    if not batch.rows:
        return ""
    parsed = batch.rows[bisect_left(batch.rows, line, key=lambda row: row[0])]
    return row_text(parsed) if len(filled(parsed[1])) < len(filled(batch.layout["header"])) else ""


def _as_letters(batch: Batch, lines: Collection[int], options: ReadOptions) -> Batch:
    """Leaves a record that lacks a required field to validation, whose error says more."""
    required = {field.name for field in options.fields if field.required}
    letters = [
        Unreadable(line, json_text(record), _MAY_BE_NOTE)
        for line, record in zip(batch.lines, batch.records, strict=True)
        if line in lines and required <= record.keys()
    ]
    without = batch.without({letter.line for letter in letters})
    return replace(without, unreadable=[*batch.unreadable, *letters]) if letters else batch
