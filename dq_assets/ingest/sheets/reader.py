"""Tells a sheet of dead letters from any other file by its content, and reads its rows."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any
from zoneinfo import ZoneInfo

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.content import (
    expansion_limit,
    line_chunks,
    open_bytes,
    open_text,
    require_modest_gzip,
    unreadable_as,
)
from dq_assets.ingest.formats.csv_rows import parse
from dq_assets.ingest.formats.headers import HEADER_WITHIN, names_in
from dq_assets.ingest.formats.records import CHUNK, Parsed, ReadOptions, Row
from dq_assets.ingest.formats.workbooks import workbook_of
from dq_assets.model.feeds import CsvSettings, Feed, plain_name
from dq_assets.outputs.sheets.cells import ERRORS, EXTRA, LETTER, RAW, takes_apostrophe

_MARKS = (LETTER, ERRORS)
_MARK_BYTES = [mark.encode(code) for mark in _MARKS for code in ("ascii", "utf-16-le")]
_MARK = f"(?:{LETTER}|{ERRORS})"
_BESIDE_MARK = re.compile(rf'([,;\t|])( *)"?{_MARK}|{_MARK} *"?([,;\t|])( *)', re.IGNORECASE)
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_CUT_OFF = "the file ends in this row, which lacks cells, so it may be cut off"
NO_IDS = (
    f"it is a sheet of dead letters, but its column {LETTER} is missing or repeated.",
    f"Export the dead letters again, and keep the column {LETTER}. It says which dead letter each "
    "row belongs to.",
)
_MIXED = (
    "it has a tab of dead letters, and another that looks like a file of records.",
    "Send each of those tabs as a file of its own.",
)


@dataclass(frozen=True)
class SheetRow:
    line: int
    letter: str  # its id, which a row that was added lacks
    header: tuple[str, ...]
    cells: Sequence[Any]  # as many as the header has
    problem: str = ""  # why the cells cannot be told apart. They then hold the row's text

    @property
    def has_errors(self) -> bool:
        """Whether the row has a dead letter's errors. A row that somebody added has none."""
        named = zip(self.header, self.cells, strict=False)
        return bool(_filled(cell for name, cell in named if name == ERRORS))


@dataclass(frozen=True)
class MendedSheet:
    rows: list[SheetRow]
    delimiter: str  # of a CSV file, in which a number and a text look the same
    is_unicode: bool  # False if it may be in a code page, which loses characters
    refusal: tuple[str, str] | None = None  # why none of it can be replayed, and the remedy
    tabs: Mapping[int, str] = field(default_factory=dict)  # by number, if there are several


def read_sheet(path: Path, feeds: Collection[Feed], hides_tabs: bool = True) -> MendedSheet | None:
    """Returns None for any other file, and for one so damaged that no reader can open it."""
    names = {plain_name(field.name) for feed in feeds for field in feed.fields}
    with suppress(UnreadableError), unreadable_as("a sheet"):
        require_modest_gzip(path)
        with open_bytes(path) as file:
            start = file.peek(4)[:4]
            is_marked = not start.startswith((b"{", b"PAR1")) and _has_mark(file, path)
        if is_marked and start in (_ZIP, _OLD_WORKBOOK):
            return _read_workbook(path, names, hides_tabs)
        if is_marked:
            return _read_csv(path, names)
    return None


def _has_mark(file: IO[bytes], path: Path) -> bool:
    """Searches all of a file for our columns' names, since a sort may move the header anywhere."""
    is_zip = file.read(4) == _ZIP
    file.seek(0)
    if not is_zip:
        return _holds_mark(file)
    with suppress(zipfile.BadZipFile, RuntimeError, zlib.error), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) <= expansion_limit(path):
            return any(_holds_mark(archive.open(member)) for member in archive.infolist())
    return False


def _holds_mark(file: IO[bytes]) -> bool:
    chunk = b""
    while more := file.read(CHUNK):
        chunk = chunk[-32:] + more.lower()
        if b"_" in chunk and any(mark in chunk for mark in _MARK_BYTES):
            return True
    return False


def _read_workbook(path: Path, names: set[str], hides_tabs: bool) -> MendedSheet | None:
    """Reads each visible tab that has our header. One without any header is somebody's notes."""
    options = ReadOptions((), CsvSettings(), ZoneInfo("UTC"), hides_sheets=hides_tabs)
    workbook, rows, headers = workbook_of(path, options), list[SheetRow](), []
    refusal = None
    for tab in workbook.sheets:
        parsed = [(line, row, "") for line, row in enumerate(tab.rows, tab.first_line)]
        if (position := _find_header(tab.rows, names)) is not None:
            headers.append(header := _header(tab.rows[position]))
            rows += _rows(parsed, position, header)
            refusal = refusal if header.count(LETTER) == 1 else NO_IDS
        elif any(len(names_in(row) & names) > 1 for row in tab.rows[:HEADER_WITHIN]):
            refusal = _MIXED
    tabs = {tab.number: tab.name for tab in workbook.sheets if workbook.has_several}
    return MendedSheet(rows, "", True, refusal, tabs) if headers else None


def _read_csv(path: Path, names: set[str]) -> MendedSheet | None:
    with open_text(path) as text:
        chunks, is_unicode = list(line_chunks(text)), getattr(text, "encoding", "") != "utf-8"
    marked = (line for line in chain(*chunks) if "_dq_" in line.lower())
    signs = ("".join(pair) for line in marked for pair in _BESIDE_MARK.findall(line))
    for delimiter, is_spaced in dict.fromkeys((sign[0], len(sign) > 1) for sign in signs):
        parsed = list(chain(*parse(chunks, {"delimiter": delimiter, "spaced": is_spaced})))
        cells = [() if isinstance(row, str) else row for _, row, _ in parsed]
        if (position := _find_header(cells, names)) is not None:
            header = _header(cells[position])
            others = "".join(line for line in chain(*chunks) if not line.isascii())
            is_unicode |= bool(others) and not re.search("[\udc80-\udcff]", others)
            rows = list(_rows(parsed, position, header))
            return MendedSheet(
                rows, delimiter, is_unicode, None if header.count(LETTER) == 1 else NO_IDS
            )
    return None


def _find_header(rows: Sequence[Row], names: set[str]) -> int | None:
    """Finds our columns beside names of fields. Under another header, they are a record's text."""
    for position, row in enumerate(rows):
        if marks := len({c.strip().lower() for c in row if type(c) is str}.intersection(_MARKS)):
            score, above = len(names_in(row) & names), rows[: min(position, HEADER_WITHIN)]
            is_best = all(len(names_in(other) & names) < max(score, 1) for other in above)
            if marks + score > 1 and is_best:
                return position
    return None


def _header(row: Row) -> tuple[str, ...]:
    return tuple(map(_unprotected, row))


def _unprotected(cell: Any) -> str:
    if (name := (text := str(cell)).strip().lower()) in (*_MARKS, RAW, EXTRA):
        return name
    return text[1:] if text[:1] == "'" and takes_apostrophe(text) else text


def _rows(parsed: Sequence[Parsed], position: int, header: tuple[str, ...]) -> Iterator[SheetRow]:
    """Yields all but blank rows, repeats of the header, and titles.

    A sort can put records above the header. What stands there is a title if it has one cell, or if
    it has no letter and a blank row follows.
    """
    gaps = (n for n in range(position) if not _filled(parsed[n][1]))
    last_gap, header_row = max(gaps, default=-1), parsed[position][1]
    id_column = header.index(LETTER) if LETTER in header else len(header)
    for n, (line, row, text) in enumerate(parsed):
        if row == header_row or not (filled := _filled(row)):
            continue
        letter = "" if isinstance(row, str) else "".join(map(str, row[id_column : id_column + 1]))
        letter = letter.strip().lstrip("'").lower()
        if n < position and (filled == 1 or (n < last_gap and not letter)):
            continue
        if problem := _problem(row, text, header):
            yield SheetRow(line, "", header, [text], problem)
        else:
            yield SheetRow(line, letter, header, [*row, *[""] * len(header)][: len(header)])


def _filled(cells: Iterable[Any]) -> int:
    return sum(cell != "" and not (type(cell) is str and cell.isspace()) for cell in cells)


def _problem(row: Row | str, text: str, header: Sequence[str]) -> str:
    """A row that was typed into a CSV file may lack the cells of our own columns."""
    if isinstance(row, str):
        return row
    if len(row) == len(header):
        return ""
    lacks_field = any(name and name not in _MARKS for name in header[len(row) :])
    if lacks_field or _filled(row[len(header) :]):
        return f"the row has {len(row)} cells, and the header has {len(header)}"
    return _CUT_OFF if len(row) < len(header) and not text.endswith(("\n", "\r")) else ""
