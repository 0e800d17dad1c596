"""Finds the mended sheets that lie in a feed's folders, and that its `path` does not match.

Such a file is opened once, and the journal keeps the answer for as long as it stays the same.
"""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from dq_assets.errors import PermanentError, StorageError
from dq_assets.ingest import inbox
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.feeds import Feed, Inbox
from dq_assets.model.locations import Location
from dq_assets.outputs.rejects.names import is_in_rejects
from dq_assets.remote.files import StillWritingError, fetched, file_stat
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext, fingerprint

ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods", ".csv", ".tsv", ".txt")


def files_and_sheets_in(project: ProjectContext, box: Inbox) -> list[Location]:
    """Returns an inbox's own files together with those sheets, oldest first."""
    is_feed, home = isinstance(project.config.intakes[box.name], Feed), project.config.path.parent
    is_home = isinstance(box.folder, Path) and home.is_relative_to(box.folder)  # where exports go
    if is_home or not (is_feed and box.pattern):
        return inbox.files_in(box)
    folders, own = posixpath.split(box.pattern)
    files = inbox.files_in(replace(box, pattern=posixpath.join(folders, "*")))
    others = [file for file in files if not fnmatchcase(file.name, own)]
    on_top = inbox.files_in(replace(box, pattern="*")) if folders not in ("", "**") else []
    sheets = _sheets_among(project, box, [*others, *on_top])
    unwanted = {*others} - sheets
    return [f for f in files if f not in unwanted] + [f for f in on_top if f in sheets]


def _sheets_among(project: ProjectContext, box: Inbox, files: Sequence[Location]) -> set[Location]:
    files = [file for file in files if file.name.lower().endswith(ENDINGS)]
    files = [file for file in files if not is_in_rejects(file, project.config.feeds)]
    if not isinstance(box.folder, Path):
        files = _since_first_letter(project, box.name, files)
    if not files:
        return set()
    names, prefix, notes = file_names.known(project), f"{box.name} ", project.journal.strays
    keys = {f: prefix + fingerprint(names.of(box.name, f), file_stat(f)) for f in files}
    known = {key: is_sheet for key, is_sheet in notes.all().items() if key.startswith(prefix)}
    for file in (file for file in files if keys[file] not in known):
        # A file that is not the feed's must not stop it.
        with suppress(StillWritingError, PermanentError, StorageError, OSError):
            known[keys[file]] = _is_sheet(project, file)
            notes.put({keys[file]: known[keys[file]]})
    with suppress(StorageError):
        notes.put({}, delete=known.keys() - keys.values())
    return {file for file in files if known.get(keys[file])}


def _since_first_letter(
    project: ProjectContext, name: str, files: Sequence[Location]
) -> list[Location]:
    """Spares the download of a server's files that are older than any sheet can be."""
    marks, mark = project.journal.published, f"(first letter of {name})"
    if not (first := marks.get(mark)):  # which is kept, since a correction clears the counts
        summary = project.journal.feed_summaries.get(name) or FeedSummary()
        if not (first := next((str(total.day) for total in summary.days if total.invalid), "")):
            return []
        marks.put({mark: first})
    since = (datetime.fromisoformat(first).replace(tzinfo=UTC) - timedelta(days=2)).timestamp()
    return [file for file in files if file_stat(file)[1] / 1e9 > since]


def _is_sheet(project: ProjectContext, file: Location) -> bool:
    from dq_assets.ingest.sheets.reader import read_sheet  # which needs Arrow

    with fetched(file, project.journal.folder) as path:
        return read_sheet(path, project.config.feeds) is not None
