"""Reads from a JSON Schema which properties its records have, and of what types."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import count
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from dq_assets.model.column_names import landed_names
from dq_assets.model.elements import JsonSchema
from dq_assets.model.feeds import Field

ANY = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))

_TYPE_OF: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    str: "string",
    list: "array",
    dict: "object",
}
_FORMATS = {"date": "DATE", "date-time": "TIMESTAMPTZ"}
_LONGEST_NAME = 63  # bytes, of a column in PostgreSQL
_DEEPEST = 8  # levels of subschemas that are followed, since a `$ref` may be recursive

Part = tuple[Any, str]  # a schema or subschema, and the URI of its file


def fields_of(schema: JsonSchema, reserved_names: Collection[str] = ()) -> tuple[Field, ...]:
    """Returns the schema's properties, each of which gets a column."""
    reader = _Reader(schema)
    parts = list(reader.parts((schema.document, schema.uri)))
    required = {name for part, _ in parts for name in _listed(part.get("required"))}
    properties: dict[str, list[Part]] = {}
    for part, uri in parts:
        for name, inner in part.get("properties", {}).items():
            properties.setdefault(name, []).append((inner, uri))
    columns = landed_names(_column_names(list(properties)), reserved_names)
    return tuple(
        replace(reader.field(name, inner, name in required), column_name=column_name)
        for (name, inner), column_name in zip(properties.items(), columns, strict=True)
    )


def usable_name(name: str, suffix: str = "") -> str:
    """Returns a field's name in a form that every warehouse takes for a column."""
    printable = "".join(char if char.isprintable() else " " for char in name) or "column"
    plain = printable[1:] if printable.lower().startswith("_dq_") else printable
    return plain.encode()[: _LONGEST_NAME - len(suffix)].decode(errors="ignore") + suffix


def _column_names(names: list[str]) -> list[str]:
    """Returns names that every warehouse takes and tells apart. A usable name stays as it is."""
    owners = {name.lower(): name for name in reversed(names) if usable_name(name) == name}
    columns = []
    for name in names:
        candidates = (usable_name(name, f"_{n}" if n > 1 else "") for n in count(1))
        columns.append(next(c for c in candidates if owners.setdefault(c.lower(), name) == name))
    return columns


def field_of(schema: JsonSchema) -> Field:
    """Reads the schema of a single value, such as an attribute's, as a field with no name."""
    return _Reader(schema).field("", [(schema.document, schema.uri)], required=True)


def pointer_steps(pointer: str) -> list[str]:
    """Splits a JSON Pointer such as `/a/b~1c` into its keys."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


class _Reader:
    def __init__(self, schema: JsonSchema) -> None:
        self._files = {schema.uri: schema.document, **schema.referred}

    def parts(self, part: Part, depth: int = 0) -> Iterator[Part]:
        """Yields a schema and those that it includes through `$ref` and `allOf`."""
        schema, uri = part
        if isinstance(schema, dict) and depth < _DEEPEST:
            yield part
            if isinstance(schema.get("$ref"), str):
                yield from self.parts(self._resolve(schema["$ref"], uri), depth + 1)
            for inner in schema.get("allOf", ()):
                yield from self.parts((inner, uri), depth + 1)

    def field(self, name: str, schemas: list[Part], required: bool) -> Field:
        types = ANY.intersection(*(self._types(schema) for schema in schemas))
        rules = {k: v for schema in schemas for k, v in self._rules(schema).items()}
        is_any_text = not rules.keys() & {"format", "pattern", "enum", "const", "anyOf", "oneOf"}
        takes_empty = "string" in types and is_any_text and not rules.get("minLength")
        column = _column_type(types - {"null"}, rules)
        format_ = rules.get("format", rules.get("contentEncoding"))
        return Field(name, types, format_, required, takes_empty, column)

    def _types(self, part: Part, depth: int = 0) -> frozenset[str]:
        """Returns the JSON types that a schema allows."""
        types = ANY
        for schema, uri in self.parts(part, depth):
            if "type" in schema:
                types &= _with_integer({*_listed(schema["type"])})
            if values := [schema["const"]] if "const" in schema else schema.get("enum"):
                types &= _with_integer({_TYPE_OF.get(type(value), "number") for value in values})
            for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
                types &= {t for choice in choices for t in self._types((choice, uri), depth + 2)}
        return types

    def _rules(self, part: Part) -> dict[str, Any]:
        """Returns the keywords that apply to a value that is not null."""
        rules: dict[str, Any] = {}
        for schema, uri in self.parts(part):
            rules |= schema
            choices = schema.get("anyOf") or schema.get("oneOf") or ()
            non_null = [(c, uri) for c in choices if self._types((c, uri)) != {"null"}]
            if len(non_null) == 1:
                rules |= {k: v for inner, _ in self.parts(non_null[0]) for k, v in inner.items()}
        return rules

    def _resolve(self, reference: str, base: str) -> Part:
        uri, pointer = urldefrag(urljoin(base, reference))
        if pointer and not pointer.startswith("/"):  # an `$anchor`, which is not followed
            return None, uri
        target = self._files.get(uri)
        for step in pointer_steps(unquote(pointer)):
            target = target.get(step) if isinstance(target, dict) else None
        return target, uri


def _with_integer(types: set[str]) -> set[str]:
    return types | {"integer"} if "number" in types else types


def _column_type(types: frozenset[str], rules: dict[str, Any]) -> str:
    if types == {"string"}:
        return _FORMATS.get(rules.get("format", ""), "TEXT")
    if types == {"integer", "number"}:
        places = -int(Decimal(str(rules.get("multipleOf", "1e-99"))).as_tuple().exponent)
        return f"DECIMAL(38,{max(places, 0)})" if places <= 18 else "DOUBLE"
    return {"integer": "BIGINT", "boolean": "BOOLEAN"}.get(" ".join(types), "JSON")


def _listed(value: object) -> list[str]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []
