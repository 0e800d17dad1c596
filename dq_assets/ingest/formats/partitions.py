"""Fills fields from folder names like `store=a`, where Hive, Spark and pandas put them."""

import re
from collections.abc import Mapping
from typing import Any

from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser
from dq_assets.ingest.formats.headers import fields_named
from dq_assets.ingest.formats.records import ReadOptions
from dq_assets.model.feeds import Field

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(texts: Mapping[str, str], options: ReadOptions) -> dict[str, Any]:
    """Returns the field values in a file's folders, as `partition_of` gives them, parsed."""
    if not texts:
        return {}
    values = {}
    for field, text in zip(fields_named(list(texts), options), texts.values(), strict=True):
        if field in options.fields and text != _NULL:
            values[field.name] = value_of_name(text, field, options)
        elif field in options.fields and "null" in field.types:
            values[field.name] = None
    return {name: value for name, value in values.items() if value is not ABSENT}


def value_of_name(text: str, field: Field, options: ReadOptions) -> Any:
    """Parses a folder's value or a JSON key like a cell. They are padded to sort, as `04` is."""
    if "integer" in field.types and "string" not in field.types:
        text = re.sub(r"^0+(?=\d+$)", "", text)
    return CellParser(options, {"delimiter": ","}, list).reader(field)(text)


def with_values(record: Any, values: dict[str, Any]) -> Any:
    """Returns the record with `values` filled in where its own are missing or empty."""
    if not values or type(record) is not dict:
        return record
    return record | {name: v for name, v in values.items() if record.get(name) in (None, "")}
