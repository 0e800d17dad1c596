"""Drafts the links of a table from its foreign keys."""

from typing import NamedTuple

from dq_assets.extract.catalog import Catalog, Table


class Link(NamedTuple):
    anchor: str  # the entry that it points at
    sql: str | None  # see `key_lookup`


def key_lookup(catalog: Catalog, table: Table, column: str, target: Table, key: str) -> str | None:
    """SQL for the target's own spelling of the key that a column refers to, if that may differ.

    A source may take `de` for a reference to `DE`, and the warehouse compares text exactly. A value
    that matches no key stays as it is, so that it is still reported as an orphan.
    """
    if (comparison := table.inexact.get(column)) is None:
        return None
    alias = "parent" if table.name.lower() != "parent" else "parent_2"
    value, theirs = catalog.quote(table.name, column), f"{alias}.{catalog.quote(key)}"
    matches = f"{theirs} {comparison.operator} {value}{comparison.suffix}"
    relation = catalog.quote(target.schema, target.name)
    found = f"SELECT {theirs} FROM {relation} AS {alias} WHERE {matches}"
    return f"COALESCE(({found}), {value}{comparison.suffix})"
