"""Splits the lines of a CSV or TSV file into rows. A broken quote spoils only its own line."""

import csv
import importlib.util
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress, count, repeat
from typing import Any, cast

from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, TOO_LONG, Parsed, Row

OPEN_QUOTE = "a quote is not closed before the file ends"

_BROKEN_QUOTE = "a quote is not closed where its cell ends"
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)


def _load_csv_parser() -> Any:
    """Loads a second instance of the extension module behind `csv`, to raise its field size limit.

    Each instance has its own limit (PEP 630), so the host program's stays as it is.
    """
    spec = importlib.util.find_spec(csv.reader.__module__)
    assert spec is not None
    assert spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_RECORD)
    return parser


_CSV = _load_csv_parser()


class Unclosed(list[str]):
    """A row of a TSV without quoting, unless the file grows and closes a quote in it."""


def _reader(lines: Iterable[str], layout: Mapping[str, Any]) -> Iterator[list[str]]:
    dialect = {"delimiter": layout["delimiter"], "skipinitialspace": layout["spaced"]}
    if escape := layout.get("escape"):
        # Before any other character, as in `C:\temp` or `\N`, the backslash is part of the text.
        escaped = ('"', escape, layout["delimiter"], "\r", "\n")
        keep = partial(
            _ESCAPE.sub, lambda pair: pair[0] if pair[1] in escaped else escape + pair[0]
        )
        lines = map(keep, lines)
    return cast(Iterator[list[str]], _CSV.reader(lines, strict=True, escapechar=escape, **dialect))


def parse(
    chunks: Iterable[list[str]], layout: Mapping[str, Any], skips_empty: bool = False
) -> Iterator[list[Parsed]]:
    """Parses chunks of lines into rows. After a broken quote, it starts again at the next line."""
    chunks, line, broken_until = iter(chunks), 1, 0
    for texts in chunks:
        if (simple := _parse_one_line_rows(texts, line, layout, skips_empty)) is not None:
            yield simple
            line += len(texts)
            continue
        waiting, chunk, size = deque(texts), [], 0
        while waiting:
            if line < broken_until:  # a quote opened here would fail where an earlier one did
                row, consumed, _ = _next_row(deque([waiting.popleft()]), iter(()), layout)
                row = _BROKEN_QUOTE if row == OPEN_QUOTE else row[:]  # a slice is not Unclosed
            else:
                row, consumed, tried = _next_row(waiting, chunks, layout)
                broken_until = line + tried - 1
            chunk.append((line, row, "".join(consumed)))
            line, size = line + len(consumed), size + len(chunk[-1][2])
            if size > CHUNK or not waiting:
                yield chunk
                chunk, size = [], 0


def _parse_one_line_rows(
    texts: list[str], first: int, layout: Mapping[str, Any], skips_empty: bool
) -> list[Parsed] | None:
    """The fast path: returns the rows if each is one line.

    With `skips_empty`, a line of only delimiters is a row without cells, as it is costly to split.
    """
    if max(map(len, texts), default=0) > MAX_RECORD:
        return None
    # A line inside quotes may be skipped too, but then the counts below differ.
    empty = layout["delimiter"] + " \r\n" if skips_empty else ""
    filled = list(map(str.lstrip, texts, repeat(empty)))
    kept = list(compress(texts, filled))
    with suppress(_CSV.Error):
        if len(rows := list(_reader(kept, layout))) == len(kept):
            if len(kept) < len(texts):
                split = iter(rows)
                rows = [next(split) if text else [] for text in filled]
            return list(zip(count(first), rows, texts))
    return None


def _next_row(
    waiting: deque[str], chunks: Iterator[list[str]], layout: Mapping[str, Any]
) -> tuple[Row | str, list[str], int]:
    """Returns the next row or its error, its lines, and how many lines were read to find out."""
    consumed: list[str] = []

    def lines() -> Iterator[str]:
        size = 0
        while True:
            waiting.extend(() if waiting else next(chunks, ()))
            if not waiting:
                return
            consumed.append(waiting.popleft())
            if (size := size + len(consumed[-1])) > MAX_RECORD:
                raise _CSV.Error(TOO_LONG)
            yield consumed[-1]

    def are_rows(texts: list[str]) -> bool:
        """Whether these are whole rows of a TSV that has no quoting, which is common."""
        tabs = len(layout.get("header", ())) - 1
        return layout["delimiter"] == "\t" and {text.count("\t") for text in texts} == {tabs or -1}

    problem = _BROKEN_QUOTE
    try:
        row = next(_reader(lines(), layout))
        if len(consumed) == 1 or not are_rows(consumed):
            return row, consumed, len(consumed)
    except _CSV.Error as error:
        if len(consumed) == 1 and str(error) == TOO_LONG:
            return TOO_LONG, consumed, 1
        problem = OPEN_QUOTE if "end of data" in str(error) else problem
    waiting.extendleft(reversed(consumed[1:]))
    if not are_rows(consumed[:1]):
        return problem, consumed[:1], len(consumed)
    cells = consumed[0].rstrip("\r\n").split("\t")
    return Unclosed(cells) if problem == OPEN_QUOTE else cells, consumed[:1], len(consumed)
