"""Builds the elements that `tables`, `anchors`, `attributes` and `links` declare."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets import queries
from dq_assets.config import tables
from dq_assets.config.declarations import Declarations, has_wide_rows
from dq_assets.config.document import Location
from dq_assets.config.following import TableEntry, link_targets
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.spec import (
    AttributeSpec,
    Defaults,
    ElementSpec,
    LagSpec,
    LinkSpec,
    TableSpec,
)
from dq_assets.config.star import as_seen, check_star, starred_elements
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Element, Kind, Source
from dq_assets.model.periods import LENGTHS, Cadence


class ElementLoader:
    def __init__(
        self,
        file: Declarations,
        entries: Mapping[str, TableEntry],
        zone: ZoneInfo,
        source_named: Callable[[str | None], Source],
        reserved_names: tuple[str, ...] = (),
    ) -> None:
        self._file = file
        self._entries = entries
        self._link_targets = link_targets(entries)
        self._zone = zone
        self._source_named = source_named
        self._reserved_names = reserved_names

    def elements(self) -> dict[str, Element]:
        """All elements, with the anchors first."""
        spec = self._file.spec
        anchors = list(map(self._table, self._entries.values()))
        elements = [
            *anchors,
            *(self._element("anchor", *item) for item in spec.anchors.items()),
            *(member for anchor in anchors for member in anchor.members),
            *(self._element("attribute", *item) for item in spec.attributes.items()),
            *(self._element("link", *item) for item in spec.links.items()),
        ]
        return {element.name: element for element in elements}

    def _element(self, kind: Kind, name: str, spec: ElementSpec) -> Element:
        here = (f"{kind}s", name)
        source, anchors = self._source_of(here, spec), self._anchors(here, spec)
        with self._file.at((*here, "query")):
            query = queries.single_select(spec.query, source.address.dialect)
        return self._build(
            here,
            self._file.with_defaults(spec),
            name=name,
            kind=kind,
            anchors=anchors,
            source=source,
            query=query,
            key_width=self._key_width(anchors[0]) if anchors else 1,
        )

    def _table(self, entry: TableEntry) -> Element:
        """The anchor of a `tables:` entry, with its members."""
        name, spec = entry.name, entry.spec.model_copy(update={"columns": entry.listed})
        here = ("sources", entry.source, "follow") if entry.is_followed else ("tables", name)
        source, spec = self._source_of(here, spec), self._file.with_defaults(spec)
        with self._file.at(here):
            check_star(entry, source)
            table = as_seen(tables.table_of(name, spec, source.address.dialect), entry)
        shared: dict[str, Any] = {"source": source, "table": table, "key_width": len(spec.key)}
        anchor = self._build(here, spec, name=name, kind="anchor", query=table.query(), **shared)
        listed = tables.member_columns(spec, source.address.dialect)
        members = (self._member((*here, "columns", c), c, spec, shared) for c in listed)
        starred = starred_elements(anchor, entry, self._link_targets)
        return replace(anchor, members=tuple(members), starred=starred)

    def _member(
        self, here: Location, name: str, table_spec: TableSpec, shared: dict[str, Any]
    ) -> Element:
        """The attribute or link that a column of a table declares."""
        spec = self._file.with_defaults(table_spec.columns[name], table_spec)
        table = shared["table"]
        with self._file.at(here):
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
        if here[0] != "sources":  # a followed table was given a name that is free
            self._file.claim_name(here, resolved["name"])
            if spec.history:
                self._file.claim_companion(here, resolved["name"], "history")
        if getattr(spec, "changes", False):
            self._file.claim_companion(here, resolved["name"], "changes")
            with self._file.at((*here, "changes")):
                if not has_wide_rows(spec):
                    raise ConfigError(
                        "only an anchor, or a table with a key, can have `changes`.",
                        "Remove `changes` here, and set it on the anchor. An anchor's view of "
                        "changes includes its attributes and links.",
                    )
        with self._file.at((*here, "refresh")):
            if spec.refresh and spec.refresh >= LENGTHS[spec.every]:
                cause = (
                    f"`refresh` must be shorter than one {spec.every}, because this element is "
                    f"already synced every {spec.every}."
                )
                raise ConfigError(cause, "Shorten `refresh`, or remove it.")
        with self._file.at((*here, "lag")):
            lag = self._file.lag(*lags, spec.lag)
        element: Element = spec.build(
            Element,
            schema=self._file.schema(here, getattr(spec, "json_schema", None)),
            cadence=Cadence(spec.every, self._zone),
            lag=lag,
            declared_at=self._file.document.where(here),
            reserved_names=self._reserved_names,
            **resolved,
        )
        return element

    def _source_of(self, here: Location, spec: Defaults) -> Source:
        is_default = self._file.spec.defaults.source and spec.source is None
        with self._file.at(("defaults",) if is_default else (*here, "source")):
            return self._source_named(spec.source or self._file.spec.defaults.source)

    def _anchors(self, here: Location, spec: ElementSpec) -> tuple[str, ...]:
        if isinstance(spec, LinkSpec):
            return self._link_ends((*here, "between"), spec.between)
        if isinstance(spec, AttributeSpec):
            with self._file.at((*here, "anchor")):
                self._key_width(spec.anchor)
            return (spec.anchor,)
        return ()

    def _link_ends(self, here: Location, anchors: list[str]) -> tuple[str, ...]:
        with self._file.at(here):
            for name in anchors:
                if self._key_width(name) > 1:
                    raise ConfigError(
                        f"the key of {name} has several columns, and a link can only refer to a "
                        "key of one column.",
                        "List the columns as attributes, without a link.",
                    )
        return tuple(anchors)

    def _key_width(self, anchor: str) -> int:
        """The number of columns in an anchor's id. Raises if there is no such anchor."""
        if entry := self._entries.get(anchor):
            if not entry.spec.key:
                cause = f"{anchor} has no key, so nothing can refer to its rows."
                raise ConfigError(cause, f"Declare {anchor} under `tables:` with a `key`.")
            return len(entry.spec.key)
        if anchor not in self._file.spec.anchors:
            known = [*self._entries, *self._file.spec.anchors]
            raise ConfigError(f"there is no anchor {anchor!r}.", suggest_name(anchor, known))
        return 1
