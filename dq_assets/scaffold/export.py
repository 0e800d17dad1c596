"""Writes the schema of an element, feed or manifest set, for `dq schema export`."""

from collections.abc import Sequence
from typing import Any

import jsonschema_rs
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from dq_assets.errors import UsageError
from dq_assets.extract import columns_of
from dq_assets.model.elements import Column, Element, JsonSchema
from dq_assets.model.feeds import Feed, ManifestSet
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold.schemas import DRAFT
from dq_assets.validation.json_types import JSON_FORMATS, json_type


def json_schema(context: ProjectContext, name: str) -> Any:
    """The JSON Schema of one row or record."""
    match _declared(context, name):
        case Element() as element:
            return _row_schema(element, _columns(context, element))
        case Feed() as feed:
            return _inlined(feed.schema)
    raise UsageError(f"{name} has a schema for each kind.", "Give a --dialect for its table.")


def create_table(context: ProjectContext, name: str, dialect: str) -> str:
    """The table's CREATE TABLE statement, in one of SQLGlot's dialects."""
    match declared := _declared(context, name):
        case Element():
            columns = _columns(context, declared)
            required = [column.name for column in columns]
            key = [required[position] for position in declared.primary_key]
        case Feed():
            columns, key = declared.columns, declared.key_columns
            never_null = (f for f in declared.fields if f.required and "null" not in f.types)
            required = [field.column_name for field in never_null]
        case ManifestSet():
            columns, key = declared.columns, ["id"]
            required = [column.name for column in columns]
    dialect = _sqlglot_dialect(dialect)
    parts = [_column_definition(c, c.name in required, c.name in key, dialect) for c in columns]
    if key:
        parts.append(exp.PrimaryKey(expressions=[exp.to_identifier(n, quoted=True) for n in key]))
    table = exp.Schema(this=exp.table_(name, quoted=True), expressions=parts)
    return exp.Create(this=table, kind="TABLE").sql(dialect, pretty=True) + ";"


def _declared(context: ProjectContext, name: str) -> Element | Feed | ManifestSet:
    first, *others = context.named(name)
    if others:
        raise UsageError(f"{name!r} matches several names.", "Name one.")
    return context.config.elements.get(first) or context.config.intakes[first]


def _columns(context: ProjectContext, element: Element) -> tuple[Column, ...]:
    """The columns of the element's table, or those of its query before the first sync."""
    entry = context.ledger().get(element.name)
    return entry.columns if entry else columns_of(element)


def _row_schema(element: Element, columns: Sequence[Column]) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    for column in columns:
        properties[column.name] = {"type": type_} if (type_ := json_type(column)) else {}
        if column.type in JSON_FORMATS and column.type != "TIME":  # that format needs a UTC offset
            properties[column.name]["format"] = JSON_FORMATS[column.type]
    if element.schema:
        rules = _inlined(element.schema)
        if isinstance(rules, dict) and "$ref" in repr(rules):
            rules = {"$id": f"urn:dq:{element.name}", **rules}  # keeps its references resolvable
        properties[columns[-1].name]["allOf"] = [rules]
    return {
        "$schema": DRAFT,
        "title": element.name,
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _inlined(schema: JsonSchema) -> Any:
    """The schema as one document, with the files that it refers to written into it."""
    if not schema.referred:
        return schema.document
    return jsonschema_rs.dereference(
        schema.document, base_uri=schema.uri, retriever=lambda uri: schema.referred[uri]
    )


def _sqlglot_dialect(name: str) -> str:
    dialect = {"postgresql": "postgres", "mariadb": "mysql"}.get(name, name)
    try:
        Dialect.get_or_raise(dialect)
    except ValueError:
        raise UsageError(
            f"{dialect!r} is not a SQL dialect that we know.",
            "Use one such as postgres, mysql, duckdb, sqlite, snowflake or bigquery.",
        ) from None
    return dialect


def _column_definition(column: Column, is_required: bool, is_key: bool, dialect: str) -> exp.Expr:
    type_ = "DECIMAL(20,0)" if column.type == "UBIGINT" else column.type
    kind = exp.DataType.build(type_, dialect="duckdb")
    if type_ == "TEXT" and is_key and dialect in ("mysql", "tsql"):
        kind = exp.DataType.build("VARCHAR(255)")  # these engines cannot index unbounded text
    not_null = exp.ColumnConstraint(kind=exp.NotNullColumnConstraint())
    return exp.ColumnDef(
        this=exp.to_identifier(column.name, quoted=True),
        kind=kind,
        constraints=[not_null] if is_required or is_key else [],
    )
