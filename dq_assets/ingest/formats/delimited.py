"""Reads CSV and TSV files: finds their delimiter and header, and turns their rows into records."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT, CellParser
from dq_assets.ingest.formats.content import line_chunks, open_text
from dq_assets.ingest.formats.csv_rows import OPEN_QUOTE, Unclosed, parse
from dq_assets.ingest.formats.headers import (
    HEADER_WITHIN,
    header_among,
    header_score,
    no_header_error,
)
from dq_assets.ingest.formats.records import (
    BLANK,
    Batch,
    Parsed,
    ReadOptions,
    Row,
    Unreadable,
    unended_line,
)
from dq_assets.ingest.formats.shapes import Shape, is_one_column, shape_of
from dq_assets.ingest.formats.tabular import Table
from dq_assets.model.lines import HEADER

_DELIMITERS = "\t;|,"  # by how rarely each occurs in text
_DECLARED = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)  # a first line that Excel reads
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_NOT_TEXT_WORD = re.compile('[^\\s,;|"]{0,20}[\udc80-\udcff][^\\s,;|"]{0,20}')
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932", "gbk", "cp949")
_ESCAPED_QUOTE = "; if a backslash escapes quotes, set `csv: {escape: '\\'}`"


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    def chunks() -> Iterator[list[str]]:
        with open_text(path, options.csv.encoding) as text:
            first = 1
            for lines in line_chunks(text):
                if not options.csv.encoding:
                    _require_unicode(lines, first)
                yield lines
                first += len(lines)

    head = list(islice(chain.from_iterable(chunks()), 4 * HEADER_WITHIN))
    if not "".join(head).strip():
        yield from _blank_file(chunks(), options)
        return
    above, header_text, layout = _find_layout(head, options)
    first_line = layout["first_line"]
    marked = "\ufeff" + header_text.rstrip("\r\n")
    repeats = {marked + end for end in ("\n", "\r\n", "\r", "")}  # in concatenated files

    def parsed() -> Iterator[tuple[list[Parsed], list[int]]]:
        """Yields the rows under the header, and apart from them the lines of `repeats`."""
        for chunk in parse(chunks(), layout, skips_empty=True):
            rows = [row for row in chunk if row[0] >= first_line]
            again = [line for line, _, text in rows if text[0] == "\ufeff" and text in repeats]
            yield [row for row in rows if row[2] not in repeats] if again else rows, again

    def all_rows() -> Iterator[Row]:
        return (row for chunk, _ in parsed() for _, row, _ in chunk if not isinstance(row, str))

    table = Table(layout, options, all_rows)
    declaration = [1] if _DECLARED.fullmatch(head[0]) else []
    top = table.top(above, declaration + ([first_line - 1] if header_text else []))
    yield replace(top, has_lines=True, unended_line=unended_line(first_line - 1, header_text))
    for chunk, again in parsed():
        batch = _batch(table, chunk, layout)
        headers = sorted([*batch.left_out.get(HEADER, ()), *again])
        yield replace(batch, left_out={**batch.left_out, HEADER: headers})


def _blank_file(chunks: Iterable[list[str]], options: ReadOptions) -> Iterator[Batch]:
    """Accounts for a file whose first lines are all blank. Any text below them has no header."""
    first = 1
    for lines in chunks:
        if "".join(lines).strip():
            raise no_header_error(options)
        yield Batch(left_out={BLANK: range(first, first := first + len(lines))})


def parse_row(text: str, layout: Mapping[str, Any], options: ReadOptions) -> Any:
    """Parses a fixed row of a file with this layout, or raises `ValueError`."""
    layout = {**layout, "escape": options.csv.escape}
    parsed = chain(*parse([text.splitlines(keepends=True)], layout))
    batch = _batch(Table(layout, replace(options, skip_rows=()), list), list(parsed), layout)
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


def _find_layout(head: list[str], options: ReadOptions) -> tuple[list[Parsed], str, dict[str, Any]]:
    """Returns the rows above the header, the header's text, and how to parse the rows under it."""
    declared = _DECLARED.fullmatch(head[0])
    delimiters = options.csv.delimiter or (declared[1] if declared else _DELIMITERS)
    dialect = {"spaced": False, "escape": options.csv.escape}
    readings = {
        delimiter: [*chain(*parse([head], {**dialect, "delimiter": delimiter}))][bool(declared) :]
        for delimiter in delimiters
    }
    rows = {d: [() if isinstance(r, str) else r for _, r, _ in p] for d, p in readings.items()}
    if options.fields and options.csv.header is not False:
        delimiter, position = _header_by_names(rows, options)
    else:
        delimiter, shape = _table_by_shape(rows)
        if options.csv.header is False:
            names = [f.name for f in options.fields] or [
                f"column_{n + 1}" for n in range(shape.width)
            ]
            layout = {"delimiter": delimiter, "header": names, "first_line": 1 + bool(declared)}
            return [], "", dialect | layout
        if not (shape.has_header or options.csv.header):
            raise no_header_error(options)
        position = shape.first
    *above, (line, row, text) = readings[delimiter][: position + 1]
    dialect["spaced"] = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
    [[(_, header, _)]] = parse([[text]], layout := {**dialect, "delimiter": delimiter})
    header = row if isinstance(header, str) else header
    return above, text, layout | {"header": header, "first_line": line + 1}


def _header_by_names(rows: Mapping[str, list[Row]], options: ReadOptions) -> tuple[str, int]:
    """Returns the delimiter that reveals most of the schema's names, and the header's position."""
    scores = {
        d: max([(0, 0), *((header_score(row, options), len(row)) for row in top[:HEADER_WITHIN])])
        for d, top in reversed([*rows.items()])
    }
    best, _ = scores[delimiter := max(scores, key=lambda d: scores[d])]
    position = header_among(rows[delimiter][:HEADER_WITHIN], options, best)
    if not best or position is None:
        raise no_header_error(options)
    return delimiter, position


def _table_by_shape(rows: Mapping[str, list[Row]]) -> tuple[str, Shape]:
    """Returns the delimiter that splits the most rows into equally many cells, and their shape."""
    shapes = {delimiter: shape_of(top, HEADER_WITHIN) for delimiter, top in rows.items()}
    tables = [d for d, shape in shapes.items() if shape.width > 1 and not is_one_column(rows[d], d)]
    if tables:
        delimiter = max(tables, key=lambda d: shapes[d].height)
    else:  # one column, which no delimiter may split
        delimiter = min(reversed([*rows]), key=lambda d: sum(len(row) != 1 for row in rows[d]))
    return delimiter, shapes[delimiter]


def _require_unicode(lines: Sequence[str], first: int) -> None:
    """Refuses a file in a code page. The bytes do not tell which, so the message shows several."""
    if not _NOT_TEXT.search("".join([text for text in lines if not text.isascii()])):
        return
    line, text = next((n, text) for n, text in enumerate(lines, first) if _NOT_TEXT.search(text))
    word = "".join(_NOT_TEXT_WORD.findall(text)[:1]).encode(errors="surrogateescape")
    readings = {page: word.decode(page, "replace") for page in _CODE_PAGES}
    shown = "".join(f", {r} in {page}" for page, r in readings.items() if r and "\ufffd" not in r)
    raise UnreadableError(
        f"line {line:,} is not UTF-8{'. A word of it reads' + shown[1:] if shown else ''}.",
        "Set `csv.encoding` on the feed. For example, `csv: {encoding: cp1252}` reads what Excel "
        "saves in Western Europe and the Americas. If you set `utf-8`, the file is loaded and "
        "only the lines that are not UTF-8 become dead letters.",
    )


def _batch(table: Table, chunk: list[Parsed], layout: Mapping[str, Any]) -> Batch:
    if _NOT_TEXT.search("".join([text for _, _, text in chunk if not text.isascii()])):
        problem = "it holds bytes that are not text in the feed's `csv.encoding`"
        chunk = [
            (line, problem if _NOT_TEXT.search(text) else row, text) for line, row, text in chunk
        ]
    batch = table.batch(chunk)
    if not layout.get("escape"):
        batch.unreadable = list(map(_with_escape_hint, batch.unreadable))
    opened = (line for line, row, _ in chunk if row is OPEN_QUOTE or type(row) is Unclosed)
    batch.open_quote, batch.has_lines = next(opened, None), True
    batch.unended_line = unended_line(chunk[-1][0], chunk[-1][2]) if chunk else None
    return batch


def _with_escape_hint(bad: Unreadable) -> Unreadable:
    if '\\"' not in bad.raw:
        return bad
    error = bad.error.partition("; ")[0] + _ESCAPED_QUOTE
    return replace(bad, error=error, setting=("escape", "\\"))
