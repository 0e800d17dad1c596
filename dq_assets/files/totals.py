"""Leaves out the row of totals that a report has under its records."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from dq_assets.db.cells import json_text
from dq_assets.errors import UnreadableError
from dq_assets.files.records import Batch, Unreadable

_LABEL = re.compile(
    r"\W*(?:(?:grand|overall|sub)\W?)?"
    r"(?:totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt|gesamtsumme|gesamtergebnis"
    r"|razem|celkem|итого|всего|合計|合计|总计)"
    r"(?: (?:amount|count|due|general|général|qty|quantity|sales|value|for .*|\(.*\)))?\W*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?", re.ASCII)
_DOUBTFUL = "the row is labelled as a total, but not all of its numbers add up"


def without_total(read: Callable[[], Iterable[Batch]]) -> Iterator[Batch]:
    """The batches of `read`. It is called again only if the last record is labelled as a total."""
    held: list[Batch] = []  # a batch that ends with a label, and those without records after it
    for batch in read():
        if batch.records:
            yield from held
            held = []
        if held or (batch.records and _is_labelled(batch.records[-1])):
            held.append(batch)
        else:
            yield batch
    if held:
        yield _judged(held[0], read())
        yield from held[1:]


@dataclass
class _Column:
    """A number in the labelled row, and the numbers above it."""

    claimed: Decimal
    sum: Decimal = Decimal(0)
    count: int = 0

    def equals(self, value: Decimal) -> bool:
        """To the decimal places that the row shows, and within the error of adding floats."""
        places = -int(self.claimed.as_tuple().exponent)
        rounding = Decimal("0.5").scaleb(-places) if places > 0 else 0
        return abs(value - self.claimed) <= max(rounding, abs(value).scaleb(-13))

    @property
    def is_sum(self) -> bool:
        return self.equals(self.sum)

    @property
    def is_mean(self) -> bool:
        return self.count > 0 and self.equals(self.sum / self.count)


def _judged(batch: Batch, everything: Iterable[Batch]) -> Batch:
    """The batch without its last record if that is a total, or with a dead letter if it may be."""
    line, last = batch.lines[-1], batch.records[-1]
    numbers = {name: _number(value) for name, value in last.items()}
    columns = {name: _Column(number) for name, number in numbers.items() if number is not None}
    labelled, has_gaps = _add_up(columns, everything, line)
    sums = [column for column in columns.values() if column.is_sum]
    rest = replace(
        batch, lines=batch.lines[:-1], records=batch.records[:-1], raws=(batch.raws or ())[:-1]
    )
    if sums and all(column.is_sum or column.is_mean for column in columns.values()):
        if labelled:
            raise UnreadableError(
                f"it has subtotals among its records, the first on line {labelled[0]:,}.",
                "Export it without subtotals.",
            )
        return replace(rest, totals=[*batch.totals, line])
    if any(column.sum for column in sums) or (columns and has_gaps):
        letter = Unreadable(line, json_text(last), _DOUBTFUL)
        return replace(rest, unreadable=[*batch.unreadable, letter])
    return batch


def _add_up(
    columns: dict[str, _Column], batches: Iterable[Batch], end: int
) -> tuple[list[int], bool]:
    """Sums the records above the line `end`, but for those that are labelled as totals too.

    Gives the lines of those, and whether anything that should be summed could not be read.
    """
    labelled, has_gaps = [], False
    for whole in batches:
        batch = whole.within(0, end - 1)
        has_gaps |= bool(batch.unreadable)
        for line, record in zip(batch.lines, batch.records, strict=True):
            if _is_labelled(record):
                labelled.append(line)
                continue
            for name, column in columns.items() if type(record) is dict else ():
                if (number := _number(value := record.get(name))) is not None:
                    column.sum += number
                    column.count += 1
                has_gaps |= number is None and value not in (None, "")
    return labelled, has_gaps


def _is_labelled(record: Any) -> bool:
    values = record.values() if type(record) is dict else ()
    return any(type(v) is str and len(v) < 60 and _LABEL.fullmatch(v) for v in values)


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float, Decimal)
    if is_number or (type(value) is str and _NUMBER.fullmatch(value)):
        return number if (number := Decimal(str(value))).is_finite() else None
    return None
