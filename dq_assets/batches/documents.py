"""Checks and parses JSON documents. They travel and land as their text, so nothing is rounded."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

MAX_DEPTH = 200  # of nested arrays and objects. The schema validator stops at 255

# What some database accepts as JSON and another refuses: NaN, infinity, a trailing comma, and an
# escaped surrogate that may lack its other half.
_DOUBTFUL = r"(?i)(^|[\[:,])\s*-?(nan|inf)|,\s*[\]}]|\\ud[89a-f]"
_MAYBE_NO_DOUBLE = r"(^|[\[:,])\s*-?([\d.]{16}|[\d.]+[eE])"  # a number that a double may round
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[^\s"\[\]{}:,]+|\S')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_MAX_INT_DIGITS = 600  # Python may be set to refuse longer integers


def unstorable(texts: pa.Array, is_checked: bool) -> pa.Array:
    """Returns True where a text is not JSON that every warehouse stores and a schema can judge.

    If the source has checked that they are JSON, only the few doubtful texts are parsed.
    """
    refused = np.zeros(len(texts), np.bool_)
    long = pc.indices_nonzero(pc.greater(pc.binary_length(texts), 2 * MAX_DEPTH))
    refused[long] = [_is_too_deep(text) for text in texts.take(long).cast("binary").to_pylist()]
    is_doubtful = pc.match_substring_regex(texts, _DOUBTFUL) if is_checked else texts.is_valid()
    doubtful = pc.indices_nonzero(is_doubtful)
    refused[doubtful] |= np.array([not _is_json(t) for t in texts.take(doubtful).to_pylist()], bool)
    return pa.array(refused)


def may_be_rounded(texts: pa.Array) -> pa.Array:
    """Returns True where a document may have a number that a double cannot hold."""
    return pc.match_substring_regex(texts, _MAYBE_NO_DOUBLE)


def parse(text: str, needs_decimals: bool = True) -> Any:
    """Parses a document with its numbers exact. Raises ArithmeticError for an absurd exponent."""
    if needs_decimals:
        return json.loads(text, parse_float=Decimal, parse_int=_integer)
    return orjson.loads(text)


def is_any_of(texts: pa.Array, documents: Sequence[str]) -> pa.Array:
    """Returns True where a text is one of `documents`, apart from white space.

    One of those that is not JSON stands for a string.
    """
    as_json = (d if _is_json(d) else json.dumps(d, ensure_ascii=False) for d in documents)
    patterns = (r"\s*".join(map(re.escape, _TOKEN.findall(text))) for text in as_json)
    return pc.match_substring_regex(texts, rf"^\s*({'|'.join(patterns)})\s*$").fill_null(False)


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:  # which it also raises for a number that no double can hold
        try:
            parsed = json.loads(
                text, parse_float=str, parse_int=str, parse_constant=_refuse, object_pairs_hook=list
            )
            json.dumps(parsed, ensure_ascii=False).encode()  # raises for a lone surrogate
        except (ValueError, RecursionError):
            return False
    return True


def _is_too_deep(text: bytes) -> bool:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    if len(marks) <= 2 * MAX_DEPTH:
        return False
    brackets = np.frombuffer(b"".join(marks.split(b'"')[::2]), np.uint8)  # those outside strings
    return bool(_STEPS[brackets].cumsum().max(initial=0) > MAX_DEPTH)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= _MAX_INT_DIGITS else Decimal(text)
