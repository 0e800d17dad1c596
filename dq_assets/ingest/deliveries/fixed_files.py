"""Recognizes a keyed feed's file as an earlier one, fixed, and not the next file of its name.

A fixed file differs from its original only in the records that were dead letters. To tell that, a
delivery with dead letters keeps a checksum of its valid records. The fixed file's rows take the
original's place in the order of arrival, as replayed letters do.
"""

from collections.abc import Callable, Collection, Sequence

from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.corrections import VERSIONS
from dq_assets.ingest.deliveries.counterparts import Counterparts
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import landing
from dq_assets.warehouse.letters import feed_letters
from dq_assets.warehouse.letters.feed_letters import Letter

KEEPS_PLACE = "Records that arrived after the original stay as they are."


def checksum(session: Session, records: RecordSplitter, without: Collection[int] = ()) -> list[int]:
    """Returns the number of valid records and the sum of their hashes, `without` some lines."""
    return landing.checksum(session, records.feed.columns, records.rows, without)


def find_original(
    session: Session,
    file: IncomingFile,
    records: RecordSplitter,
    ignored: Collection[str],
    is_wanted: Callable[[Delivery], bool],
) -> Delivery | None:
    """Returns the delivery that the file is a fixed copy of, if that `is_wanted`.

    That is the last file of its name, or an earlier one if this file fixes a record of it that none
    of them has had since. Otherwise a daily list could not return to the values of an earlier day.
    """
    same_name = [d for d in file.earlier if d.sent_as == file.delivery.file and d.valid + d.invalid]
    versions = [d for d in same_name if "checksum" in d.detail and "corrected_by" not in d.detail]
    versions = versions[::-1][:VERSIONS]
    suspects = [d for d in versions if _fits(d, file, records) and is_wanted(d)]
    if not suspects:
        return None
    letters = [feed_letters.of_delivery(session, d, with_dismissed=True) for d in versions]
    if not any(own for old, own in zip(versions, letters, strict=True) if old in suspects):
        return None
    index = Counterparts([letter for own in letters for letter in own], records.validator, ignored)
    lines = index.find(file.batches(records.feed), ())
    not_fixed = set(records.invalid_lines)  # and the counterparts of later files' letters
    for old, own in zip(versions, letters, strict=True):
        counterparts = {lines[letter.id] for letter in own if letter.id in lines}
        fixed_lines = counterparts - not_fixed
        fixed = [letter for letter in own if lines.get(letter.id) in fixed_lines]
        not_fixed |= counterparts
        if old in suspects and (old is same_name[-1] or _any_current(session, old, fixed)):
            # The fixed records are the letters' counterparts, or else are on the letters' lines.
            for without in (counterparts, {letter.line for letter in own}):
                if checksum(session, records, without) == old.detail["checksum"]:
                    return old
    return None


def _fits(old: Delivery, file: IncomingFile, records: RecordSplitter) -> bool:
    """Whether the file has other bytes, and as many records as a fixed copy could have."""
    valid = int(old.detail["checksum"][0])
    is_changed = old.digest != file.delivery.digest
    return is_changed and valid <= records.valid and records.read <= valid + old.invalid


def _any_current(session: Session, old: Delivery, letters: Sequence[Letter]) -> bool:
    """Whether one of the letters is open, or was replayed into a row that nothing has replaced."""
    if any(letter.status == "open" for letter in letters):
        return True
    ids = {letter.id for letter in letters}
    return bool(ids and ids & landing.replayed_ids(session, old))
