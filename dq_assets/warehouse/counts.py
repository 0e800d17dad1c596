"""Counts the rows that each element gains, changes and loses between two states of a table."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from dq_assets.batches.hashes import Numbers
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Changes
from dq_assets.warehouse.checksums import by_position, table_of
from dq_assets.warehouse.ledger import with_tables
from dq_assets.warehouse.patch import as_filter
from dq_assets.warehouse.store import Session
from dq_assets.warehouse.tables import ElementTables, has_columns
from dq_assets.warehouse.views import element_query

_PER_STATEMENT = 100  # elements


def count_changes(
    tables: ElementTables, new: str, old: str, refs: Mapping[str, str], timestamped: Numbers | None
) -> dict[str, Changes]:
    """Compares two relations, for the elements of `refs`, which is part of `tables.value_refs`.

    `timestamped` has the keys that `changed_at` showed. Other changed keys count as `unstamped`.
    """
    if timestamped is not None:
        tables.session.stage("_dq_timestamped", pa.table({"key_hash": timestamped}))
    columns, changes = list(dict.fromkeys(refs.values())), dict[str, Changes]()
    for start in range(0, len(columns), _PER_STATEMENT):
        some = columns[start : start + _PER_STATEMENT]
        [counts] = tables.session.rows(_counts(tables, new, old, some, timestamped is not None))
        changes |= {ref: Changes(*counts[4 * n : 4 * n + 4]) for n, ref in enumerate(some)}
    return {name: changes[ref] for name, ref in refs.items()}


def count_rebuild(
    tables: ElementTables, new: str, previous: Entry | None, timestamped: Numbers | None
) -> dict[str, Changes]:
    """Compares all new rows with the table of `previous`, for the elements that both have."""
    if previous is None or not (old_refs := _comparable_refs(tables, previous)):
        return {}
    refs = {name: ref for name, ref in tables.value_refs.items() if ref in old_refs}
    selected = ", ".join(f"{old_ref} AS {ref}" for ref, old_ref in old_refs.items())
    stored = by_position(table_of(previous), len(previous.stored_columns))
    old = f"(SELECT {selected} FROM {stored} AS stored)"
    if tables.element.is_table:  # whose rows may be too wide to join them all
        both = (
            f"SELECT {tables.key}, {tables.hash_of(*old_refs)} AS h FROM {s} AS side"
            for s in (new, old)
        )
        differing = tables.session.temp_table(
            "differing",
            f"SELECT {tables.key} FROM ({' UNION ALL '.join(both)}) AS both_sides "
            f"GROUP BY {tables.key} HAVING count(*) = 1 OR min(h) <> max(h)",
        )
        differs = as_filter(f"({tables.key}) IN (SELECT * FROM {differing})")
        new, old = (f"(SELECT * FROM {side} AS side WHERE {differs})" for side in (new, old))
    return count_changes(tables, new, old, refs, timestamped)


def count_since(
    session: Session, element: Element, previous: Entry | None, entry: Entry
) -> Changes:
    """Compares an element's rows, now merged, with those that it had in another table."""
    if previous is None:
        return Changes(inserted=entry.table_checksum.rows)
    before, after = (list(map(session.stored_type, e.columns)) for e in (previous, entry))
    was_elsewhere = table_of(previous) != table_of(entry)
    if not (was_elsewhere and before == after and _has_rows(session, previous)):
        return Changes(inserted=entry.table_checksum.rows, deleted=previous.table_checksum.rows)
    tables = ElementTables(session, element.alone, replace(entry, members=None))
    new, old = (by_position(f"({element_query(e)})", len(after)) for e in (entry, previous))
    return count_changes(tables, new, old, tables.value_refs, None)[element.name]


def _comparable_refs(tables: ElementTables, previous: Entry) -> dict[str, str]:
    """For each column that the previous table has with the same type, its reference there."""
    session, entry = tables.session, tables.entry
    if previous.is_member or (previous.members is None) != (entry.members is None):
        return {}
    before, after = (list(map(session.stored_type, e.columns)) for e in (previous, entry))
    if before != after or not has_columns(session, previous):
        return {}

    def member_refs(of: Entry) -> dict[tuple[str, str], str]:
        members = [(m.element, session.stored_type(m.column)) for m in of.members or () if m.column]
        return {member: f"c{n}" for n, member in enumerate(members, len(of.columns))}

    old = member_refs(previous)
    return {
        **{ref: ref for ref in tables.refs[: len(entry.columns)]},
        **{ref: old[member] for member, ref in member_refs(entry).items() if member in old},
    }


def _counts(
    tables: ElementTables, new: str, old: str, refs: list[str], has_timestamps: bool
) -> str:
    """SQL for the four numbers of `Changes`, for each of these columns in turn."""
    identity = [tables.refs[position] for position in tables.element.primary_key]
    # A join cannot spill long values to disk, and their hashes will do for counting.
    compared = ", ".join(
        ref
        if ref in identity or tables.column_of(ref).is_indexable
        else f"CASE WHEN {ref} IS NOT NULL THEN {tables.hash_of(ref)} END AS {ref}"
        for ref in dict.fromkeys([*identity, *refs])
    )
    is_unstamped = "key_hash NOT IN (SELECT key_hash FROM _dq_timestamped)"
    unstamped = f"CASE WHEN {is_unstamped} THEN key_hash END" if has_timestamps else "NULL::BIGINT"
    keys = "unstamped" if tables.element.unique else "DISTINCT unstamped"
    counts = ", ".join(
        f"count(new.{ref}) FILTER (WHERE old.{ref} IS NULL), "
        f"count(*) FILTER (WHERE new.{ref} <> old.{ref}), "
        f"count(old.{ref}) FILTER (WHERE new.{ref} IS NULL), "
        f"count({keys}) FILTER (WHERE coalesce(new.{ref} <> old.{ref}, new.{ref} IS NOT NULL))"
        for ref in refs
    )
    return f"""
        SELECT {counts}
        FROM (SELECT {unstamped} AS unstamped, {compared} FROM {new} AS source) AS new
        FULL JOIN (SELECT {compared} FROM {old} AS t) AS old
        ON {" AND ".join(f"new.{ref} = old.{ref}" for ref in identity)}
    """


def _has_rows(session: Session, entry: Entry) -> bool:
    """Whether an element's table still exists, and has at least the element's columns."""
    if not with_tables(session, {entry.element: entry}):
        return False
    wanted = {(session.native_name(c.name), session.stored_type(c)) for c in entry.columns}
    return wanted <= set(session.columns_of(table_of(entry)) or ())
