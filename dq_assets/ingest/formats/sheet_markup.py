"""Searches a workbook's XML for what Calamine does not tell.

That is a sheet's real size, how much shared text it uses, its formulas without a saved value, and
its numbers that are shown with leading zeros. No value is read here.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import pairwise
from typing import IO
from xml.etree import ElementTree

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.content import archive_error, damaged_error, expansion_error
from dq_assets.ingest.formats.records import CHUNK

MAX_UNPACKED = 1_000_000_000  # bytes; a workbook is read whole
# A sheet is read as the rectangle from A1 to its last row and column. All of them together may
# span this many cells, or more if one cell in `MAX_SPARSENESS` is filled.
MAX_AREA = 10_000_000
MAX_SPARSENESS = 20

_WORKBOOK_PARTS = ("[content_types].xml", "xl/workbook.xml", "content.xml")
_REFERENCE = rb""" r=["']([A-Z]{1,3})(\d+)["']"""
_FILLED_CELL = re.compile(_REFERENCE + rb"[^>]*(?<!/)>(?!</)")
# A formula followed by no value, or by an empty one. The latter is "" in a cell of the type `str`.
_FORMULA_ALONE = re.compile(
    rb"<(?:\w+:)?c( [^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*<[^>]*>)\s*"
    rb"(<(?:\w+:)?v\s*(?:/>|><[^>]*>)\s*)?</"
)
_SHARED_CELL = re.compile(rb""" t=["']s["'][^>]*>\s*<(?:\w+:)?v(?: [^>]*)?>\s*(\d{1,18})""")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_PADDING = re.compile(r"0(?:[- ]?0)+")

Position = tuple[int, int]  # a row and a column, from 0


@dataclass
class Markup:
    """What was found in one sheet. Its cells are counted, as its declared size is often wrong."""

    last_column: bytes = b"A"
    height: int = 0
    filled: int = 0  # cells
    text_size: int = 0  # bytes of shared text, counted once for each cell that uses it
    unsaved: list[Position] = field(default_factory=list)
    padded: dict[Position, str] = field(default_factory=dict)  # with a pattern such as 00000

    @property
    def width(self) -> int:
        return _column_number(self.last_column)


def markup_of(content: BytesIO, limit: int) -> dict[str, Markup]:
    """Searches each sheet. Refuses a workbook so large that Calamine would abort the process.

    `limit` is for its unpacked bytes, and again for the shared text that Calamine copies to cells.
    """
    size, sheets = content.getbuffer().nbytes, {}
    # Calamine reports an archive that is damaged or encrypted.
    with suppress(zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(content) as archive:
        parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        if not parts.keys() & _WORKBOOK_PARTS:
            raise archive_error()
        size = sum(member.file_size for member in archive.infolist())
        if size <= limit:
            sheets = dict(_search_sheets(archive, parts))
    size = max(size, sum(sheet.text_size for sheet in sheets.values()))
    if size > limit and limit < MAX_UNPACKED:
        raise expansion_error()
    if size > limit:
        raise UnreadableError("the workbook unpacks to more than 1 GB.", "Save it as CSV.")
    filled = sum(sheet.filled for sheet in sheets.values())
    if sum(s.width * s.height for s in sheets.values()) > max(MAX_AREA, MAX_SPARSENESS * filled):
        largest = max(sheets.values(), key=lambda sheet: sheet.width * sheet.height)
        raise UnreadableError(
            f"a sheet reaches to {largest.last_column.decode()}{largest.height}, "
            f"though only {filled:,} cells are filled.",
            "Delete the stray cells far below or beside the table, or save it as CSV.",
        )
    return sheets


def _search_sheets(archive: zipfile.ZipFile, parts: dict[str, str]) -> Iterator[tuple[str, Markup]]:
    def elements(part: str, path: str) -> list[dict[str, str]]:
        """Returns the attributes of a part's elements, without their namespaces."""
        try:
            found = (
                ElementTree.XML(archive.read(parts[part])).findall(path) if part in parts else []
            )
        except ElementTree.ParseError as error:
            raise damaged_error("xlsx", error) from error
        return [{key.rpartition("}")[2]: value for key, value in e.items()} for e in found]

    formats = {
        e.get("numFmtId"): re.sub(r'["\\]', "", e.get("formatCode", "").partition(";")[0])
        for e in elements("xl/styles.xml", "{*}numFmts/*")
    }
    styles = (formats.get(e.get("numFmtId"), "") for e in elements("xl/styles.xml", "{*}cellXfs/*"))
    patterns = {b"%d" % n: code for n, code in enumerate(styles) if _PADDING.fullmatch(code)}
    targets = {
        e.get("Id"): e.get("Target", "") for e in elements("xl/_rels/workbook.xml.rels", "*")
    }
    shared = [name for part, name in parts.items() if part.endswith("/sharedstrings.xml")]
    text_sizes = _text_sizes(archive.read(shared[0])) if shared else []
    for sheet in elements("xl/workbook.xml", "{*}sheets/*"):
        part = "xl/" + targets.get(sheet.get("id"), "").lower().lstrip("/").removeprefix("xl/")
        if part in parts:
            with archive.open(parts[part]) as xml:
                yield sheet.get("name", ""), _search(xml, patterns, text_sizes)


def _text_sizes(xml: bytes) -> list[int]:
    """Returns the bytes of each shared text, about: the least markup around one is not counted."""
    starts = [*(match.start() for match in _SHARED_TEXT.finditer(xml)), len(xml)]
    return [max(end - start - len("<si><t></t></si>"), 0) for start, end in pairwise(starts)]


def _search(xml: IO[bytes], patterns: dict[bytes, str], text_sizes: list[int]) -> Markup:
    """Searches one sheet. `patterns` has the formats with leading zeros, by style number."""
    padded_cell = re.compile(
        rb"""<(?:\w+:)?c( [^>]*\bs=["'](%b)["'][^>]*)(?<!/)>""" % b"|".join(patterns)
    )
    markup, rest = Markup(), b""
    while chunk := xml.read(CHUNK):
        whole, end, rest = (rest + chunk).rpartition(b"c>")  # so that no cell is cut in two
        whole += end
        if cells := _FILLED_CELL.findall(whole):
            letters, numbers = zip(*cells, strict=True)
            markup.last_column = max({markup.last_column, *letters}, key=_column_number)
            markup.height = max(markup.height, *map(int, {*numbers}))
            markup.filled += len(cells)
        uses = Counter(_SHARED_CELL.findall(whole)).items()
        markup.text_size += sum(text_sizes[int(n)] * k for n, k in uses if int(n) < len(text_sizes))
        for attributes, value in _FORMULA_ALONE.findall(whole):
            if not (value and re.search(rb"""t=["']str""", attributes)):
                markup.unsaved += _position(attributes)
        for attributes, style in padded_cell.findall(whole) if patterns else ():
            markup.padded |= dict.fromkeys(_position(attributes), patterns[style])
    return markup


def _position(attributes: bytes) -> list[Position]:
    """Returns the position that a cell's attributes give, or none if they leave it implied."""
    return [(int(n) - 1, _column_number(c) - 1) for c, n in re.findall(_REFERENCE, attributes)]


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
