"""The schema of an element, feed or manifest set, for use elsewhere."""

from typing import Any

from dq_assets.errors import UsageError
from dq_assets.model.elements import Column, Element
from dq_assets.model.feeds import Feed, ManifestSet
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold import schemas


def json_schema(context: ProjectContext, name: str) -> Any:
    match _declared(context, name):
        case Element() as element:
            return schemas.element_schema(element, _columns(context, element))
        case Feed() as feed:
            return schemas.bundled(feed.schema)
    raise UsageError(f"{name} has a schema for each kind.", "Give a --dialect for its table.")


def create_table(context: ProjectContext, name: str, dialect: str) -> str:
    match declared := _declared(context, name):
        case Element():
            columns = _columns(context, declared)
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


def _declared(context: ProjectContext, name: str) -> Element | Feed | ManifestSet:
    first, *others = context.named(name)
    if others:
        raise UsageError(f"{name!r} matches several names.", "Name one.")
    return context.config.elements.get(first) or context.config.intakes[first]


def _columns(context: ProjectContext, element: Element) -> tuple[Column, ...]:
    if entry := context.ledger().get(element.name):
        return entry.columns
    from dq_assets.extract import columns_of

    return columns_of(element)
