"""Opens and hashes a file, unpacked if it is gzipped, and detects its format and encoding."""

import codecs
import gzip
import hashlib
import io
import re
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, storable

_UNICODE = ["utf_8", "utf_16", "utf_32"]
_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ARCHIVE = re.compile(
    rb"\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar(\x0000|  \0)"
)
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{5}")  # no Western word has so many accents in a row
_MAGIC_BYTES = {b"PAR1": "Parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_ENDINGS = {".csv": "CSV", ".tsv": "CSV", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines"}


@dataclass(frozen=True)
class Content:
    """The hashes of a file's unpacked bytes."""

    digest: str
    size: int
    # For each earlier file's size: the digest of that many bytes, and whether a line ends there.
    prefixes: dict[int, tuple[str, bool]]

    def starts_with(self, size: int, digest: str) -> bool:
        """Whether it begins with a shorter file, whose size was passed to `content_of`."""
        return self.prefixes.get(size, ("",))[0] == digest


def open_bytes(path: Path) -> io.BufferedReader:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(io.BufferedReader, gzip.open(path)) if is_packed else path.open("rb")


def open_text(path: Path, encoding: str | None = None, legacy: bool = False) -> IO[str]:
    """Opens a file as text. Undecodable bytes become lone surrogates, and spoil only their record.

    A byte order mark overrides `encoding`. So does detected Unicode, except in a `legacy` format
    such as CSV, which may well be in a code page.
    """
    evidence = _evidence(path)
    if not (encoding and legacy) or b"".join(evidence).startswith(_ORDER_MARKS):
        encoding = _encoding(evidence, encoding or ("cp1252" if legacy else "utf_8"), legacy)
    encoding = "utf-8-sig" if encoding.lower() in ("utf_8", "utf-8", "utf8") else encoding
    return io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape", newline="")


def _encoding(evidence: list[bytes], default: str, legacy: bool) -> str:
    detect = partial(charset_normalizer.from_bytes, cp_isolation=_UNICODE, threshold=9)
    encodings = [matches[0].encoding for matches in map(detect, evidence) if matches]
    if encodings and 2 * len(encodings) > len(evidence):
        return encodings[0]
    # A few such lines may be Unicode by chance, or the others may be damaged.
    if legacy and (encodings or any(map(_NOT_WESTERN.search, evidence))):
        raise UnreadableError(
            "its text is not plainly Unicode or Windows-1252.",
            "Set `csv: {encoding: ...}` on the feed, such as utf-8, cp1252, cp1251 or shift_jis.",
        )
    return default


def _evidence(path: Path) -> list[bytes]:
    """Returns the first lines that are not plain ASCII, however far down they are."""
    with open_bytes(path) as file:
        while chunk := file.read(CHUNK) + file.readline(CHUNK):
            if chunk.startswith(_ORDER_MARKS):
                return [chunk[: 3 if chunk[0] == 0xEF else 8]]
            if not chunk.isascii():
                return [line for line in chunk.splitlines() if not line.isascii()][:20]
    return []


def line_chunks(text: IO[str]) -> Iterator[list[str]]:
    """Yields lists of lines, with their ends. An overlong line is cut just past the limit."""
    while chunk := text.read(CHUNK):
        rest = text.readline(MAX_RECORD + 1)
        if len(rest) > MAX_RECORD:
            while (skipped := text.readline(CHUNK)) and skipped[-1] not in "\r\n":
                pass
        yield io.StringIO(chunk + rest, newline="").readlines()


def format_of(path: Path) -> str:
    """Detects a file's format from its first bytes and its name."""
    with unreadable_as("gzip"), open_bytes(path) as file:
        head = file.read(4096)
    if _ARCHIVE.match(head):
        raise archive_error()
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind := _MAGIC_BYTES.get(head[:4]) or _ENDINGS.get(ending):
        return kind
    opens_json = head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in (b"{", b"[")
    return "JSON" if opens_json or ending == ".json" else "CSV"


def content_of(path: Path, sizes: Collection[int] = ()) -> Content:
    """Hashes a file, and its prefixes of these `sizes`. A damaged gzip is hashed as packed."""
    try:
        with open_bytes(path) as file:
            return _hash(file, sizes)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        with path.open("rb") as file:
            return _hash(file, ())


def _hash(file: io.BufferedReader, sizes: Collection[int]) -> Content:
    sha, size, tail, prefixes = hashlib.sha256(), 0, b"", {}
    for stop in [*sorted({*sizes} - {0}), sys.maxsize]:
        while chunk := file.read(min(CHUNK, stop - size)):
            sha.update(chunk)
            size, tail = size + len(chunk), (tail + chunk[-2:])[-2:]
        if following := file.peek(1)[:1]:
            around = tail.removesuffix(b"\0")[-1:] + following  # UTF-16 has a NUL after a line end
            prefixes[stop] = sha.hexdigest(), b"\n" in around or b"\r" in around
    return Content(sha.hexdigest(), size, prefixes)


def raw_of(path: Path) -> str:
    """Returns the start of a file, for the dead letter that stands for all of it."""
    try:
        with open_text(path) as text:
            return storable(text.read(MAX_RECORD // 16))
    except (EOFError, zlib.error, OSError, UnicodeError):
        return ""


@contextmanager
def unreadable_as(kind: str) -> Iterator[None]:
    """Turns errors of unpacking and decoding into `UnreadableError`."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise damaged_error(kind, error) from error


def archive_error() -> UnreadableError:
    return UnreadableError("it is an archive.", "Unpack it. Only gzip is read as it is.")


def damaged_error(kind: str, error: object) -> UnreadableError:
    reason = str(error).partition("\n")[0].rstrip(".")[:200]
    return UnreadableError(
        f"it cannot be read as {kind}: {reason}.", "Ask for the file again, or fix it."
    )
