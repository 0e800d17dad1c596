"""Recognises a keyed feed's file as a fixed copy of an earlier file with the same name.

A fixed file differs from its original only in the records that were dead letters. To check that
later, a delivery with dead letters keeps a checksum of its valid records. The fixed file's rows
take the original's place in the order of arrival, as replayed dead letters do.
"""

from collections.abc import Callable, Collection, Sequence

from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.corrections import VERSIONS, record_hash
from dq_assets.ingest.deliveries.counterparts import Counterparts
from dq_assets.ingest.inspection import Inspection
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import landing
from dq_assets.warehouse.letters import feed_letters
from dq_assets.warehouse.letters.feed_letters import Letter


def checksum(session: Session, records: RecordSplitter, without: Collection[int] = ()) -> list[int]:
    """Returns the number of valid records and the sum of their hashes, `without` some lines."""
    return landing.checksum(session, records.feed.columns, records.rows, without)


def find_original(
    session: Session,
    file: IncomingFile,
    records: RecordSplitter,
    is_wanted: Callable[[Delivery], bool],
) -> Delivery | None:
    """Returns the delivery that the file is a fixed copy of, if that `is_wanted`.

    That is the last file of its name, or an earlier one if this file fixes a record of it that none
    of them has had since. Otherwise a daily list could not return to the values of an earlier day.
    """
    name, ignored = file.delivery.file, file.folder_values(records.feed)
    same_name = [d for d in file.earlier if d.first_name == name and d.valid + d.invalid]
    versions = [d for d in same_name if d.checksum and not d.corrected_by][::-1][:VERSIONS]
    suspects = [d for d in versions if _fits(d, file, records) and is_wanted(d)]
    if not suspects:
        return None
    letters = [
        feed_letters.of_delivery(session, d, ["open", "replayed", "dismissed"]) for d in versions
    ]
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
                if checksum(session, records, without) == old.checksum:
                    return old
    return None


def _fits(old: Delivery, file: IncomingFile, records: RecordSplitter) -> bool:
    """Whether the file has other bytes, and as many records as a fixed copy could have."""
    valid = old.checksum[0]
    is_changed = old.digest != file.delivery.digest
    return is_changed and valid <= records.valid and records.read <= valid + old.invalid


def _any_current(session: Session, old: Delivery, letters: Sequence[Letter]) -> bool:
    """Whether one of the letters is open, or was replayed into a row that nothing has replaced."""
    if any(letter.status == "open" for letter in letters):
        return True
    ids = {letter.id for letter in letters}
    return bool(ids and ids & landing.replayed_ids(session, old))


def is_fixed_manifest(old: Delivery, file: IncomingFile, inspection: Inspection) -> bool:
    """Whether a manifest has the name of one that it replaces, and its sound records unchanged."""
    if old.status != "rejected" or old.first_name != file.delivery.file:
        return False
    is_unread = not old.sample.hashes  # so there is nothing to compare
    return is_unread or old.checksum == manifest_checksum(inspection, old.at_fault)


def manifest_checksum(inspection: Inspection, at_fault: Collection[str]) -> list[int]:
    """Counts the records and sums their hashes, apart from those whose labels have these hashes."""
    skipped = set(at_fault)
    sound = [r for r in inspection.records.values() if record_hash(r.label) not in skipped]
    return [len(sound), sum(int(record_hash(record.sent), 16) for record in sound)]
