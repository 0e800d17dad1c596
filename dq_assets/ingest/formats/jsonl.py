"""Parses JSON records, and reads JSON Lines. Numbers keep every digit."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.ingest.formats.content import line_chunks, open_text
from dq_assets.ingest.formats.records import (
    BLANK,
    MAX_DEPTH,
    MAX_DIGITS,
    MAX_RECORD,
    TOO_DEEP,
    TOO_LONG,
    Batch,
    Unreadable,
    is_too_deep,
    storable,
    unended_line,
)

# Matches a line whose numbers orjson could round, or that could pass a limit.
_NEEDS_CARE = rf"(^|[:,\[\s])-?([\d.]{{16}}|[\d.]+[eE])|(?s:[\[{{].*){{{MAX_DEPTH // 10}}}|^\s*$"
_HALF_PAIR = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


def parse_record(text: str, longest: int = MAX_RECORD) -> Any:
    """Parses one JSON value exactly, or raises `ValueError` with what is wrong."""
    if len(text) > longest:
        raise ValueError(TOO_LONG)
    try:
        record = json.loads(text, parse_float=_number, parse_int=_integer, parse_constant=_no_json)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " if "\n" in text.strip() else ""
        what = error.msg.removesuffix(" at")
        raise ValueError(f"not JSON: {what} at {where}column {error.colno}") from None
    if is_too_deep(record):
        raise ValueError(TOO_DEEP)
    if _HALF_PAIR.search(text):
        try:
            json.dumps(record, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise ValueError("it holds bytes that are not UTF-8 text; save JSON as UTF-8") from None
    return record


def _number(text: str) -> float | Decimal:
    if len(text) < 16 and "e" not in text.lower():
        return float(text)  # a float keeps this many digits exactly
    is_too_long = len(text) > 2 * MAX_DIGITS or len(text.lower().partition("e")[2]) > 5
    if is_too_long or abs((number := Decimal(text)).adjusted()) > MAX_DIGITS:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits")
    return number


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits")
    return int(text)


def _no_json(word: str) -> None:
    raise ValueError(f"not JSON: JSON does not allow the number {word}")


def parse_lines(texts: Sequence[str], first_line: int) -> Batch:
    """Parses JSON Lines: with orjson where that is exact, and else with `parse_record`."""
    try:
        array = pa.array(texts, pa.string())
        is_long = pc.greater(pc.binary_length(array), MAX_RECORD)
        careful = pc.or_(pc.match_substring_regex(array, _NEEDS_CARE), is_long).to_pylist()
    except UnicodeEncodeError:
        careful = [True] * len(texts)
    lines, records, raws, unreadable, blank = [], [], [], [], []
    for line, (text, needs_care) in enumerate(zip(texts, careful, strict=True), first_line):
        try:
            if needs_care and not text.strip(" \t\r\n\x1a\ufeff"):
                blank.append(line)
                continue
            records.append(_parse_exactly(text) if needs_care else _parse_quickly(text))
        except ValueError as error:
            unreadable.append(Unreadable(line, storable(text), str(error)))
        else:
            lines.append(line)
            raws.append(text)
    return Batch(lines, records, raws, unreadable, left_out={BLANK: blank})


def _parse_quickly(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return _parse_exactly(text)


def _parse_exactly(text: str) -> Any:
    return parse_record(text.removeprefix("\ufeff"))  # concatenated files keep their BOMs


def read_lines(path: Path) -> Iterator[Batch]:
    with open_text(path) as text:
        first_line = 1
        for texts in line_chunks(text):
            batch = parse_lines(texts, first_line)
            first_line += len(texts)
            batch.has_lines, batch.unended_line = True, unended_line(first_line - 1, texts[-1])
            yield batch
