"""Works out which elements hold sensitive values, starting from those marked `sensitive`.

A mark is first traced back to the source's columns that the element is computed from. Then every
element that is computed from one of those columns is sensitive. A query of the warehouse is also
sensitive if it reads one of dq's tables that has any sensitive value.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dq_assets.model.elements import HISTORY_SUFFIX, Element, Source
from dq_assets.model.feeds import Intake
from dq_assets.model.following import SeenSource
from dq_assets.model.wide import CHANGES_SUFFIX, SUFFIX
from dq_assets.privacy.lineage import ANY, Lineage, Origin, is_sensitive, reads_of, trace


class _Marks:
    """The sensitive columns of one database. A table is known by the last part of its name."""

    def __init__(self) -> None:
        self._columns = defaultdict[str, set[str]](set)

    def add(self, origins: Collection[Origin]) -> None:
        for table, column in origins:
            self._columns[table.rpartition(".")[2]].add(column)

    def has(self, table: str, column: str) -> bool:
        if table == ANY:
            return bool(self._columns)
        marked = self._columns.get(table.rpartition(".")[2], ())
        return bool(marked) and (column == ANY or column in marked or ANY in marked)


def with_personal_past(elements: Mapping[str, Element], seen: Mapping[str, SeenSource]) -> set[str]:
    """The tables from which `*` no longer reads a personal column, which they may still hold."""
    names = set()
    for table in (table for record in seen.values() for table in record.tables if table.personal):
        element, read = elements.get(table.name_here), set[str]()
        if element and element.table:
            read = {member.column.name for member in element.value_members if member.column}
            read.update(element.table.key_in_source)
        if not read.issuperset(table.renamed.get(name, name) for name in table.personal):
            names.add(table.name_here)
    return names


def with_sensitivity(
    elements: Mapping[str, Element], intakes: Mapping[str, Intake], pasts: Collection[str]
) -> dict[str, Element]:
    """Returns the elements with `sensitive`, `has_sensitive_id` and `reads_sensitive` all set.

    `pasts` has the tables `with_personal_past`.
    """
    declared, starred = elements, (each for e in elements.values() for each in e.starred)
    elements = {**elements, **{each.name: each for each in starred}}
    feeds = {name for name, intake in intakes.items() if intake.inbox.sensitive}
    marked = {name for name, element in elements.items() if element.sensitive}
    if not (marked or feeds or pasts):
        return dict(declared)
    lineages = {name: _lineage_of(element) for name, element in elements.items()}
    marks = defaultdict[str, _Marks](_Marks)  # by database
    for name, element in elements.items():
        for position in _declared_positions(element, marked):
            origins = lineages[name].origins(position, element.width)
            marks[_database(element.source)].add([o for o in origins if o[0] != ANY])
    warehouses = {_database(e.source) for e in elements.values() if e.source.is_warehouse}
    tables = feeds | {"dead_letters"} if feeds else set()
    tables |= {
        name + suffix for name in pasts for suffix in (HISTORY_SUFFIX, SUFFIX, CHANGES_SUFFIX)
    }
    while True:  # an element may read another, which reads a third
        for warehouse in warehouses:
            marks[warehouse].add([(table.lower(), ANY) for table in tables])
        done = _resolved(elements, marked, lineages, marks)
        more = {table for element in done.values() for table in _sensitive_tables(element)}
        if not warehouses or more <= tables:
            return {name: done[name] for name in declared}
        tables |= more


def _sensitive_tables(element: Element) -> list[str]:
    """The warehouse's tables and views that have sensitive values of this element."""
    if not any(element.hidden):
        return []
    anchors = element.anchors or [element.name]
    views = [anchor + suffix for anchor in anchors for suffix in (SUFFIX, CHANGES_SUFFIX)]
    is_own = element.sensitive or element.has_sensitive_id  # a table's members have their own
    return [element.history_name, *views, *([element.name] if is_own else [])]


def _resolved(
    elements: Mapping[str, Element],
    marked: set[str],
    lineages: Mapping[str, Lineage],
    marks: Mapping[str, _Marks],
) -> dict[str, Element]:
    def is_derived(element: Element, position: int | None) -> bool:
        origins = lineages[element.name].origins(position, element.width)
        return is_sensitive(origins, marks[_database(element.source)].has)

    def has_derived_id(element: Element) -> bool:
        return any(is_derived(element, position) for position in element.ends[0])

    anchors = marked | {n for n, e in elements.items() if e.kind == "anchor" and has_derived_id(e)}
    reading = {e.synced_with for e in elements.values() if is_derived(e, None)}

    def resolved(element: Element) -> dict[str, Any]:
        declared = set(_declared_positions(element, marked))
        id_ = 0 in declared or element.anchor in anchors or has_derived_id(element)
        [last] = element.ends[1] if element.kind != "anchor" else [0]
        value = last in declared or (last < element.width and is_derived(element, last))
        value |= not anchors.isdisjoint(element.anchors[1:] or [element.name])
        if id_ or value:
            reading.add(element.synced_with)
        return {"has_sensitive_id": id_, "sensitive": value}

    flags = {name: resolved(element) for name, element in elements.items()}
    done: dict[str, Element] = {}
    for name, element in reversed([*elements.items()]):  # so that a table comes after its columns
        is_reading = element.synced_with in reading
        done[name] = (
            element
            if not is_reading
            else replace(
                element,
                reads_sensitive=True,
                members=tuple(done[member.name] for member in element.members),
                starred=tuple(done[member.name] for member in element.starred),
                **flags[name],
            )
        )
    return done


def _declared_positions(element: Element, marked: Collection[str]) -> Iterator[int]:
    """The columns that are sensitive by a mark on the element, on its table or on an anchor."""
    is_marked = element.name in marked or element.synced_with in marked
    is_only_ids = element.kind != "attribute" and not element.column
    if element.anchor in marked or (is_marked and is_only_ids):
        yield from element.ends[0]
    if element.kind != "anchor" and (is_marked or any(a in marked for a in element.anchors[1:])):
        yield from element.ends[1]


def _lineage_of(element: Element) -> Lineage:
    """Most elements only name a table's columns, and a large project has no time to parse them."""
    table, column, dialect = element.table, element.column, element.source.address.dialect
    if table is None or (column and column.expression):
        return trace(element.query, dialect)
    names = [*table.key_in_source, *([column.name] if column and element.has_value else [])]
    origins = [(table.parts[-1].lower(), name.lower()) for name in names]
    filtered = reads_of(table.query(), dialect) if table.where and not column else frozenset()
    return Lineage(filtered.union(origins), tuple(frozenset([origin]) for origin in origins))


def _database(source: Source) -> str:
    return source.address.location
