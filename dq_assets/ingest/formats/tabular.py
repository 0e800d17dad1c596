"""Turns the rows of a CSV file or a sheet into records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, dropwhile, repeat, takewhile
from operator import is_
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser, format_cell
from dq_assets.ingest.formats.columns import read_column
from dq_assets.ingest.formats.headers import fields_named, two_headers_error
from dq_assets.ingest.formats.records import (
    BLANK,
    MAX_COLUMNS,
    Batch,
    Parsed,
    ReadOptions,
    Row,
    Unreadable,
    storable,
)
from dq_assets.ingest.formats.row_patterns import compiled, row_text
from dq_assets.ingest.formats.shapes import filled, kind_of
from dq_assets.model.feeds import Field
from dq_assets.model.lines import HEADER

_SKIPPED = "in `skip_rows`"
_TITLE = "above the header"
_UNTYPED = ("TEXT", "JSON", "BOOLEAN")  # the columns that hold no number or date
_SPACES = " \t\x1a"
_ABOVE_HEADER = (
    "the row looks like a record, but stands above the header; if it is a title, add it to "
    "`skip_rows`"
)
_SHORT_ROW = (
    "; if the missing cells are just empty, set `csv: {short_rows: true}`, and if the row is a "
    "note, add it to `skip_rows`"
)


class Table:
    """The columns that a layout's `header` names. `all_rows` reads the rows from the start."""

    def __init__(
        self, layout: Mapping[str, Any], options: ReadOptions, all_rows: Callable[[], Iterable[Row]]
    ) -> None:
        self.header = list(layout["header"])
        if len(self.header) > MAX_COLUMNS:
            raise UnreadableError(
                f"its header has more than {MAX_COLUMNS:,} columns.",
                "Check its line ends, and delete the empty columns.",
            )
        self._layout = layout
        self._csv = options.csv
        self._skipped = compiled(options.skip_rows) if options.skip_rows else None
        names = [cell.strip() for cell in self.header]
        self._fields = fields_named(names, options)
        while options.fields and names and not (names[-1] or self._fields[-1] in options.fields):
            del names[-1], self._fields[-1]
        # A row may lack the cells of the nameless columns at the header's end.
        self.width = max((n for n, name in enumerate(names, 1) if name), default=1)
        self._names = {*names, *(field.name for field in options.fields)} - {""}
        # Concatenated files repeat their header. In a single text column, that is a plain value.
        is_one_text = len(self._fields) == 1 and self._fields[0].column_type in ("TEXT", "JSON")
        self._repeated_header = None if is_one_text else self.header

        def cells() -> Iterator[tuple[Field, Any]]:
            for row in all_rows():
                yield from zip(self._fields, row, strict=False)

        self._parser = CellParser(options, layout, cells)
        self._readers = [self._parser.reader(field) for field in self._fields]

    @property
    def layout(self) -> dict[str, Any]:
        """The settings that a replay needs to parse one of the table's rows again."""
        return {**self._layout, **self._parser.conventions()}

    def named(self, row: Row) -> dict[str, Any]:
        """Returns a row's unparsed cells by name, including those past the header's end."""
        names = [field.name for field in self._fields]
        names += [f"column_{number + 1}" for number in range(len(names), len(row))]
        cells = zip(names, row, strict=False)
        return {name: format_cell(cell) for name, cell in cells if cell != ""}

    def batch(self, chunk: Sequence[Parsed]) -> Batch:
        """Converts rows under the header to records."""
        kept, left_out = self._sift(chunk)
        whole = [parsed for parsed in kept if type(parsed[1]) is not str]
        rows = [row for _, row, _ in whole]
        self._refuse_other_header(rows)
        unreadable = [Unreadable(n, storable(t), r) for n, r, t in kept if isinstance(r, str)]
        width = len(self._fields)
        if {*map(len, rows)} != {width}:
            unreadable += [self._ragged(parsed) for parsed in whole if self._is_ragged(parsed[1])]
            whole = [parsed for parsed in whole if not self._is_ragged(parsed[1])]
            rows = [[*row, *repeat("", width - len(row))] for _, row, _ in whole]
        lines, records = [line for line, _, _ in whole], self._records(rows)
        batch = Batch(lines, records, None, unreadable, self.layout, left_out=left_out, rows=kept)
        batch.ambiguous = self._parser.ambiguous
        return batch

    def top(self, above: Sequence[Parsed], header_lines: Sequence[int]) -> Batch:
        """Accounts for the header and the rows above it, which are titles.

        Sorting a file can move its header down. So if a row looks like a record and no blank line
        parts it from the header, it and the rows between them are dead letters.
        """
        kept, left_out = self._sift(above)
        last_blank = max(left_out.get(BLANK, [0]))
        adjoining = [*takewhile(lambda parsed: parsed[0] > last_blank, reversed(kept))][::-1]
        misplaced = [*dropwhile(lambda parsed: not self._is_like_record(parsed[1]), adjoining)]
        letters = [Unreadable(parsed[0], self._raw(parsed), _ABOVE_HEADER) for parsed in misplaced]
        left_out[_TITLE] = [line for line, _, _ in kept[: len(kept) - len(misplaced)]]
        left_out[HEADER] = sorted([*left_out.get(HEADER, ()), *header_lines])
        return Batch(unreadable=letters, layout=self.layout, left_out=left_out)

    def _sift(self, chunk: Sequence[Parsed]) -> tuple[Sequence[Parsed], dict[str, list[int]]]:
        """Returns the rows that count as records, and the lines of the others by reason."""
        header, skipped = self._repeated_header, self._skipped
        left_out = defaultdict[str, list[int]](list)
        for parsed in chunk:
            line, row, _ = parsed
            if not (row and str(row[0]).strip(_SPACES)) and _is_blank(row):
                left_out[BLANK].append(line)
            elif row == header:
                left_out[HEADER].append(line)
            elif skipped and skipped.fullmatch(row_text(parsed)):
                left_out[_SKIPPED].append(line)
        if lines := set[int]().union(*left_out.values()):
            chunk = [parsed for parsed in chunk if parsed[0] not in lines]
        return chunk, dict(left_out)

    def _raw(self, parsed: Parsed) -> str:
        """Returns a row for its dead letter: a CSV file's text, or a sheet's cells as JSON."""
        _, row, text = parsed
        return storable(text) if text else json_text(self.named(row))

    def _ragged(self, parsed: Parsed) -> Unreadable:
        line, row, _ = parsed
        error = f"the row has {len(row)} cells, and the header has {len(self._fields)}"
        if len(row) > len(self._fields):
            return Unreadable(line, self._raw(parsed), error)
        return Unreadable(line, self._raw(parsed), error + _SHORT_ROW, ("short_rows", True))

    def _is_like_record(self, row: Row) -> bool:
        """Whether a row is as wide as the header, with a number or date wherever one belongs.

        If all columns are text, it must fill three or more. A title is often a label and a value.
        """
        if type(row) is str or len(row) < self.width or self._is_ragged(row):
            return False
        pairs = zip(self._fields, row, strict=False)
        typed = [cell for field, cell in pairs if field.column_type not in _UNTYPED]
        if not typed:
            return len(filled(row)) >= max(self.width, 3)
        return all(kind_of(cell) in ("number", "date") for cell in typed)

    def _refuse_other_header(self, rows: list[Row]) -> None:
        """Raises at another header of the same width, whose rows would fill the wrong fields."""
        names, width = self._names, len(self._fields)
        for row in [row for row in rows if row and row[-1] in names]:
            cells = [str(cell).removeprefix("\ufeff") for cell in row]
            if cells != self.header and len(cells) == len(names & {*cells}) == width > 1:
                raise two_headers_error(cells)

    def _is_ragged(self, row: Row) -> bool:
        if len(row) < self.width:
            return not self._csv.short_rows
        return any(str(cell).strip() for cell in {*row[len(self._fields) :]})

    def _records(self, rows: list[Row]) -> list[dict[str, Any]]:
        names = [field.name for field in self._fields]
        unparsed = zip(zip(*rows, strict=False), self._fields, self._readers, strict=False)
        columns = [read_column(cells, field, self._csv, read) for cells, field, read in unparsed]
        records = list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))
        for name, values in zip(names, columns, strict=False):
            for record in compress(records, map(is_, values, repeat(ABSENT))):
                del record[name]
        return records


def _is_blank(row: Row) -> bool:
    return not any(str(cell).strip(_SPACES) for cell in {*row})
