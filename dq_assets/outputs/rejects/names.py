"""Names the sheets in `rejects`, such as `orders_2026-04-27_monday_3fa9c21b07e4d85a12.xlsx`.

The digits identify the delivery, and end in a keyed hash of the rest of the name. So the name alone
shows that this project wrote the sheet. A copy under another name is never mistaken for one of dq's
sheets.
"""

import re
from collections.abc import Iterable

from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import STDIN, Feed
from dq_assets.model.locations import Location
from dq_assets.runtime.context import ProjectContext

_NAME = re.compile(r"(.+_\d{4}-\d\d-\d\d_[\w-]*_[0-9a-f]{10})([0-9a-f]{8})\.xlsx")


class SheetNames:
    def __init__(self, context: ProjectContext, feed: str) -> None:
        self._hash = context.journal.secret().hash
        self._owner = f"rejects of {feed} in {context.config.environment}"

    def of(self, delivery: Delivery) -> str:
        """All batches that a stream brought on one day share a sheet."""
        stem = delivery.file.rpartition("/")[2].partition(".")[0]
        stem = re.sub(r"[^\w-]+", "-", stem, flags=re.ASCII)[:40]
        arrival = delivery.day if delivery.file == STDIN else delivery.received_at.timestamp()
        start = f"{delivery.name}_{delivery.day}_{stem}_{self._hash(f'sheet {arrival}')[:10]}"
        return f"{start}{self._seal(start)}.xlsx"

    def is_ours(self, name: str) -> bool:
        return (parts := _NAME.fullmatch(name)) is not None and parts[2] == self._seal(parts[1])

    def _seal(self, start: str) -> str:
        return self._hash(f"{self._owner}: {start}")[:8]


def sheet_of(context: ProjectContext, delivery: Delivery) -> Location | None:
    """Returns where the sheet of a delivery with open letters is, if its feed has `rejects`."""
    feed = context.config.intakes.get(delivery.name)
    if not (isinstance(feed, Feed) and feed.rejects):
        return None
    return feed.rejects / SheetNames(context, delivery.name).of(delivery)


def is_in_rejects(file: Location, feeds: Iterable[Feed]) -> bool:
    """Whether a file is a sheet on its way out, which is no delivery even inside an inbox."""
    return bool(_NAME.fullmatch(file.name)) and any(file.parent == f.rejects for f in feeds)
