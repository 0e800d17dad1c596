"""Decides what is done with a file. It writes nothing: its callers `match` on the verdict.

A file is judged twice. `by_bytes` needs only its hashes, so a repeat is never parsed. `by_records`
or `of_manifest` judges what was parsed, in the transaction that will write it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries import corrections, fixed_files
from dq_assets.ingest.deliveries.counterparts import Counterparts
from dq_assets.ingest.deliveries.growth import growth_of
from dq_assets.ingest.deliveries.ordering import as_first_sent, is_overtaken, may_take_place_of
from dq_assets.ingest.deliveries.verdicts import Corrected, Corrects, Extends, New, Outdated, Repeat
from dq_assets.ingest.formats.content import format_of, raw_of
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.inspection import Inspection
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import Feed, Intake
from dq_assets.remote.files import GONE, file_stat
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.feeds.landing import HashedRecords, RepeatedLines
from dq_assets.warehouse.letters import feed_letters


def by_bytes(file: IncomingFile, intake: Intake | None) -> Repeat | Extends | New:
    """Judges a file before it is parsed. `intake` is None if no feed claims it."""
    if intake is None:
        return Repeat() if any(d.digest == file.content.digest for d in file.earlier) else New()
    same = [d for d in file.earlier if d.has_content_of(file.delivery)]
    may_be_repeat = same and not any(d.file == file.delivery.file and _may_land(d) for d in same)
    if isinstance(intake, Feed) and intake.mode == "snapshot":
        return _known_snapshot(file, same) if may_be_repeat and not file.context.force else New()
    if may_be_repeat and isinstance(verdict := _known_content(file, intake, same), Repeat):
        return verdict
    with unchanged(file.path, file.stat):
        return growth_of(intake, file) if isinstance(intake, Feed) else New()


def _may_land(delivery: Delivery) -> bool:
    is_open = delivery.status == "rejected" and delivery.open > 0
    return is_open or delivery.status in ("refused", "missing")


def _known_content(file: IncomingFile, intake: Intake, same: list[Delivery]) -> Repeat | New:
    """Without a key, content lands once. With a key, a return to earlier values lands again.

    So a keyed file is skipped only if it was ingested itself, or if it repeats the latest delivery.
    """
    landed = [d for d in same if d.status == "landed"]
    if not landed:  # a manifest that was rejected, and then replayed, dismissed or corrected
        is_closed = any(d.status == "rejected" and not d.open for d in same)
        is_replaced = any(d.status == "replaced" for d in same)
        return Repeat() if is_closed or (is_replaced and _was_ingested(file, same)) else New()
    last, is_feed = landed[-1], isinstance(intake, Feed)
    if is_feed and not (last.last_line or last.nothing_new):  # a header says "no records today"
        return Repeat() if any(_is_same_file(d, file) for d in landed) else New()
    if (isinstance(intake, Feed) and not intake.key) or _was_ingested(file, same):
        return Repeat()
    return Repeat(is_recorded=True) if file.context.is_latest(last) else New()


def _known_snapshot(file: IncomingFile, same: list[Delivery]) -> Repeat | New:
    """Judges a snapshot whose content has come before.

    A snapshot that is written again on a later day counts as sent again, even if nothing in it has
    changed. Copying the whole inbox also gives files new times, but a copy touches the file that
    the table currently holds too, which tells the two cases apart.

    The file that the table holds is also loaded again after a refused file, so that the refusal
    ends.
    """
    if any(d.status not in ("refused", "missing") and _is_same_file(d, file) for d in same):
        return Repeat()
    with file.context.project.warehouse.read_session() as session:
        held = deliveries.held(session, file.delivery.name) if session else []
    if len(held) != 1:
        return New()
    is_later_day = file.delivery.day > held[0].day
    if held[0].has_content_of(file.delivery):
        is_news = is_later_day or any(
            d.status == "refused" and d.received_at > held[0].received_at for d in file.earlier
        )
        return New() if is_news or file.context.waiting else Repeat(is_recorded=True)
    stat = file_stat(file.path_of(held[0]))
    is_sent_again = is_later_day and (stat == GONE or stat[1] == held[0].mtime)
    return Repeat() if _was_ingested(file, same) and not is_sent_again else New()


def _was_ingested(file: IncomingFile, same: list[Delivery]) -> bool:
    """Whether this very file was ingested and has stayed in the inbox, even renamed or touched."""
    same_name = [d for d in file.earlier if d.file == file.delivery.file]
    if same_name and same_name[-1].digest != file.delivery.digest:
        return False
    if any(_is_same_file(d, file) for d in same):
        return True
    if seen := file.context.seen_file:
        return seen.digest == file.delivery.digest and seen.stat != GONE
    return bool(same_name)


def _is_same_file(old: Delivery, new: IncomingFile) -> bool:
    """Goes by the modification time, which a file keeps when it is renamed."""
    mtime = new.stat[1]
    if old.copies_until is not None and mtime <= old.copies_until:
        return True
    return old.mtime == mtime and (
        old.file == new.delivery.file or file_stat(new.path_of(old))[1] != mtime
    )


@dataclass(frozen=True)
class ParsedFile:
    """A feed's file with its records, and what `examine` has found out about it."""

    file: IncomingFile
    records: RecordSplitter
    extends: Extends | None
    is_blank: bool  # it has no new record, and is no header that says so
    failed: Sequence[Delivery] = ()  # the deliveries that landed no row, and that it corrects


def examine(file: IncomingFile, records: RecordSplitter, extends: Extends | None) -> ParsedFile:
    """Does the reading for `by_records` that needs no lock on the warehouse."""
    is_blank = not records.read and (extends is not None or not raw_of(file.path).strip())
    if records.feed.mode == "snapshot":
        is_bare_book = format_of(file.path) == "xlsx" and not (records.read or records.has_header)
        return ParsedFile(file, records, None, is_blank or is_bare_book)
    failed = corrections.failed_versions(
        # The lines that a grown file skips correct nothing.
        as_first_sent(file, with_landed=not (records.halts or extends)),
        lambda: (record for batch in file.batches(records.feed) for record in batch.records),
        lands=records.valid > 0 and not records.halts,
    )
    return ParsedFile(file, records, extends, is_blank, failed)


def by_records(session: Session, parsed: ParsedFile, placed: Delivery) -> New | Corrects | Outdated:
    """Judges a feed's file by its records. `placed` is its delivery, with its time of arrival.

    A snapshot is new, unless a later one has landed. Any other file may correct earlier files of
    its name in three ways:

    - It supersedes one that could not be read at all, whose letter is then resolved.
    - It has the records of one that was read. Each letter of that file is resolved if this file has
      its record. Without a key, that file's rows are replaced too.
    - With a key, it takes the place of its `original` in the order of arrival, so that it
      overwrites nothing that came in between.
    """
    records, feed = parsed.records, parsed.records.feed
    if feed.mode == "snapshot":
        held = deliveries.held(session, placed.name)
        later = next((d for d in held if d.received_at > placed.received_at), None)
        return Outdated(later) if later else New(parsed.is_blank)
    file = as_first_sent(parsed.file, with_landed=not records.halts)
    superseded = [d for d in parsed.failed if not d.sample.hashes]  # with no records to compare
    sampled = [d for d in parsed.failed if d.sample.hashes]
    if feed.key:  # the last record to arrive wins, so no row is deleted
        original, fixed = _original(session, parsed, file)
        old = [*(d for d in sampled if d.status != "landed"), *corrections.with_open_letters(file)]
        old += [fixed] if fixed and fixed not in old else []
        repeats: RepeatedLines = {}
    else:
        original = fixed = None
        old, repeats = _repeated_files(session, parsed, file, sampled)
    files = [
        Corrected(
            d,
            feed_letters.of_delivery(session, d, ["open"] if feed.key else ["open", "replayed"]),
            is_repeated=not feed.key or (d == fixed and d.status == "landed"),
            is_sampled=d in sampled,
        )
        for d in old
        if d not in superseded
    ]
    nothing_new = parsed.is_blank or _repeats_last(parsed.file, records.last_line)
    if not (files or superseded or original):
        return New(nothing_new)
    lines = _counterparts(parsed, files, repeats)
    if files and not feed.key:
        same_rows = sum(letter_id is None for letter_id in repeats.values())
        still_invalid = records.invalid_lines.intersection(lines.values())
        nothing_new |= same_rows + len(still_invalid) == records.read
    return Corrects(nothing_new, superseded, original, files, lines)


def _original(
    session: Session, parsed: ParsedFile, file: IncomingFile
) -> tuple[Delivery | None, Delivery | None]:
    """Returns the delivery whose place a keyed file takes, and the one that it is a fixed copy of.

    It takes the place of a file that could not be read, that it completes, or that it is a copy of.
    """
    for old in parsed.failed:
        is_unread = not old.sample.hashes and old.status != "missing"
        if is_unread and may_take_place_of(old, parsed.file):
            return old, None
    needs_place = partial(is_overtaken, session, parsed.file)
    for old in [parsed.extends.start] if parsed.extends else parsed.failed:
        if old.cut_off and file.content.starts_with(old.size, old.digest) and needs_place(old):
            return old, None
    if parsed.extends:
        return None, None
    fixed = fixed_files.find_original(session, file, parsed.records, needs_place)
    return fixed, fixed


def _repeated_files(
    session: Session, parsed: ParsedFile, file: IncomingFile, sampled: list[Delivery]
) -> tuple[list[Delivery], RepeatedLines]:
    """Returns the files whose rows a file without a key has again, and the lines that have them."""
    records, start = parsed.records, parsed.extends.start if parsed.extends else None
    files = [*corrections.partly_corrected(sampled, file.earlier), *sampled]
    versions = corrections.landed_versions(file, start)
    if not (versions or files):
        return [], {}
    # Earlier rows lack a folder's value if the schema did not have that field then.
    ignored = records.feed.column_names(file.folder_values(records.feed))
    hashed = HashedRecords(records.table(session), records.rows, ignored)
    files += [d for d in next(filter(hashed.include_all_of, versions), []) if d not in files]
    return files, hashed.repeated_lines(files) if files else {}


def _counterparts(
    parsed: ParsedFile, files: list[Corrected], repeats: RepeatedLines
) -> dict[str, int]:
    """Returns, by letter id, the new file's line with that letter's record."""
    file, feed = parsed.file, parsed.records.feed
    lines = {letter_id: line for line, letter_id in repeats.items() if letter_id}
    if wanted := [letter for old in files for letter in old.letters if letter.id not in lines]:
        index = Counterparts(wanted, parsed.records.validator, file.folder_values(feed))
        known = parsed.extends.known_lines if parsed.extends else 0
        lines |= index.find((batch.within(known) for batch in file.batches(feed)), repeats)
    return lines


def of_manifest(file: IncomingFile, inspection: Inspection) -> New | Corrects:
    """Judges a manifest in which no error was found."""
    nothing_new = _repeats_last(file, last_line=0)
    if not (failed := corrections.failed_versions(file, inspection.identities, lands=True)):
        return New(nothing_new)
    fixed = (d for d in failed if fixed_files.is_fixed_manifest(d, file, inspection))
    original = next((d for d in fixed if may_take_place_of(d, file)), None)
    return Corrects(nothing_new, failed, original)


def _repeats_last(file: IncomingFile, last_line: int) -> bool:
    """Whether a parsed file has just the lines of the last delivery that brought new records.

    Such a file lands if a waiting file came between the two, but is not the day's delivery.
    """
    with_records = [d for d in file.earlier if d.valid and not d.nothing_new]
    if not with_records:
        return False
    last = with_records[-1]
    continues_last = file.content.prefixes.get(last.size) == (last.digest, True)
    return (
        (last.digest == file.delivery.digest or continues_last)
        and last.last_line == last_line
        and last.shares_partition(file.delivery)
    )
