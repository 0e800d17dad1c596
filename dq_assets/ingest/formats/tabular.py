"""Turns the rows of a CSV file or a sheet into records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, repeat, takewhile
from operator import is_
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser, format_cell
from dq_assets.ingest.formats.columns import read_column
from dq_assets.ingest.formats.headers import fields_named, two_headers_error
from dq_assets.ingest.formats.records import (
    MAX_COLUMNS,
    Batch,
    Parsed,
    ReadOptions,
    Row,
    Unreadable,
    storable,
)
from dq_assets.model.feeds import Field

_BLANK = " \t\x1a"
_ABOVE_HEADER = "the row looks like a record, but stands above the header"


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

        def cells() -> Iterator[tuple[Field, str]]:
            for row in all_rows():
                pairs = zip(self._fields, row, strict=False)
                yield from ((field, cell) for field, cell in pairs if type(cell) is str)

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
        """Converts rows to records."""
        whole = [parsed for parsed in chunk if type(parsed[1]) is not str]
        rows = [row for _, row, _ in whole]
        self._refuse_other_header(rows)
        unreadable = [Unreadable(n, storable(t), r) for n, r, t in chunk if isinstance(r, str)]
        width = len(self._fields)
        if (
            {*map(len, rows)} != {width}
            or self._repeated_header in rows
            or not all(str(row[0]).strip(_BLANK) for row in rows)
        ):
            filled = [parsed for parsed in whole if self._is_record(parsed[1])]
            unreadable += [self._ragged(parsed) for parsed in filled if self._is_ragged(parsed[1])]
            whole = [parsed for parsed in filled if not self._is_ragged(parsed[1])]
            rows = [[*row, *repeat("", width - len(row))] for _, row, _ in whole]
        lines = [line for line, _, _ in whole]
        return Batch(lines, self._records(rows), unreadable=unreadable, layout=self.layout)

    def records_above(self, above: Sequence[Parsed]) -> Batch:
        """Makes dead letters of the rows right above the header that are records, not titles.

        Sorting a file can move its header down.
        """
        misplaced = takewhile(lambda parsed: self._has_numbers(parsed[1]), reversed(above))
        letters = [Unreadable(parsed[0], self._raw(parsed), _ABOVE_HEADER) for parsed in misplaced]
        return Batch(unreadable=letters, layout=self.layout)

    def _raw(self, parsed: Parsed) -> str:
        """Returns a row for its dead letter: a CSV file's text, or a sheet's cells as JSON."""
        _, row, text = parsed
        return storable(text) if text else json_text(self.named(row))

    def _ragged(self, parsed: Parsed) -> Unreadable:
        line, row, _ = parsed
        error = f"the row has {len(row)} cells, and the header has {len(self._fields)}"
        if len(row) > len(self._fields):
            return Unreadable(line, self._raw(parsed), error)
        error += "; if the rest are just empty, set `csv: {short_rows: true}`"
        return Unreadable(line, self._raw(parsed), error, ("short_rows", True))

    def _has_numbers(self, row: Row) -> bool:
        """Whether a row is as wide as the header, with a number in each numeric column."""
        cells = [
            str(cell).strip()
            for field, cell in zip(self._fields, row, strict=False)
            if "integer" in field.types and "string" not in field.types
        ]
        are_numbers = all(cell[-1:].isdigit() and cell[0] in "+-.0123456789" for cell in cells)
        is_whole = type(row) is not str and len(row) >= self.width and not self._is_ragged(row)
        return bool(cells) and are_numbers and is_whole

    def _refuse_other_header(self, rows: list[Row]) -> None:
        """Raises at another header of the same width, whose rows would fill the wrong fields."""
        names, width = self._names, len(self._fields)
        for row in [row for row in rows if row and row[-1] in names]:
            cells = [str(cell).removeprefix("\ufeff") for cell in row]
            if cells != self.header and len(cells) == len(names & {*cells}) == width > 1:
                raise two_headers_error(cells)

    def _is_record(self, row: Row) -> bool:
        """False for an empty row, and for the repeated header of concatenated files."""
        return row != self._repeated_header and any(str(cell).strip(_BLANK) for cell in {*row})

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
