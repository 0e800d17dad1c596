"""Builds the model from `dq.yaml`: defaults applied, names and references checked."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from dq_assets import queries
from dq_assets.config import tables
from dq_assets.config.document import Document, Location, read_document
from dq_assets.config.intakes import feed_of, inbox_of, manifest_set_of
from dq_assets.config.mistakes import parse_project, suggest_name
from dq_assets.config.schemas import load_schema
from dq_assets.config.settings import Config
from dq_assets.config.spec import (
    AttributeSpec,
    Defaults,
    ElementSpec,
    FeedSpec,
    InboxSpec,
    LagSpec,
    LinkSpec,
    ManifestsSpec,
    SourceSpec,
    Spec,
    TableSpec,
)
from dq_assets.config.urls import parse_file, parse_url, parse_warehouse
from dq_assets.config.variables import Variables
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Address, Element, JsonSchema, Kind, LagLimits, Source
from dq_assets.model.feeds import TAGS, Intake
from dq_assets.model.periods import Cadence
from dq_assets.model.wide import SUFFIX

FILE_NAME = "dq.yaml"

_Spec = TypeVar("_Spec", bound=Spec)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,53}")
_DEFAULT_LAG = LagLimits(warn=timedelta(minutes=45), error=timedelta(hours=1))


def find_file(project: str | Path | None) -> Path:
    """Finds `dq.yaml` from `project`, or else from `DQ_PROJECT`, or else in the working folder."""
    given = Path(project or os.environ.get("DQ_PROJECT") or ".").expanduser().resolve()
    path = given if given.is_file() or given.suffix in (".yaml", ".yml") else given / FILE_NAME
    if not path.is_file():
        raise ConfigError(
            f"there is no {path.name} in {path.parent}.",
            "Name the project's folder with --project or DQ_PROJECT, or try `dq demo`.",
        )
    return path


def load_config(project: str | Path | None = None) -> Config:
    return _Loader(read_document(find_file(project))).config()


def salvage_config(project: str | Path | None) -> Config:
    """Loads only the settings needed to send an alert, from a file that has a mistake."""
    document = read_document(find_file(project))
    data = document.data if isinstance(document.data, dict) else {}
    kept = {key: data[key] for key in ("alerts", "environment", "warehouse") if key in data}
    return _Loader(replace(document, data=kept)).config()


class _Loader:
    """Turns a parsed `dq.yaml` into a `Config`. Each mistake is reported with its line."""

    def __init__(self, document: Document) -> None:
        self.path = document.path
        self.document = document
        self.spec = parse_project(self.document)
        self._expand = Variables(document.path).expand
        self.zone = self._zone(("timezone",), self.spec.timezone)
        self.sources = {name: self._source(name, spec) for name, spec in self.spec.sources.items()}
        self.taken: dict[str, Location] = {}
        self.warehouse = self._warehouse()
        self.intakes = {
            name: self._intake((section, name), spec)
            for section, specs in (("feeds", self.spec.feeds), ("manifests", self.spec.manifests))
            for name, spec in specs.items()
        }

    def config(self) -> Config:
        spec = self.spec
        with self._at(("environment",)):
            environment = self._expand(spec.environment)
        return spec.build(
            Config,
            document=self.document,
            path=self.path,
            warehouse=self.warehouse,
            publish=self._publish(),
            alerts=self._routes(),
            heartbeat=self._heartbeat(),
            zone=self.zone,
            environment=environment,
            sources=self.sources,
            intakes=self.intakes,
            elements=self._elements(),
        )

    def _elements(self) -> dict[str, Element]:
        """All elements, with the anchors first."""
        spec = self.spec
        anchors = [self._table(name, table) for name, table in spec.tables.items()]
        elements = [
            *anchors,
            *(self._element("anchor", *item) for item in spec.anchors.items()),
            *(member for anchor in anchors for member in anchor.members),
            *(self._element("attribute", *item) for item in spec.attributes.items()),
            *(self._element("link", *item) for item in spec.links.items()),
        ]
        return {element.name: element for element in elements}

    @contextmanager
    def _at(self, location: Location) -> Iterator[None]:
        """Adds the line and the name at `location` to a `ConfigError` that the block raises."""
        try:
            yield
        except ConfigError as error:
            subject = location[min(1, len(location) - 1)]
            raise self.document.mistake(
                location, f"{subject}: {error.cause}", error.remedy
            ) from None

    def _zone(self, location: Location, name: str) -> ZoneInfo:
        with self._at(location):
            try:
                return ZoneInfo(name)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                remedy = suggest_name(name, sorted(available_timezones()))
                if not remedy.startswith("Did"):
                    remedy = "Use a name such as UTC or Europe/Berlin."
                raise ConfigError(f"{name!r} is not a time zone.", remedy) from None

    def _warehouse(self) -> Address:
        with self._at(("warehouse",)):
            address = parse_warehouse(self._expand(self.spec.warehouse), self.path.parent)
            if address.is_file:
                self._require_unused(address.path)
            return address

    def _publish(self) -> Path | None:
        if not self.spec.publish:
            return None
        with self._at(("publish",)):
            path = parse_file(self._expand(self.spec.publish), self.path.parent)
            self._require_unused(path, self.warehouse.path)
            return path

    def _require_unused(self, path: Path, *used: Path) -> None:
        if path in (*used, self.path, *(source.address.path for source in self.sources.values())):
            raise ConfigError("this file is also a source or the warehouse.", "Give it its own.")

    def _routes(self) -> dict[str, tuple[str, ...]]:
        """The alert URLs by owner. Without a `default` route, the default is every URL."""
        routes = {}
        for route, urls in self.spec.alerts.items():
            with self._at(("alerts", route)):
                routes[route] = tuple(map(self._expand, urls))
        every_url = tuple(dict.fromkeys(url for urls in routes.values() for url in urls))
        return {**routes, "default": routes.get("default") or every_url} if routes else {}

    def _heartbeat(self) -> str | None:
        with self._at(("heartbeat",)):
            url = self.spec.heartbeat and self._expand(self.spec.heartbeat)
            if url and not url.startswith(("http://", "https://")):
                raise ConfigError("this is not a web address.", "Start it with https://.")
            return url

    def _source(self, name: str, spec: SourceSpec) -> Source:
        with self._at(("sources", name, "url")):
            _check_name(name, reserved=name == "warehouse")
            address = parse_url(self._expand(spec.url), self.path.parent)
        return spec.build(
            Source,
            name=name,
            address=address,
            zone=self._zone(("sources", name, "timezone"), spec.timezone),
            memory_limit=self.spec.memory_limit,
            is_timeout_set="timeout" in spec.model_fields_set,
        )

    def _with_defaults(self, spec: _Spec, defaults: Defaults | None = None) -> _Spec:
        """Fills the keys that `spec` does not set from `defaults`. `_lag` merges the lag limits."""
        inherited = Defaults.model_fields.keys() - {"lag", *spec.model_fields_set}
        defaults = defaults or self.spec.defaults
        return spec.model_copy(update={key: getattr(defaults, key) for key in inherited})

    def _intake(self, here: tuple[str, str], spec: InboxSpec) -> Intake:
        name, home, spec = here[1], self.path.parent, self._with_defaults(spec)
        self._claim_name(here, name)
        schema = self._schema(here, getattr(spec, "json_schema", None))
        with self._at(here):
            spec = spec.model_copy(update={"path": spec.path and self._expand(spec.path)})
            inbox = inbox_of(name, spec, self._lag(spec.lag), home, self.document.where(here))
            if isinstance(spec, ManifestsSpec):
                return manifest_set_of(inbox, spec, home)
            assert isinstance(spec, FeedSpec)
            assert schema
            return feed_of(inbox, spec, schema)

    def _element(self, kind: Kind, name: str, spec: ElementSpec) -> Element:
        here = (f"{kind}s", name)
        source, anchors = self._source_of(here, spec), self._anchors(here, spec)
        with self._at((*here, "query")):
            query = queries.single_select(spec.query, source.address.dialect)
        return self._build(
            here,
            self._with_defaults(spec),
            name=name,
            kind=kind,
            anchors=anchors,
            source=source,
            query=query,
            key_width=self._key_width(anchors[0]) if anchors else 1,
        )

    def _table(self, name: str, spec: TableSpec) -> Element:
        """The anchor of a `tables:` entry, with its members."""
        here = ("tables", name)
        source, spec = self._source_of(here, spec), self._with_defaults(spec)
        with self._at(here):
            table = tables.table_of(name, spec, source.address.dialect)
        shared: dict[str, Any] = {"source": source, "table": table, "key_width": len(spec.key)}
        anchor = self._build(here, spec, name=name, kind="anchor", query=table.query(), **shared)
        members = (self._member((*here, "columns", c), c, spec, shared) for c in spec.columns)
        return replace(anchor, members=tuple(members))

    def _member(
        self, here: Location, name: str, table_spec: TableSpec, shared: dict[str, Any]
    ) -> Element:
        """The attribute or link that a column of a table declares."""
        spec, table = self._with_defaults(table_spec.columns[name], table_spec), shared["table"]
        with self._at(here):
            column = tables.column_of(name, spec, table_spec, shared["source"].address.dialect)
        linked = self._link_ends((*here, "link"), [spec.link] if spec.link else [])
        return self._build(
            here,
            spec,
            table_spec.lag,
            name=spec.name or tables.default_name(table.name, name),
            kind="link" if linked else "attribute",
            anchors=(table.name, *linked),
            query=table.query(column.sql) if column.key_position is None else table.query(),
            column=column,
            **shared,
        )

    def _build(self, here: Location, spec: Any, *lags: LagSpec | None, **resolved: Any) -> Element:
        """Builds an element from a spec that has its defaults. `lags` are those it inherits."""
        self._claim_name(here, resolved["name"])
        with self._at((*here, "lag")):
            lag = self._lag(*lags, spec.lag)
        element: Element = spec.build(
            Element,
            schema=self._schema(here, getattr(spec, "json_schema", None)),
            cadence=Cadence(spec.every, self.zone),
            lag=lag,
            declared_at=self.document.where(here),
            **resolved,
        )
        return element

    def _source_of(self, here: Location, spec: Defaults) -> Source:
        is_default = self.spec.defaults.source and spec.source is None
        with self._at(("defaults",) if is_default else (*here, "source")):
            return self._source_named(spec.source or self.spec.defaults.source)

    def _claim_name(self, here: Location, name: str) -> None:
        """Checks that a table's name is usable, and that nothing else has it."""
        folded = name.lower()  # the warehouse does not tell names apart by case
        with self._at(here):
            _check_name(name, folded == "dead_letters" or folded.endswith(SUFFIX), len(here) > 2)
            if (first := self.taken.setdefault(folded, here)) != here:
                subject, remedy = "this name", "Rename one."
                if len(here) > 2:
                    subject, remedy = (
                        f"the name {name} of its column {here[-1]}",
                        "Give it a `name`.",
                    )
                raise ConfigError(
                    f"{subject} is also used at {self.document.where(first)}.", remedy
                )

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
                "it has no source.",
                "Declare one under `sources`; with several, set `source` here or in `defaults`.",
            )
        if name not in self.sources:
            raise ConfigError(f"there is no source {name!r}.", suggest_name(name, self.sources))
        return self.sources[name]

    def _anchors(self, here: Location, spec: ElementSpec) -> tuple[str, ...]:
        if isinstance(spec, LinkSpec):
            return self._link_ends((*here, "between"), spec.between)
        if isinstance(spec, AttributeSpec):
            with self._at((*here, "anchor")):
                self._key_width(spec.anchor)
            return (spec.anchor,)
        return ()

    def _link_ends(self, here: Location, anchors: list[str]) -> tuple[str, ...]:
        with self._at(here):
            for name in anchors:
                if self._key_width(name) > 1:
                    raise ConfigError(
                        f"the key of {name} has several columns, and a link's end has one.",
                        "List the columns as attributes, without a link.",
                    )
        return tuple(anchors)

    def _key_width(self, anchor: str) -> int:
        """The number of columns in an anchor's id. Raises if there is no such anchor."""
        if table := self.spec.tables.get(anchor):
            return len(table.key)
        if anchor not in self.spec.anchors:
            known = [*self.spec.tables, *self.spec.anchors]
            raise ConfigError(f"there is no anchor {anchor!r}.", suggest_name(anchor, known))
        return 1

    def _lag(self, *lags: LagSpec | None) -> LagLimits:
        """Applies `defaults.lag` and then `lags`. An unset limit moves to stay in order."""
        limits = _DEFAULT_LAG
        for given in filter(None, (self.spec.defaults.lag, *lags)):
            if given.warn and given.error and given.warn > given.error:
                raise ConfigError("lag's warn is longer than its error.", "Swap them.")
            error = given.error or max(limits.error, given.warn or limits.error)
            limits = LagLimits(given.warn or min(limits.warn, error), error)
        return limits

    def _schema(self, here: Location, given: object) -> JsonSchema | None:
        with self._at((*here, "schema")):
            return None if given is None else load_schema(given, self.path)


def _check_name(name: str, reserved: bool, is_of_column: bool = False) -> None:
    rule = "up to 54 letters, digits and underscores"
    if is_of_column and reserved:
        raise ConfigError(f"dq-assets keeps the name {name!r} for itself.", "Give it a `name`.")
    if is_of_column and (not _NAME.fullmatch(name)):
        raise ConfigError(
            f"a column's element cannot be named {name!r}.", f"Give it another `name`, of {rule}."
        )
    if reserved:
        raise ConfigError("dq-assets keeps this name for itself.", "Choose another.")
    if not _NAME.fullmatch(name):
        remedy = f"Use {rule}, and start with a letter."
        if "." in name:
            remedy += " A table's own name in the source goes under `from`."
        raise ConfigError("this is not a usable name.", remedy)
