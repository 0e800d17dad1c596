"""Tells which lines of a file have landed before, when it was shorter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dq_assets.files import Guide, read_records
from dq_assets.files.content import Content, kind_of
from dq_assets.model.feeds import Delivery, Feed


@dataclass(frozen=True)
class Growth:
    known: int = 0  # the last line that need not be read again
    cut: Sequence[Delivery] = ()  # those that read later lines half written, the longest first


def growth_of(
    feed: Feed, path: Path, file: str, content: Content, landed: Sequence[Delivery], guide: Guide
) -> Growth:
    """`landed` are the feed's deliveries, in their order of arrival."""
    starts = [
        start
        for start in sorted(landed, key=lambda delivery: -delivery.size)
        if start.last_line and content.prefixes.get(start.size, ("",))[0] == start.digest
    ]
    if not starts or kind_of(path) in ("Parquet", "xlsx"):
        return Growth()
    for start in starts:
        _, ends_line = content.prefixes[start.size]
        if start.file == file:
            known = start.last_line - (not ends_line)
            if (line := start.detail.get("open_quote")) and _reads_now(path, guide, line):
                known = line - 1
            return Growth(known, [s for s in starts if s.file == file and s.last_line > known])
        # Nothing is taken back for a file of another name. And on, off and on must end as on.
        if ends_line and (not feed.key or start is landed[-1]):
            return Growth(start.last_line)
    return Growth()


def _reads_now(path: Path, guide: Guide, line: int) -> bool:
    for batch in read_records(path, guide):
        if batch.lines and batch.lines[-1] >= line:
            return line in batch.lines
    return False
