"""Reads CSV and TSV files. A broken quote spoils one line, and not the rest of the file."""

import csv
import importlib.util
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, compress, count, islice, repeat
from pathlib import Path
from typing import Any, cast

from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser
from dq_assets.ingest.formats.content import line_chunks, open_text
from dq_assets.ingest.formats.headers import (
    HEADER_WITHIN,
    Row,
    header_among,
    header_score,
    no_header_error,
)
from dq_assets.ingest.formats.records import (
    CHUNK,
    MAX_RECORD,
    TOO_LONG,
    Batch,
    ReadOptions,
    Unreadable,
    storable,
)
from dq_assets.ingest.formats.tabular import Table

_BROKEN_QUOTE = "a quote is not closed where its cell ends"
_OPEN_QUOTE = "a quote is not closed before the file ends"
_DELIMITERS = ",;\t|"
_NOT_TEXT = re.compile("[\ud800-\udfff]")

Parsed = tuple[int, Row | str, str]  # the line, the row or what is wrong with it, and its text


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


class _Unclosed(list[str]):
    """A row of a TSV without quoting, unless the file grows and closes a quote in it."""


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    def chunks() -> Iterator[list[str]]:
        with open_text(path, options.csv.encoding, legacy=True) as text:
            yield from line_chunks(text)

    head = list(islice(chain.from_iterable(chunks()), 4 * HEADER_WITHIN))
    if not "".join(head).strip():
        return
    header_line, layout = _find_header(head, options, path)
    marked = "\ufeff" + head[header_line - 1].rstrip("\r\n")
    repeats = [marked + end for end in ("\n", "\r\n", "\r", "")]  # in concatenated files

    def parsed() -> Iterator[list[Parsed]]:
        for chunk in _parse(chunks(), layout, skips_empty=True):
            yield [row for row in chunk if row[0] > header_line and row[2] not in repeats]

    def all_rows() -> Iterator[Row]:
        return (row for chunk in parsed() for _, row, _ in chunk if not isinstance(row, str))

    table = Table(layout, options, all_rows)
    titles = chain(*_parse([head[: header_line - 1]], layout))
    above = [(line, () if isinstance(row, str) else row) for line, row, _ in titles]
    yield table.records_above(above, lambda line: storable(head[line - 1]))
    for chunk in parsed():
        yield _batch(table, chunk)


def parse_row(text: str, layout: Mapping[str, Any], options: ReadOptions) -> Any:
    """Parses a fixed row of a file with this layout, or raises `ValueError`."""
    parsed = chain(*_parse([text.splitlines(keepends=True)], layout))
    batch = _batch(Table(layout, options, list), list(parsed))
    if batch.unreadable or len(batch.records) != 1:
        raise ValueError(batch.unreadable[0].error if batch.unreadable else "it is not one row")
    return batch.records[0]


def reparse_cells(
    record: dict[str, Any], layout: Mapping[str, Any], options: ReadOptions
) -> dict[str, Any]:
    """Parses the cells of a record that stayed text again, with the feed's current settings."""
    parser = CellParser(options, layout, list)
    readers = {field.name: parser.reader(field) for field in options.fields}
    read = {n: readers[n](v) if n in readers and type(v) is str else v for n, v in record.items()}
    return {name: value for name, value in read.items() if value is not ABSENT}


def _find_header(head: list[str], options: ReadOptions, path: Path) -> tuple[int, dict[str, Any]]:
    """Returns the header's line, and the layout: the delimiter that reveals most field names."""
    usual = "\t" + _DELIMITERS if ".tsv" in path.suffixes else _DELIMITERS
    readings = {}
    for delimiter in options.csv.delimiter or usual:
        parsed = chain(*_parse([head], {"delimiter": delimiter, "spaced": False}))
        readings[delimiter] = [
            (line, row, text)
            for line, row, text in islice(parsed, HEADER_WITHIN)
            if not (isinstance(row, str) or text.lower().startswith("sep="))
        ]
    scores = {
        d: max([0, *(header_score(r, options) for _, r, _ in rows)]) for d, rows in readings.items()
    }
    delimiter = max(scores, key=lambda d: scores[d])
    position = header_among([row for _, row, _ in readings[delimiter]], options, scores[delimiter])
    if not scores[delimiter] or position is None:
        raise no_header_error(options)
    line, row, text = readings[delimiter][position]
    spaced = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
    header = next(_CSV.reader([text], delimiter=delimiter, skipinitialspace=spaced))
    return line, {"delimiter": delimiter, "spaced": spaced, "header": header}


def _reader(lines: Iterable[str], layout: Mapping[str, Any]) -> Iterator[list[str]]:
    dialect = {"delimiter": layout["delimiter"], "skipinitialspace": layout["spaced"]}
    return cast(Iterator[list[str]], _CSV.reader(lines, strict=True, **dialect))


def _parse(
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
                row = _BROKEN_QUOTE if row == _OPEN_QUOTE else row[:]  # a slice is not _Unclosed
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
    """The fast path: returns the rows if each is one line. Empty lines are costly to split."""
    if max(map(len, texts), default=0) > MAX_RECORD:
        return None
    # A line inside quotes may be skipped too, but then the counts below differ.
    empty = layout["delimiter"] + " \r\n" if skips_empty else ""
    filled = list(map(str.lstrip, texts, repeat(empty)))
    lines, kept = compress(count(first), filled), list(compress(texts, filled))
    with suppress(_CSV.Error):
        if len(rows := list(_reader(kept, layout))) == len(kept):
            return list(zip(lines, rows, kept, strict=True))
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
        problem = _OPEN_QUOTE if "end of data" in str(error) else problem
    waiting.extendleft(reversed(consumed[1:]))
    if not are_rows(consumed[:1]):
        return problem, consumed[:1], len(consumed)
    cells = consumed[0].rstrip("\r\n").split("\t")
    return _Unclosed(cells) if problem == _OPEN_QUOTE else cells, consumed[:1], len(consumed)


def _batch(table: Table, chunk: list[Parsed]) -> Batch:
    if _NOT_TEXT.search("".join([text for _, _, text in chunk if not text.isascii()])):
        problem = "it holds bytes that are not text; set `csv: {encoding: ...}` if all are so"
        chunk = [
            (line, problem if _NOT_TEXT.search(text) else row, text) for line, row, text in chunk
        ]
    whole = [parsed for parsed in chunk if type(parsed[1]) is not str]
    lines, rows = [line for line, _, _ in whole], [row for _, row, _ in whole]
    batch = table.batch(lines, rows, lambda position: storable(whole[position][2]))
    batch.unreadable += [Unreadable(n, storable(t), r) for n, r, t in chunk if isinstance(r, str)]
    opened = (line for line, row, _ in chunk if row is _OPEN_QUOTE or type(row) is _Unclosed)
    batch.open_quote = next(opened, None)
    return batch
