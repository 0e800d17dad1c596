"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, compress, count, islice, repeat
from pathlib import Path
from typing import Any

from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser
from dq_assets.ingest.formats.content import line_chunks, open_text
from dq_assets.ingest.formats.headers import (
    HEADER_WITHIN,
    Row,
    header_among,
    header_score,
    no_header,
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

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))

_BROKEN_QUOTE = "a quote is not closed where its cell ends"
_OPEN_QUOTE = "a quote is not closed before the file ends"
_DELIMITERS = ",;\t|"
_NOT_TEXT = re.compile("[\ud800-\udfff]")

Parsed = tuple[int, Row | str, str]  # the line, the row or what is wrong with it, and its text


class _Unclosed(list[str]):
    """A row of a TSV without quoting, unless the file grows and closes a quote in it."""


def read(path: Path, guide: ReadOptions) -> Iterator[Batch]:
    def chunks() -> Iterator[list[str]]:
        with open_text(path, guide.csv.encoding, legacy=True) as text:
            yield from line_chunks(text)

    head = list(islice(chain.from_iterable(chunks()), 4 * HEADER_WITHIN))
    if not "".join(head).strip():
        return
    header_line, layout = _find_header(head, guide, path)
    marked = "\ufeff" + head[header_line - 1].rstrip("\r\n")
    joined = [marked + end for end in ("\n", "\r\n", "\r", "")]  # where files were joined

    def parsed() -> Iterator[list[Parsed]]:
        for some in _parse(chunks(), layout, skips_empty=True):
            yield [one for one in some if one[0] > header_line and one[2] not in joined]

    def again() -> Iterator[Row]:
        return (row for some in parsed() for _, row, _ in some if not isinstance(row, str))

    table = Table(layout, guide, again)
    titles = chain(*_parse([head[: header_line - 1]], layout))
    above = [(line, () if isinstance(row, str) else row) for line, row, _ in titles]
    yield table.records_above(above, lambda line: storable(head[line - 1]))
    for some in parsed():
        yield _batch(table, some)


def read_mended(text: str, layout: Mapping[str, Any], guide: ReadOptions) -> Batch:
    """A line of a file with this layout, as somebody has mended it."""
    parsed = chain(*_parse([text.splitlines(keepends=True)], layout))
    return _batch(Table(layout, guide, list), list(parsed))


def respell(
    record: dict[str, Any], layout: Mapping[str, Any], guide: ReadOptions
) -> dict[str, Any]:
    """A record from such a file, with what stayed text read again by today's settings."""
    speller = CellParser(guide, layout, list)
    readers = {field.name: speller.reader(field) for field in guide.fields}
    read = {n: readers[n](v) if n in readers and type(v) is str else v for n, v in record.items()}
    return {name: value for name, value in read.items() if value is not ABSENT}


def _find_header(head: list[str], guide: ReadOptions, path: Path) -> tuple[int, dict[str, Any]]:
    usual = "\t" + _DELIMITERS if ".tsv" in path.suffixes else _DELIMITERS
    readings = {}
    for delimiter in guide.csv.delimiter or usual:
        parsed = chain(*_parse([head], {"delimiter": delimiter, "spaced": False}))
        readings[delimiter] = [
            (line, row, text)
            for line, row, text in islice(parsed, HEADER_WITHIN)
            if not (isinstance(row, str) or text.lower().startswith("sep="))
        ]
    scores = {
        d: max([0, *(header_score(r, guide) for _, r, _ in rows)]) for d, rows in readings.items()
    }
    delimiter = max(scores, key=lambda d: scores[d])
    position = header_among([row for _, row, _ in readings[delimiter]], guide, scores[delimiter])
    if not scores[delimiter] or position is None:
        raise no_header(guide)
    line, row, text = readings[delimiter][position]
    spaced = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
    header = next(csv.reader([text], delimiter=delimiter, skipinitialspace=spaced))
    return line, {"delimiter": delimiter, "spaced": spaced, "header": header}


def _reader(lines: Iterable[str], layout: Mapping[str, Any]) -> Iterator[list[str]]:
    delimiter, spaced = layout["delimiter"], layout["spaced"]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)


def _parse(
    chunks: Iterable[list[str]], layout: Mapping[str, Any], skips_empty: bool = False
) -> Iterator[list[Parsed]]:
    """A broken quote costs one line: reading starts again at the next."""
    chunks, line, doomed = iter(chunks), 1, 0
    for texts in chunks:
        if (simple := _parse_one_line_rows(texts, line, layout, skips_empty)) is not None:
            yield simple
            line += len(texts)
            continue
        waiting, some, size = deque(texts), [], 0
        while waiting:
            if line < doomed:  # a quote that opens here would fail just where an earlier one did
                row, taken, _ = _next_row(deque([waiting.popleft()]), iter(()), layout)
                row = _BROKEN_QUOTE if row == _OPEN_QUOTE else row[:]  # a slice is not _Unclosed
            else:
                row, taken, tried = _next_row(waiting, chunks, layout)
                doomed = line + tried - 1
            some.append((line, row, "".join(taken)))
            line, size = line + len(taken), size + len(some[-1][2])
            if size > CHUNK or not waiting:
                yield some
                some, size = [], 0


def _parse_one_line_rows(
    texts: list[str], first: int, layout: Mapping[str, Any], skips_empty: bool
) -> list[Parsed] | None:
    """The rows, if each is one line, as in most files. Empty ones are costly to split."""
    if max(map(len, texts), default=0) > MAX_RECORD:
        return None
    # A line inside quotes may be skipped too, but then the counts below differ.
    empty = layout["delimiter"] + " \r\n" if skips_empty else ""
    filled = list(map(str.lstrip, texts, repeat(empty)))
    lines, kept = compress(count(first), filled), list(compress(texts, filled))
    with suppress(csv.Error):
        if len(rows := list(_reader(kept, layout))) == len(kept):
            return list(zip(lines, rows, kept, strict=True))
    return None


def _next_row(
    waiting: deque[str], chunks: Iterator[list[str]], layout: Mapping[str, Any]
) -> tuple[Row | str, list[str], int]:
    """The row or what is wrong with it, its lines, and how many were read to find that out."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        size = 0
        while True:
            waiting.extend(() if waiting else next(chunks, ()))
            if not waiting:
                return
            taken.append(waiting.popleft())
            if (size := size + len(taken[-1])) > MAX_RECORD:
                raise csv.Error(TOO_LONG)
            yield taken[-1]

    def are_rows(texts: list[str]) -> bool:
        """Whether these are whole rows of a TSV that has no quoting, as many have not."""
        tabs = len(layout.get("header", ())) - 1
        return layout["delimiter"] == "\t" and {text.count("\t") for text in texts} == {tabs or -1}

    problem = _BROKEN_QUOTE
    try:
        row = next(_reader(lines(), layout))
        if len(taken) == 1 or not are_rows(taken):
            return row, taken, len(taken)
    except csv.Error as error:
        if len(taken) == 1 and str(error) == TOO_LONG:
            return TOO_LONG, taken, 1
        problem = _OPEN_QUOTE if "end of data" in str(error) else problem
    waiting.extendleft(reversed(taken[1:]))
    if not are_rows(taken[:1]):
        return problem, taken[:1], len(taken)
    cells = taken[0].rstrip("\r\n").split("\t")
    return _Unclosed(cells) if problem == _OPEN_QUOTE else cells, taken[:1], len(taken)


def _batch(table: Table, some: list[Parsed]) -> Batch:
    if _NOT_TEXT.search("".join([text for _, _, text in some if not text.isascii()])):
        problem = "it holds bytes that are not text; set `csv: {encoding: ...}` if all are so"
        some = [
            (line, problem if _NOT_TEXT.search(text) else row, text) for line, row, text in some
        ]
    whole = [parsed for parsed in some if type(parsed[1]) is not str]
    lines, rows = [line for line, _, _ in whole], [row for _, row, _ in whole]
    batch = table.batch(lines, rows, lambda position: storable(whole[position][2]))
    batch.unreadable += [Unreadable(n, storable(t), r) for n, r, t in some if isinstance(r, str)]
    opened = (line for line, row, _ in some if row is _OPEN_QUOTE or type(row) is _Unclosed)
    batch.open_quote = next(opened, None)
    return batch
