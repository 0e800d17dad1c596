"""What the steps of ingestion share: the project, and the file that is being ingested."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any

from dq_assets.errors import SupersededError
from dq_assets.ingest import inbox
from dq_assets.ingest.deliveries import cut_off
from dq_assets.ingest.formats import Batch, ReadOptions, read_records
from dq_assets.ingest.formats.content import Content, content_of
from dq_assets.ingest.formats.partitions import partition_values, with_values
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import UNCLAIMED, Feed, partition_of
from dq_assets.model.locations import Location
from dq_assets.model.problems import SeenFile
from dq_assets.privacy import forgotten
from dq_assets.privacy.file_names import FileNames, as_record, clear_name
from dq_assets.privacy.forgotten import Forgotten
from dq_assets.remote.files import StillWritingError, file_stat
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries

OnRecords = Callable[[str, int], None]  # called with a feed's name and a number of records read


@dataclass(frozen=True)
class IngestContext:
    project: ProjectContext
    on_records: OnRecords | None = None
    waiting: Sequence[Location] = ()  # files that arrived before this one, and are yet to land
    seen_file: SeenFile | None = None  # the journal's note on the last file at this one's path
    force: bool = False  # accepts a file that looks too small, empty or cut off

    def day_of(self, moment: datetime) -> date:
        return moment.astimezone(self.project.config.zone).date()

    def validator(self, feed: Feed) -> RecordValidator:
        allows_nul = self.project.warehouse.database.allows_nul
        return RecordValidator(feed, self.project.config.environment, allows_nul)

    def read_options(self, feed: Feed) -> ReadOptions:
        return ReadOptions.of(feed, self.project.config.zone)

    def is_latest(self, delivery: Delivery) -> bool:
        """Whether nothing has arrived since the delivery, not even a file that is yet to land."""
        with self.project.warehouse.read_session() as session:
            latest = deliveries.latest(session, delivery.name) if session else None
        return latest == delivery and not self.waiting

    def identify(self, name: str, location: Location, path: Path) -> "IncomingFile":
        """Hashes a file, and reads the earlier deliveries that it will be compared with."""
        with self.project.warehouse.read_session() as session:
            known = deliveries.contents(session, name) if session else []
            names = file_names.known(self.project, session)
        stat = file_stat(path)
        with inbox.unchanged(path, stat):
            content = content_of(path, [size for size, _ in known])
        now, label = self.project.now(), names.of(name, location)
        day = self.day_of(now)
        delivery = Delivery(
            name, label, content.digest, content.size, day, now, "landed", mtime=stat[1]
        )
        delivery = replace(delivery, rehearsed_at=self.project.rehearsed_at())
        starts = {digest for size, digest in known if content.starts_with(size, digest)}
        with self.project.warehouse.read_session() as session:
            earlier = deliveries.related(session, delivery, starts) if session else []
            erased = forgotten.read(session, name) if session else Forgotten()
        if copies := sum(d.status == "landed" and d.has_content_of(delivery) for d in earlier):
            delivery = replace(delivery, copy=copies)
        expects = cache(lambda: not self.force and self._expects_line_break(name))
        file = IncomingFile(
            self, names, location, path, stat, content, delivery, earlier, starts, erased, expects
        )
        if name == UNCLAIMED or file.is_in_forgotten_folder:
            return file
        return replace(file, delivery=names.with_folders(delivery, file.folders))

    def _expects_line_break(self, name: str) -> bool:
        with self.project.warehouse.read_session() as session:
            return session is not None and cut_off.expects_line_break(session, name)


@dataclass(frozen=True)
class IncomingFile:
    """A file that has been hashed, but not yet parsed."""

    context: IngestContext
    names: FileNames
    location: Location  # where it was delivered
    path: Path  # where it is read, which for a remote file is a copy
    stat: tuple[int, int]  # from before it was hashed
    content: Content
    delivery: Delivery  # without its counts and its final arrival time
    earlier: Sequence[Delivery]  # the files that it may repeat, continue or correct
    starts: set[str]  # the digests of the files that it begins with
    forgotten: Forgotten  # the keys whose records must not land
    # Whether recent files ended their last line. It is looked up once, and only if this does not.
    expects_line_break: Callable[[], bool]

    @property
    def folders(self) -> dict[str, str]:
        """The values in its folders' names, which the delivery's name may hide."""
        return partition_of(clear_name(self.location, self.names.home))

    @property
    def is_in_forgotten_folder(self) -> bool:
        """Whether its folder is named after a forgotten key, so that none of its text is kept."""
        feed = self.context.project.config.intakes.get(self.delivery.name)
        return isinstance(feed, Feed) and self.forgotten.has(as_record(self.folders, feed))

    def path_of(self, delivery: Delivery) -> Location:
        return self.names.locate(delivery.file)

    def folder_values(self, feed: Feed) -> dict[str, Any]:
        """Returns the values that its folders' names give to the feed's fields."""
        return partition_values(self.folders, self.context.read_options(feed))

    def batches(self, feed: Feed) -> Iterator[Batch]:
        """Reads the file's records from the start, with the values in its folders' names."""
        values = self.folder_values(feed)
        for batch in read_records(self.path, self.context.read_options(feed)):
            if values:
                batch.records = [with_values(record, values) for record in batch.records]
            # A snapshot that is cut off is refused whole.
            is_cut = batch.unended_line and feed.mode != "snapshot" and self.expects_line_break()
            batch_as_read = cut_off.with_cut_row_in_doubt(batch) if is_cut else batch
            yield _withheld(batch_as_read) if self.is_in_forgotten_folder else batch_as_read
        if file_stat(self.path)[1] != self.stat[1]:  # a correction reads it a second time
            raise StillWritingError

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Commits the block. Raises if another run has changed what the file was read against."""
        warehouse = self.context.project.warehouse
        with warehouse.transaction(self.delivery.name) as session:
            earlier = deliveries.related(session, self.delivery, self.starts)
            if (earlier, forgotten.read(session, self.delivery.name)) != (
                self.earlier,
                self.forgotten,
            ):
                raise SupersededError
            yield session
            warehouse.commit_intake(session)


def _withheld(batch: Batch) -> Batch:
    emptied = [replace(bad, raw="", error=forgotten.WITHHELD) for bad in batch.unreadable]
    return replace(batch, unreadable=emptied)
