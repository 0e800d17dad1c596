"""Makes a `rejects` folder hold one sheet for each delivery with open letters, and no other.

A file is replaced or deleted only if it has a name that we gave, and bytes that we wrote or that
have been replayed. So nobody loses what they have typed into a sheet where it lies.
"""

import hashlib
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.model.deliveries import Delivery, WrittenSheet
from dq_assets.model.feeds import Feed
from dq_assets.model.locations import Location
from dq_assets.outputs.rejects.names import SheetNames
from dq_assets.outputs.sheets.writer import write_sheet
from dq_assets.remote import files
from dq_assets.remote.files import NoFolderError, StillWritingError
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import feed_letters

_UNFINISHED = re.compile(r"\.dq-[0-9a-f]{32}\.part")  # what `files.put` writes first
_ABANDONED = 3600  # seconds


@dataclass(frozen=True)
class _Wanted:
    feed: Feed
    deliveries: list[Delivery]  # one, or a stream's batches of one day
    state: str  # changes with whatever the sheet shows

    @property
    def condition(self) -> str:
        times = (f"CAST('{d.received_at.isoformat()}' AS TIMESTAMPTZ)" for d in self.deliveries)
        return f"status = 'open' AND received_at IN ({', '.join(times)})"


def bring_up_to_date(
    context: ProjectContext,
    name: str,
    feed: Feed | None,
    former: Sequence[Location],
    is_erasing: bool,
) -> list[Location]:
    """Fills the feed's `rejects`, and empties the `former` ones. Returns the edited sheets."""
    marks, mark = context.journal.published, f"(sheets of {name})"
    wanted = _wanted(context, feed) if feed else {}
    summary = context.journal.feed_summaries.get(name)
    # After a new delivery, a sheet that was moved to the inbox may have to be written again.
    folders = list(map(str, [feed and feed.rejects, *former]))
    state = fingerprint(folders, summary and summary.latest, [w.state for w in wanted.values()])
    if marks.get(mark) == state and not is_erasing:
        return []  # no server is asked
    marks.remove(mark)
    edited = []
    with _scratch(context, name) as scratch:
        for folder, own in [(feed and feed.rejects, wanted), *((place, {}) for place in former)]:
            if folder:
                edited += _Folder(context, name, folder, scratch, is_erasing).update(own)
    marks.put({mark: state})
    return edited


def _wanted(context: ProjectContext, feed: Feed) -> dict[str, _Wanted]:
    name = feed.inbox.name
    with context.warehouse.read() as session:
        sums = feed_letters.open_sums(session, name) if session else []
    names, by_sheet = SheetNames(context, name), defaultdict[str, list[tuple[Delivery, int]]](list)
    for delivery, total in sums:
        by_sheet[names.of(delivery)].append((delivery, total))
    rules = (feed.schema.document, *feed.schema.referred.values(), feed.key, feed.inbox.sensitive)
    keyed = context.journal.secret().hash
    return {
        sheet: _Wanted(
            feed,
            [delivery for delivery, _ in parts],
            keyed(fingerprint(sheet, rules, [(d.status, total) for d, total in parts])),
        )
        for sheet, parts in by_sheet.items()
    }


@contextmanager
def _scratch(context: ProjectContext, name: str) -> Iterator[Path]:
    """A private folder. What a killed run has left in it goes with the next."""
    folder = context.journal.folder / "sheets" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Folder:
    """One feed's sheets in one folder."""

    def __init__(
        self, context: ProjectContext, name: str, folder: Location, scratch: Path, is_erasing: bool
    ) -> None:
        self._context, self._name, self._folder = context, name, folder
        self._scratch, self._is_erasing = scratch, is_erasing
        self._notes = context.journal.rejects
        self._blank = WrittenSheet(name, str(folder))

    def update(self, wanted: Mapping[str, _Wanted]) -> list[Location]:
        """Returns the sheets that are left as they are, since they are edited."""
        present, is_here = self._listing(), (self._name, str(self._folder))
        noted = {k: n for k, n in self._notes.all().items() if (n.feed, n.folder) == is_here}
        edited = []
        for name in [*sorted(present.keys() - wanted.keys()), *wanted]:
            target = self._folder / name
            note = noted.pop(str(target), self._blank)
            if not self._update_sheet(target, present.get(name), wanted.get(name), note):
                self._notes.put({str(target): replace(note, state="")})
                edited.append(target)
        self._notes.remove(*noted)
        return edited

    def _listing(self) -> dict[str, Location]:
        """Returns the sheets with our names, and removes the uploads that a crash has left."""
        if isinstance(self._folder, Path):  # a glob finds nothing in a folder that it cannot read
            with suppress(FileNotFoundError):
                os.scandir(self._folder).close()
        try:
            listed = files.listing(self._folder, "*")
        except NoFolderError:
            return {}
        is_ours = SheetNames(self._context, self._name).is_ours
        for name, file in listed.items():
            age = time.time() - files.file_stat(file)[1] / 1e9
            if _UNFINISHED.fullmatch(name) and (self._is_erasing or age > _ABANDONED):
                files.remove(file)
        return {name: file for name, file in listed.items() if is_ours(name)}

    def _update_sheet(
        self, target: Location, present: Location | None, wanted: _Wanted | None, note: WrittenSheet
    ) -> bool:
        """Returns False if the sheet must stay as it is."""
        is_current = present and wanted and note.state == wanted.state
        if is_current and not self._is_erasing:
            return True
        new, written = self._scratch / "sheet.xlsx", ""
        if wanted:
            write_sheet(self._context, wanted.feed, wanted.condition, new)
            written = _digest(new)
        found = self._digest_of(present) if present else ""  # last, just before it is replaced
        if present and found not in (written or None, *note.digests):
            # Its owner may go on with it, and hand it in again, for as long as letters are open.
            is_needed = wanted and not self._is_erasing
            if is_needed or not self._was_replayed(found):
                return False
        if wanted is None:
            files.remove(target)
            self._notes.remove(str(target))
            return True
        if found != written:
            self._notes.put({str(target): replace(note, state="", digests=(found, written))})
            files.put(new, target)
        self._notes.put({str(target): replace(note, state=wanted.state, digests=(written,))})
        return True

    def _digest_of(self, file: Location) -> str:
        try:
            with files.fetched(file, self._context.journal.folder) as path:
                return _digest(path)
        except StillWritingError:
            return "being saved"

    def _was_replayed(self, digest: str) -> bool:
        with self._context.warehouse.read() as session:
            same = deliveries.with_digest(session, digest) if session else []
        return any(d.name == self._name and d.status in ("landed", "repeated") for d in same)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
