"""Finds the values that a JSON Schema surely accepts, with Arrow, a whole column at a time.

This fast path never rejects a value. Whatever it cannot prove valid goes to the real validator, so
it is correct as long as it passes nothing invalid.
"""

import re
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.config.formats import FORMATS

Mask: TypeAlias = pa.Array | bool  # a flag for each value, or one flag for the whole column

_ANNOTATIONS = frozenset(
    "$comment $id default deprecated description examples readOnly title writeOnly".split()
)
_DRAFTS = re.compile(r"https?://json-schema\.org/draft(-0[67]|/2019-09|/2020-12)/schema#?")
_NUMBER_KEYWORDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_STRING_KEYWORDS = ("minLength", "maxLength", "pattern", "format")
_MARGIN = 1e-6  # relative to a bound, and wider than the error of any cast to a double

# The patterns that mean the same to Arrow as to JSON Schema, on printable ASCII.
_ESCAPE = r"\\[dwsDWS^$.*+?()\[\]{}|/\\-]"
_PLAIN_PATTERN = re.compile(
    rf"""(?: [^\\\[\]{{}}(] | {_ESCAPE} | \((?!\?) | \(\?: | \{{\d{{1,3}}(?:,\d{{0,3}})?\}}
           | \[\^?+ (?: (?!&&|--|~~)[^\\\[\]] | {_ESCAPE}(?!-[^\]]) )+ \] )*""",
    re.VERBOSE,
)


def surely_valid(schema: Any, values: pa.Array) -> Mask:
    """Returns True where a value is certain to be valid, and False where it may not be."""
    if not isinstance(schema, dict):
        return schema is True
    masks = [_keyword_mask(keyword, rule, values) for keyword, rule in schema.items()]
    if pa.types.is_floating(values.type):
        masks.append(pc.is_finite(values))
    return _all_of(masks)


def _all_of(masks: list[Mask]) -> Mask:
    if any(mask is False for mask in masks):
        return False
    arrays = [mask for mask in masks if mask is not True]
    return reduce(pc.and_, arrays) if arrays else True


def _keyword_mask(keyword: str, rule: Any, values: pa.Array) -> Mask:
    types = _json_types(values.type)
    if keyword == "type":
        return not types.isdisjoint([rule] if isinstance(rule, str) else rule)
    if keyword in _NUMBER_KEYWORDS:
        return _number_mask(keyword, rule, values) if "number" in types else True
    if keyword == "format" and "number" in types:
        rules = FORMATS.get(rule, {}).items()
        return _all_of([_number_mask(k, v, values) for k, v in rules if k in _NUMBER_KEYWORDS])
    if keyword in _STRING_KEYWORDS:
        return _string_mask(keyword, rule, values) if "string" in types else True
    if keyword == "enum" and pa.types.is_string(values.type):
        return pc.is_in(values, pa.array([v for v in rule if isinstance(v, str)], pa.string()))
    return keyword in _ANNOTATIONS or (keyword == "$schema" and bool(_DRAFTS.fullmatch(rule)))


def _json_types(arrow: pa.DataType) -> set[str]:
    """Returns the JSON types that every value of an Arrow type is sure to have."""
    if pa.types.is_integer(arrow):
        return {"integer", "number"}
    if pa.types.is_floating(arrow) or pa.types.is_decimal(arrow):
        return {"number"}
    return {"boolean"} if pa.types.is_boolean(arrow) else {"string"}


def _number_mask(keyword: str, rule: Any, values: pa.Array) -> Mask:
    if isinstance(rule, bool):  # draft 4 writes `exclusiveMinimum: true`
        return False
    exact = Decimal(str(rule))
    if keyword == "multipleOf":
        if pa.types.is_floating(values.type):
            return False
        # Proven only for a power of ten that is no coarser than the column's scale.
        _, digits, exponent = exact.as_tuple()
        return digits == (1,) and int(exponent) <= -getattr(values.type, "scale", 0)
    bound = float(exact)
    margin = abs(bound) * _MARGIN
    doubles = values.cast(pa.float64(), safe=False)
    if keyword in ("minimum", "exclusiveMinimum"):
        return pc.greater(doubles, bound + margin)
    return pc.less(doubles, bound - margin)


def _string_mask(keyword: str, rule: Any, values: pa.Array) -> Mask:
    if not pa.types.is_string(values.type):
        has_format = {"date": pa.types.is_date, "date-time": pa.types.is_timestamp}
        return keyword == "format" and rule in has_format and has_format[rule](values.type)
    if keyword in ("minLength", "maxLength"):
        compare = pc.greater_equal if keyword == "minLength" else pc.less_equal
        return compare(pc.utf8_length(values), min(int(rule), 2**31 - 1))
    if keyword == "pattern" and rule.isascii() and _PLAIN_PATTERN.fullmatch(rule):
        with suppress(pa.ArrowInvalid):
            return pc.and_(pc.ascii_is_printable(values), pc.match_substring_regex(values, rule))
    return False
