"""Leaves out a row at a table's end if arithmetic proves it to be the total of those above."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.records import Batch, Unreadable
from dq_assets.ingest.formats.row_patterns import compiled

TOTAL = "a total"
DOUBTFUL = "the row may be a total, but its numbers do not prove that; if it is a record, replay it"

_WORD = (
    r"\b(?:(?:sub)?totals?|totale|totaal|totalt|sum|\w*summe|suma|somme|gesamt\w*|razem|celkem"
    r"|итого|всего)\b|合計|合计|总计"
)
_HAS_WORD = re.compile(_WORD, re.IGNORECASE)
_ONLY_WORD = re.compile(rf"\W*(?:(?:grand|overall|sub)\W)?(?:{_WORD})\W*", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?", re.ASCII)
_ID = re.compile(r"(?i:(?:.*[\W_])?(?:id|no|nr))\.?|.*[a-z]I[dD]")  # a column's name
FOOTER = 20  # rows, such as notes or a line for tax, that may stand under a total

Read = Callable[[], Iterable[Batch]]


def without_total(end: list[Batch], read: Read, label: str | None) -> list[Batch]:
    """Returns a table's last batches without its total. `label` is the feed's `total`.

    The row that is checked is the last with a label and numbers, or with only numbers under a row
    that has more.
    """
    pattern, is_last = compiled([label] if label else []), True
    places = [(b, n) for b in end for n in range(len(b.records))[-FOOTER - 2 :]][::-1]
    rows = [_Row(batch.records[position], pattern) for batch, position in places[: FOOTER + 2]]
    for (batch, position), row, above in zip(
        places[: FOOTER + 1], rows, [*rows[1:], None], strict=False
    ):
        is_unlabelled_sum = is_last and not row.others and (above is None or above.others)
        if row.numbers and (row.is_labelled or is_unlabelled_sum):
            checked = _checked(batch, position, is_last, read, pattern)
            return [checked if other is batch else other for other in end]
        is_last &= not row.numbers
    return end


def has_total_word(text: str) -> bool:
    return len(text) < 60 and _HAS_WORD.search(text) is not None


class _Row:
    """A record's filled fields, as numbers and others. `pattern` is that of the feed's `total`."""

    def __init__(self, record: Any, pattern: re.Pattern[str]) -> None:
        items = record.items() if type(record) is dict else ()
        self.filled = {name: value for name, value in items if value not in (None, "")}
        self.numbers = {n: x for n, v in self.filled.items() if (x := _number(v)) is not None}
        self.others = self.filled.keys() - self.numbers.keys()
        self.texts = [v for n in self.others if type(v := self.filled[n]) is str]
        self.is_declared = any(pattern.fullmatch(" ".join(text.split())) for text in self.texts)
        self.is_labelled = self.is_declared or any(map(has_total_word, self.texts))

    @property
    def has_plain_label(self) -> bool:
        """True for `Total` and `Grand total:`, and false for `Total Recall`."""
        return self.is_labelled and any(map(_ONLY_WORD.fullmatch, self.texts))


@dataclass(eq=False)
class _Column:
    """A number of the last row, and the numbers above it."""

    claimed: Decimal
    sum: Decimal = Decimal(0)
    count: int = 0
    nonzero: int = 0

    def equals(self, value: Decimal) -> bool:
        """Compares to the decimal places that the row shows, at least two, or to float error."""
        rounding = Decimal("0.5").scaleb(min(int(self.claimed.as_tuple().exponent), -2))
        return abs(value - self.claimed) <= max(rounding, abs(value).scaleb(-13))

    @property
    def is_beyond_chance(self) -> bool:
        """Whether its sum is no accident. Small whole numbers often add up, as 1 + 2 = 3."""
        return self.nonzero > 1 and (abs(self.sum) >= 100 or self.sum != int(self.sum))


class _Addition:
    """Adds up rows, and judges the `last` row by them."""

    def __init__(self, last: _Row) -> None:
        self._last = last
        self._columns = {name: _Column(number) for name, number in last.numbers.items()}
        self._is_bare = False  # whether the last row has just a label where these have more
        self._has_gaps = False  # whether anything that should be summed is no number

    def add(self, row: _Row) -> None:
        last = self._last
        self._is_bare |= len(last.others) < 2 and not row.filled.keys() <= last.filled.keys()
        self._has_gaps |= not row.others.isdisjoint(self._columns)
        for name in row.numbers.keys() & self._columns.keys():
            column, number = self._columns[name], row.numbers[name]
            column.sum += number
            column.count += 1
            column.nonzero += number != 0

    @property
    def _sums(self) -> list[_Column]:
        """The columns that add up, other than ids."""
        columns = (c for name, c in self._columns.items() if not _ID.fullmatch(name))
        may_sum_nothing = self._last.is_declared or self._last.has_plain_label
        return [c for c in columns if c.equals(c.sum) and (c.count or may_sum_nothing)]

    @property
    def _adds_up(self) -> bool:
        """Whether one number of the last row is a sum, and each is a sum or a mean."""
        others = {*self._columns.values()} - (sums := {*self._sums})
        return bool(sums) and all(c.count and c.equals(c.sum / c.count) for c in others)

    @property
    def _is_beyond_chance(self) -> bool:
        return any(column.is_beyond_chance for column in self._sums)

    def proves_total(self, is_last: bool = True) -> bool:
        """Whether the row adds up, with enough signs that this is no accident.

        Unless it `is_last` of the rows with numbers, its place speaks against it.
        """
        last = self._last
        if last.is_declared:
            return self._adds_up or self._is_beyond_chance
        signs = last.has_plain_label + (last.is_labelled and self._is_bare)
        if not is_last:
            return self._adds_up and self._is_beyond_chance and signs > 0
        signs += any(column.nonzero > 1 for column in self._sums)
        return self._adds_up and (self._is_beyond_chance or signs > 1)

    def leaves_doubt(self, has_unreadable: bool, is_last: bool) -> bool:
        last = self._last
        if not is_last:
            return self._is_bare and (last.has_plain_label or last.is_declared)
        cannot_tell = last.has_plain_label and (has_unreadable or self._has_gaps)
        looks_like_total = self._is_bare or self._is_beyond_chance
        is_suspect = last.is_declared or cannot_tell or (last.is_labelled and looks_like_total)
        return is_suspect or self._adds_up


def _checked(
    batch: Batch, position: int, is_last: bool, read: Read, pattern: re.Pattern[str]
) -> Batch:
    """Leaves the record out if it is a total, and makes it a dead letter if it may be one."""
    line, last = batch.lines[position], _Row(batch.records[position], pattern)
    everything, unlabelled, since_label = _Addition(last), _Addition(last), _Addition(last)
    has_unreadable = has_labels = False
    for above in (whole.within(0, line - 1) for whole in read()):
        has_unreadable |= bool(above.unreadable)
        for row in (_Row(record, pattern) for record in above.records):
            if not (last.is_labelled or row.others):
                return batch  # other records have nothing but numbers too
            everything.add(row)
            if row.is_labelled:
                has_labels, since_label = True, _Addition(last)
            else:
                unlabelled.add(row)
                since_label.add(row)
    if everything.proves_total(is_last):
        return replace(batch.without({line}), left_out={**batch.left_out, TOTAL: [line]})
    if is_last and has_labels and (unlabelled.proves_total() or since_label.proves_total()):
        raise UnreadableError(
            "it has subtotals among its records.",
            "Export the file without subtotals, or describe the subtotal rows on the feed, as in "
            "`skip_rows: ['Subtotal | {number}']`.",
        )
    if everything.leaves_doubt(has_unreadable, is_last):
        letter = Unreadable(line, json_text(batch.records[position]), DOUBTFUL)
        return replace(batch.without({line}), unreadable=[*batch.unreadable, letter])
    return batch


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float, Decimal)
    if is_number or (type(value) is str and _NUMBER.fullmatch(value)):
        return number if (number := Decimal(str(value))).is_finite() else None
    return None
