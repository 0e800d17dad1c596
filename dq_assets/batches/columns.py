"""Turns what a driver gives into the warehouse's types, exactly or not at all.

A value that its type cannot hold is a misfit. It is kept as JSON text for its dead letter.
"""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

MAX_DIGITS = 38
OPEN_DECIMAL = "DECIMAL"  # the type of a decimal column whose scale only its values can tell

_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "REAL": pa.float32(),
    "DOUBLE": pa.float64(),
    "TEXT": pa.string(),
    "UUID": pa.string(),
    "JSON": pa.string(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class ColumnBatch:
    """A batch of one column. Where `unrepresentable` has a value, `values` has NULL."""

    values: pa.Array
    unrepresentable: pa.Array | None = None

    def is_set(self) -> pa.Array:
        is_set = self.values.is_valid()
        return (
            is_set
            if self.unrepresentable is None
            else pc.or_(is_set, self.unrepresentable.is_valid())
        )

    def filter(self, wanted: Any) -> "ColumnBatch":
        unrepresentable = (
            None if self.unrepresentable is None else self.unrepresentable.filter(wanted)
        )
        return ColumnBatch(self.values.filter(wanted), unrepresentable)


@dataclass
class RowError:
    """What is wrong with one row. It travels beside the row as text."""

    errors: list[str] = field(default_factory=list)
    unrepresentable: dict[str, str] = field(default_factory=dict)  # by column

    def text(self) -> str:
        return json.dumps([self.errors, self.unrepresentable])

    @classmethod
    def parse(cls, text: str | None) -> "RowError":
        return cls(*json.loads(text)) if text else cls()


def arrow_type(type_name: str) -> pa.DataType:
    if decimal := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return _ARROW_TYPES[type_name]


def decimal_type(precision: int, scale: int) -> str:
    """The type for a source's DECIMAL(precision, scale), which may be wider than any of ours."""
    fits = 0 <= scale <= precision <= MAX_DIGITS
    return f"DECIMAL({precision},{scale})" if fits else OPEN_DECIMAL


def decimal_type_for(counts: Mapping[tuple[int, int], int]) -> str:
    """The type with the least scale that holds the most values.

    `counts` has the number of values by their digits before the point and after it.
    """

    def held(scale: int) -> int:
        whole = MAX_DIGITS - scale
        return sum(n for (before, after), n in counts.items() if before <= whole and after <= scale)

    return f"DECIMAL({MAX_DIGITS},{max(range(MAX_DIGITS), key=held)})"


def json_text(value: object) -> str:
    """A value as JSON, with every digit of a decimal."""
    match value:
        case Decimal() if value.is_finite():
            return f"{value:f}"
        case Decimal() | float() if not math.isfinite(value):
            return json.dumps(str(value))
        case date() | time():
            return json.dumps(value.isoformat())
        case bytes():
            return json.dumps(base64.b64encode(value).decode())
        case dict():
            pairs = (f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(json_text, value)) + "]"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair is no UTF-8


def convert(array: pa.Array, type_name: str, codec: str = "utf-8") -> ColumnBatch:
    """Cells from an array that has the right type already, or has its values as text or bytes."""
    target = arrow_type(type_name)
    if pa.types.is_binary(array.type) and type_name != "BLOB":
        decoded = _decoded(array, codec)
        if target == pa.string():
            return decoded
        array = decoded.values
    if not pa.types.is_string(array.type) or target == pa.string():
        return ColumnBatch(array.cast(target))
    parse = _decimals if pa.types.is_decimal(target) else _others
    values = parse(array, target)
    if values.null_count == array.null_count:
        return ColumnBatch(values)
    lost = pc.if_else(values.is_null(), array, _NO_TEXT).to_pylist()
    return ColumnBatch(
        values, pa.array([None if v is None else json_text(v) for v in lost], pa.string())
    )


def _decoded(array: pa.Array, codec: str) -> ColumnBatch:
    """Bytes as text. Those that are no text in their encoding are misfits."""
    with suppress(pa.ArrowInvalid):
        text = array.cast(pa.string())
        if codec == "utf-8" or pc.all(pc.string_is_ascii(text)).as_py():
            return ColumnBatch(text)
    values = [v if v is None else v.decode(codec, "surrogateescape") for v in array.to_pylist()]
    return convert_objects(values, "TEXT")


def without_nul(cells: ColumnBatch) -> ColumnBatch:
    """For a warehouse whose text cannot hold U+0000: such text becomes a misfit."""
    if cells.values.type != pa.string():
        return cells
    has_nul = pc.match_substring(cells.values, "\0").fill_null(False)
    if not pc.any(has_nul).as_py():
        return cells
    lost = [
        text and json_text(text) for text in pc.if_else(has_nul, cells.values, _NO_TEXT).to_pylist()
    ]
    unrepresentable = pc.coalesce(pa.array(lost, pa.string()), cells.unrepresentable or _NO_TEXT)
    return ColumnBatch(pc.if_else(has_nul, _NO_TEXT, cells.values), unrepresentable)


def convert_objects(objects: Sequence[Any], type_name: str) -> ColumnBatch:
    """Cells from Python values, in a column that may mix kinds."""
    target = arrow_type(type_name)
    kind = {"BIGINT": int, "DOUBLE": float, "TEXT": str, "BLOB": bytes}.get(type_name, bool)
    if set(map(type, objects)) <= {kind, int if kind is float else kind, type(None)}:
        try:
            return ColumnBatch(pa.array(objects, target))
        except (UnicodeEncodeError, OverflowError, pa.ArrowInvalid):  # as for an int past 2**53
            pass
    values = [_exactly(value, kind) for value in objects]
    unrepresentable = [
        json_text(given) if value is None and given is not None else None
        for given, value in zip(objects, values, strict=True)
    ]
    return ColumnBatch(
        pa.array(values, target),
        pa.array(unrepresentable, pa.string()) if any(unrepresentable) else None,
    )


def _exactly(value: Any, kind: type) -> object:
    if isinstance(value, str):
        return value if kind is str and not re.search("[\ud800-\udfff]", value) else None
    if kind in (bool, bytes) or not isinstance(value, int | float | Decimal):
        return value if type(value) is kind else None
    if kind is int:
        return int(value) if -(2**63) <= value < 2**63 and int(value) == value else None
    if kind is float and -(2**1023) < value < 2**1023:
        # A decimal fits if it is one of the two ways in which programs spell a double.
        spellings = (Decimal(repr(near := float(value))), Decimal(f"{near:.17g}"))
        return (
            near if near == value or (isinstance(value, Decimal) and value in spellings) else None
        )
    return value if type(value) is kind else None


def _decimals(text: pa.Array, target: pa.Decimal128Type) -> pa.Array:
    # Arrow wraps around in silence past 38 digits, so it is only given what cannot.
    if (pc.max(pc.binary_length(text)).as_py() or 0) + target.scale <= MAX_DIGITS:
        try:
            return text.cast(target)
        except pa.ArrowInvalid:
            pass
    whole = target.precision - target.scale
    fits = pc.match_substring_regex(text, rf"^-?0*\d{{0,{whole}}}(\.\d{{0,{target.scale}}}0*)?$")
    trimmed = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    return pc.if_else(fits, trimmed, _NO_TEXT).cast(target)


def _others(text: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_time(target):
        stamps = pc.binary_join_element_wise("1970-01-01", text, " ")
        return _others(stamps, pa.timestamp("us")).cast(target)
    if pa.types.is_temporal(target):
        text = pc.if_else(pc.starts_with(text, "0000"), _NO_TEXT, text)  # there is no year 0
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        refused = [value for value in text.unique() if not _parses(value, target)]
        is_refused = pc.is_in(text, pa.array(refused, pa.string()))
        return pc.if_else(is_refused, _NO_TEXT, text).cast(target)


def _parses(text: pa.Scalar, target: pa.DataType) -> bool:
    try:
        text.cast(target)
    except pa.ArrowInvalid:
        return False
    return True
