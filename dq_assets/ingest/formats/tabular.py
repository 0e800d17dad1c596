"""Turns the rows of a CSV file or a sheet into records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, repeat, takewhile, zip_longest
from operator import is_
from typing import Any

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser, format_cell
from dq_assets.ingest.formats.columns import read_column
from dq_assets.ingest.formats.headers import Row, fields_named, two_headers_error
from dq_assets.ingest.formats.records import MAX_COLUMNS, Batch, ReadOptions, Unreadable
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
        while names and not names[-1]:
            names.pop()
        self._fields = fields_named(names, options)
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

    def batch(self, lines: list[int], rows: list[Row], raw: Callable[[int], str]) -> Batch:
        """Converts rows to records. `raw` returns the text of the row at a position."""
        width, batch = len(self._fields), Batch()
        self._refuse_other_header(rows)
        if (
            {*map(len, rows)} == {width}
            and self._repeated_header not in rows
            and all(str(row[0]).strip(_BLANK) for row in rows)
        ):
            return Batch(lines, self._records(rows), layout=self.layout)
        kept = [i for i, row in enumerate(rows) if self._is_record(row)]
        for position in (i for i in kept if len(rows[i]) != width and self._is_ragged(rows[i])):
            error = f"the row has {len(rows[position])} cells, and the header has {width}"
            batch.unreadable.append(Unreadable(lines[position], raw(position), error))
        if batch.unreadable:
            ragged = {unreadable.line for unreadable in batch.unreadable}
            kept = [i for i in kept if lines[i] not in ragged]
        batch.lines = [lines[i] for i in kept]
        batch.records, batch.layout = self._records([rows[i] for i in kept]), self.layout
        return batch

    def records_above(self, above: Sequence[tuple[int, Row]], raw: Callable[[int], str]) -> Batch:
        """Makes dead letters of the rows right above the header that are records, not titles.

        Sorting a file can move its header down. `raw` returns the text of the row on a line.
        """
        misplaced = takewhile(lambda numbered: self._has_numbers(numbered[1]), reversed(above))
        letters = [Unreadable(line, raw(line), _ABOVE_HEADER) for line, _ in misplaced]
        return Batch(unreadable=letters, layout=self.layout)

    def _has_numbers(self, row: Row) -> bool:
        """Whether a row is as wide as the header, with a number in each numeric column."""
        cells = [
            str(cell).strip()
            for field, cell in zip(self._fields, row, strict=False)
            if "integer" in field.types and "string" not in field.types
        ]
        are_numbers = all(cell[-1:].isdigit() and cell[0] in "+-.0123456789" for cell in cells)
        return bool(cells) and are_numbers and not self._is_ragged(row)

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
        width = len(self._fields)
        return len(row) < width or any(str(cell).strip() for cell in {*row[width:]})

    def _records(self, rows: list[Row]) -> list[dict[str, Any]]:
        names = [field.name for field in self._fields]
        unparsed = zip(zip_longest(*rows), self._fields, self._readers, strict=False)
        columns = [read_column(cells, field, self._csv, read) for cells, field, read in unparsed]
        records = list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))
        for name, values in zip(names, columns, strict=False):
            for record in compress(records, map(is_, values, repeat(ABSENT))):
                del record[name]
        return records
