"""Decides whether a file whose content has come before is skipped."""

from dataclasses import replace

from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.ordering import place_last
from dq_assets.ingest.inbox import GONE, file_stat
from dq_assets.ingest.snapshots import held_files
from dq_assets.model.feeds import Delivery, Feed, Intake
from dq_assets.warehouse.feeds import deliveries


def is_skipped(file: IncomingFile, intake: Intake) -> bool:
    """Without a key, content lands once. With a key, a return to earlier values lands again.

    So a keyed file is skipped only if it was ingested itself, or if it repeats the latest delivery.
    The latter is recorded, since after the next delivery it could not be told from a new file.
    """
    delivery = file.delivery
    is_keyed = not isinstance(intake, Feed) or bool(intake.key)
    same = [d for d in file.earlier if d.has_content_of(delivery)]
    landed = [d for d in same if d.status == "landed"]
    if any(d.file == delivery.file and _may_land(d) for d in same):
        return False
    if isinstance(intake, Feed) and intake.mode == "snapshot":
        return bool(same) and not file.context.force and _is_old_snapshot(file, same)
    if not landed:  # a manifest that was rejected, and then replayed, dismissed or corrected
        return any(d.status == "rejected" and not d.open for d in same) or (
            any(d.status == "replaced" for d in same) and _was_ingested(file)
        )
    if _is_header_only(landed[-1]):  # the same bytes say "no records today" each day
        return any(_is_same_file(d, file) for d in landed)
    if not is_keyed or _was_ingested(file):
        return True
    return file.context.is_latest(landed[-1]) and _record_repeat(file)


def _is_old_snapshot(file: IncomingFile, same: list[Delivery]) -> bool:
    """Whether known content has not been sent again. `same` has the deliveries of that content.

    A file that is written again on a later day is sent again, even if nothing has changed. That
    is told from a copy of the whole inbox by the file that the table holds, which that touches too.
    """
    if any(d.status not in ("refused", "missing") and _is_same_file(d, file) for d in same):
        return True
    with file.context.project.warehouse.read_session() as session:
        held = held_files(session, file.delivery.name) if session else []
    if len(held) != 1:
        return False
    is_later_day = file.delivery.day > held[0].day
    if held[0].has_content_of(file.delivery):
        return not (is_later_day or file.context.waiting) and _record_repeat(file)
    stat = file_stat(file.path_of(held[0]))
    is_untouched = stat == GONE or stat[1] == held[0].detail.get("mtime")
    return _was_ingested(file) and not (is_later_day and is_untouched)


def _record_repeat(file: IncomingFile) -> bool:
    with file.transaction() as session:
        repeated = place_last(session, replace(file.delivery, status="repeated"), file.context)
        deliveries.record(session, repeated)
    return True


def repeats_last(delivery: Delivery, file: IncomingFile) -> bool:
    """Whether a parsed file has just the lines of the last delivery that brought new records.

    Such a file lands if a waiting file came between the two, but is not the day's delivery.
    """
    with_records = [d for d in file.earlier if d.valid and "nothing_new" not in d.detail]
    if not with_records:
        return False
    last = with_records[-1]
    continues_last = file.content.prefixes.get(last.size) == (last.digest, True)
    return (
        (last.digest == delivery.digest or continues_last)
        and last.last_line == delivery.last_line
        and last.shares_partition(delivery)
    )


def _may_land(delivery: Delivery) -> bool:
    is_open = delivery.status == "rejected" and delivery.open > 0
    return is_open or delivery.status in ("refused", "missing")


def _is_header_only(delivery: Delivery) -> bool:
    detail = delivery.detail
    return not delivery.last_line and "layout" in detail and "nothing_new" not in detail


def _was_ingested(file: IncomingFile) -> bool:
    """Whether this very file was ingested and has stayed in the inbox, even renamed or touched."""
    delivery, earlier = file.delivery, file.earlier
    same_name = [d for d in earlier if d.file == delivery.file]
    if same_name and same_name[-1].digest != delivery.digest:
        return False
    if any(d.has_content_of(delivery) and _is_same_file(d, file) for d in earlier):
        return True
    # Up to 0.4.0, neither a file's time nor a skipped file was recorded.
    untimed = (d for d in earlier if d.status == "landed" and "mtime" not in d.detail)
    if any(delivery.detail["mtime"] / 1e9 <= d.received_at.timestamp() for d in untimed):
        return True
    if seen := file.context.seen_file:
        return seen.digest == delivery.digest and seen.stat != GONE
    return bool(same_name)


def _is_same_file(old: Delivery, new: IncomingFile) -> bool:
    """Goes by the modification time, which a file keeps when it is renamed."""
    mtime = new.stat[1]
    return old.detail.get("mtime") == mtime and (
        old.file == new.delivery.file or file_stat(new.path_of(old))[1] != mtime
    )
