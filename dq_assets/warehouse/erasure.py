"""Deletes what the warehouse remembers of some keys, and counts it by table."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from dq_assets.model.elements import HISTORY_SUFFIX, Column, Element
from dq_assets.model.feeds import STDIN, UNCLAIMED, Feed, Intake
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.warehouse import deliveries, forgotten, history, ledger
from dq_assets.warehouse.digests import Digests
from dq_assets.warehouse.forgotten import Forgotten, Key, as_text
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, digests_table, quote

LETTERS = "dead_letters"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

Holders = Mapping[str, Sequence[Sequence[int]]]  # by element, the positions of the anchor's ids


def holders_of(
    anchor: str, elements: Mapping[str, Element], entries: Mapping[str, Entry]
) -> Holders:
    """The loaded elements that have an anchor's ids, and the columns that its table has lost."""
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
    """Counts each element's current rows that have one of the keys."""
    counts = Counter[str]()
    for name, entry in ledger.with_tables(session, ledger.entries(session, holders)).items():
        ends = [[entry.columns[n].name for n in end] for end in holders[name]]
        if session.has_table(name):
            counts[name] = session.count(f"{quote(name)} WHERE {_has_key(ends, keys)}")
    return +counts


def erase_past(
    session: Session, anchor: str, holders: Holders, keys: Collection[Key]
) -> Counter[str]:
    """Erases all of the keys that is not a current row of the source, as of the last sync."""
    entries, erased = ledger.with_tables(session, ledger.entries(session, holders)), Counter[str]()
    for name, entry in entries.items():
        if entry.is_member and anchor in entries and entry.storage != entries[anchor].storage:
            erased[name] = _erase_held_back(session, entry, entries[anchor], keys)
        if not entry.is_member and session.columns_of(digests_table(name)):
            _compact_digests(session, entry)
    for name, ids in history.stored(session).items():
        if ends := [columns for of, columns in ids if of == anchor]:
            is_in_step = name in entries and name in entries[name].histories
            is_past = "valid_to IS NOT NULL" if is_in_step else "TRUE"
            table = name + HISTORY_SUFFIX
            erased[table] = _delete(session, quote(table), f"{is_past} AND {_has_key(ends, keys)}")
            if is_in_step:
                _clear_old_columns(session, table, entries[name], _has_key(ends, keys))
    tables = [entry for entry in ledger.entries(session).values() if not entry.is_member]
    read = {e.element for e in tables} | {m.element for e in tables for m in e.members or ()}
    erased[LETTERS] = _erase_row_letters(session, holders, read, keys)
    return +erased


def erase_records(
    session: Session, intake: Intake, fields: Sequence[str], keys: Collection[Key]
) -> Counter[str]:
    """Erases the keys' records from a feed or manifest set, and keeps them from landing again."""
    name, erased, replayed = intake.inbox.name, Counter[str](), set[str]()
    forgotten.add(session, name, fields, keys)
    has_key = _has_key([intake.column_names(fields) if isinstance(intake, Feed) else fields], keys)
    if session.has_table(name):
        found = session.rows(f"SELECT _dq_replay_of FROM {quote(name)} WHERE {has_key}")
        replayed = {letter for (letter,) in found if letter}
        erased[name] = _delete(session, quote(name), has_key)
    if not isinstance(intake, Feed):
        versions = f"name = {session.literals(name)} AND {has_key}"
        erased["_dq.versions"] = _delete(session, "_dq.versions", versions)
    wanted = Forgotten.of(fields, keys)

    def is_theirs(letter: Mapping[str, Any]) -> bool:
        record = (
            _parsed(letter["raw"]) if isinstance(intake, Feed) and letter["name"] == name else None
        )
        if isinstance(record, dict) and record.keys() >= {*fields}:
            return wanted.has(record) or letter["id"] in replayed
        return wanted.is_mentioned_in(letter["raw"]) or letter["id"] in replayed

    ids = [letter["id"] for letter in _letters(session, [name, UNCLAIMED]) if is_theirs(letter)]
    erased[LETTERS] = _empty_letters(session, name, ids)
    return +erased


def _has_key(ends: Sequence[Sequence[str]], keys: Collection[Key]) -> str:
    """SQL for whether a row has one of the keys in any of these lists of columns."""
    conditions = ["FALSE"]
    for columns in ends:
        texts = ", ".join(f"CAST({quote(name)} AS TEXT)" for name in columns)
        spellings = {spelt for key in keys if len(key) == len(columns) for spelt in _spellings(key)}
        if tuples := ", ".join(f"({Session.literals(*key)})" for key in sorted(spellings)):
            conditions.append(f"({texts}) IN ({tuples})")
    return f"({' OR '.join(conditions)})"


def _spellings(key: Key) -> Iterator[Key]:
    """A warehouse writes a UUID in lower case, and may end a whole number in `.0`."""
    yield key
    yield tuple(part.lower() if _UUID.fullmatch(part) else part for part in key)
    yield tuple(f"{part}.0" if part.isdecimal() else part for part in key)


def _delete(session: Session, table: str, condition: str) -> int:
    if count := session.count(f"{table} WHERE {condition}"):
        session.run(f"DELETE FROM {table} WHERE {condition}")
    return count


def _clear_old_columns(session: Session, table: str, entry: Entry, has_key: str) -> None:
    """Empties the columns of a history that are no longer read, in the current versions."""
    columns = (*history.history_columns(entry.source_columns), *history.TIMES)
    current = {session.native_name(column.name).lower() for column in columns}
    old = [
        name for name, _ in session.columns_of(quote(table)) or () if name.lower() not in current
    ]
    if emptied := ", ".join(f"{quote(name)} = NULL" for name in old):
        session.run(f"UPDATE {quote(table)} SET {emptied} WHERE {has_key}")


def _erase_held_back(session: Session, member: Entry, anchor: Entry, keys: Collection[Key]) -> int:
    """A column that is held back or left over keeps old values, even of ids that are gone."""
    key = [column.name for column in member.columns[: len(anchor.columns)]]
    if member.ids != anchor.ids:
        return 0
    count = session.count(f"{quote(member.element)} WHERE {_has_key([key], keys)}")
    session.run(f"DELETE FROM {table_of(member)} WHERE {_has_key([key], keys)}")
    ledger.write(
        session, replace(member, table_checksum=Checksum(member.table_checksum.rows - count))
    )
    return count


def _compact_digests(session: Session, entry: Entry) -> None:
    """Rewrites the log of digests, which has the keys of the rows that were deleted."""
    columns = session.columns_of(digests_table(entry.element)) or []
    key = [Column(name, session.common_type(type_), "") for name, type_ in columns[3:]]
    if key or entry.logged:
        Digests(session, entry.element, key or [Column("", "BIGINT", "")]).compact()


def _erase_row_letters(
    session: Session, holders: Holders, read: Collection[str], keys: Collection[Key]
) -> int:
    """Deletes elements' letters, except those that the last sync found, for the elements `read`."""
    live = {
        id_ for name, id_ in session.rows("SELECT element, id FROM _dq.dead_rows") if name in read
    }

    def is_theirs(letter: Mapping[str, Any]) -> bool:
        values = list(map(as_text, (_parsed(letter["raw"]) or {}).values()))
        ends = (end for end in holders[letter["name"]] if max(end) < len(values))
        return any(tuple(values[n] for n in end) in keys for end in ends)

    letters = _letters(session, list(holders))
    ids = [letter["id"] for letter in letters if letter["id"] not in live and is_theirs(letter)]
    return _delete(session, LETTERS, f"id IN ({session.literals(*ids)})") if ids else 0


def _empty_letters(session: Session, name: str, ids: Sequence[str]) -> int:
    """Empties and closes a feed's letters. Their deliveries' counts need them to stay."""
    if not ids:
        return 0
    chosen = f"id IN ({session.literals(*ids)})"
    theirs = f"(name, received_at) IN (SELECT name, received_at FROM {LETTERS} WHERE {chosen})"
    for delivery in deliveries.select(session, f"{theirs} AND file <> '{STDIN}'"):
        if "cause" in delivery.detail:  # which may quote the file
            deliveries.record(
                session, delivery.with_detail(cause="It had a key that is forgotten.")
            )
    session.run(
        f"UPDATE {LETTERS} SET raw = '', errors = CAST(ARRAY[] AS TEXT[]), "
        f"status = CASE status WHEN 'open' THEN 'dismissed' ELSE status END WHERE {chosen}"
    )
    for owner in (name, UNCLAIMED):
        deliveries.recount(session, owner)
    return len(ids)


def _letters(session: Session, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    among = f"name IN ({session.literals(*names)}) AND raw NOT IN ('', '{{}}')"
    for batch in (
        session.batches(f"SELECT id, name, raw FROM {LETTERS} WHERE {among}", 1024) if names else ()
    ):
        yield from batch.to_pylist()


def _parsed(raw: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(raw, parse_float=Decimal)
    return None
