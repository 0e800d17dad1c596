"""Passes, a whole column at a time, the values that a JSON Schema plainly accepts.

The screen never rejects. What it cannot vouch for goes to the real validator, so its only duty is
to pass nothing invalid.
"""

import re
from decimal import Decimal
from functools import reduce
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.config.formats import FORMATS

Verdict: TypeAlias = pa.Array | bool

ANNOTATIONS = frozenset(
    "$comment $id default deprecated description examples readOnly title writeOnly".split()
)
_DRAFTS = re.compile(r"https?://json-schema\.org/draft(-0[67]|/2019-09|/2020-12)/schema#?")
_OF_NUMBERS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_OF_STRINGS = ("minLength", "maxLength", "pattern", "format")
_MARGIN = 1e-6  # wider than any rounding on the way to a double

# The patterns that mean the same to Arrow as to JSON Schema, on printable ASCII.
_ESCAPE = r"\\[dwsDWS^$.*+?()\[\]{}|/\\-]"
_PLAIN_PATTERN = re.compile(
    rf"""(?: [^\\\[\]{{}}(] | {_ESCAPE} | \((?!\?) | \(\?: | \{{\d{{1,3}}(?:,\d{{0,3}})?\}}
           | \[\^?+ (?: (?!&&|--|~~)[^\\\[\]] | {_ESCAPE}(?!-[^\]]) )+ \] )*""",
    re.VERBOSE,
)


def surely_valid(schema: Any, values: pa.Array) -> Verdict:
    """True where a value is certain to be valid. One bool stands for the whole column."""
    if not isinstance(schema, dict):
        return schema is True
    verdicts = [_keyword(word, rule, values) for word, rule in schema.items()]
    if pa.types.is_floating(values.type):
        verdicts.append(pc.is_finite(values))
    return all_of(verdicts)


def all_of(verdicts: list[Verdict]) -> Verdict:
    if any(verdict is False for verdict in verdicts):
        return False
    masks = [verdict for verdict in verdicts if verdict is not True]
    return reduce(pc.and_, masks) if masks else True


def is_neutral(word: str, rule: Any) -> bool:
    """Whether a keyword changes nothing about how the others are read."""
    return word in ANNOTATIONS or (word == "$schema" and bool(_DRAFTS.fullmatch(rule)))


def _keyword(word: str, rule: Any, values: pa.Array) -> Verdict:
    types = _json_types(values.type)
    if word == "type":
        return not types.isdisjoint([rule] if isinstance(rule, str) else rule)
    if word in _OF_NUMBERS:
        return _number(word, rule, values) if "number" in types else True
    if word == "format" and "number" in types:
        rules = FORMATS.get(rule, {})
        return all_of([_number(key, rules[key], values) for key in _OF_NUMBERS if key in rules])
    if word in _OF_STRINGS:
        return _string(word, rule, values) if "string" in types else True
    if word == "enum" and pa.types.is_string(values.type):
        return pc.is_in(values, pa.array([v for v in rule if isinstance(v, str)], pa.string()))
    return is_neutral(word, rule)


def _json_types(arrow: pa.DataType) -> set[str]:
    if pa.types.is_integer(arrow):
        return {"integer", "number"}
    if pa.types.is_floating(arrow) or pa.types.is_decimal(arrow):
        return {"number"}
    return {"boolean"} if pa.types.is_boolean(arrow) else {"string"}


def _number(word: str, rule: Any, values: pa.Array) -> Verdict:
    if isinstance(rule, bool):
        return False
    exact = Decimal(str(rule))
    if word == "multipleOf":
        if pa.types.is_floating(values.type):
            return False
        _, digits, exponent = exact.as_tuple()
        return digits == (1,) and int(exponent) <= -getattr(values.type, "scale", 0)
    bound = float(exact)
    margin = abs(bound) * _MARGIN
    doubles = values.cast(pa.float64(), safe=False)
    if word in ("minimum", "exclusiveMinimum"):
        return pc.greater(doubles, bound + margin)
    return pc.less(doubles, bound - margin)


def _string(word: str, rule: Any, values: pa.Array) -> Verdict:
    if not pa.types.is_string(values.type):
        is_its_own = {"date": pa.types.is_date, "date-time": pa.types.is_timestamp}
        return word == "format" and rule in is_its_own and is_its_own[rule](values.type)
    if word in ("minLength", "maxLength"):
        compare = pc.greater_equal if word == "minLength" else pc.less_equal
        return compare(pc.utf8_length(values), min(int(rule), 2**31 - 1))
    if word == "pattern" and rule.isascii() and _PLAIN_PATTERN.fullmatch(rule):
        try:
            return pc.and_(pc.ascii_is_printable(values), pc.match_substring_regex(values, rule))
        except pa.ArrowInvalid:
            return False
    return False
