"""Reads a sample file without a schema, and keeps of each column what decides its type."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from genson import SchemaBuilder

from dq_assets.ingest.formats import Batch
from dq_assets.ingest.formats.headers import column_names
from dq_assets.ingest.formats.numerals import CODE
from dq_assets.outputs.schemas import DRAFT

SURE_NULLS = ("NULL", "\\N")
NULLS = (
    *SURE_NULLS,
    "null",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NaN",
    "nan",
    "None",
    "-",
    "--",
    "..",
    ".",
)

_SAMPLED = 500  # values of a column, and as many again that each have a shape of their own
_DIGITS = str.maketrans("012345678", "999999999")
# Text that would be altered if it were read as a number.
_CODE = re.compile(
    rf"""^[ ]*(?: {CODE}
            | \d{{19,}}              # a long id
            | \d+(?:\.\d+){{3}}      # an IP address
            | =".*"                  # what a spreadsheet is told to keep as text
        )[ ]*$""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass
class ColumnProfile:
    """One column of a table, or one top-level property of JSON records."""

    filled: int = 0  # how many records have a value in it
    is_code: bool = False
    nulls: set[str] = field(default_factory=set)  # the texts in it that may stand for "no value"
    _samples: dict[tuple[type, str], Any] = field(default_factory=dict)

    @property
    def values(self) -> list[Any]:
        """Its first distinct values, and one of each later shape, such as `9,999` or `99/99`."""
        return list(self._samples.values())

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if len(self._samples) >= 2 * _SAMPLED:
                break
            text = value if type(value) is str else repr(value)
            shape = text if len(self._samples) < _SAMPLED else text.translate(_DIGITS)
            self._samples.setdefault((type(value), shape), value)

    def add_cells(self, cells: Sequence[Any]) -> None:
        """Adds a table's cells. An error such as #DIV/0! is read as a dict, and has no type."""
        texts = Counter(cell for cell in cells if type(cell) is str)
        others = [cell for cell in cells if type(cell) not in (str, dict, type(None))]
        self.nulls.update(text.strip() for text in texts if text.strip() in NULLS)
        filled = [text for text in texts if text.strip() and text.strip() not in NULLS]
        self.is_code = self.is_code or _CODE.search("\n".join(filled)) is not None
        self.filled += len(others) + sum(texts[text] for text in filled)
        self.add([*filled, *others])


class Profile:
    """What a file holds. `is_table` is for CSV and workbooks, whose cells have no reliable type."""

    def __init__(self, batches: Iterable[Batch], is_table: bool, is_whole: bool = False) -> None:
        """With `is_whole`, a nameless column counts even if it is empty."""
        self.is_table = is_table
        self.columns: defaultdict[str, ColumnProfile] = defaultdict(ColumnProfile)
        self.records = 0
        self.unreadable = 0
        self.layout: Mapping[str, Any] = {}
        self.sheets: dict[str, None] = {}  # those with records, in order
        self._hints: dict[tuple[str, Any], list[int]] = {}  # the first lines that each may mend
        self._last_line = 0  # of a record
        self._builder = SchemaBuilder(schema_uri=DRAFT)
        self._signatures: set[Hashable] = set()
        for batch in batches:
            self._add(batch)
        names = column_names(self.layout.get("header", ()))
        in_order = {name: self.columns[name] for name in names if name in self.columns or is_whole}
        self.columns = defaultdict(ColumnProfile, in_order | self.columns)

    @property
    def hints(self) -> list[tuple[str, Any]]:
        """The `csv` settings that may mend unreadable lines. A last line alone may be cut off."""
        found = sorted(self._hints.items())
        return [
            hint
            for hint, lines in found
            if lines[1:] or lines[0] < self._last_line or hint[0] == "escape"
        ]

    def json_schema(self) -> dict[str, Any]:
        """Returns the schema that GenSON infers for JSON records."""
        return dict(self._builder.to_schema())

    def _add(self, batch: Batch) -> None:
        self.unreadable += len(batch.unreadable)
        for bad in batch.unreadable:
            if bad.setting and len(lines := self._hints.setdefault(bad.setting, [])) < 2:
                lines.append(bad.line)
        self._last_line = max([self._last_line, *batch.lines[-1:]])
        self.layout = self.layout or (batch.layout if batch.records else {})
        if batch.records and "sheet" in batch.layout:
            self.sheets[batch.layout["sheet"]] = None
        records = batch.records
        if not self.is_table:
            self._add_structures(records)
        self.records += len(records)
        objects = [record for record in records if type(record) is dict]
        for name in {name: None for record in objects for name in record}:
            values = [record.get(name) for record in objects]
            if self.is_table:
                self.columns[name].add_cells(values)
            else:
                self.columns[name].add(v for v in values if type(v) not in (dict, list, type(None)))

    def _add_structures(self, records: Sequence[Any]) -> None:
        for record in records:
            types = tuple(map(type, record.values())) if type(record) is dict else (list,)
            signature = None if dict in types or list in types else (*record, *types)
            if signature is None or signature not in self._signatures:
                self._signatures.add(signature)
                self._builder.add_object(
                    json.loads(json.dumps(record, default=float))
                )  # no Decimal
