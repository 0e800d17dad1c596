"""Reads JSON Lines and JSON. Numbers keep every digit."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any

import ijson
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.content import damaged_error, line_chunks, open_text
from dq_assets.ingest.formats.records import (
    MAX_DEPTH,
    MAX_DIGITS,
    MAX_RECORD,
    TOO_DEEP,
    TOO_LONG,
    Batch,
    ReadOptions,
    Unreadable,
    is_too_deep,
    storable,
)

# Matches a line whose numbers orjson could round, or that could pass a limit.
_NEEDS_CARE = rf"(^|[:,\[\s])-?([\d.]{{16}}|[\d.]+[eE])|(?s:[\[{{].*){{{MAX_DEPTH // 10}}}|^\s*$"
_HALF_PAIR = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
_ESCAPES = re.compile(r"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|u([dD][89a-fA-F]..))")
_HALF = uuid.uuid4().hex  # a placeholder for the \u of half a surrogate pair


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
            raise ValueError("it holds bytes that are not UTF-8 text") from None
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
    raise ValueError(f"not JSON: {word} is not a number that JSON has")


def parse_lines(texts: Sequence[str], first_line: int) -> Batch:
    """Parses JSON Lines: with orjson where that is exact, and else with `parse_record`."""
    try:
        array = pa.array(texts, pa.string())
        is_long = pc.greater(pc.binary_length(array), MAX_RECORD)
        careful = pc.or_(pc.match_substring_regex(array, _NEEDS_CARE), is_long).to_pylist()
    except UnicodeEncodeError:
        careful = [True] * len(texts)
    lines, records, raws, unreadable = [], [], [], []
    for line, (text, needs_care) in enumerate(zip(texts, careful, strict=True), first_line):
        try:
            if needs_care and not text.strip(" \t\r\n\x1a\ufeff"):
                continue
            records.append(_parse_exactly(text) if needs_care else _parse_quickly(text))
        except ValueError as error:
            unreadable.append(Unreadable(line, storable(text), str(error)))
        else:
            lines.append(line)
            raws.append(text)
    return Batch(lines, records, raws, unreadable)


def _parse_quickly(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return _parse_exactly(text)


def _parse_exactly(text: str) -> Any:
    return parse_record(text.removeprefix("\ufeff"))  # concatenated files keep their BOMs


def read_lines(path: Path, options: ReadOptions) -> Iterator[Batch]:
    with open_text(path, options.csv.encoding) as text:
        first_line = 1
        for texts in line_chunks(text):
            yield parse_lines(texts, first_line)
            first_line += len(texts)


def read_document(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Reads a JSON array, or concatenated JSON values. A record's number serves as its line."""
    with open_text(path, options.csv.encoding) as text:
        head = text.read(MAX_RECORD // 16).lstrip()
    if _is_json_lines(head):
        yield from read_lines(path, options)
        return
    first, prefix = 1, "item" if head.startswith("[") else ""
    try:
        with open_text(path, options.csv.encoding) as text:
            records = ijson.items(_Utf8(text), prefix, multiple_values=True) if head else iter(())
            while chunk := list(islice(records, 2000)):
                yield _reparsed(chunk, first)
                first += len(chunk)
        with open_text(path, options.csv.encoding) as text:
            events = ijson.parse(_Utf8(text), multiple_values=True) if prefix else ()
            if any(not path and not event.endswith("_array") for path, event, _ in events):
                raise ValueError("something other than an array follows an array")
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        raise damaged_error("JSON", f"after record {first - 1:,} or later, {error}") from error


def _is_json_lines(head: str) -> bool:
    lines = [line.strip() for line in head.split("\n", 5)[:5] if line.strip()]
    if len(lines) < 2 or lines[0][0] != "{" or lines[0] == "{":
        return False
    return lines[1][0] == "{" or (lines[0][-1] == "}" and lines[1][0] not in ",]}")


def _reparsed(records: list[Any], first: int) -> Batch:
    """Serializes and parses records again, so that the same limits hold as for a line."""
    try:
        texts = [orjson.dumps(record, default=_as_written).decode() for record in records]
    except orjson.JSONEncodeError:  # an integer past 64 bits, or deep nesting
        if any(map(is_too_deep, records)):
            raise ValueError(TOO_DEEP) from None
        texts = [json_text(record) for record in records]
    return parse_lines([text.replace(_HALF, "\\u") for text in texts], first)


def _as_written(number: Decimal) -> orjson.Fragment:
    return orjson.Fragment(str(number))


class _Utf8:
    """Text as bytes for ijson, with half surrogate pairs masked, since it would alter them."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def read(self, size: int) -> bytes:
        parts = [self._text.read(size)]
        while "\\" in parts[-1][-12:]:  # so that no escape is cut in two
            parts.append(self._text.read(256))
        return _ESCAPES.sub(lambda m: _HALF + m[1] if m[1] else m[0], "".join(parts)).encode()
