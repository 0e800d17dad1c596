"""The JSON type and format that a schema sees in each of the warehouse's column types."""

from dq_assets.model.elements import Column

JSON_FORMATS = {
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "date-time",
    "TIMESTAMPTZ": "date-time",
    "UUID": "uuid",
}


def json_type(column: Column) -> str | None:
    """Returns None if it may be any: for JSON, and for a SQLite column that declares no type."""
    if column.is_number:
        return "integer" if column.is_integer or column.type == "UBIGINT" else "number"
    if column.type == "BOOLEAN":
        return "boolean"
    return "string" if column.type in ("TEXT", "BLOB", *JSON_FORMATS) else None
