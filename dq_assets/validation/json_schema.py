"""The one judge of what a JSON Schema accepts, for single values and for whole columns."""

import base64
import math
from datetime import UTC, date, datetime, time
from functools import partial
from typing import Any

import jsonschema_rs
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.config.formats import FormatKeyword
from dq_assets.model.elements import JsonSchema
from dq_assets.validation.fast_path import surely_valid

_LONGEST_MESSAGE = 300


class SchemaValidator:
    def __init__(self, schema: JsonSchema) -> None:
        self.document = schema.document
        build = partial(
            jsonschema_rs.validator_for,
            schema.document,
            base_uri=schema.uri,
            retriever=lambda uri: schema.referred[uri],
            validate_formats=True,
        )
        try:  # the library's own checks are quicker, so they serve if it knows every format
            self._validator = build(ignore_unknown_formats=False)
        except jsonschema_rs.ValidationError:
            self._validator = build(keywords={"format": FormatKeyword})
        self.is_valid = self._validator.is_valid

    def errors(self, instance: Any, name: str = "") -> list[str]:
        """Every rule that `instance` breaks, as `field: what is wrong (keyword)`."""
        if isinstance(instance, float) and not math.isfinite(instance):
            return [f"{name}: {instance} is not a JSON number (type)"]
        return [_describe(error, name) for error in self._validator.iter_errors(instance)]

    def marked(self, instance: Any, keyword: str) -> set[str]:
        """The dotted paths in a valid instance whose schema has `keyword`."""
        return {
            ".".join(
                step.replace("~1", "/").replace("~0", "~")
                for step in found["instanceLocation"].split("/")[1:]
            )
            for found in self._validator.evaluate(instance).annotations()
            if isinstance(found["annotations"], dict) and found["annotations"].get(keyword)
        }

    def accepts(self, values: pa.Array) -> pa.Array:
        """False where a value is invalid. NULLs pass: they are another rule's business."""
        sure = surely_valid(self.document, values)
        if sure is True:
            return pa.repeat(True, len(values))
        doubtful = (
            (values if sure is False else values.filter(pc.invert(sure))).drop_null().unique()
        )
        valid = pa.array([self._is_valid(value) for value in as_json(doubtful)], pa.bool_())
        return pc.invert(pc.is_in(values, doubtful.filter(pc.invert(valid))))

    def _is_valid(self, value: Any) -> bool:
        is_json = not isinstance(value, float) or math.isfinite(value)
        return is_json and self._validator.is_valid(value)


def as_json(values: pa.Array) -> list[Any]:
    """A column's values as a schema sees them."""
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
