"""Reads and validates a file as a feed would, and writes nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dq_assets.ingest.formats import Batch, read_records
from dq_assets.ingest.formats.left_out import LeftOutTally
from dq_assets.ingest.formats.totals import DOUBTFUL, TOTAL
from dq_assets.model.lines import SHEET_LINES, left_out_sentence
from dq_assets.scaffold.files.column_types import Reading
from dq_assets.validation.records import RecordValidator

_SHOWN = 5  # rows, and errors


class Trial:
    """What would become of a file under a schema and settings."""

    def __init__(self, path: Path, reading: Reading, schema: Mapping[str, Any]) -> None:
        feed = reading.feed(schema)
        self._reading, self._schema, self._validator = reading, schema, RecordValidator(feed, "")
        self.columns = feed.columns
        self.rows: list[tuple[Any, ...]] = []  # the first that would land
        self.valid = self.invalid = 0
        self.failing: set[str] = set()  # the fields with a value that does not land
        self.missing: set[str] = set()  # the required fields that some record lacks
        self.layout: Mapping[str, Any] = {}
        self.sheets: set[str] = set()  # those that records or dead letters came from
        self.totals: set[int] = set()  # the lines that are proven to be totals
        self.doubtful_totals: set[int] = set()
        self._tally = LeftOutTally()
        self._errors: list[tuple[int, str]] = []
        for batch in read_records(path, reading.options(feed)):
            self._add(batch)

    @property
    def notes(self) -> list[str]:
        """What the reader left out, and the first lines that would be dead letters."""
        errors = [
            f"{self._place(line)} would be a dead letter: {error}." for line, error in self._errors
        ]
        more = self.invalid - len(errors)
        left_out = filter(None, [left_out_sentence(self._tally.parts)])
        return [*left_out, *errors, *([f"{more:,} more would be dead letters."] if more else [])]

    def _place(self, line: int) -> str:
        before, row = divmod(line, SHEET_LINES)
        sheet = self._tally.sheets.get(before + 1)
        return f"Line {row:,}" if sheet is None else f"Line {row:,} of the sheet {sheet!r}"

    def _add(self, batch: Batch) -> None:
        validated = self._validator.validate(batch.records)
        first = [column[: _SHOWN - len(self.rows)].to_pylist() for column in validated.columns[:-1]]
        self.rows += zip(*first, strict=True)
        self.valid += len(validated.valid)
        self.invalid += len(validated.invalid) + len(batch.unreadable)
        errors = [(batch.lines[n], "; ".join(found)) for n, (_, found) in validated.invalid.items()]
        errors += [(bad.line, bad.error) for bad in batch.unreadable]
        self._errors = sorted(self._errors + errors)[:_SHOWN]
        self._tally.add(batch)
        self.totals.update(batch.left_out.get(TOTAL, ()))
        self.doubtful_totals.update(bad.line for bad in batch.unreadable if bad.error == DOUBTFUL)
        if not self.layout or batch.layout.get("header") == self.layout.get("header"):
            self.layout = batch.layout
        if batch.records or batch.unreadable:
            self.sheets.add(batch.layout.get("sheet", ""))
        if not self._reading.is_table:  # Parquet's reader names the field of an odd value
            self.failing.update(bad.error.partition(": ")[0] for bad in batch.unreadable)
        self._blame([batch.records[position] for position in validated.invalid])

    def _blame(self, records: list[Any]) -> None:
        """Finds the fields that make these records invalid. No type mends a cell like #DIV/0!."""
        objects = [record for record in records if type(record) is dict]
        is_table = self._reading.is_table
        for name, rules in self._schema.get("properties", {}).items() if objects else ():
            values = [record[name] for record in objects if name in record]
            if len(values) < len(objects) and name in self._schema.get("required", ()):
                self.missing.add(name)
            alone = RecordValidator(self._reading.feed({"properties": {"v": rules}}), "")
            plain = [{"v": value} for value in values if not (is_table and type(value) is dict)]
            if name not in self.failing and alone.validate(plain).invalid:
                self.failing.add(name)
