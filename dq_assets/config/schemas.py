"""Loads a JSON Schema with the files that it refers to, and finds the mistakes in it."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jsonschema_rs

from dq_assets.config.document import read_document
from dq_assets.config.formats import FORMATS, FormatKeyword
from dq_assets.config.urls import local_path
from dq_assets.errors import ConfigError
from dq_assets.model.elements import JsonSchema

_HOLD_SCHEMAS = (
    "additionalItems additionalProperties allOf anyOf contains contentSchema else if items not "
    "oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties"
).split()
_HOLD_NAMED_SCHEMAS = "$defs definitions dependentSchemas patternProperties properties".split()
_HOLD_VALUES = (
    "$anchor $comment $dynamicAnchor $dynamicRef $id $recursiveAnchor $recursiveRef $ref $schema "
    "$vocabulary const contentEncoding contentMediaType default dependencies dependentRequired "
    "deprecated description enum example examples exclusiveMaximum exclusiveMinimum format id "
    "maxContains maximum maxItems maxLength maxProperties minContains minimum minItems minLength "
    "minProperties multipleOf pattern readOnly required title type uniqueItems writeOnly"
).split()
_KEYWORDS = [*_HOLD_SCHEMAS, *_HOLD_NAMED_SCHEMAS, *_HOLD_VALUES]
_SYNONYMS = {"min": "minimum", "max": "maximum", "regex": "pattern"}


def load_schema(value: object, beside: Path) -> JsonSchema:
    """Loads `value`, an inline schema or a path. Paths are relative to the file `beside`."""
    path, document = beside, value
    if isinstance(value, str):
        remedy = "Save the schema in the project, and name its file."
        path = (beside.parent / local_path(value, remedy)).resolve()
        document = read_document(path).data
    if not isinstance(document, dict | bool):
        raise ConfigError(
            "the schema is neither a JSON Schema nor the path of one.",
            "Write it like {type: string}, or name a file.",
        )
    referred: dict[str, Any] = {}
    unreadable: list[ConfigError] = []  # the library replaces our errors with its own
    formats: list[str] = []

    def retrieve(uri: str) -> Any:
        try:
            return referred.setdefault(uri, _read_referred(uri))
        except ConfigError as error:
            unreadable.append(error)
            raise

    class FormatCollector(FormatKeyword):
        def __init__(self, parent_schema: dict[str, Any], value: Any, path: list[Any]) -> None:
            formats.append(value)

    try:
        jsonschema_rs.validator_for(
            document,
            base_uri=path.as_uri(),
            retriever=retrieve,
            validate_formats=True,
            keywords={"format": FormatCollector},
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = str(error).splitlines()[0].rstrip(".")
        invalid = ConfigError(f"the schema is not valid: {problem}.", "Fix it to fit JSON Schema.")
        raise (unreadable[0] if unreadable else invalid) from None
    _refuse_unknown_formats(formats)
    for schema in (document, *referred.values()):
        _refuse_misspelt_keywords(schema)
    return JsonSchema(document, path.as_uri(), referred)


def path_of(uri: str) -> Path:
    from urllib.request import url2pathname  # slow to import, and seldom needed

    return Path(url2pathname(urlsplit(uri).path))


def _read_referred(uri: str) -> Any:
    if not uri.startswith("file:"):
        raise ConfigError(
            f"the schema refers to {uri}, but dq fetches no schemas from the network.",
            "Save that schema in the project, and refer to it by its relative path.",
        )
    return read_document(path_of(uri)).data


def _refuse_unknown_formats(names: list[str]) -> None:
    for name in names:
        if name not in FORMATS:
            remedy = f"Remove it, write a `pattern` instead, or use one of {', '.join(FORMATS)}."
            if close := get_close_matches(name.lower(), FORMATS, n=1, cutoff=0.8):
                remedy = f"Did you mean {close[0]!r}?"
            raise ConfigError(f"the schema has an unknown format {name!r}.", remedy)


def _refuse_misspelt_keywords(document: object) -> None:
    """The standard ignores unknown keywords, so `minimun: 0` would check nothing."""
    for schema in _subschemas(document):
        for word in schema.keys() - _KEYWORDS:
            close = get_close_matches(str(word), _KEYWORDS, n=1, cutoff=0.8)
            meant = close[0] if close else _SYNONYMS.get(word)
            if meant and not word.startswith("x-"):
                raise ConfigError(
                    f"the schema has an unknown keyword {word!r}.", f"Did you mean {meant!r}?"
                )


def _subschemas(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list):
        for item in schema:
            yield from _subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _HOLD_SCHEMAS:
            yield from _subschemas(schema.get(keyword))
        for keyword in _HOLD_NAMED_SCHEMAS:
            if isinstance(named := schema.get(keyword), dict):
                yield from _subschemas(list(named.values()))
