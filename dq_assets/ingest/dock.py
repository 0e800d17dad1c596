"""What all taking-in shares: where it happens, and how a delivery is committed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from dq_assets.errors import SupersededError
from dq_assets.files import Guide
from dq_assets.files.content import Content
from dq_assets.model.feeds import Delivery, Feed
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse import Session, Warehouse, dead_letters, deliveries

LETTERS = pa.schema(
    {
        **dict.fromkeys(("id", "origin", "reason", "raw"), pa.string()),
        "errors": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Dock:
    warehouse: Warehouse
    home: Path
    scratch: Path
    environment: str
    zone: ZoneInfo
    clock: Callable[[], datetime]
    on_records: Callable[[str, int], None]

    def label(self, path: Path) -> str:
        """How a file is named in origins and messages."""
        shown = path.relative_to(self.home) if path.is_relative_to(self.home) else path
        return shown.as_posix().encode(errors="backslashreplace").decode()

    def validator(self, feed: Feed) -> RecordValidator:
        return RecordValidator(feed, self.environment, self.warehouse.database.holds_nul)

    def guide(self, feed: Feed) -> Guide:
        return Guide(feed.fields, feed.csv, self.zone)

    def earlier(self, name: str) -> list[Delivery]:
        with self.warehouse.reading() as session:
            return deliveries.files_of(session, name) if session else []

    def arrival(self, name: str, path: Path, content: Content) -> Delivery:
        now = self.clock()
        day = now.astimezone(self.zone).date()
        return Delivery(name, self.label(path), content.digest, content.size, day, now, "landed")

    @contextmanager
    def admitting(
        self, delivery: Delivery, earlier: Sequence[Delivery]
    ) -> Iterator[tuple[Session, Delivery]]:
        """A transaction, and the delivery with its place in the order of arrival.

        One that was turned away before keeps the place that it had then. A refused file is taken
        as mended if another of its name comes on the same day; tomorrow's may be a new one.
        """
        with self.warehouse.changing(delivery.name) as session:
            now_known = deliveries.files_of(session, delivery.name)
            if [d.digest for d in now_known if d.status != "refused"] != [
                d.digest for d in earlier if d.status != "refused"
            ]:
                raise SupersededError
            at = deliveries.next_arrival(session, delivery.name, delivery.received_at)
            delivery = replace(delivery, received_at=at)
            for refused in (d for d in now_known if d.status != "landed"):
                is_mended = (refused.file, refused.day) == (delivery.file, delivery.day)
                if refused.digest == delivery.digest:
                    delivery = replace(delivery, day=refused.day, received_at=refused.received_at)
                if refused.digest == delivery.digest or (is_mended and refused.status == "refused"):
                    dead_letters.resolve_delivery(session, refused)
                    deliveries.forget(session, refused)
            yield session, delivery


def post_whole(
    session: Session, delivery: Delivery, reason: str, raw: str, errors: list[str]
) -> None:
    """Opens the one dead letter that stands for a whole file."""
    id_ = dead_letters.letter_id(delivery.name, delivery.digest)
    letter = {"id": id_, "origin": delivery.file, "reason": reason, "raw": raw, "errors": errors}
    session.stage("_dq_letters", pa.Table.from_pylist([letter], LETTERS))
    dead_letters.post(session, delivery.name, "_dq_letters", delivery.day, delivery.received_at)
