"""Feeds and manifest sets, as a project declares them."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import time, timedelta
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from dq_assets.model.elements import Column, JsonSchema, LagLimits, OnInvalid
from dq_assets.model.locations import Location

STDIN = "stdin"
UNCLAIMED = "(inbox)"  # the name of the dead letters of files that no feed claims

FeedMode = Literal["append", "snapshot"]

TAGS = (
    Column("_dq_day", "DATE", ""),
    Column("_dq_origin", "TEXT", ""),
    Column("_dq_ingested_at", "TIMESTAMPTZ", ""),
    Column("_dq_replay_of", "TEXT", ""),
    Column("_dq_replayed_at", "TIMESTAMPTZ", ""),
)
EXTRA = Column("_dq_extra", "JSON", "")  # what a record holds beyond its schema's properties


@dataclass(frozen=True)
class Field:
    """A property of a feed's schema."""

    name: str
    types: frozenset[str]  # the JSON types that it may have; all of them if it does not say
    format: str | None
    required: bool
    takes_empty_text: bool
    column_type: str
    column_name: str = ""  # the name, changed where a warehouse cannot take it


@dataclass(frozen=True)
class CsvSettings:
    """A feed's `csv:` settings, for what cannot always be detected from a file."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    nulls: tuple[str, ...] = ()
    header: bool | None = None
    escape: str | None = None
    short_rows: bool = False


@dataclass(frozen=True)
class Inbox:
    """Where the files of a feed or manifest set arrive, when they are due, and who owns them."""

    name: str
    folder: Location
    pattern: str | None  # a glob, relative to `folder`
    settle: timedelta  # how long a file must be unchanged to count as complete
    expect_by: time | None
    lag: LagLimits
    min_valid: float
    owner: str | None
    description: str | None
    declared_at: str = field(repr=False)
    volume: bool = False  # whether a day's number of records is compared with its past
    sensitive: bool = False  # whether its records' values must not be shown


@dataclass(frozen=True)
class Feed:
    """Files or streams of records with one schema. Each record lands or is a dead letter."""

    inbox: Inbox
    schema: JsonSchema
    fields: tuple[Field, ...]
    key: tuple[str, ...]
    environment_field: str | None
    on_invalid: OnInvalid
    mode: FeedMode
    max_delete: float  # the share of its rows that a snapshot may remove
    csv: CsvSettings
    records: str | None  # the dotted path of the list of records in a JSON document
    sheet: tuple[str, ...]
    skip_rows: tuple[str, ...] = ()  # patterns of a table's rows that are not records
    total: str | None = None  # the pattern of the label of the total under the records
    skip_lists: tuple[str, ...] = ()  # the paths of lists that are like `records`, and do not land
    rejects: Location | None = None  # the folder for sheets of its dead letters

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(field.column_name, field.column_type, "") for field in self.fields)

    @property
    def rules(self) -> str:
        """A hash of the settings by which a dead letter's record is judged."""
        schemas = (self.schema.document, *self.schema.referred.values())
        settings = repr((schemas, self.key, self.environment_field, self.csv))
        return hashlib.blake2b(settings.encode(), digest_size=6).hexdigest()

    @property
    def key_columns(self) -> list[str]:
        return self.column_names(self.key)

    def column_names(self, field_names: Iterable[str]) -> list[str]:
        columns = {field.name: field.column_name for field in self.fields}
        return [columns[name] for name in field_names]


@dataclass(frozen=True)
class ManifestSet:
    """JSON files of records that refer to each other. Each file lands whole or not at all."""

    inbox: Inbox
    schemas: Path
    authority: str  # what stands for {{schema-authority}}
    external: tuple[str, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        types = {"id": "TEXT", "kind": "TEXT", "version": "BIGINT", "record": "JSON"}
        return tuple(Column(name, type_, "") for name, type_ in types.items())


Intake = Feed | ManifestSet


def plain_name(name: str) -> str:
    """Drops a name's case and punctuation. NULs stay, since they reveal a wrong encoding."""
    return re.sub(r"[^\w\0]+|_+", "", name.casefold()) or name.strip()


def partition_of(file: str) -> dict[str, str]:
    """Parses Hive-style folder names: `store=a/part-0.parquet` becomes `{"store": "a"}`."""
    pairs = (folder.partition("=") for folder in file.split("/")[:-1])
    return {unquote(name): unquote(value) for name, sign, value in pairs if name and sign}
