"""Fills fields from folder names like `store=a`, where Hive, Spark and pandas put them."""

from typing import Any

from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser
from dq_assets.ingest.formats.headers import fields_named
from dq_assets.ingest.formats.records import ReadOptions
from dq_assets.model.feeds import partition_of

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(file: str, guide: ReadOptions) -> dict[str, Any]:
    """The values that a file's folders give to fields of the schema, read like a CSV's cells."""
    if not (texts := partition_of(file)):
        return {}
    speller, values = CellParser(guide, {"delimiter": ","}, list), {}
    for field, text in zip(fields_named(list(texts), guide), texts.values(), strict=True):
        if field in guide.fields and text != _NULL:
            values[field.name] = speller.reader(field)(text)
        elif field in guide.fields and "null" in field.types:
            values[field.name] = None
    return {name: value for name, value in values.items() if value is not ABSENT}


def with_values(record: Any, values: dict[str, Any]) -> Any:
    """The record with those of `values` for which it has none of its own."""
    if not values or type(record) is not dict:
        return record
    return record | {name: v for name, v in values.items() if record.get(name) in (None, "")}
