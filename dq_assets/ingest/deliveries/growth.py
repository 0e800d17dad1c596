"""Finds the lines of a file that have landed before, when the file was shorter."""

import re
from contextlib import suppress
from pathlib import Path

from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.verdicts import Extends, New
from dq_assets.ingest.formats.content import content_of, format_of
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import Feed
from dq_assets.remote import files


def growth_of(feed: Feed, file: IncomingFile) -> Extends | New:
    landed = [d for d in file.earlier if d.status == "landed" and d.shares_partition(file.delivery)]
    starts = [d for d in landed if d.last_line and file.content.starts_with(d.size, d.digest)]
    starts.sort(key=lambda delivery: -delivery.size)
    if not starts or not _is_text(file):
        return New()
    for start in starts:
        _, ends_line = file.content.prefixes[start.size]
        if start.file == file.delivery.file or start.cut_off:  # its last line is then a letter
            if feed.key and [d for d in landed if d.file == start.file][-1] not in starts:
                continue  # the file held something else in between
            known = start.last_line if ends_line and not start.cut_off else start.last_line - 1
            if start.open_quote and _is_whole_row(feed, file, start.open_quote):
                known = start.open_quote - 1
            cut = [d for d in starts if d.file == start.file and d.last_line > known]
            return Extends(start, known, cut)
        # A key that returns to an earlier value must land again. A rotated log is no such return.
        if feed.key and not (file.context.is_latest(start) or _was_rotated(start, file)):
            continue
        if ends_line:  # no line is retracted for a file of another name
            return Extends(start, start.last_line)
    return New()


def _is_text(file: IncomingFile) -> bool:
    with suppress(UnreadableError):  # the file is refused once it is parsed
        return format_of(file.path) not in ("Parquet", "xlsx")
    return False


def _was_rotated(start: Delivery, file: IncomingFile) -> bool:
    """Whether `app.log` has become `app.log.1` or `app-0427.log`, and has left its old name."""
    name, stored = file.path.name, Path(start.file)
    stems = [name[: sign.start()] for sign in re.finditer(r"[\W_]", name)]
    former = (stem + ending for stem in stems for ending in (stored.suffix, file.path.suffix))
    if not any(file.names.is_name_of(stored.name, each) for each in former):
        return False
    if not files.is_file(old := file.path_of(start)):
        return True
    if files.file_stat(old) == (start.size, start.mtime):
        return False
    with files.fetched(old, file.context.project.journal.folder) as path:
        return content_of(path).digest != start.digest


def _is_whole_row(feed: Feed, file: IncomingFile, line: int) -> bool:
    """Whether a record starts on this line, with all its quotes closed."""
    with suppress(UnreadableError):
        for batch in file.batches(feed):
            if batch.lines and batch.lines[-1] >= line:
                return line in batch.lines and line != batch.open_quote
    return False
