"""Notices a file that was cut off in the middle of a line, where 12345 may have become 12.

CSV and JSON Lines do not mark their end, and some programs write no line break after the last
line. So a missing line break counts only if the feed's earlier files had one.
"""

from dataclasses import replace

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.records import Batch, Unreadable
from dq_assets.model.deliveries import Delivery
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries

# A snapshot is compared with the one before it. Other feeds may take files from several programs.
_COMPARED_FILES = 10
_ERROR = (
    "the file ends in this row without its usual line break, so the row may be cut off; if the "
    "row is complete, replay it unchanged"
)


def expects_line_break(session: Session, name: str) -> bool:
    """Whether all recent files of a feed have ended their last line."""
    recent = deliveries.with_line_endings(session, name, _COMPARED_FILES)
    return bool(recent) and all(delivery.ends_line for delivery in recent)


def with_cut_row_in_doubt(batch: Batch) -> Batch:
    """Makes a dead letter of a table's last row, if that row has no line break.

    A line of JSON needs no such check, since it cannot be parsed unless it is whole.
    """
    if not (batch.layout and batch.lines and batch.lines[-1] == batch.unended_line):
        return batch
    letter = Unreadable(batch.lines[-1], json_text(batch.records[-1]), _ERROR)
    unreadable = [*batch.unreadable, letter]
    return replace(batch, lines=batch.lines[:-1], records=batch.records[:-1], unreadable=unreadable)


def how_cut_off(snapshot: Delivery, previous: Delivery) -> str | None:
    """Says how a snapshot ends too early, if the previous one did not."""
    if not previous.ends_line:
        return None
    if snapshot.ends_line is False:
        return "its last line has no line break"
    if (line := snapshot.open_quote) and not previous.open_quote:
        return f"the quote on line {line:,} is never closed"
    return None
