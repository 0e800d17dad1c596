"""Reads from a ledger entry which columns `*` copies now, and which it used to copy."""

from collections.abc import Sequence
from dataclasses import replace

from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry, FormerColumn, StarredColumn


def starred_columns(table: Element, columns: Sequence[Column]) -> tuple[StarredColumn, ...]:
    """The last of the `columns` that a step has read."""
    taken = [(m.column.name, m.sensitive) for m in table.starred if m.column and m.has_value]
    pairs = zip(taken, columns[len(columns) - len(taken) :], strict=True)
    return tuple(StarredColumn(name, column, is_marked) for (name, is_marked), column in pairs)


def former_columns(
    table: Element, previous: Entry | None, columns: Sequence[Column]
) -> tuple[FormerColumn, ...]:
    """The columns that the wide view has had, and that are not among the `columns` now read.

    One that `dq.yaml` now lists or ignores is no longer `*`'s to keep.
    """
    if not (previous and table.table and table.has_star):
        return ()
    sources = [*table.table.key_in_source]
    sources += (m.column.name_in_source or "" for m in table.value_members if m.column)
    read = dict(zip(sources, columns, strict=True))
    renamed = {old: read[new] for old, new in table.table.renamed if new in read}
    listed = (member.column.name for member in table.members if member.column)
    taken = {name.lower() for name in (*listed, *table.table.ignored, *(c.name for c in columns))}
    earlier = [(each.name, each.column) for each in previous.former]
    earlier += ((c.name, c) for c in previous.columns)
    earlier += ((each.name, each.column) for each in previous.starred)
    return tuple(
        FormerColumn(name, replace(renamed[name], name=column.name), renamed[name].name)
        if name in renamed
        else FormerColumn(name, column, None)
        for name, column in earlier
        if column.name.lower() not in taken
    )
