"""Finds a schema that no value of its column's type can meet, before any row is rejected by it."""

from collections.abc import Sequence

from dq_assets.config.fields import field_of
from dq_assets.errors import SetupError
from dq_assets.model.elements import Column, Element

_FORMATS = {
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "date-time",
    "TIMESTAMPTZ": "date-time",
    "UUID": "uuid",
}


def require_satisfiable(element: Element, declared: Sequence[Column]) -> None:
    """Only a type that the source declares counts, and not one that its values decide."""
    column = declared[-1]
    if element.schema is None or not (types := _json_types(column)):
        return
    wanted, own_format = field_of(element.schema), _FORMATS.get(column.type)
    if types.isdisjoint(wanted.types):
        named = wanted.types - {"integer"} if "number" in wanted.types else wanted.types
        asked = f"the type {' or '.join(sorted(named)) or 'of no value'}"
    elif own_format and wanted.format != own_format and wanted.format in _FORMATS.values():
        asked = f"the format {wanted.format}"
    else:
        return
    error = SetupError(
        f"no value can meet the schema: it asks for {asked}, "
        f"and the column {column.name} is {column.source_type}.",
        "Change the schema to fit the column, or remove it, or cast the column in the query.",
    )
    error.seen_by_probe = element.source.own_tables is None
    raise error


def _json_types(column: Column) -> set[str]:
    if column.is_number:
        return {"integer", "number"}
    if column.type == "BOOLEAN":
        return {"boolean"}
    return {"string"} if column.type in ("TEXT", "BLOB", *_FORMATS) else set()
