"""Tells which lines of a file have landed before, when it was shorter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.formats import ReadOptions, read_records
from dq_assets.ingest.formats.content import Content, content_of, kind_of
from dq_assets.model.feeds import Delivery, Feed


@dataclass(frozen=True)
class Growth:
    known: int = 0  # the last line that need not be read again
    cut: Sequence[Delivery] = ()  # those that read later lines half written, the longest first
    start: Delivery | None = None  # the one that the file begins with


def growth_of(
    feed: Feed, path: Path, content: Content, landed: Sequence[Delivery], dock: IngestContext
) -> Growth:
    """`landed` are the feed's deliveries, in their order of arrival."""
    starts = [
        start
        for start in sorted(landed, key=lambda delivery: -delivery.size)
        if start.last_line and content.starts_with(start.size, start.digest)
    ]
    if not starts or kind_of(path) in ("Parquet", "xlsx"):
        return Growth()
    file = dock.label(path)
    for start in starts:
        _, ends_line = content.prefixes[start.size]
        if start.file == file:
            if feed.key and [d for d in landed if d.file == file][-1] not in starts:
                continue  # it held something else in between
            known = start.last_line - (not ends_line)
            if (line := _open_quote(start)) and _reads_now(path, dock.guide(feed), line):
                known = line - 1
            cut = [s for s in starts if s.file == file and s.last_line > known]
            return Growth(known, cut, start)
        # On, off and on must end as on. A log that was rotated is no such return.
        if feed.key and not (dock.is_latest(start) or _was_rotated(start, path, dock)):
            continue
        if ends_line:  # nothing that landed is taken back for a file of another name
            return Growth(start.last_line, start=start)
    return Growth()


def _open_quote(delivery: Delivery) -> int | None:
    """Up to 0.2.0, a delivery noted only whether its last line could be read."""
    last = delivery.last_line if delivery.detail.get("ends_unreadable") else None
    line: int | None = delivery.detail.get("open_quote", last)
    return line


def _was_rotated(start: Delivery, path: Path, dock: IngestContext) -> bool:
    """Whether `app.log` has become `app.log.1` or `app-0427.log`, and has left its old name."""
    old = dock.home / start.file
    is_named_after = re.match(rf"{re.escape(old.stem)}[\W_]", path.name) is not None
    return is_named_after and not (old.is_file() and content_of(old).digest == start.digest)


def _reads_now(path: Path, guide: ReadOptions, line: int) -> bool:
    for batch in read_records(path, guide):
        if batch.lines and batch.lines[-1] >= line:
            return line in batch.lines and line != batch.open_quote
    return False
