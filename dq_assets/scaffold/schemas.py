"""Drafts a JSON Schema from a file, and spells a schema as a table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import jsonschema_rs
from genson import SchemaBuilder
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from dq_assets.errors import UnreadableError, UsageError
from dq_assets.ingest.formats import ReadOptions, read_records
from dq_assets.ingest.formats.cell_parser import CellParser
from dq_assets.ingest.formats.content import kind_of
from dq_assets.model.elements import Column, Element, JsonSchema
from dq_assets.model.feeds import CsvSettings, Field

SAMPLE = 100_000  # records
DRAFT = "https://json-schema.org/draft/2020-12/schema"

_GUESSES = (
    ("integer", None),
    ("number", None),
    ("boolean", None),
    ("string", "date"),
    ("string", "date-time"),
)
_JSON_TYPES = {
    **dict.fromkeys(("SMALLINT", "INTEGER", "BIGINT", "UBIGINT"), "integer"),
    **dict.fromkeys(("REAL", "DOUBLE", "DECIMAL"), "number"),
    "BOOLEAN": "boolean",
}
_FORMATS = {"DATE": "date", "TIMESTAMP": "date-time", "TIMESTAMPTZ": "date-time", "UUID": "uuid"}


def infer_schema(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}.", "Name a sample of the feed.")
    guide = ReadOptions((), CsvSettings(), ZoneInfo("UTC"))
    read = (record for batch in read_records(path, guide) for record in batch.records)
    if not (records := list(islice(read, SAMPLE))):
        raise UsageError(f"{path.name} holds no record.", "Name a sample that has some.")
    if kind_of(path) in ("CSV", "xlsx"):
        return {"$schema": DRAFT, **_of_table(records, guide)}
    builder = SchemaBuilder(schema_uri=DRAFT)
    for record in records:
        builder.add_object(_with_floats(record))
    schema: dict[str, Any] = builder.to_schema()
    for name, inner in schema.get("properties", {}).items():
        texts = {r[name] for r in records if isinstance(r, dict) and isinstance(r.get(name), str)}
        for format_ in ("date", "date-time") if texts else ():
            if all(
                map(
                    jsonschema_rs.validator_for(
                        {"format": format_}, validate_formats=True
                    ).is_valid,
                    texts,
                )
            ):
                inner["format"] = format_
    return schema


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_floats(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_floats(inner) for inner in value]
    return float(value) if isinstance(value, Decimal) else value


def _of_table(records: Sequence[dict[str, Any]], guide: ReadOptions) -> dict[str, Any]:
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    for record in records:
        for name, cell in record.items():
            is_error = isinstance(cell, dict)  # as a workbook's #DIV/0! is read
            columns[name] += [] if cell == "" or is_error else [cell]
    return {
        "type": "object",
        "properties": {name: _guess(name, set(cells), guide) for name, cells in columns.items()},
        "required": [name for name, cells in columns.items() if len(cells) == len(records)],
    }


def _guess(name: str, cells: set[Any], guide: ReadOptions) -> dict[str, str]:
    """The narrowest type as which the reader takes every cell. A leading zero marks a code."""
    if not cells or any(re.match(r"\+|0\d+$|\d{19}", str(cell).strip()) for cell in cells):
        return {"type": "string"}
    for type_, format_ in _GUESSES:
        schema = {"type": type_, **({"format": format_} if format_ else {})}
        types = frozenset([type_, "integer"] if type_ == "number" else [type_])
        field = Field(name, types, format_, True, False, "")

        def again(field: Field = field) -> Iterator[tuple[Field, str]]:
            return ((field, cell) for cell in cells if isinstance(cell, str))

        read = CellParser(guide, {"delimiter": ","}, again).reader(field)
        is_valid = jsonschema_rs.validator_for(schema, validate_formats=True).is_valid
        try:
            if all(is_valid(read(cell)) for cell in cells):
                return schema
        except UnreadableError:  # it is such a value, if in one of two ways
            if type_ != "integer":
                return schema
    return {"type": "string"}


def element_schema(element: Element, columns: Sequence[Column]) -> dict[str, Any]:
    """The JSON Schema of one row."""
    properties: dict[str, Any] = {}
    for column in columns:
        properties[column.name] = {"type": _JSON_TYPES.get(column.type.partition("(")[0], "string")}
        if column.type in _FORMATS:
            properties[column.name]["format"] = _FORMATS[column.type]
    if element.schema:
        own = bundled(element.schema)
        if isinstance(own, dict) and "$ref" in repr(own):
            own = {"$id": f"urn:dq:{element.name}", **own}  # so that its references still resolve
        properties[columns[-1].name]["allOf"] = [own]
    return {
        "$schema": DRAFT,
        "title": element.name,
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def bundled(schema: JsonSchema) -> Any:
    """A schema with the files that it refers to written into it."""
    if not schema.referred:
        return schema.document
    return jsonschema_rs.dereference(
        schema.document, base_uri=schema.uri, retriever=lambda uri: schema.referred[uri]
    )


def create_table(
    name: str, columns: Sequence[Column], required: set[str], key: Sequence[str], dialect: str
) -> str:
    try:
        Dialect.get_or_raise(
            dialect := {"postgresql": "postgres", "mariadb": "mysql"}.get(dialect, dialect)
        )
    except ValueError:
        raise UsageError(
            f"{dialect!r} is not a SQL dialect that we know.",
            "Use one such as postgres, mysql, duckdb, sqlite, snowflake or bigquery.",
        ) from None
    parts: list[exp.Expr] = []
    for column in columns:
        type_ = {"UBIGINT": "DECIMAL(20,0)"}.get(column.type, column.type)
        if type_ == "TEXT" and column.name in key and dialect in ("mysql", "tsql"):
            type_ = "VARCHAR(255)"  # these index no unbounded text
        not_null = [exp.ColumnConstraint(kind=exp.NotNullColumnConstraint())]
        parts.append(
            exp.ColumnDef(
                this=exp.to_identifier(column.name, quoted=True),
                kind=exp.DataType.build(type_, dialect=None if "VARCHAR" in type_ else "duckdb"),
                constraints=not_null if column.name in {*required, *key} else [],
            )
        )
    if key:
        parts.append(exp.PrimaryKey(expressions=[exp.to_identifier(n, quoted=True) for n in key]))
    table = exp.Schema(this=exp.table_(name, quoted=True), expressions=parts)
    return exp.Create(this=table, kind="TABLE").sql(dialect, pretty=True) + ";"
