"""The `format` keyword: JSON Schema's formats and OpenAPI's, checked alike in every draft.

jsonschema-rs knows only the formats of a schema's own draft, and applies formats only to strings.
"""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any

import jsonschema_rs

_STANDARD = (
    "date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri iri-reference "
    "json-pointer regex relative-json-pointer time uri uri-reference uri-template uuid"
).split()
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


def _integers(low: int, high: int) -> dict[str, Any]:
    return {"minimum": low, "maximum": high, "multipleOf": 1}


def _floats(largest: str) -> dict[str, Any]:
    return {"minimum": Decimal(f"-{largest}"), "maximum": Decimal(largest)}


# What each format asks of a value, as a schema of the latest draft.
FORMATS: dict[str, dict[str, Any]] = {
    **{name: {"format": name} for name in _STANDARD},
    **{f"int{n}": _integers(-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"uint{n}": _integers(0, 2**n - 1) for n in (8, 16, 32, 64)},
    "float": _floats("3.4028235e38"),
    "double": _floats("1.7976931348623157e308"),
    "byte": {"pattern": _BASE64},
    "binary": {},
    "password": {},
}


class FormatKeyword:
    """A custom keyword for jsonschema-rs. A format that is not in `FORMATS` accepts anything."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[Any]) -> None:
        self._name = value
        self._accepts = _check_for(value)

    def validate(self, instance: Any) -> None:
        if not self._accepts(instance):
            is_text = isinstance(instance, str)
            shown = json.dumps(instance, ensure_ascii=False) if is_text else instance
            raise ValueError(f'{shown} is not a "{self._name}"')


@cache
def _check_for(name: str) -> Callable[[Any], bool]:
    rules = FORMATS.get(name, {})
    is_valid = jsonschema_rs.validator_for(rules, validate_formats=True).is_valid
    return partial(_is_integer, is_valid) if "multipleOf" in rules else is_valid


def _is_integer(is_valid: Callable[[Any], bool], value: Any) -> bool:
    """APIs send large integers as strings of digits, so such strings are checked too."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"-?[0-9]{1,40}", value)) and is_valid(int(value))
    return is_valid(value)
