"""Writes the schema of an element, wide view, feed or manifest set, for `dq schema export`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jsonschema_rs
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from dq_assets.errors import UsageError
from dq_assets.extract import columns_of
from dq_assets.model.elements import REJECTED, Column, Element, JsonSchema
from dq_assets.model.feeds import Feed, Intake
from dq_assets.model.ledger import Entry, FormerColumn, StarredColumn
from dq_assets.model.wide import WideView
from dq_assets.outputs.schemas import DRAFT
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.sync.starred import starred_columns
from dq_assets.validation.json_types import JSON_FORMATS, json_type
from dq_assets.warehouse.wide import named_parts, unlisted_columns

_NOT_COPIED = "It is no longer copied from the source, and is always NULL."


@dataclass(frozen=True)
class Described:
    """A column, with what the project declares of it."""

    column: Column
    is_required: bool
    is_key: bool = False
    rules: Any = None  # the JSON Schema of its values
    element: Element | None = None  # whose value it is
    is_sensitive: bool = False
    is_starred: bool = False
    note: str = ""  # for a column that the source no longer has under this name


def asset_named(context: ProjectContext, name: str) -> Element | WideView | Intake:
    config = context.config
    if view := config.view_named(name):
        return view
    first, *others = matching([name], context.named(), "element, wide view or feed")
    if others:
        raise UsageError(f"{name!r} matches several names.", "Give one exact name.")
    return config.elements.get(first) or config.intakes[first]


def describe(
    context: ProjectContext,
    asset: Element | WideView | Intake,
    ledger: Mapping[str, Entry] | None = None,
) -> list[Described]:
    """An asset's columns: those of its table, or of its queries before the first sync."""
    if isinstance(asset, Feed):
        document = _inlined(asset.schema)
        rules = document.get("properties", {}) if isinstance(document, dict) else {}
        return [
            Described(
                c, f.required and "null" not in f.types, f.name in asset.key, rules.get(f.name)
            )
            for f, c in zip(asset.fields, asset.columns, strict=True)
        ]
    if not isinstance(asset, Element | WideView):
        return [Described(column, True, column.name == "id") for column in asset.columns]
    entries = context.ledger() if ledger is None else ledger
    return _of_copy(asset, context.config.elements, entries)


def _of_copy(
    asset: Element | WideView, elements: Mapping[str, Element], entries: Mapping[str, Entry]
) -> list[Described]:
    @cache
    def read(name: str) -> tuple[Column, ...]:
        return columns_of(elements[name].alone)

    def columns(name: str) -> tuple[Column, ...]:
        return entries[name].columns if name in entries else read(name)[: elements[name].width]

    if isinstance(asset, Element):
        # The view of a table without a key has only this column.
        return _of_element(asset, columns(asset.name)) or [Described(REJECTED, False)]
    described = _of_element(asset.anchor, columns(asset.anchor.name))
    for _, part, end, name in named_parts(asset, columns, {(p.name, e) for p, e in asset.parts}):
        value = _of_element(part, columns(part.name))[0 if end else -1]
        column = replace(value.column, name=name)
        described.append(Described(column, False, False, value.rules, part, part.sensitive))
    if (anchor := asset.anchor).has_star:
        entry = entries.get(anchor.name)
        marked = {m.column.name for m in anchor.starred if m.column and m.sensitive}
        if entry and entry.has_star:
            described += _unlisted(marked, entry.starred, entry.former, described)
        else:
            starred = starred_columns(anchor, read(anchor.name))
            described += _unlisted(marked, starred, (), described)
    return [*described, Described(REJECTED, False)] if anchor.is_table else described


def describe_leftover(entry: Entry) -> list[Described]:
    """The key of a table that is no longer copied, and the columns that `*` took of it."""
    key = [Described(column, True, is_key=True) for column in entry.columns]
    return [*key, *_unlisted((), entry.starred, entry.former, key)]


def _unlisted(
    marked: Collection[str],
    starred: Sequence[StarredColumn],
    former: Sequence[FormerColumn],
    parts: Sequence[Described],
) -> Iterator[Described]:
    """The columns that `*` takes or took. An old name is as sensitive as the new one."""
    sensitive = {each.column.name for each in starred if each.is_sensitive or each.name in marked}
    sensitive |= {part.column.name for part in parts if part.is_sensitive}
    for name, column, stored in unlisted_columns(starred, former, (d.column.name for d in parts)):
        note = f"The old name of {stored}, with the same values." if stored else _NOT_COPIED
        yield Described(
            replace(column, name=name),
            is_required=False,
            is_sensitive=stored in sensitive,
            is_starred=stored == column.name,
            note="" if stored == column.name else note,
        )


def json_schema(context: ProjectContext, name: str) -> Any:
    """The JSON Schema of one row or record."""
    asset = asset_named(context, name)
    if isinstance(asset, Feed):
        return _inlined(asset.schema)
    if not isinstance(asset, Element | WideView):
        raise UsageError(
            f"{name} is a manifest set, which has a separate JSON Schema for each kind of record.",
            "To get the definition of its table, give a --dialect.",
        )
    properties = {d.column.name: _value_schema(d) for d in describe(context, asset)}
    return {
        "$schema": DRAFT,
        "title": asset.name,
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def create_table(context: ProjectContext, name: str, dialect: str) -> str:
    """The table's CREATE TABLE statement, in one of SQLGlot's dialects."""
    columns, dialect = describe(context, asset_named(context, name)), _sqlglot_dialect(dialect)
    parts = [_column_definition(d.column, d.is_required, d.is_key, dialect) for d in columns]
    if key := [exp.to_identifier(d.column.name, quoted=True) for d in columns if d.is_key]:
        parts.append(exp.PrimaryKey(expressions=key))
    table = exp.Schema(this=exp.table_(name, quoted=True), expressions=parts)
    return exp.Create(this=table, kind="TABLE").sql(dialect, pretty=True) + ";"


def _of_element(element: Element, columns: tuple[Column, ...]) -> list[Described]:
    described = [Described(c, True, n in element.primary_key) for n, c in enumerate(columns)]
    rules = _inlined(element.schema) if element.schema else None
    if isinstance(rules, dict) and "$ref" in repr(rules):
        rules = {"$id": f"urn:dq:{element.name}", **rules}  # keeps its references resolvable
    own = [
        replace(last, rules=rules, element=element, is_sensitive=element.sensitive)
        for last in described[-1:]
    ]
    return [*described[:-1], *own]


def _value_schema(described: Described) -> dict[str, Any]:
    column = described.column
    type_ = "array" if column is REJECTED else json_type(column)
    schema: dict[str, Any] = {"type": type_} if type_ else {}
    if column.type in JSON_FORMATS and column.type != "TIME":  # that format needs a UTC offset
        schema["format"] = JSON_FORMATS[column.type]
    if described.rules is not None:
        schema["allOf"] = [described.rules]
    schema = schema if described.is_required else {"anyOf": [schema, {"type": "null"}]}
    return (
        {**schema, "description": described.note, "deprecated": True} if described.note else schema
    )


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
            f"{dialect!r} is not a SQL dialect that dq knows.",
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
