"""Chooses the types of SQLite's columns, and converts their values.

SQLite stores only numbers, text and bytes. In a `tables:` entry, a column that is declared as a
date, time or boolean lands as one, if its values bear that out.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches.columns import (
    ColumnBatch,
    arrow_type,
    convert,
    convert_objects,
    json_texts,
    storable_documents,
)
from dq_assets.model.elements import Column

UNKNOWN_TYPE = "by its values"
_AFFINITIES = (
    (("INT",), "BIGINT"),
    (("CHAR", "CLOB", "TEXT"), "TEXT"),
    (("REAL", "FLOA", "DOUB"), "DOUBLE"),
)
# The types to try for a declared one. Of those that hold equally many values, the first is taken.
_CANDIDATES = {
    "DATE": ("DATE", "TIMESTAMP", "TIMESTAMPTZ"),
    r"TIMESTAMPTZ|TIMESTAMP.* WITH TIME ZONE|DATETIMEOFFSET": ("TIMESTAMPTZ",),
    r"(SMALL)?DATETIME2?|TIMESTAMP( WITHOUT TIME ZONE)?": ("TIMESTAMP", "TIMESTAMPTZ"),
    "TIME( WITHOUT TIME ZONE)?": ("TIME", "TIMESTAMP", "TIMESTAMPTZ"),
    "BOOL(EAN)?": ("BOOLEAN", "BIGINT"),
}
# The forms of value that each type holds, as `form_of` names them.
_HOLDS = {
    "DATE": ("date",),
    "TIMESTAMP": ("date", "timestamp"),
    "TIMESTAMPTZ": ("date", "timestamp", "instant"),
    "TIME": ("time",),
    "BOOLEAN": ("flag",),
    "BIGINT": ("flag", "integer"),
    "DOUBLE": ("flag", "integer", "real"),
    "TEXT": ("date", "timestamp", "instant", "time", "text"),
    "BLOB": ("blob",),
}
_OFFSET = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"
_FIRST, _LAST = (pa.scalar(limit.replace(tzinfo=UTC)) for limit in (datetime.min, datetime.max))  # noqa: DTZ901


def affinity(declared: str) -> str:
    """Our type for a declared one, by SQLite's rules of type affinity."""
    matches = (type_ for words, type_ in _AFFINITIES if any(word in declared for word in words))
    return next(matches, UNKNOWN_TYPE)


def candidates(column: Column) -> tuple[str, ...]:
    """The types that a column's declaration suggests, beyond those that SQLite stores."""
    declared = " ".join(re.sub(r"\(.*?\)", " ", column.source_type).split())
    return next((types for name, types in _CANDIDATES.items() if re.fullmatch(name, declared)), ())


def form_of(ref: str) -> str:
    """SQL that names the form of a value. It is `typeof`, with finer names for what may parse."""
    return f"""CASE
        WHEN typeof({ref}) = 'integer' AND {ref} IN (0, 1) THEN 'flag'
        WHEN typeof({ref}) <> 'text' THEN typeof({ref})
        WHEN {ref} GLOB '[0-2][0-9]:[0-5][0-9]*' AND ltrim({ref}, '0123456789:.') = '' THEN 'time'
        WHEN {ref} NOT GLOB '????-??-??*' OR julianday(substr({ref}, 1, 16)) IS NULL THEN 'text'
        WHEN substr({ref}, 17) GLOB '*[-+][0-9][0-9]*' OR {ref} GLOB '*[Zz]' OR {ref} GLOB '*UTC'
            THEN 'instant'
        WHEN rtrim(substr({ref}, 12), '0:.') = '' THEN 'date'
        ELSE 'timestamp' END"""


def choose_type(column: Column, by_form: Mapping[str, int], known: str | None = None) -> str:
    """The type for a column with so many values of each form. The others become dead letters.

    A `known` type stays for as long as it holds a third of them, so that it does not flap.
    """
    held = {type_: sum(by_form.get(form, 0) for form in forms) for type_, forms in _HOLDS.items()}
    total = held["TEXT"] + held["DOUBLE"] + held["BLOB"]
    if known and 3 * held[known] >= total:
        return known
    best = max(candidates(column), key=held.__getitem__)
    if 2 * held[best] >= total:
        return best
    by_class = {"text": held["TEXT"], "integer": held["BIGINT"]}
    return most_common_type(column, {**by_form, **by_class})


def most_common_type(column: Column, by_class: Mapping[str, int]) -> str:
    """The type that fits most of a column's values, which are counted by their `typeof`."""
    has_fractions = "real" in by_class or "," in column.source_type
    number = "DOUBLE" if has_fractions else "BIGINT"
    if column.source_type.startswith(("NUM", "DEC")) and by_class.keys() & {"integer", "real"}:
        return number
    counts = {
        "TEXT": by_class.get("text", 0),
        number: by_class.get("integer", 0) + by_class.get("real", 0),
        "BLOB": by_class.get("blob", 0),
    }
    return max(counts, key=lambda type_: counts[type_])


def convert_values(objects: Sequence[Any], type_name: str, zone: ZoneInfo) -> ColumnBatch:
    """Converts what SQLite stores. Among instants, a time that has no offset is in `zone`."""
    if type_name == "JSON":
        texts = convert_objects(list(map(_document_text, objects)), "TEXT")
        return storable_documents(texts, is_checked=False)
    if type_name == "BOOLEAN":
        return convert_objects([bool(v) if v in (0, 1) else v for v in objects], type_name)
    if not pa.types.is_temporal(arrow_type(type_name)):
        return convert_objects(objects, type_name)
    values = _parse_times(convert_objects(objects, "TEXT").values, type_name, zone)
    if values.null_count == objects.count(None):
        return ColumnBatch(values)
    is_lost = values.is_null().to_pylist()
    lost = [given if flag else None for given, flag in zip(objects, is_lost, strict=True)]
    return ColumnBatch(values, json_texts(lost))


def _document_text(value: object) -> object:
    """SQLite stores a document that is one number as that number, and some programs write bytes."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return repr(value) if isinstance(value, int | float) and math.isfinite(value) else value


def _parse_times(texts: pa.Array, type_name: str, zone: ZoneInfo) -> pa.Array:
    """Parses ISO 8601 text. What the type cannot hold exactly becomes NULL."""
    texts = pc.ascii_upper(texts)
    if type_name == "DATE":
        texts = pc.replace_substring_regex(texts, r"[ T]00:00(:00(\.0+)?)?$", "")
    # Arrow refuses more than six digits of a second, even if the rest are zeros.
    texts = pc.replace_substring_regex(texts, r"(\.\d{6})0+(\D|$)", r"\1\2")
    if type_name != "TIMESTAMPTZ":
        return convert(texts, type_name).values
    texts = pc.replace_substring_regex(texts, r" ?UTC$", "Z")
    texts = pc.replace_substring_regex(texts, r" ([-+][\d:]+)Z?$", r"\1")
    has_offset = pc.match_substring_regex(texts, _OFFSET)
    instants = convert(pc.if_else(has_offset, texts, None), type_name).values
    local = convert(pc.if_else(has_offset, None, texts), "TIMESTAMP").values
    if local.null_count < len(local):
        in_zone = [moment and _instant(moment, zone) for moment in local.to_pylist()]
        instants = pc.coalesce(instants, pa.array(in_zone, instants.type))
    is_in_range = pc.and_(pc.greater_equal(instants, _FIRST), pc.less_equal(instants, _LAST))
    return pc.if_else(is_in_range, instants, None)


def _instant(local: datetime, zone: ZoneInfo) -> datetime | None:
    """Returns None for a time that the zone's clocks skip. Of two, it takes the first."""
    try:
        instant = local.replace(tzinfo=zone).astimezone(UTC)
        return instant if instant.astimezone(zone).replace(tzinfo=None) == local else None
    except OverflowError:
        return None
