"""Leaves out the row of totals that a report has under its records."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import dropwhile
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.footnotes import notes_left_out
from dq_assets.ingest.formats.records import Batch, Unreadable

_LABEL = re.compile(
    r"\W*(?:(?:grand|overall|sub)\W?)?"
    r"(?:totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt|gesamtsumme|gesamtergebnis"
    r"|razem|celkem|итого|всего|合計|合计|总计)"
    r"(?: (?:amount|count|due|general|général|qty|quantity|sales|value|for .*|\(.*\)))?\W*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?", re.ASCII)
_ID = re.compile(r"(?i:(?:.*[\W_])?(?:id|no|nr))\.?|.*[a-z]I[dD]")  # a column's name
_DOUBTFUL = "the row is labelled as a total, but its numbers do not prove that it is one"
_FOOTER = 20  # rows without a number, such as notes, that may stand under a total


def without_total(read: Callable[[], Iterable[Batch]]) -> Iterator[Batch]:
    """Filters `read()`. Reads twice only if the last row with numbers is labelled as a total."""
    held: list[Batch] = []  # the batch with that row, and those after it
    position = below = 0  # of that row in its batch, and the number of records under it
    for batch in read():
        tail = range(len(batch.records))[: -_FOOTER - 2 : -1]
        last = next((p for p in tail if _numbers(batch.records[p])), None)
        below += len(batch.records)
        if last is not None or below > _FOOTER:
            yield from held
            held = []
        if last is not None and is_labelled(batch.records[last]):
            held, position, below = [batch], last, len(batch.records) - last - 1
        elif held:
            held.append(batch)
        else:
            yield batch
    if held:
        checked = _check_total(held[0], position, read())
        is_total = checked.notes != held[0].notes
        rest = [checked, *held[1:]]
        yield from (_without_notes(b, held[0].lines[position]) if is_total else b for b in rest)


def _without_notes(batch: Batch, total: int) -> Batch:
    """Drops the records under the total on line `total`. They have no number, and so are notes."""
    if not (lines := batch.within(total).lines):
        return batch
    notes = [*batch.notes, notes_left_out(lines[0], lines[-1])]
    return replace(batch.within(0, total), unreadable=batch.unreadable, notes=notes)


@dataclass
class _Column:
    """A number in the labelled row, and the numbers above it."""

    claimed: Decimal
    sum: Decimal = Decimal(0)
    count: int = 0
    nonzero: int = 0

    def add(self, number: Decimal) -> None:
        self.sum += number
        self.count += 1
        self.nonzero += number != 0

    def equals(self, value: Decimal) -> bool:
        """Compares to the decimal places that the row shows, and within float error."""
        places = -int(self.claimed.as_tuple().exponent)
        rounding = Decimal("0.5").scaleb(-places) if places > 0 else 0
        return abs(value - self.claimed) <= max(rounding, abs(value).scaleb(-13))

    @property
    def is_sum(self) -> bool:
        return self.equals(self.sum)

    @property
    def is_mean(self) -> bool:
        return self.count > 0 and self.equals(self.sum / self.count)


@dataclass
class _Above:
    """What the rows above the labelled one hold, besides their numbers."""

    subtotals: list[int] = field(default_factory=list)  # the lines that are labelled too
    filled: set[str] = field(default_factory=set)  # the fields that have a value in any row
    has_gaps: bool = False  # whether anything that should be summed could not be read


def _check_total(batch: Batch, position: int, all_batches: Iterable[Batch]) -> Batch:
    """Drops the labelled record if it is a total, and makes it a dead letter if it may be one."""
    line, row = batch.lines[position], batch.records[position]
    columns = {name: _Column(number) for name, number in _numbers(row).items()}
    above = _add_up(columns, all_batches, line)
    amounts = _amounts(row)
    sums = [columns[name] for name in amounts if columns[name].count and columns[name].is_sum]
    all_fit = bool(sums) and all(
        column.is_mean or (column.is_sum and name in amounts) for name, column in columns.items()
    )
    if all_fit and above.subtotals:
        raise UnreadableError(
            f"it has subtotals among its records, the first on line {above.subtotals[0]:,}.",
            "Export it without subtotals.",
        )
    # A record may equal the one above it, so that is a total only if it lacks a record's fields.
    if all_fit and (any(column.nonzero > 1 for column in sums) or above.filled - _filled(row)):
        notes = [f"Line {line:,} is a total, and did not land.", *batch.notes]
        return replace(_without(batch, position), notes=notes)
    if all_fit or any(column.sum for column in sums) or (amounts and above.has_gaps):
        letter = Unreadable(line, json_text(row), _DOUBTFUL)
        return replace(_without(batch, position), unreadable=[*batch.unreadable, letter])
    return batch


def _without(batch: Batch, position: int) -> Batch:
    lines, records, raws = [*batch.lines], [*batch.records], [*(batch.raws or ())]
    for values in filter(None, (lines, records, raws)):
        del values[position]
    return replace(batch, lines=lines, records=records, raws=raws)


def _amounts(row: dict[str, Any]) -> list[str]:
    """Returns the labelled row's numeric columns, except ids, which add up by chance: 1 + 2 = 3.

    An id is named as one, or stands before the label while other numbers stand after it.
    """
    numbers = [name for name in _numbers(row) if not _ID.fullmatch(name)]
    after_label = set(dropwhile(lambda name: not _is_label(row[name]), row))
    return [name for name in numbers if name in after_label] or numbers


def _add_up(columns: dict[str, _Column], batches: Iterable[Batch], end: int) -> _Above:
    """Sums the records above the line `end`, except those that are labelled as totals too."""
    above = _Above()
    for whole in batches:
        batch = whole.within(0, end - 1)
        above.has_gaps |= bool(batch.unreadable)
        for line, record in zip(batch.lines, batch.records, strict=True):
            if is_labelled(record):
                above.subtotals.append(line)
            elif type(record) is dict:
                above.filled |= (filled := _filled(record))
                for name in filled & columns.keys():
                    if (number := _number(record[name])) is None:
                        above.has_gaps = True
                    else:
                        columns[name].add(number)
    return above


def _filled(record: dict[str, Any]) -> set[str]:
    return {name for name, value in record.items() if value not in (None, "")}


def is_labelled(record: Any) -> bool:
    return type(record) is dict and any(map(_is_label, record.values()))


def _is_label(value: Any) -> bool:
    return type(value) is str and len(value) < 60 and _LABEL.fullmatch(value) is not None


def _numbers(record: Any) -> dict[str, Decimal]:
    values = record.items() if type(record) is dict else ()
    return {name: number for name, value in values if (number := _number(value)) is not None}


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float, Decimal)
    if is_number or (type(value) is str and _NUMBER.fullmatch(value)):
        return number if (number := Decimal(str(value))).is_finite() else None
    return None
