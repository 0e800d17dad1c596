"""The query of a wide view: an anchor with its attributes and to-one links."""

from collections.abc import Mapping

from dq_assets.model.elements import REJECTED, Element
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import WideView
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.orphans import same_id
from dq_assets.warehouse.store import quote


def wide_query(view: WideView, entries: Mapping[str, Entry]) -> str:
    """A part that is stored with the anchor is one of its columns. Any other is joined."""
    anchor = entries[view.anchor.name]
    selected = [f"a.{quote(column.name)}" for column in anchor.columns]
    joins, taken = [], {column.name.lower() for column in (*anchor.columns, REJECTED)}
    for number, (part, end) in enumerate(view.parts):
        entry = entries.get(part.name)
        # The table may still be as an earlier definition made it, and must not repeat an id.
        if not entry or len(entry.columns) != len(anchor.columns) + 1 or end not in entry.unique:
            continue
        *key, value = reversed(entry.columns) if end else entry.columns
        name = _free_name(part, value.name, number, taken)
        taken.add(name.lower())
        alias = "a" if entry.storage and entry.storage == anchor.storage else f"p{number}"
        selected.append(f"{alias}.{quote(value.name)} AS {quote(name)}")
        if alias != "a":
            pairs = zip(key, anchor.columns, strict=True)
            on = " AND ".join(" = ".join(same_id(alias, its, "a", id_)) for its, id_ in pairs)
            joins.append(f"LEFT JOIN {table_of(entry)} AS {alias} ON {on}")
    if anchor.storage:
        selected.append(f"a.{quote(REJECTED.name)}")
    return " ".join([f"SELECT {', '.join(selected)} FROM {table_of(anchor)} AS a", *joins])


def _free_name(part: Element, column: str, number: int, taken: set[str]) -> str:
    """A value keeps its column's name if that is free, and was not made up by the source."""
    is_given = part.column is not None or column.isidentifier()
    names = [column if is_given else part.name, part.name, f"{part.name}_{number}"]
    return next(name for name in names if name.lower() not in taken)
