"""Finds the columns that a table's history still has, though `dq.yaml` no longer declares them."""

import json
import re
from collections.abc import Iterator, Sequence

from dq_assets.config.tables import default_name
from dq_assets.model.elements import HISTORY_SUFFIX, Column, Element
from dq_assets.model.histories import PastColumn
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import history, ledger, settings
from dq_assets.warehouse.store import Session, quote

_DROPPED = "column of the dropped "  # a setting for each element: its table and its column


def past_columns(context: ProjectContext) -> dict[str, PastColumn]:
    """Each such column, by its default name and by that of the element that it was."""
    elements = context.config.elements
    with context.warehouse.read() as session:
        if session is None:
            return {}
        found = {
            (table, column.lower()): PastColumn(table, column)
            for table, ids in history.stored(session).items()
            if table not in elements or elements[table].is_table
            for column in _undeclared(session, table, ids[-1][1], elements.get(table))
        }
        named = {default_name(past.table, past.column): past for past in found.values()}
        named |= {name: found[place] for name, place in _places(session) if place in found}
    return {name: past for name, past in named.items() if name not in elements}


def note_dropped(session: Session, name: str, past: PastColumn | None) -> None:
    """Remembers the column of an element that is dropped, or with None forgets it."""
    place = json.dumps([past.table, past.column.lower()]) if past else None
    settings.put(session, _DROPPED + name, place)


def is_set_aside(name: str, column: str) -> bool:
    """Whether a history's column has the earlier values of another, from before a new type."""
    stem = re.escape(column.encode()[:40].decode(errors="ignore"))
    return name != column and bool(re.fullmatch(rf"{stem}_before_\d+", name, re.IGNORECASE))


def _places(session: Session) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yields the elements that are or were a table's columns, with that table and column."""
    for name, text in settings.starting_with(session, _DROPPED).items():
        table, column = json.loads(text)
        yield name, (table, column)
    entries = ledger.entries(session)
    tables = [entry for entry in entries.values() if entry.members is not None]
    for name, entry in entries.items():
        if entry.is_member:
            column = session.native_name(history.history_columns(entry.columns)[-1].name).lower()
            by_name = [table for table in tables if name.startswith(f"{table.element}__")]
            for owner in by_name or [table for table in tables if table.ids == entry.ids]:
                yield name, (owner.element, column)


def _undeclared(
    session: Session, table: str, key: Sequence[str], element: Element | None
) -> list[str]:
    """A column that was set aside is not listed, since it goes with the one whose name it had."""
    stored = [name for name, _ in session.columns_of(quote(table + HISTORY_SUFFIX)) or ()]
    declared = [m.column.name for m in element.members if m.column] if element else []
    declared += [sql.strip('"`') for sql in element.table.key] if element and element.table else []
    landed = history.history_columns([Column(name, "", "") for name in declared])
    names = [*key, *declared, *(column.name for column in (*landed, *history.TIMES))]
    kept = {session.native_name(name).lower() for name in names}
    return [
        name
        for name in stored
        if name.lower() not in kept and not any(is_set_aside(name, other) for other in stored)
    ]
