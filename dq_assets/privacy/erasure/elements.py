"""Deletes the past data of some keys from an anchor's elements, and counts it by table."""

import base64
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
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
        if entry.is_keyless or (name in elements and elements[name].is_keyless):
            holders |= {name: []} if name == anchor else {}  # its history may have a former key
            continue
        if element := elements.get(name):
            ends = zip(element.anchors or [name], element.ends, strict=False)
            positions: list[Sequence[int]] = [end for of, end in ends if of == anchor]
        else:
            is_ours = name == anchor or (
                anchor in entries and entry.ids == entries[anchor].ids != ""
            )
            positions = [range(len(entries[anchor].columns))] if is_ours else []
        if positions := [end for end in positions if end and max(end) < len(entry.columns)]:
            holders[name] = positions
    return holders


def rows_with(
    session: Session, holders: Holders, keys: Collection[Key], declared: Collection[str]
) -> Counter[str]:
    """Counts each element's current rows that have one of the keys, and their dead letters."""
    counts = Counter[str]()
    for name, entry in ledger.with_tables(session, ledger.entries(session, holders)).items():
        ends = [[entry.columns[n].name for n in end] for end in holders[name]]
        if session.has_table(name):
            is_theirs = has_key(session, quote(name), ends, keys)
            counts[name] = session.count(f"{quote(name)} WHERE {is_theirs}")
        if ends == [[column.name for column in entry.columns]]:  # the anchor itself
            counts[name] = max(counts[name], _valid_digests(session, name, keys))
    counts[LETTERS] = len(_row_letters(session, holders, keys) & _live_letters(session, declared))
    return +counts


def _valid_digests(session: Session, anchor: str, keys: Collection[Key]) -> int:
    """How many of the keys the last sync stored, even if somebody has since deleted their rows."""
    if (key := _logged_key(session, anchor)) is None:
        return 0
    log = digests_table(anchor)
    is_theirs = has_key(session, log, [[name for name, _ in key] or ["slot"]], keys)
    rejected = f"SELECT slot FROM _dq.dead_rows WHERE element = {session.literals(anchor)}"
    theirs = f"SELECT slot FROM {log} WHERE {is_theirs} GROUP BY slot HAVING sum(n) > 0"
    return session.count(f"({theirs} EXCEPT {rejected}) AS stored")


def erase_past(
    session: Session,
    anchor: str,
    holders: Holders,
    keys: Collection[Key],
    declared: Mapping[str, Element],
) -> Counter[str]:
    """Erases the keys' old versions, letters and held-back values. Current rows stay."""
    erased = Counter[str]()
    for member, is_theirs in held_back_rows(session, anchor, holders, keys):
        erased[member.element] = count = session.count(f"{quote(member.element)} WHERE {is_theirs}")
        delete(session, table_of(member), is_theirs)
        left = Checksum(member.table_checksum.rows - count)
        ledger.write(session, replace(member, table_checksum=left))
    for name in holders.keys() - {*declared, *_if_old_name(session, anchor, declared)}:
        erased[name] += _erase_left_over(session, name, keys)
    for owner, is_theirs in removed_digests(session, holders, keys).items():
        session.lock(owner)
        if session.count(f"{digests_table(owner)} WHERE {is_theirs}"):
            compact_digests(session, owner)
    erased += erase_versions(session, anchor, holders, keys, declared)
    if ids_ := past_letters(session, holders, keys, declared):
        erased[LETTERS] = delete(session, LETTERS, f"id IN ({session.literals(*ids_)})")
    delete(session, "_dq.dead_rows", has_no_letter(session, holders, declared))
    return +erased


def _if_old_name(session: Session, anchor: str, declared: Collection[str]) -> list[str]:
    """The anchor, if its rows are still copied under another name. The closing search names it."""
    entries = ledger.entries(session)
    copied = {entry.ids for name, entry in entries.items() if name in declared} - {""}
    return [anchor] if anchor in entries and entries[anchor].ids in copied else []


def _erase_left_over(session: Session, name: str, keys: Collection[Key]) -> int:
    """Erases the keys from a leftover table, which no sync will delete them from.

    Its checksum stays, so the table is loaded anew if it is ever declared again.
    """
    entry = ledger.entries_with_tables(session).get(name)
    if entry is None or entry.is_member:
        return 0
    if (key := _logged_key(session, name)) is not None:
        log = digests_table(name)
        delete(session, log, has_key(session, log, [[n for n, _ in key] or ["slot"]], keys))
    table, ids = table_of(entry), [column.name for column in entry.columns]
    return delete(session, table, has_key(session, table, [ids], keys))


def removed_digests(session: Session, holders: Holders, keys: Collection[Key]) -> dict[str, str]:
    """By element, SQL for whether a row in its log of digests records the removal of a key.

    A member has no log. The ids that it links to can be part of the key in its table's log.
    """
    entries, logged = ledger.entries(session), defaultdict[str, set[tuple[int, ...]]](set)
    owners = {entry.storage: name for name, entry in entries.items() if entry.members is not None}
    for name in holders.keys() & entries.keys():
        owner = owners.get(entries[name].storage, name)
        logged[owner].update(map(tuple, holders[name]))
    conditions = {}
    for owner, ends in logged.items():
        if (key := _logged_key(session, owner)) is None:
            continue
        first = 1 if entries[owner].unique == (1,) else 0  # a 1:N link goes by its second id
        names = dict(enumerate([column for column, _ in key] or ["slot"], first))
        columns = [[names[n] for n in end] for end in ends if names.keys() >= {*end}]
        conditions[owner] = f"n < 0 AND {has_key(session, digests_table(owner), columns, keys)}"
    return conditions


def compact_digests(session: Session, element: str) -> None:
    """Rewrites the log of digests, which has the keys of the rows that were deleted."""
    from dq_assets.warehouse.elements.digests import Digests  # slow to import

    stored = _logged_key(session, element) or ()
    key = [Column(name, session.common_type(type_), "") for name, type_ in stored]
    Digests(session, element, key or [Column("", "BIGINT", "")]).compact()


def _logged_key(session: Session, element: str) -> list[tuple[str, str]] | None:
    """The key's columns in a log of digests, if there is one. An integer key is the `slot`."""
    columns = session.columns_of(digests_table(element))
    return columns and columns[session.digest_columns.count(",") + 1 :]


def past_letters(
    session: Session, holders: Holders, keys: Collection[Key], declared: Collection[str]
) -> set[str]:
    """The ids of the keys' dead letters whose rows the source no longer has."""
    return _row_letters(session, holders, keys) - _live_letters(session, declared)


def has_no_letter(session: Session, names: Collection[str], declared: Collection[str]) -> str:
    """SQL for whether a row of `_dq.dead_rows` has outlived both its letter and its column."""
    unread = session.literals("", *(set(names) - _still_read(session, declared)))
    return f"element IN ({unread}) AND id NOT IN (SELECT id FROM {LETTERS})"


def held_back(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The members whose rows are in a table of their own, which no sync changes."""
    shared = {entry.storage for entry in entries.values() if entry.members is not None}
    return {name: e for name, e in entries.items() if e.is_member and e.storage not in shared}


def held_back_rows(
    session: Session, anchor: str, holders: Holders, keys: Collection[Key]
) -> Iterator[tuple[Entry, str]]:
    """Yields each member that is held back or left over, with SQL for whether a row has a key."""
    entries = ledger.entries_with_tables(session)
    for name, member in held_back(entries).items():
        ends = holders.get(name, ())
        if has_former_ids(member, anchor, entries):
            ends = [end for end in ends if 0 not in end]
        if columns := [[member.columns[n].name for n in end] for end in ends]:
            yield member, has_key(session, table_of(member), columns, keys)


def has_former_ids(member: Entry, anchor: str, entries: Mapping[str, Entry]) -> bool:
    """Whether a member of the anchor's table was held back before that table's key changed."""
    is_own = anchor in entries and member.element.startswith(f"{anchor}__")
    return is_own and member.ids != entries[anchor].ids


def _still_read(session: Session, declared: Collection[str]) -> set[str]:
    """The elements that the last sync of a declared table or query read."""
    tables = [
        e for name, e in ledger.entries(session).items() if name in declared and not e.is_member
    ]
    return {e.element for e in tables} | {m.element for e in tables for m in e.members or ()}


def _live_letters(session: Session, declared: Collection[str]) -> set[str]:
    """The letters of the invalid rows that the last sync of a table or element found."""
    read, found = (
        _still_read(session, declared),
        session.rows("SELECT element, id FROM _dq.dead_rows"),
    )
    return {id_ for name, id_ in found if name in read}


def _row_letters(session: Session, holders: Holders, keys: Collection[Key]) -> set[str]:
    """The elements' letters that have one of the keys."""
    entries, found = ledger.entries(session, holders), set[str]()
    wanted = {tuple(map(folded, key)) for key in keys}
    for letter in letters_of(session, list(holders)):
        values = list((parsed(letter["raw"]) or {}).values())
        for end in (end for end in holders[letter["name"]] if max(end) < len(values)):
            types = [entries[letter["name"]].columns[n].type for n in end]
            key = normalized(tuple(map(letter_text, (values[n] for n in end), types)), types)
            if key and tuple(map(folded, key)) in wanted:
                found.add(letter["id"])
    return found


def letter_text(value: Any, type_: str) -> str:
    with suppress(ValueError, TypeError):
        value = base64.b64decode(value) if type_ == "BLOB" else value
    return as_text(value)
