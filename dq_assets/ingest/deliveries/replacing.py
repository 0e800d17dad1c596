"""Carries out the verdict `Corrects`.

The earlier files' dead letters resolve where the new file has their counterparts. Without a key,
their rows are deleted too. With a key, it is enough to give a fixed file its original's place.
"""

from collections.abc import Sequence
from dataclasses import replace

from dq_assets.ingest.deliveries.verdicts import Corrected, Corrects
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.ingested import NOTHING_NEW
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing
from dq_assets.warehouse.letters import dead_letters, feed_letters


def take_over(session: Session, verdict: Corrects, delivery: Delivery) -> Delivery:
    """Closes the files that are replaced whole, and gives the delivery its original's place."""
    for old in verdict.superseded:
        feed_letters.close_delivery(session, old)
    place = verdict.original.ingested_at if verdict.original else delivery.place
    return replace(delivery, place=place, nothing_new=verdict.nothing_new)


def write_correction(
    session: Session, verdict: Corrects, delivery: Delivery, records: RecordSplitter
) -> tuple[Delivery, list[str]]:
    """Lands a feed's records in place of earlier ones, and returns the delivery and notes on it."""
    delivery = records.write(session, take_over(session, verdict, delivery))
    lines, letters = verdict.counterparts, [x for old in verdict.files for x in old.letters]
    # A replayed row stays if its counterpart is still invalid, and that needs no second replay.
    replayed = (letter.id for letter in letters if letter.status == "replayed")
    kept = {id_ for id_ in replayed if lines.get(id_) in records.invalid_lines}
    needless = [dead_letters.letter_id(*delivery.identity, str(lines[id_])) for id_ in kept]
    resolved = lines.keys() - kept
    feed_letters.resolve(session, [*resolved, *dead_letters.stored_ids(session, needless)])
    replaced, notes = [*verdict.superseded], []
    for old in verdict.files:
        is_replaced, note = _update_counts(session, old, resolved, delivery, records.read)
        replaced += [old.delivery] if is_replaced else []
        notes += [note] if note else []
    if verdict.files and not records.feed.key:
        landing.delete_rows(session, delivery.name, [old.delivery for old in verdict.files])
    is_moved = verdict.original is not None and not records.halts
    delivery = replace(delivery, open=delivery.open - len(kept))
    return delivery, [*notes_of(delivery, replaced, is_moved), *notes]


def _update_counts(
    session: Session, corrected: Corrected, resolved: set[str], new: Delivery, new_records: int
) -> tuple[bool, str]:
    """Brings a corrected file's counts up to date. Returns whether it is replaced, and a note."""
    old, letters = corrected.delivery, corrected.letters
    fixed = sum(letter.id in resolved for letter in letters)
    left = sum(letter.status == "open" and letter.id not in resolved for letter in letters)
    # A halted file may also be fixed by deleting its invalid records, and adding none.
    is_halted = old.status == "refused" and corrected.is_sampled
    is_trimmed = is_halted and new_records <= old.sample.valid + fixed
    keeps_rows = old.status == "landed" and not corrected.is_repeated
    if is_trimmed or (fixed == len(letters) and not keeps_rows):
        feed_letters.close_delivery(session, old)
        return True, ""
    if not corrected.is_repeated:
        deliveries.record(session, replace(old, open=left))
        return False, f"It resolves {_letters(fixed, old)}." if fixed else ""
    rest = replace(old, valid=0, invalid=old.invalid - fixed, open=left)
    total = old.records_replaced + old.valid + fixed
    deliveries.record(session, replace(rest, corrected_by=new.received_at, records_replaced=total))
    note = f"It leaves {_letters(left, old)} open." if left else ""
    return fixed > 0 or not old.corrected_by, note


def _letters(count: int, old: Delivery) -> str:
    return f"{count:,} dead letter{'' if count == 1 else 's'} of {old.file} of {old.day}"


def notes_of(new: Delivery, replaced: Sequence[Delivery] = (), is_moved: bool = False) -> list[str]:
    """Returns the sentences of a file's result that say how it relates to earlier files."""
    notes = [f"It replaces {old.file} of {old.day}." for old in replaced[-1:]]
    notes += [NOTHING_NEW] if new.nothing_new else []
    return notes + (["Records that arrived after the original file stay as they are."] * is_moved)
