"""Compares the keys that a user has typed with stored ones, by their columns' types."""

import hashlib
import json
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import Any

from dq_assets.engines.session import Session
from dq_assets.model.column_types import NumberRange, range_of

Key = tuple[str, ...]  # the text of each of its values

_EXACT_NUMBER = re.compile("SMALLINT|INTEGER|U?BIGINT|DECIMAL")
_CAST = ("REAL", "DOUBLE", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "UUID", "BOOLEAN")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")


def as_text(value: Any) -> str:
    """Formats a key's value as a user would type it: 5.0 and 5 are both `5`."""
    if isinstance(value, float | Decimal):
        number = Decimal(str(value))
        text = f"{number:f}" if abs(number.adjusted()) < 100 else str(number)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def normalized(key: Key, types: Sequence[str]) -> Key | None:
    """The one spelling of a key in columns of these types, or None if they cannot hold it."""
    try:
        return tuple(_normalized(text, type_) for text, type_ in zip(key, types, strict=True))
    except (ValueError, OverflowError):
        return None


def folded(text: str) -> str:
    """The one spelling of a text in a record, where a UUID or an instant has no type."""
    if _UUID.fullmatch(text):
        return text.lower()
    return (normalized((text,), ["TIMESTAMPTZ"]) or [text])[0] if _INSTANT.match(text) else text


def has_key(
    session: Session, table: str, ends: Sequence[Sequence[str]], keys: Collection[Key]
) -> str:
    """SQL for whether a table's row has one of the keys in any of these lists of columns."""
    stored = {name.lower(): type_ for name, type_ in session.columns_of(table) or ()}
    conditions = ["FALSE"]
    for columns in ends:
        natives = [stored.get(session.native_name(name).lower(), "TEXT") for name in columns]
        types = list(map(session.common_type, natives))
        conditions.append(is_among(session, list(map(session.quote, columns)), types, keys))
    return f"({' OR '.join(conditions)})"


def is_among(
    session: Session, expressions: Sequence[str], types: Sequence[str], keys: Iterable[Key]
) -> str:
    """SQL for whether these expressions, which are of these types, make up one of the keys.

    The keys are staged until the transaction ends, since a server may log the text of a statement.
    """
    import pyarrow as pa  # slow to import

    rows = {
        tuple(map(_staged_text, spelt, types))
        for key in filter(None, (normalized(key, types) for key in keys))
        for spelt in _spellings(key)
        if all(map(_fits, spelt, types))
    }
    if not rows:
        return "FALSE"
    name, columns = f"_dq_keys_{uuid.uuid4().hex}", zip(*rows, strict=True)
    session.stage(name, pa.table({f"k{n}": list(texts) for n, texts in enumerate(columns)}))
    casts = ", ".join(f"CAST(k{n} AS {_staged_type(session, t)})" for n, t in enumerate(types))
    return f"({', '.join(map(_compared, expressions, types))}) IN (SELECT {casts} FROM {name})"


def _spellings(key: Key) -> Iterator[Key]:
    """A column of text may have a UUID in either case."""
    for case in (str, str.lower, str.upper):
        yield tuple(case(text) if _UUID.fullmatch(text) else text for text in key)


def _normalized(text: str, type_: str) -> str:
    if _EXACT_NUMBER.match(type_) or type_ in ("REAL", "DOUBLE"):
        if not re.fullmatch(r"[+-]?\d+(\.\d+)?", text, re.ASCII):
            raise ValueError(type_)
        return as_text(Decimal(text))
    match type_:
        case "DATE":
            return date.fromisoformat(text).isoformat()
        case "TIME":
            return time.fromisoformat(text).isoformat()
        case "TIMESTAMP" | "TIMESTAMPTZ":
            at = datetime.fromisoformat(text)
            at = at.astimezone(UTC) if at.tzinfo else at
            return at.replace(tzinfo=UTC if type_ == "TIMESTAMPTZ" else None).isoformat()
        case "UUID":
            return str(uuid.UUID(text))
        case "BLOB":
            return as_text(bytes.fromhex(re.sub(r"^[0\\]x", "", text)))
        case "BOOLEAN":
            return as_text(bool(("false", "true").index(text.lower())))
    return text


def _compared(column: str, type_: str) -> str:
    if type_ == "BLOB":  # whose literals differ between warehouses
        return f"md5({column})"
    return column if type_ in _CAST or _EXACT_NUMBER.match(type_) else f"CAST({column} AS TEXT)"


def _fits(text: str, type_: str) -> bool:
    """Whether a cast keeps a number as it is. It could round it to another key, or overflow."""
    if not _EXACT_NUMBER.match(type_) or (held := range_of(type_)) is None:
        return True
    number = Fraction(text)
    return held.holds(NumberRange(number, number, len(text.partition(".")[2])))


def _staged_text(text: str, type_: str) -> str:
    if type_ == "BLOB":
        return hashlib.md5(bytes.fromhex(text[2:]), usedforsecurity=False).hexdigest()
    return text


def _staged_type(session: Session, type_: str) -> str:
    return session.native_type(type_) if type_ in _CAST or _EXACT_NUMBER.match(type_) else "TEXT"
