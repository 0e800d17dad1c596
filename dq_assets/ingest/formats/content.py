"""Opens and hashes a file, unpacked if it is gzipped, and tells its format."""

import gzip
import hashlib
import io
import json
import re
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, storable

# A small file can stand for a vast one. It may unpack to the larger of these two limits.
MAX_EXPANDED = 250_000_000  # bytes
MAX_EXPANSION = 200  # times its own size

_ARCHIVE = re.compile(
    rb"\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar(\x0000|  \0)"
)
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x19\ufffd]")
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|head|meta|table|style)", re.IGNORECASE)
_BINARY_ENDINGS = {
    ".parquet": "Parquet file",
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "workbook"),
}
_MAGIC_BYTES = {b"PAR1": "Parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_ENDINGS = {".csv": "CSV", ".tsv": "CSV", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines"}
_SAVE_AS = "Ask for it as CSV, xlsx, JSON or Parquet."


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
    return cast(io.BufferedReader, gzip.open(path)) if _is_gzip(path) else path.open("rb")


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def expansion_limit(path: Path) -> int:
    """Returns how many bytes a file may come to, unpacked and with its shared texts repeated."""
    return max(MAX_EXPANDED, MAX_EXPANSION * path.stat().st_size)


def expansion_error() -> UnreadableError:
    return UnreadableError(
        f"its content expands to more than {MAX_EXPANDED // 10**6} MB, and to more than "
        f"{MAX_EXPANSION} times the size of the file.",
        "Look for a long text that is repeated in many rows. If the content is right, split the "
        "file, or send it as CSV or JSON Lines without gzip.",
    )


def require_modest_gzip(path: Path) -> None:
    """Refuses a gzip file that unpacks past its limit, and keeps none of it in memory."""
    if _is_gzip(path):
        with open_bytes(path) as file:
            file.seek(expansion_limit(path))
            if file.read(1):
                raise expansion_error()


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    """Opens a file in the Unicode encoding that its first bytes show, or else in `encoding`.

    Undecodable bytes become lone surrogates, so that the reader can name their line.
    """
    file = open_bytes(path)
    shown = json.detect_encoding(file.peek(4))
    encoding = encoding if shown == "utf-8" and encoding else shown
    return io.TextIOWrapper(file, encoding, "surrogateescape", newline="")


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
    if head.startswith(b"%PDF-"):
        raise UnreadableError("it is a PDF.", _SAVE_AS)
    if kind := _MAGIC_BYTES.get(head[:4]):
        return kind
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    text = head.decode(json.detect_encoding(head), "replace")[:1000]
    if _MARKUP.match(text):
        raise UnreadableError("it is a web page or XML.", _SAVE_AS)
    if ending in _BINARY_ENDINGS and _NOT_TEXT.search(text):
        raise UnreadableError(
            f"it is not a {_BINARY_ENDINGS[ending]}, despite its name.",
            "Ask for the file again. If it is text, end its name in .csv.",
        )
    opens_json = text.lstrip().startswith(("{", "["))
    return _ENDINGS.get(ending) or ("JSON" if opens_json or ending == ".json" else "CSV")


def content_of(path: Path, sizes: Collection[int] = ()) -> Content:
    """Hashes a file, and its prefixes of these `sizes`.

    A gzip file that is damaged, or that unpacks past its limit, is hashed as it is packed.
    """
    try:
        require_modest_gzip(path)
        with open_bytes(path) as file:
            return _hash(file, sizes)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnreadableError):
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
        else:
            break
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
    return UnreadableError("it is an archive.", "Unpack it. dq unpacks only gzip by itself.")


def damaged_error(kind: str, error: object) -> UnreadableError:
    reason = str(error).partition("\n")[0].rstrip(".")[:200]
    return UnreadableError(
        f"it cannot be read as {kind}: {reason}.", "Ask for the file again, or fix it."
    )
