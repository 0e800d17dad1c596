"""The fast path for a column of cells: those in a standard format are parsed all at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.model.feeds import CsvSettings, Field

_DAY = r"\d{4}-\d\d-\d\d"
_PLAIN = {
    "BIGINT": r"^-?(0|[1-9]\d{0,17})$",
    "DATE": f"^{_DAY}$",
    "TIMESTAMPTZ": rf"^{_DAY}T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$",
    "TEXT": "^[^=]",
}
_SHORT_DECIMAL = r"^-?\d+(\.\d+)?$"
_MAYBE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"


def read_column(
    cells: Sequence[Any], field: Field, csv: CsvSettings, read: Callable[[Any], Any]
) -> list[Any]:
    """Returns the same as `list(map(read, cells))`."""
    type_ = "DOUBLE" if field.column_type.startswith("DECIMAL") else field.column_type
    custom_formats = {
        "DOUBLE": csv.decimal == ",",
        "DATE": csv.date_format,
        "TIMESTAMPTZ": csv.date_format,
    }
    has_fast_path = type_ in (*_PLAIN, "DOUBLE") and not custom_formats.get(type_)
    if not has_fast_path or {*map(type, cells)} != {str}:
        return list(map(read, cells))
    texts = pa.array(cells, pa.string())
    is_plain = _are_decimals(texts, read) if type_ == "DOUBLE" else _match(texts, _PLAIN[type_])
    if csv.nulls:
        is_null = pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(csv.nulls))
        is_plain = pc.and_not(is_plain, is_null)
    values = list(cells)
    if type_ in ("BIGINT", "DOUBLE"):
        numbers = pc.if_else(is_plain, texts, "0")
        values = numbers.cast(pa.int64() if type_ == "BIGINT" else pa.float64()).to_numpy().tolist()
    for position in np.flatnonzero(~is_plain.to_numpy(zero_copy_only=False)).tolist():
        values[position] = read(cells[position])
    return values


def _are_decimals(texts: pa.Array, read: Callable[[Any], Any]) -> pa.Array:
    """Marks the cells that a plain cast parses exactly. `1.234` may have a thousands separator."""
    is_plain = pc.and_(_match(texts, _SHORT_DECIMAL), pc.less(pc.binary_length(texts), 16))
    is_doubtful = _match(texts, _MAYBE_THOUSANDS)
    for first in texts.filter(is_doubtful)[:1].to_pylist():  # `read` treats all of them alike
        if read(first) != float(first):
            return pc.and_not(is_plain, is_doubtful)
    return is_plain


def _match(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern)
