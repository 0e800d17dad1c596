"""What all taking-in shares: where it happens, and how a delivery is committed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from dq_assets.errors import SupersededError
from dq_assets.ingest import inbox
from dq_assets.ingest.formats import ReadOptions
from dq_assets.ingest.formats.content import Content
from dq_assets.model.feeds import Delivery, Feed
from dq_assets.model.trouble import SeenFile
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse import Session, Warehouse, dead_letters, deliveries

LETTERS = pa.schema(
    {
        **dict.fromkeys(("id", "origin", "reason", "raw"), pa.string()),
        "errors": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class IngestContext:
    warehouse: Warehouse
    home: Path
    scratch: Path
    environment: str
    zone: ZoneInfo
    clock: Callable[[], datetime]
    on_records: Callable[[str, int], None]
    ahead: Callable[[], Sequence[Path]] = tuple  # files that came earlier, and are yet to be taken
    seen_file: SeenFile | None = None  # of the file at hand, when one of its name was last taken

    def label(self, path: Path) -> str:
        return inbox.label(path, self.home)

    def validator(self, feed: Feed) -> RecordValidator:
        return RecordValidator(feed, self.environment, self.warehouse.database.holds_nul)

    def guide(self, feed: Feed) -> ReadOptions:
        return ReadOptions(feed.fields, feed.csv, self.zone)

    def earlier(self, name: str) -> list[Delivery]:
        with self.warehouse.read_session() as session:
            return deliveries.files_of(session, name) if session else []

    def is_latest(self, delivery: Delivery) -> bool:
        """Whether nothing has arrived since, not even a file that is yet to land."""
        with self.warehouse.read_session() as session:
            latest = deliveries.latest(session, delivery.name) if session else None
        return latest == delivery and not self.ahead()

    def arrival(self, name: str, path: Path, content: Content) -> Delivery:
        now = self.clock()
        day = now.astimezone(self.zone).date()
        file, detail = self.label(path), {"mtime": inbox.file_stat(path)[1]}
        return Delivery(name, file, content.digest, content.size, day, now, "landed", detail=detail)

    @contextmanager
    def admitting(self, name: str, earlier: Sequence[Delivery]) -> Iterator[Session]:
        """A transaction, provided that the deliveries of this name are still the `earlier` ones."""
        with self.warehouse.transaction(name) as session:
            if deliveries.files_of(session, name) != list(earlier):
                raise SupersededError
            yield session


def post_whole(
    session: Session, delivery: Delivery, reason: str, raw: str, errors: list[str]
) -> None:
    """Opens the one dead letter that stands for a whole file."""
    id_ = dead_letters.letter_id(*delivery.identity)
    letter = {"id": id_, "origin": delivery.file, "reason": reason, "raw": raw, "errors": errors}
    session.stage("_dq_letters", pa.Table.from_pylist([letter], LETTERS))
    dead_letters.post(session, delivery.name, "_dq_letters", delivery.day, delivery.received_at)
