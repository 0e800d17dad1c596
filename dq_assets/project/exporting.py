"""The schema of an element, feed or manifest set, for use elsewhere."""

from typing import Any

from dq_assets.draft import schemas
from dq_assets.errors import UsageError
from dq_assets.model.elements import Column, Element
from dq_assets.model.feeds import Feed, ManifestSet
from dq_assets.project.site import Site


def json_schema(site: Site, name: str) -> Any:
    match _declared(site, name):
        case Element() as element:
            return schemas.element_schema(element, _columns(site, element))
        case Feed() as feed:
            return schemas.bundled(feed.schema)
    raise UsageError(f"{name} has a schema for each kind.", "Give a --dialect for its table.")


def create_table(site: Site, name: str, dialect: str) -> str:
    match declared := _declared(site, name):
        case Element():
            columns = _columns(site, declared)
            required = {column.name for column in columns}
            key = [
                c.name for i, c in enumerate(columns) if i == declared.key or not declared.unique
            ]
        case Feed():
            columns, key = declared.columns, list(declared.key)
            required = {f.name for f in declared.fields if f.required and "null" not in f.types}
        case ManifestSet():
            columns, key = declared.columns, ["id"]
            required = {column.name for column in columns}
    return schemas.create_table(name, columns, required, key, dialect)


def _declared(site: Site, name: str) -> Element | Feed | ManifestSet:
    first, *others = site.named(name)
    if others:
        raise UsageError(f"{name!r} matches several names.", "Name one.")
    return site.config.elements.get(first) or site.config.intakes[first]


def _columns(site: Site, element: Element) -> tuple[Column, ...]:
    if entry := site.ledger().get(element.name):
        return entry.columns
    from dq_assets.sources import open_snapshot

    with open_snapshot(element, None) as snapshot:
        return snapshot.columns
