"""Validates single values and whole columns against a JSON Schema."""

import base64
import math
from datetime import UTC, date, datetime, time
from functools import partial
from typing import Any

import jsonschema_rs
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches import documents
from dq_assets.config.fields import pointer_steps
from dq_assets.config.formats import FormatKeyword
from dq_assets.model.elements import JsonSchema
from dq_assets.validation.fast_path import surely_valid

_LONGEST_MESSAGE = 300


class SchemaValidator:
    """A compiled schema. Elements, feeds and manifests are all validated by this class."""

    def __init__(self, schema: JsonSchema) -> None:
        self._document = schema.document
        build = partial(
            jsonschema_rs.validator_for,
            schema.document,
            base_uri=schema.uri,
            retriever=lambda uri: schema.referred[uri],
            validate_formats=True,
        )
        try:  # the library's format checks are faster than ours, so use them if it knows them all
            self._validator = build(ignore_unknown_formats=False)
        except jsonschema_rs.ValidationError:
            self._validator = build(keywords={"format": FormatKeyword})
        self.is_valid = self._validator.is_valid

    def errors(self, instance: Any, name: str = "") -> list[str]:
        """Returns every rule that `instance` breaks, as `field: what is wrong (keyword)`."""
        if _is_nan_or_infinite(instance):
            return [f"{name}: {instance} is not a JSON number (type)"]
        return [_describe(error, name) for error in self._validator.iter_errors(instance)]

    def marked(self, instance: Any, keyword: str) -> set[str]:
        """Returns the dotted paths of a valid instance's parts whose schema has `keyword`."""
        return {
            ".".join(pointer_steps(output["instanceLocation"]))
            for output in self._validator.evaluate(instance).annotations()
            if isinstance(output["annotations"], dict) and output["annotations"].get(keyword)
        }

    def accepts(self, values: pa.Array) -> pa.Array:
        """Returns False where a value is invalid. NULLs pass, because another rule covers them."""
        proven = surely_valid(self._document, values)
        if proven is True:
            return pa.repeat(True, len(values))
        unproven = values if proven is False else values.filter(pc.invert(proven))
        distinct = unproven.drop_null().unique()
        rejected = [_is_nan_or_infinite(v) or not self.is_valid(v) for v in as_json(distinct)]
        return pc.invert(pc.is_in(values, distinct.filter(pa.array(rejected, pa.bool_()))))

    def accepts_documents(self, texts: pa.Array) -> pa.Array:
        """Like `accepts`, for a column that has the text of JSON documents."""
        encoded = texts.dictionary_encode()
        distinct = encoded.dictionary
        needs_decimals = documents.may_be_rounded(distinct).to_pylist()
        accepted = list(map(self._accepts_document, distinct.to_pylist(), needs_decimals))
        return pa.array(accepted, pa.bool_()).take(encoded.indices).fill_null(True)

    def document_errors(self, text: str, name: str) -> list[str]:
        """Like `errors`, for the text of a document that `accepts_documents` rejected."""
        try:
            errors = self.errors(documents.parse(text), name)
        except (ValueError, ArithmeticError):
            errors = []
        return errors or [f"{name}: it has a number that is too large to validate (type)"]

    def _accepts_document(self, text: str, needs_decimals: bool) -> bool:
        try:
            return self.is_valid(documents.parse(text, needs_decimals))
        except (ValueError, ArithmeticError):
            return False


def _is_nan_or_infinite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def as_json(values: pa.Array) -> list[Any]:
    """Returns a column's values as JSON values: times as RFC 3339 text, and bytes as Base64."""
    if values.type == pa.float32():
        # 19.99 as it was written, and not the 19.9899997711 that widening would give.
        return [None if v is None else float(v) for v in values.cast(pa.string()).to_pylist()]
    if pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
        return [_as_text(value) for value in values.to_pylist()]
    return list(values.to_pylist())


def _as_text(value: date | time | bytes | None) -> str | None:
    match value:
        case datetime() | time():
            return value.replace(tzinfo=UTC).isoformat().replace("+00:00", "Z")
        case date():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return None


def _describe(error: jsonschema_rs.ValidationError, name: str) -> str:
    path = [name, *error.instance_path] if name else [*error.instance_path]
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        path.append(error.kind.property)
    field = ".".join(map(str, path))
    keyword = next((p for p in reversed(error.schema_path) if isinstance(p, str)), "schema")
    message = error.message
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    text = f"{field}: {message} ({keyword})" if field else f"{message} ({keyword})"
    return text.replace("\0", r"\u0000")
