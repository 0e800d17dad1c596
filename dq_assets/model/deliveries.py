"""What dq stores about the files that a feed or manifest set has received."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from dq_assets.model.feeds import STDIN, partition_of

DeliveryStatus = Literal[
    "landed",
    "rejected",  # a manifest with an invalid record, or a file that no feed claims
    "refused",  # a feed's file of which nothing landed
    "repeated",  # it added nothing, like a copy of the delivery before it
    "replaced",  # its records have come again in a later delivery
    "missing",  # the warehouse has lost its records, by a restore or with a dropped table
]


@dataclass(frozen=True)
class Sample:
    """Hashes of some records of a file that loaded no row. They identify a corrected copy later."""

    hashes: Sequence[str] = ()
    omit: Sequence[str] = ()  # the fields that the hashes leave out
    is_complete: bool = False  # it covers all records of a manifest
    valid: int = 0  # records, in a halted file


@dataclass(frozen=True)
class Delivery:
    """A row of `_dq.deliveries`: one file, or one batch of a stream.

    The fields' names are stored. A field refers to another delivery by that one's `received_at`.
    """

    name: str
    file: str  # as `privacy/file_names.py` names it
    digest: str  # of the content, unpacked
    size: int
    day: date
    received_at: datetime  # no two of one name share it, so it is also the order of arrival
    status: DeliveryStatus
    valid: int = 0
    invalid: int = 0
    open: int = 0  # of its dead letters
    last_line: int = 0

    # Which file it was
    mtime: int | None = None  # its modification time, in nanoseconds
    copies_until: int | None = None  # if that is unknown, a copy no newer than this is the file
    sent_as: str = ""  # see `first_name`
    folders: str = ""  # the values that its name hides, encrypted, for a replay of its letters
    copy: int = 0  # how many times the same content had landed before
    rehearsed_at: datetime | None = field(default=None, compare=False)  # the real time of `--now`

    # How it was read
    layout: Mapping[str, Any] = field(default_factory=dict)  # its reader's notes, for a replay
    sheets: Mapping[int, str] = field(default_factory=dict)  # by number, if a workbook has several
    open_quote: int | None = None  # a line with a quote that is yet to be closed
    ends_line: bool | None = None  # whether a line break ends the file, if it has lines
    cut_off: bool = False  # a line break was expected there, and is missing
    hashes: str = ""  # of a stream batch's lines
    cut: int = 0  # the length of a stream batch's unfinished last line

    # Why nothing landed, and how to recognize the file when it comes again fixed
    cause: str = ""
    remedy: str = ""
    sample: Sample = field(default_factory=Sample)
    checksum: Sequence[int] = ()  # the count and the summed hashes of its sound records
    at_fault: Sequence[str] = ()  # hashes of the labels of a manifest's invalid records

    # What can be done about its dead letters
    rules: str = ""  # if they have records, the feed's `rules` that judged them, or "schemas"
    is_accepted: bool = False  # a user is letting this refused snapshot land
    dismissed_after: datetime | None = None  # its `corrected_by`, when letters were last dismissed

    # If it is a mended sheet of dead letters. See `ingest/sheets/additions.py`
    is_sheet: bool = False
    mends: Sequence[str] = ()  # the `received_at` of the deliveries whose letters it has
    added: Sequence[str] = ()  # keyed hashes of the rows that somebody added to it

    # How it relates to other deliveries
    nothing_new: bool = False  # it does not count as the day's delivery
    extends: datetime | None = None
    place: datetime | None = None  # the delivery that it fixes, whose place its rows take
    corrected_by: datetime | None = None  # or replaced by, as a snapshot
    records_replaced: int = 0  # by that correction
    deleted: int = 0  # rows that the table lost by this snapshot
    reserved: Mapping[str, datetime] = field(default_factory=dict)  # for files that it overtook

    @property
    def ingested_at(self) -> datetime:
        """Where its rows stand in the order of arrival. A fixed file takes its original's place."""
        return self.place or self.received_at

    @property
    def may_be_forced(self) -> bool:
        """Whether it is a snapshot that was refused as too small, empty or cut off."""
        return self.status == "refused" and self.remedy.endswith(" --force`.")

    def shares_partition(self, other: "Delivery") -> bool:
        return partition_of(self.file) == partition_of(other.file)

    def has_content_of(self, other: "Delivery") -> bool:
        """Whether both have the same records. Equal bytes in another partition do not."""
        return self.digest == other.digest and self.shares_partition(other)

    @property
    def first_name(self) -> str:
        """The name that the content first came under. A lost file may return under another."""
        return self.sent_as or self.file

    @property
    def identity(self) -> tuple[str, ...]:
        """The inputs of its dead letters' ids, which differ each time the same bytes land."""
        partition = (f"{name}={value}" for name, value in partition_of(self.file).items())
        copy = [f"copy {self.copy}"] if self.copy else []
        return (self.name, self.digest, *partition, *copy)


@dataclass(frozen=True)
class Receipt:
    """The journal's record of a delivery. It reveals a delivery that the warehouse has lost.

    A stream has one receipt a day, for its last batch.
    """

    name: str
    file: str
    digest: str
    size: int
    day: date
    received_at: datetime
    has_records: bool
    place: datetime | None = None  # see Delivery

    @property
    def key(self) -> str:
        return f"{self.name} {self.day if self.file == STDIN else self.received_at.timestamp()}"

    def as_lost(self) -> Delivery:
        """Returns the delivery to record in a warehouse that has lost it."""
        status: DeliveryStatus = "missing" if self.has_records else "repeated"
        lost = (self.name, self.file, self.digest, self.size, self.day, self.received_at)
        count = int(self.has_records)
        return Delivery(*lost, status, invalid=count, open=count, place=self.place)


@dataclass(frozen=True)
class FailedFile:
    """A file that could not be ingested, and is to be tried again."""

    name: str
    path: str  # with the parts hidden that its name hides
    stat: tuple[int, int]  # its size and modification time
    since: datetime


@dataclass(frozen=True)
class WrittenSheet:
    """The journal's record of a spreadsheet that dq wrote to a feed's `rejects` folder."""

    feed: str
    folder: str
    state: str = ""  # a fingerprint of the letters that it shows, if it is as we wrote it
    digests: tuple[str, ...] = ()  # of what we wrote: two, while one replaces the other


@dataclass(frozen=True)
class UnusableFile:
    """The latest file of a feed that did not count as the day's delivery."""

    day: date
    why: str


@dataclass(frozen=True)
class Repeats:
    """The files that a feed skipped on one day, since their content had come before."""

    name: str
    day: date
    count: int
    lines: str  # for each of the last few, a sentence that names it and its original


@dataclass(frozen=True)
class DayTotal:
    """The counts of one day's deliveries to a feed or manifest set."""

    day: date
    files: int
    valid: int
    invalid: int
    open: int
    is_delivered: bool = True  # False if all that came was repeated, unusable or without bytes
    replayed: int = 0  # of the invalid ones
    deleted: int = 0  # rows that the table lost by snapshots

    @property
    def landed(self) -> int:
        return self.valid + self.replayed


@dataclass(frozen=True)
class FeedSummary:
    """The state of a feed or manifest set in the warehouse. The journal keeps a copy."""

    days: tuple[DayTotal, ...] = ()  # oldest first
    unresolved: tuple[Delivery, ...] = ()  # deliveries with open dead letters, or refused
    latest: datetime | None = None  # the last `received_at`
    erasure: str = ""  # changes with each `dq forget`, which deletes rows and is no delivery

    @property
    def failed_days(self) -> list[date]:
        """The days on which all files were refused or rejected, or a file is missing."""
        delivered = {total.day for total in self.days if total.is_delivered}
        return sorted(
            {d.day for d in self.unresolved if d.status == "missing" or d.day not in delivered}
        )
