"""Infers a JSON Schema from a sample file, for `dq schema infer`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import jsonschema_rs
from genson import SchemaBuilder

from dq_assets.errors import UnreadableError, UsageError
from dq_assets.ingest.formats import ReadOptions, read_records
from dq_assets.ingest.formats.cell_parser import CellParser
from dq_assets.ingest.formats.content import format_of
from dq_assets.model.feeds import CsvSettings, Field

DRAFT = "https://json-schema.org/draft/2020-12/schema"

_SAMPLE = 100_000  # records
_OPTIONS = ReadOptions((), CsvSettings(), ZoneInfo("UTC"))
_DATES = [{"type": "string", "format": name} for name in ("date", "date-time")]
_CANDIDATES = [{"type": "integer"}, {"type": "number"}, {"type": "boolean"}, *_DATES]
_CODE = re.compile(r"\+|0\d+$|\d{19}")  # digits that are no quantity: a phone number, a postcode


def infer_schema(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}.", "Name a sample of the feed.")
    all_records = (record for batch in read_records(path, _OPTIONS) for record in batch.records)
    if not (records := list(islice(all_records, _SAMPLE))):
        raise UsageError(f"{path.name} holds no record.", "Name a sample that has some.")
    return _table_schema(records) if format_of(path) in ("CSV", "xlsx") else _json_schema(records)


def _json_schema(records: Sequence[Any]) -> dict[str, Any]:
    """The schema that GenSON infers, plus the date formats of top-level strings."""
    builder = SchemaBuilder(schema_uri=DRAFT)
    for record in records:
        builder.add_object(json.loads(json.dumps(record, default=float)))  # GenSON has no Decimal
    schema: dict[str, Any] = builder.to_schema()
    for name, rules in schema.get("properties", {}).items():
        texts = {r[name] for r in records if isinstance(r, dict) and isinstance(r.get(name), str)}
        for candidate in _DATES:
            if texts and _accepts_all(candidate, texts):
                rules["format"] = candidate["format"]
    return schema


def _table_schema(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    for record in records:
        for name, cell in record.items():
            is_error = isinstance(cell, dict)  # a workbook's #DIV/0! is read as a dict
            columns[name] += [] if cell == "" or is_error else [cell]
    return {
        "$schema": DRAFT,
        "type": "object",
        "properties": {name: _column_schema(name, set(cells)) for name, cells in columns.items()},
        "required": [name for name, cells in columns.items() if len(cells) == len(records)],
    }


def _column_schema(name: str, cells: set[Any]) -> dict[str, str]:
    """The narrowest type as which a feed would parse every cell."""
    if cells and not any(_CODE.match(str(cell).strip()) for cell in cells):
        for candidate in _CANDIDATES:
            if _parses_as(candidate, name, cells):
                return dict(candidate)
    return {"type": "string"}


def _parses_as(schema: dict[str, str], name: str, cells: set[Any]) -> bool:
    types = frozenset(["number", "integer"] if schema["type"] == "number" else [schema["type"]])
    field = Field(name, types, schema.get("format"), True, False, "")
    texts = [(field, cell) for cell in cells if isinstance(cell, str)]
    parse = CellParser(_OPTIONS, {"delimiter": ","}, lambda: texts).reader(field)
    try:
        return _accepts_all(schema, map(parse, cells))
    except UnreadableError:  # ambiguous, as 1,234 and 01/02/2026 are, but a number or date anyway
        return schema["type"] != "integer"


def _accepts_all(schema: dict[str, str], values: Iterable[Any]) -> bool:
    return all(map(jsonschema_rs.validator_for(schema, validate_formats=True).is_valid, values))
