"""Finds a field's values in a feed's table, under whichever schema its rows landed.

A row has the value in the field's column if the schema then had the field, and else in `_dq_extra`.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from dq_assets.config.fields import usable_name
from dq_assets.engines.session import Session
from dq_assets.model.feeds import EXTRA

# PostgreSQL reads no member of a document that has the character U+0000 anywhere.
_EXTRA = rf"replace(CAST({EXTRA.name} AS TEXT), '\u0000', '\ufffd')"


def column_of(session: Session, table: str, field: str) -> str | None:
    """The stored column of a field, which a table keeps even if the schema no longer has it."""
    stored = {name.lower(): name for name, _ in session.columns_of(table) or ()}
    name = usable_name(field).lower()
    return stored.get(name)


def untyped_text(session: Session, table: str, field: str, column: str | None) -> str | None:
    """SQL for the field's value as text where it is stored as JSON, or None if it never is."""
    types, texts = dict(session.columns_of(table) or ()), []
    if column in types and session.common_type(types[column]) == "JSON":
        texts.append(f"(CAST('[' || CAST({session.quote(column)} AS TEXT) || ']' AS JSON) ->> 0)")
    if EXTRA.name in types:
        texts.append(_member_of_extra(session, field))
    return f"coalesce({', '.join(texts)})" if texts else None


def undeclared_names(session: Session, table: str) -> list[str]:
    """The names of the fields in a table's `_dq_extra`."""
    if EXTRA.name not in dict(session.columns_of(table) or ()):
        return []
    members = f"{table}, json_each(CAST({_EXTRA} AS JSON)) AS _dq_member"
    return [name for (name,) in session.rows(f"SELECT DISTINCT _dq_member.key FROM {members}")]


def _member_of_extra(session: Session, field: str) -> str:
    extra = _EXTRA
    if field.startswith(("$", "/")):  # which DuckDB would take for a path
        renaming = session.literals(f"{json.dumps(field, ensure_ascii=False)}:", '"_dq_field":')
        extra, field = f"replace({extra}, {renaming})", "_dq_field"
    return f"(CAST({extra} AS JSON) ->> {session.literals(field)})"


def stored_records(session: Session, name: str, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the distinct values of these fields in a feed's or manifest set's table."""
    if not session.has_table(name):
        return
    table, selected = session.quote(name), []
    for n, field in enumerate(fields):
        column = column_of(session, table, field)
        text = untyped_text(session, table, field, column) or "CAST(NULL AS TEXT)"
        selected += [f"{text} AS t{n}", f"{session.quote(column) if column else text} AS c{n}"]
    for batch in session.batches(f"SELECT DISTINCT {', '.join(selected)} FROM {table}"):
        for row in batch.to_pylist():
            yield {f: row[f"t{n}"] or row[f"c{n}"] for n, f in enumerate(fields)}
