"""Deletes what the elements of an anchor remember of some keys, and counts it by table."""

import base64
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.privacy.erasure.rows import LETTERS, Holders, delete, letters_of, parsed
from dq_assets.privacy.erasure.versions import erase_versions
from dq_assets.privacy.key_texts import Key, as_text, folded, has_key, normalized
from dq_assets.warehouse import ledger
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, digests_table, quote


def holders_of(
    anchor: str, elements: Mapping[str, Element], entries: Mapping[str, Entry]
) -> Holders:
    """The loaded elements that have an anchor's ids, including those no longer declared."""
    holders: dict[str, list[Sequence[int]]] = {}
    for name, entry in entries.items():
        if element := elements.get(name):
            ends = zip(element.anchors or [name], element.ends, strict=False)
            positions: list[Sequence[int]] = [end for of, end in ends if of == anchor]
        else:
            is_ours = name == anchor or (
                anchor in entries and entry.ids == entries[anchor].ids != ""
            )
            positions = [range(len(entries[anchor].columns))] if is_ours else []
        if positions := [end for end in positions if max(end) < len(entry.columns)]:
            holders[name] = positions
    return holders


def rows_with(session: Session, holders: Holders, keys: Collection[Key]) -> Counter[str]:
    """Counts each element's current rows that have one of the keys, and their dead letters."""
    counts = Counter[str]()
    for name, entry in ledger.with_tables(session, ledger.entries(session, holders)).items():
        ends = [[entry.columns[n].name for n in end] for end in holders[name]]
        if session.has_table(name):
            is_theirs = has_key(session, quote(name), ends, keys)
            counts[name] = session.count(f"{quote(name)} WHERE {is_theirs}")
    counts[LETTERS] = len(_row_letters(session, holders, keys) & _live_letters(session))
    return +counts


def erase_past(
    session: Session,
    anchor: str,
    holders: Holders,
    keys: Collection[Key],
    declared: Collection[str],
) -> Counter[str]:
    """Erases the keys' old versions, letters and held-back values. Current rows stay."""
    entries, erased = ledger.with_tables(session, ledger.entries(session, holders)), Counter[str]()
    for name, entry in entries.items():
        if entry.is_member and anchor in entries and entry.storage != entries[anchor].storage:
            erased[name] = _erase_held_back(session, entry, entries[anchor], keys)
        if not entry.is_member and session.columns_of(digests_table(name)):
            _compact_digests(session, entry)
    erased += erase_versions(session, anchor, holders, keys, declared)
    if ids_ := _row_letters(session, holders, keys) - _live_letters(session):
        erased[LETTERS] = delete(session, LETTERS, f"id IN ({session.literals(*ids_)})")
    return +erased


def _erase_held_back(session: Session, member: Entry, anchor: Entry, keys: Collection[Key]) -> int:
    """A column that is held back or left over keeps old values, even of ids that are gone."""
    key = [column.name for column in member.columns[: len(anchor.columns)]]
    if member.ids != anchor.ids:
        return 0
    is_theirs = has_key(session, table_of(member), [key], keys)
    count = session.count(f"{quote(member.element)} WHERE {is_theirs}")
    session.run(f"DELETE FROM {table_of(member)} WHERE {is_theirs}")
    ledger.write(
        session, replace(member, table_checksum=Checksum(member.table_checksum.rows - count))
    )
    return count


def _compact_digests(session: Session, entry: Entry) -> None:
    """Rewrites the log of digests, which has the keys of the rows that were deleted."""
    from dq_assets.warehouse.digests import Digests  # slow to import

    columns = session.columns_of(digests_table(entry.element)) or []
    after_counts = columns[session.digest_columns.count(",") + 1 :]
    key = [Column(name, session.common_type(type_), "") for name, type_ in after_counts]
    integer_key = [Column("", "BIGINT", "")]  # which is the digest's slot, and has no column
    if key or entry.logged:
        Digests(session, entry.element, key or integer_key).compact()


def _live_letters(session: Session) -> set[str]:
    """The letters of the invalid rows that the last sync of a table or element found."""
    tables = [entry for entry in ledger.entries(session).values() if not entry.is_member]
    read = {e.element for e in tables} | {m.element for e in tables for m in e.members or ()}
    found = session.rows("SELECT element, id FROM _dq.dead_rows")
    return {id_ for name, id_ in found if name in read}


def _row_letters(session: Session, holders: Holders, keys: Collection[Key]) -> set[str]:
    """The elements' letters that have one of the keys."""
    entries, found = ledger.entries(session, holders), set[str]()
    wanted = {tuple(map(folded, key)) for key in keys}
    for letter in letters_of(session, list(holders)):
        values = list((parsed(letter["raw"]) or {}).values())
        for end in (end for end in holders[letter["name"]] if max(end) < len(values)):
            types = [entries[letter["name"]].columns[n].type for n in end]
            key = normalized(tuple(map(_letter_text, (values[n] for n in end), types)), types)
            if key and tuple(map(folded, key)) in wanted:
                found.add(letter["id"])
    return found


def _letter_text(value: Any, type_: str) -> str:
    with suppress(ValueError, TypeError):
        value = base64.b64decode(value) if type_ == "BLOB" else value
    return as_text(value)
