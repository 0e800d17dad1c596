"""Builds the model from `dq.yaml`: defaults applied, names and references checked."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from dq_assets.config.checks import checks_in
from dq_assets.config.declarations import Declarations, check_name
from dq_assets.config.document import Document, Location, read_document
from dq_assets.config.elements import ElementLoader
from dq_assets.config.following import notices_of, table_entries, wishes_of
from dq_assets.config.intakes import feed_of, inbox_of, manifest_set_of, rejects_of
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.outputs import outputs_in, require_tables
from dq_assets.config.settings import Config
from dq_assets.config.spec import (
    FeedSpec,
    InboxSpec,
    ManifestsSpec,
    SourceSpec,
)
from dq_assets.config.urls import local_path, parse_file, parse_lake, parse_url, parse_warehouse
from dq_assets.config.variables import Variables
from dq_assets.engines.registry import engine_of
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Address, Element, Source
from dq_assets.model.feeds import TAGS, Feed, Inbox, Intake
from dq_assets.model.following import SeenSource
from dq_assets.model.outputs import Lake
from dq_assets.model.wide import wide_views
from dq_assets.privacy.sensitivity import with_personal_past, with_sensitivity

FILE_NAME = "dq.yaml"


def file_of(project: str | Path | None) -> Path:
    """Returns the path of `dq.yaml` by `project`, `DQ_PROJECT` or else the working folder."""
    given = Path(project or os.environ.get("DQ_PROJECT") or ".").expanduser().resolve()
    return given if given.is_file() or given.suffix in (".yaml", ".yml") else given / FILE_NAME


def find_file(project: str | Path | None) -> Path:
    if not (path := file_of(project)).is_file():
        raise ConfigError(
            f"there is no {path.name} in {path.parent}.",
            "Name the project's folder with --project or DQ_PROJECT, or try `dq demo`.",
        )
    return path


def load_config(
    project: str | Path | None = None, seen: Mapping[str, SeenSource] | None = None
) -> Config:
    """`seen` has the catalogs of the sources. Without it, `*` and `follow` take nothing."""
    return loader_of(project).config(seen or {})


def loader_of(project: str | Path | None) -> "Loader":
    document = read_document(find_file(project))
    if document.data in ({}, None):
        raise document.mistake(
            (),
            "the file declares nothing.",
            "Declare a source and its tables, or add a feed with `dq init --feed FILE`. To draft "
            "the file from a database, delete the empty file and run `dq init --from URL`.",
        )
    return Loader(document)


def salvage_config(project: str | Path | None) -> Config:
    """Loads only the settings needed to send an alert, from a file that has a mistake."""
    document = read_document(find_file(project))
    data = document.data if isinstance(document.data, dict) else {}
    kept = {key: data[key] for key in ("alerts", "environment", "warehouse") if key in data}
    return Loader(replace(document, data=kept)).config({})


def zone_named(name: str) -> ZoneInfo:
    """Returns the time zone of this name, in any case."""
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    known = {zone.lower(): zone for zone in sorted(available_timezones())}
    if found := known.get(name.strip().lower().replace(" ", "_")):
        return ZoneInfo(found)
    remedy = suggest_name(name, known.values())
    if not remedy.startswith("Did"):
        remedy = "Use a name such as UTC or Europe/Berlin."
    raise ConfigError(f"{name!r} is not a time zone.", remedy)


class Loader:
    """Turns a parsed `dq.yaml` into a `Config`. Each mistake is reported with its line."""

    def __init__(self, document: Document) -> None:
        self.path = document.path
        self.document = document
        self._file = Declarations(document)
        self.spec = self._file.spec
        self._expand = Variables(document.path).expand
        self.zone = self._zone(("timezone",), self.spec.timezone)
        self.sources = {name: self._source(name, spec) for name, spec in self.spec.sources.items()}
        self.warehouse = self._warehouse()
        self._reserved = engine_of(self.warehouse).reserved_names
        self.intakes = {
            name: self._intake((section, name), spec)
            for section, specs in (("feeds", self.spec.feeds), ("manifests", self.spec.manifests))
            for name, spec in specs.items()
        }
        self.intakes |= {name: self._with_rejects(name) for name in self.spec.feeds}
        with self._file.at(("environment",)):
            self.environment = self._expand(self.spec.environment)
        self.lock_timeout, self.memory_limit = self.spec.lock_timeout, self.spec.memory_limit
        self.wishes = wishes_of(self._file, self.sources)

    def config(self, seen: Mapping[str, SeenSource]) -> Config:
        """The project, with the tables and columns that its sources were `seen` to have."""
        seen = {name: record for name, record in seen.items() if name in self.wishes}
        spec, entries = self.spec, table_entries(self.spec, self.wishes, seen)
        loader = ElementLoader(self._file, entries, self.zone, self._source_named, self._reserved)
        declared = loader.elements()
        pasts = with_personal_past(declared, seen)
        elements = with_sensitivity(declared, self.intakes, pasts)
        assets: list[Element | Inbox] = [
            *elements.values(),
            *(intake.inbox for intake in self.intakes.values()),
        ]
        owners = {asset.name: asset.owner for asset in assets}
        owners |= {view.name: view.anchor.owner for view in wide_views(elements.values())}
        config = spec.build(
            Config,
            document=self.document,
            path=self.path,
            warehouse=self.warehouse,
            publish=self._publish(),
            report=self._report(),
            lake=self._lake(),
            outputs=outputs_in(self._file, self._expand),
            alerts=self._routes(),
            heartbeat=self._heartbeat(),
            zone=self.zone,
            environment=self.environment,
            owner=spec.defaults.owner,
            sources=self.sources,
            intakes=self.intakes,
            elements=elements,
            checks=checks_in(self._file, owners),
            wishes=self.wishes,
            seen=seen,
            personal_pasts=pasts,
            notices=notices_of(entries, seen),
        )
        require_tables(self._file, config)
        return config

    def _zone(self, location: Location, name: str) -> ZoneInfo:
        with self._file.at(location):
            return zone_named(name)

    def _warehouse(self) -> Address:
        with self._file.at(("warehouse",)):
            address = parse_warehouse(self._expand(self.spec.warehouse), self.path.parent)
            if address.is_file:
                self._require_unused(address.path)
            return address

    def _publish(self) -> Path | None:
        if not self.spec.publish:
            return None
        with self._file.at(("publish",)):
            remedy = "Write the path of a local DuckDB file. To publish to a bucket, set `lake`."
            path = parse_file(self._expand(self.spec.publish), self.path.parent, remedy)
            self._require_unused(path, self.warehouse.path)
            return path

    def _report(self) -> Path | None:
        if not self.spec.report:  # `dq dev` gives its daemon a file even so
            return Path(default) if (default := os.environ.get("DQ_DEFAULT_REPORT")) else None
        with self._file.at(("report",)):
            remedy = "Write the path of a local file, such as report.html."
            path = self.path.parent / local_path(self._expand(self.spec.report), remedy)
            if path.suffix.lower() not in (".html", ".htm"):
                raise ConfigError("this name does not end in .html.", remedy)
            return path

    def _lake(self) -> Lake | None:
        if not self.spec.lake:
            return None
        with self._file.at(("lake",)):
            location = parse_lake(self._expand(self.spec.lake), self.path.parent)
        return Lake(location, self.spec.lake_retention)

    def _require_unused(self, path: Path, *used: Path) -> None:
        if path in (*used, self.path, *(source.address.path for source in self.sources.values())):
            raise ConfigError(
                "this file is already in use as a source, as the warehouse or as dq.yaml.",
                "Name another file.",
            )

    def _routes(self) -> dict[str, tuple[str, ...]]:
        """The alert URLs by owner. Without a `default` route, the default is every URL."""
        routes = {}
        for route, urls in self.spec.alerts.items():
            with self._file.at(("alerts", route)):
                routes[route] = tuple(map(self._expand, urls))
        every_url = tuple(dict.fromkeys(url for urls in routes.values() for url in urls))
        return {**routes, "default": routes.get("default") or every_url} if routes else {}

    def _heartbeat(self) -> str | None:
        with self._file.at(("heartbeat",)):
            url = self.spec.heartbeat and self._expand(self.spec.heartbeat)
            if url and not url.startswith(("http://", "https://")):
                raise ConfigError("this is not a web address.", "Start it with https://.")
            return url

    def _source(self, name: str, spec: SourceSpec) -> Source:
        with self._file.at(("sources", name, "url")):
            check_name(name, reserved=name == "warehouse")
            address = parse_url(self._expand(spec.url), self.path.parent)
        return spec.build(
            Source,
            name=name,
            address=address,
            zone=self._zone(("sources", name, "timezone"), spec.timezone),
            memory_limit=self.spec.memory_limit,
            follow=tuple(spec.follow),
            ignore=tuple(spec.ignore),
            is_timeout_set="timeout" in spec.model_fields_set,
        )

    def _intake(self, here: tuple[str, str], spec: InboxSpec) -> Intake:
        name, home, spec = here[1], self.path.parent, self._file.with_defaults(spec)
        self._file.claim_name(here, name)
        schema = self._file.schema(here, getattr(spec, "json_schema", None))
        with self._file.at(here):
            spec = spec.model_copy(update={"path": spec.path and self._expand(spec.path)})
            inbox = inbox_of(name, spec, self._file.lag(spec.lag), home, self.document.where(here))
            if isinstance(spec, ManifestsSpec):
                return manifest_set_of(inbox, spec, home)
            assert isinstance(spec, FeedSpec)
            assert schema
            return feed_of(inbox, spec, schema, self._reserved)

    def _with_rejects(self, name: str) -> Intake:
        feed, spec = self.intakes[name], self.spec.feeds[name]
        if not (isinstance(feed, Feed) and spec.rejects):
            return feed
        inboxes = [intake.inbox for intake in self.intakes.values()]
        with self._file.at(("feeds", name, "rejects")):
            folder = rejects_of(self._expand(spec.rejects), spec, inboxes, self.path.parent)
        return replace(feed, rejects=folder)

    @cached_property
    def _warehouse_source(self) -> Source:
        """The built-in source `warehouse`, through which elements read the tables of intakes."""
        default = SourceSpec(url="-")
        columns = {name: (*intake.columns, *TAGS) for name, intake in self.intakes.items()}
        limits = (default.timeout, default.max_concurrent, self.spec.memory_limit)
        return Source("warehouse", self.warehouse, self.zone, *limits, columns)

    def _source_named(self, name: str | None) -> Source:
        if name == "warehouse" or (name is None and self.intakes and not self.sources):
            return self._warehouse_source
        if name is None and len(self.sources) == 1:
            return next(iter(self.sources.values()))
        if name is None:
            raise ConfigError(
                "no source is set for this entry.",
                "Declare a source under `sources`. If there are several, set `source` here or in "
                "`defaults`.",
            )
        if name not in self.sources:
            raise ConfigError(f"there is no source {name!r}.", suggest_name(name, self.sources))
        return self.sources[name]
