"""Infers a feed's schema and settings from a sample file, and proves them by reading it as a feed.

A type is given up for a wider one if any value of the file fails under it. So the file lands whole
under the result, or the result's notes say which lines cannot.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dq_assets.config.document import read_document
from dq_assets.config.loader import zone_named
from dq_assets.config.spec import FileSpec
from dq_assets.errors import AmbiguousError, NoHeaderError, UnreadableError, UsageError
from dq_assets.ingest.formats import Batch, read_records
from dq_assets.ingest.formats.content import format_of
from dq_assets.outputs.schemas import DRAFT
from dq_assets.scaffold.files.column_types import (
    Reading,
    date_format_of,
    json_candidates,
    table_candidates,
    with_conventions,
)
from dq_assets.scaffold.files.inference_notes import notes_on_skip_rows, notes_on_types
from dq_assets.scaffold.files.non_records import NonRecords, find_non_records
from dq_assets.scaffold.files.profiles import Profile
from dq_assets.scaffold.files.record_lists import draft_records
from dq_assets.scaffold.files.trial import Trial
from dq_assets.scaffold.project_file import flow

# Columns whose digits may begin with a zero in a later file.
_NAMES_A_CODE = re.compile(
    r"zip|post.?(al|code)|plz|phone|fips|\b(sku|ean|upc|isbn)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Inferred:
    schema: dict[str, Any]
    settings: Mapping[str, Any]  # how the feed's files are read, as in `dq.yaml`
    notes: list[str]  # what was assumed, what is left out, and what cannot land
    trial: Trial  # what would land

    @property
    def setting_lines(self) -> list[str]:
        """The settings as lines of `dq.yaml`."""
        lines = []
        for key, value in self.settings.items():
            if key == "skip_rows" and value[1:]:
                lines += [f"{key}:", *(f"  - {flow(pattern)}" for pattern in value)]
            elif value:
                lines.append(f"{key}: {flow(value)}")
        return lines


def project_zone(path: Path) -> ZoneInfo:
    """Returns the time zone in a `dq.yaml` that need not be complete, or be there at all."""
    data = read_document(path).data if path.is_file() else None
    return zone_named(str((isinstance(data, dict) and data.get("timezone")) or "UTC"))


def parse_settings(lines: Sequence[str]) -> dict[str, Any]:
    """Merges lines of a feed's settings, like `csv: {encoding: cp1252}` or `csv.header: true`."""
    settings: dict[str, Any] = {}
    for line in lines:
        try:
            parsed = YAML(typ="safe", pure=True).load(line)
        except YAMLError:
            parsed = None
        if not isinstance(parsed, dict):
            raise UsageError(
                f"{line!r} is not a setting.", 'Write it like "csv: {encoding: cp1252}".'
            )
        for key, value in parsed.items():
            if str(key).startswith("csv."):
                key, value = "csv", {key.removeprefix("csv."): value}
            are_mappings = isinstance(value, dict) and isinstance(settings.get(key), dict)
            settings[key] = settings[key] | value if are_mappings else value
    return settings


def infer(path: Path, given: Mapping[str, Any], zone: ZoneInfo) -> Inferred:
    """`given` has the settings that the user has chosen, as in `dq.yaml`."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.", "Name a sample of the feed.")
    try:
        settings = FileSpec.model_validate(given).model_dump(mode="json", exclude_unset=True)
        return _infer_around_non_records(path, Reading(settings, zone))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"the setting {'.'.join(map(str, first['loc']))} is wrong: {first['msg'].lower()}."
        remedy = f"These keys of a feed can be set: {', '.join(FileSpec.model_fields)}."
        raise UsageError(cause, remedy) from None
    except UnreadableError as error:
        raise UsageError(f"{path.name}: {error.cause}", _as_options(error.remedy)) from error


def _as_options(remedy: str) -> str:
    """Rewords a reader's advice on a feed's settings for the command line."""
    options = re.sub(
        r"`(csv: \{.*?\}|(?:records|skip_rows|skip_lists): .*?)`", r'--set "\1"', remedy
    )
    return options.replace(" on the feed", "").replace("Set --set", "Add --set")


def _infer_around_non_records(path: Path, reading: Reading) -> Inferred:
    """Drafts `skip_rows`, and `total` if the last row adds up once the columns have their types."""
    found = _non_records_of(path, reading)

    def attempt(skip_rows: list[str], ignored: Container[int], **more: str) -> Inferred:
        drafted = {"skip_rows": [*dict.fromkeys(skip_rows)]} if skip_rows else {}
        inferred = _Inference(path, reading.with_settings(**drafted, **more), ignored).result()
        if "skip_rows" not in reading.settings:
            inferred.notes.extend(notes_on_skip_rows(skip_rows, found.in_doubt))
        return inferred

    with_footer, lines = [*found.skip_rows, *found.under_total], found.total_lines
    if len(found.total_labels) == 1 and (label := min(found.total_labels)):
        inferred = attempt(with_footer, lines, total=label)
        if inferred.trial.totals == lines:
            return inferred
    if lines:
        trial = (inferred := attempt(with_footer, lines)).trial
        if trial.totals | trial.doubtful_totals >= lines:
            return inferred
    return attempt(found.skip_rows, ())


def _non_records_of(path: Path, reading: Reading) -> NonRecords:
    if format_of(path) not in ("CSV", "xlsx"):
        return NonRecords()
    try:
        return find_non_records(_read(path, reading))
    except NoHeaderError:
        return find_non_records(_read(path, reading.with_csv(header=False)))


def _read(path: Path, reading: Reading) -> Iterator[Batch]:
    """Reads a file without a schema."""
    return read_records(path, reading.options(reading.feed({})))


class _Inference:
    def __init__(self, path: Path, reading: Reading, ignored: Container[int]) -> None:
        """The `ignored` lines have no say in the columns' types, since they may be totals."""
        self._path, self._reading, self._notes = path, reading, list[str]()
        self._ignored = ignored
        self._format = format_of(path)
        self._profile = self._find_layout()
        if not self._profile.records:
            self._refuse_empty()
        columns = self._profile.columns
        self._frame: dict[str, Any]  # the schema, apart from its properties
        if self._profile.is_table:
            for name, column in columns.items():
                column.is_code |= _NAMES_A_CODE.search(name) is not None and all(
                    str(v).isdecimal() for v in column.values
                )
            self._reading = replace(self._reading, delimiter=self._profile.layout["delimiter"])
            self._reading = with_conventions(list(columns.values()), self._reading)
            required = [name for name, c in columns.items() if c.filled == self._profile.records]
            self._frame = {
                "$schema": DRAFT,
                "type": "object",
                "properties": {},
                "required": required,
            }
            self._candidates = {n: table_candidates(c, self._reading) for n, c in columns.items()}
        else:
            self._frame = self._profile.json_schema()
            self._candidates = {
                name: json_candidates(
                    rules, columns[name], self._reading, self._format == "Parquet"
                )
                for name, rules in self._frame.get("properties", {}).items()
            }

    def result(self) -> Inferred:
        trial = self._widen_until_it_lands()
        for pinned in self._pinned_readings(trial):
            if (again := Trial(self._path, pinned, self._schema())).invalid <= trial.invalid:
                self._reading, trial = pinned, again
        if trial.layout.get("header") != self._profile.layout.get("header"):
            raise UnreadableError(
                "more than one of its rows could be the header.",
                "Delete the rows above the header.",
            )
        profile, types = self._profile, self._schema().get("properties", {})
        on_types = notes_on_types(profile, types, self._reading, partial(_read, self._path))
        notes = [*self._notes, *on_types, *trial.notes]
        return Inferred(self._schema(), self._reading.settings, notes, trial)

    def _schema(self) -> dict[str, Any]:
        properties = {name: candidates[0] for name, candidates in self._candidates.items()}
        return self._frame | {"properties": properties} if properties else self._frame

    def _profile_of(self, reading: Reading) -> Profile:
        is_table = self._format in ("CSV", "xlsx")
        has_no_header = reading.csv.get("header") is False
        batches = (batch.without(self._ignored) for batch in _read(self._path, reading))
        return Profile(batches, is_table, is_whole=has_no_header)

    def _find_layout(self) -> Profile:
        """Reads the file without a schema, and adds the settings without which lines are lost."""
        if self._format.startswith("JSON") and not self._reading.settings.get("records"):
            skip_lists = self._reading.settings.get("skip_lists", ())
            drafted, self._notes = draft_records(self._path, skip_lists)
            self._reading = self._reading.with_settings(**drafted)
        try:
            profile = self._profile_of(self._reading)
        except NoHeaderError:
            self._reading = self._reading.with_csv(header=False)
            self._notes.append(
                "The file seems to have no header, since its first row is like the others. Rename "
                "the schema's properties, and keep their order. If the first row is the header, "
                'add --set "csv: {header: true}".'
            )
            profile = self._profile_of(self._reading)
        for key, value in profile.hints:
            mended = self._profile_of(reading := self._reading.with_csv(**{key: value}))
            if mended.unreadable < profile.unreadable:
                self._reading, profile = reading, mended
        return profile

    def _refuse_empty(self) -> None:
        unreadable = (bad for batch in _read(self._path, self._reading) for bad in batch.unreadable)
        if bad := next(unreadable, None):
            raise UnreadableError(
                f"line {bad.line:,} cannot be read: {bad.error}.", "Fix the file."
            )
        raise UsageError(
            f"{self._path.name} holds no record.", "Name a sample file that has records."
        )

    def _widen_until_it_lands(self) -> Trial:
        while True:
            try:
                trial = Trial(self._path, self._reading, self._schema())
            except AmbiguousError as error:
                candidates = self._candidates[error.field]
                if candidates.pop(0).get("type") != "integer":
                    del candidates[:-1]
                    self._notes.append(
                        f"{error.cause} The column stays text. {_as_options(error.remedy)}"
                    )
                continue
            widened = [name for name in trial.failing if self._candidates.get(name, [])[1:]]
            for name in widened:
                del self._candidates[name][0]
            if trial.missing:
                self._frame["required"] = [
                    n for n in self._frame["required"] if n not in trial.missing
                ]
            elif not widened:
                return trial

    def _pinned_readings(self, trial: Trial) -> Iterator[Reading]:
        """Yields the reading with each further setting that this file needs, or later ones will."""
        profile = self._profile
        if self._reading.delimiter and trial.layout.get("delimiter") != self._reading.delimiter:
            yield self._reading.with_csv(delimiter=self._reading.delimiter)
        if profile.sheets and trial.sheets != {*profile.sheets}:
            yield self._reading.with_settings(sheet=[*profile.sheets])
        dated = (name for name, rules in self._candidates.items() if "format" in rules[0])
        dates = [value for name in dated for value in profile.columns[name].values]
        if date_format := date_format_of(dates, trial.layout.get("orders", ())):
            yield self._reading.with_csv(date_format=date_format)
