"""Rows of cells as records. The schema tells which row is the header, and each column's type."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, repeat, zip_longest
from operator import is_
from typing import Any

from dq_assets.config.fields import ANY
from dq_assets.errors import UnreadableError
from dq_assets.files.columns import read_column
from dq_assets.files.records import Batch, Guide, Unreadable
from dq_assets.files.spelling import ABSENT, Speller, spell
from dq_assets.model.feeds import Field

HEADER_WITHIN = 50  # rows

_BLANK = " \t\x1a"

Row = Sequence[Any]


def header_score(row: Row, guide: Guide) -> int:
    """How much a row looks like the header."""
    names = {_folded(str(cell)) for cell in row}
    if guide.fields:
        return len(names & {_folded(field.name) for field in guide.fields})
    return len(names - {""})


def header_among(rows: Sequence[Row], guide: Guide, best: int) -> int | None:
    """The first row that will do as a header. A fuller one further down must not hide the rest."""
    required = {_folded(field.name) for field in guide.fields if field.required}
    enough = max(min(best, 2), (best + 1) // 2) if guide.fields else best
    for position, row in enumerate(rows):
        score = header_score(row, guide)
        if score == best or (score >= enough and required <= {_folded(str(cell)) for cell in row}):
            return position
    return None


def no_header(guide: Guide) -> UnreadableError:
    names = ", ".join(field.name for field in guide.fields[:8])
    return UnreadableError(
        f"none of its first {HEADER_WITHIN} rows is a header with a field of the schema ({names}).",
        "Add the header, or set `csv: {delimiter: ...}` or `csv: {encoding: ...}` on the feed.",
    )


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


class Table:
    """The columns that a header names."""

    def __init__(
        self, header: Row, guide: Guide, delimiter: str, again: Callable[[], Iterable[Row]]
    ) -> None:
        self.header = list(header)
        self._csv = guide.csv
        names = [str(spell(cell)).strip() for cell in header]
        while names and not names[-1]:
            names.pop()
        self._fields = [field_named(name, number, guide) for number, name in enumerate(names, 1)]
        if repeated := [
            n for n, times in Counter(f.name for f in self._fields).items() if times > 1
        ]:
            raise UnreadableError(f"two columns are named {repeated[0]!r}.", "Rename one of them.")

        def cells() -> Iterator[tuple[Field, str]]:
            for row in again():
                yield from (
                    (f, c) for f, c in zip(self._fields, row, strict=False) if type(c) is str
                )

        speller = Speller(guide, delimiter, cells)
        self._readers = [speller.reader(field) for field in self._fields]

    def batch(self, lines: list[int], rows: list[Row], raw: Callable[[int], str]) -> Batch:
        """`raw` gives the text of the row at a position."""
        width, batch = len(self._fields), Batch()
        if (
            {*map(len, rows)} == {width}
            and self.header not in rows
            and self._all_begin_with_text(rows)
        ):
            return Batch(lines, self._records(rows))
        kept = [i for i, row in enumerate(rows) if self._is_record(row)]
        for position in (i for i in kept if len(rows[i]) != width and self._is_ragged(rows[i])):
            error = f"the row has {len(rows[position])} cells, and the header has {width}"
            batch.unreadable.append(Unreadable(lines[position], raw(position), error))
        if batch.unreadable:
            ragged = {unreadable.line for unreadable in batch.unreadable}
            kept = [i for i in kept if lines[i] not in ragged]
        batch.lines = [lines[i] for i in kept]
        batch.records = self._records([rows[i] for i in kept])
        return batch

    @staticmethod
    def _all_begin_with_text(rows: list[Row]) -> bool:
        return all(str(row[0]).strip(_BLANK) for row in rows)

    def _is_record(self, row: Row) -> bool:
        """Empty rows are not, nor is the header where files were joined."""
        return row != self.header and any(str(cell).strip(_BLANK) for cell in row)

    def _is_ragged(self, row: Row) -> bool:
        width = len(self._fields)
        return len(row) < width or any(str(cell).strip() for cell in row[width:])

    def _records(self, rows: list[Row]) -> list[dict[str, Any]]:
        names = [field.name for field in self._fields]
        each = zip(zip_longest(*rows), self._fields, self._readers, strict=False)
        columns = [read_column(cells, field, self._csv, read) for cells, field, read in each]
        records = list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))
        for name, values in zip(names, columns, strict=False):
            for record in compress(records, map(is_, values, repeat(ABSENT))):
                del record[name]
        return records


def field_named(name: str, number: int, guide: Guide) -> Field:
    for same in (lambda f: f.name == name, lambda f: _folded(f.name) == _folded(name)):
        if field := next(filter(same, guide.fields), None):
            return field
    types = (
        ANY if name else frozenset(["string"])
    )  # a nameless column counts only where it is filled
    return Field(name or f"column_{number}", types, None, False, False, "JSON")
