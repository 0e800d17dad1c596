"""Decides whether a file whose content has come before is skipped."""

from collections.abc import Sequence
from dataclasses import replace

from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.formats.content import Content
from dq_assets.ingest.inbox import GONE, file_stat
from dq_assets.ingest.ordering import next_place
from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import deliveries


def numbered(delivery: Delivery, earlier: Sequence[Delivery]) -> Delivery:
    """The delivery with the number of times that its content has landed already, if any."""
    copy = sum(d.status == "landed" and d.has_content_of(delivery) for d in earlier)
    return delivery.noting(copy=copy) if copy else delivery


def repeats_last(delivery: Delivery, content: Content, earlier: Sequence[Delivery]) -> bool:
    """Whether a file that was read has just the lines of the last one that brought records.

    It lands if something that may yet land has come between, but it is not the day's delivery.
    """
    news = [d for d in earlier if d.valid and "nothing_new" not in d.detail]
    return any(
        (last.digest == content.digest or content.prefixes.get(last.size) == (last.digest, True))
        and last.last_line == delivery.last_line
        and last.shares_partition(delivery)
        for last in news[-1:]
    )


def is_skipped(
    delivery: Delivery, earlier: Sequence[Delivery], dock: IngestContext, is_keyed: bool
) -> bool:
    """Without a key, content lands once. With one, a return to earlier values is news.

    So a keyed file is skipped only if it was taken itself, or if it repeats the latest delivery.
    The latter is recorded, since after the next delivery it could not be told from a new file.
    """
    same = [d for d in earlier if d.has_content_of(delivery)]
    landed = [d for d in same if d.status == "landed"]
    if any(d.file == delivery.file and _may_land(d) for d in same):
        return False
    if not landed:  # a manifest that was rejected, and then replayed, dismissed or mended
        return any(d.status == "rejected" and not d.open for d in same) or (
            any(d.status == "replaced" for d in same) and _was_taken(delivery, earlier, dock)
        )
    if _says_no_records(landed[-1]):  # which is news each day, in the same words
        return any(_is_same_file(d, delivery, dock) for d in landed)
    if not is_keyed or _was_taken(delivery, earlier, dock):
        return True
    if not dock.is_latest(landed[-1]):
        return False
    with dock.admitting(delivery.name, earlier) as session:
        deliveries.record(session, next_place(session, replace(delivery, status="repeated"), dock))
        dock.warehouse.commit_intake(session)
    return True


def _may_land(delivery: Delivery) -> bool:
    is_open = delivery.status == "rejected" and delivery.open > 0
    return is_open or delivery.status in ("refused", "missing")


def _says_no_records(delivery: Delivery) -> bool:
    """Whether it was a feed's file with a header and no rows."""
    detail = delivery.detail
    return not delivery.last_line and "layout" in detail and "nothing_new" not in detail


def _was_taken(delivery: Delivery, earlier: Sequence[Delivery], dock: IngestContext) -> bool:
    """Whether this very file has been in the inbox since it was taken, renamed or touched."""
    named = [d for d in earlier if d.file == delivery.file]
    if named and named[-1].digest != delivery.digest:
        return False
    if any(d.has_content_of(delivery) and _is_same_file(d, delivery, dock) for d in earlier):
        return True
    # Up to 0.4.0, neither a file's time nor a skipped file was recorded.
    untimed = (d for d in earlier if d.status == "landed" and "mtime" not in d.detail)
    if any(delivery.detail["mtime"] / 1e9 <= d.received_at.timestamp() for d in untimed):
        return True
    if seen := dock.seen_file:
        return seen.digest == delivery.digest and seen.stat != GONE
    return bool(named)


def _is_same_file(taken: Delivery, delivery: Delivery, dock: IngestContext) -> bool:
    """A file keeps its time when it is renamed."""
    mtime = delivery.detail["mtime"]
    return taken.detail.get("mtime") == mtime and (
        taken.file == delivery.file or file_stat(dock.home / taken.file)[1] != mtime
    )
