"""Notes the files that were skipped as repeats. They change no table, so the journal has them."""

from contextlib import suppress

from dq_assets.errors import StorageError
from dq_assets.ingest.context import IncomingFile
from dq_assets.model.deliveries import Repeats
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.ingested import Ingested

_NAMED = 10  # repeats of a day. The rest are only counted


def skipped(file: IncomingFile) -> Ingested:
    """Returns the result of a file whose content has come before, which names the original."""
    new, seen = file.delivery, file.context.seen_file
    same = [d for d in file.earlier if d.has_content_of(new) and d.status != "repeated"]
    is_read_again = (seen and (seen.digest, seen.stat) == (new.digest, file.stat)) or any(
        (d.file, d.mtime) == (new.file, new.mtime) for d in same
    )
    if is_read_again or not same or new.name == UNCLAIMED:
        return Ingested(new.name, new.file, "known")
    repeats = f"repeats {same[-1].file} of {same[-1].day}."
    notes, key = file.context.project.journal.repeats, f"{new.name} {new.day}"
    with suppress(StorageError):  # the file is skipped all the same
        before = notes.get(key) or Repeats(new.name, new.day, 0, "")
        lines = [*before.lines.splitlines(), f"{new.file} {repeats}"][-_NAMED:]
        notes.put({key: Repeats(new.name, new.day, before.count + 1, "\n".join(lines))})
    return Ingested(new.name, new.file, "known", notes=(f"It {repeats}",))
