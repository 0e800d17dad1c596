"""Deletes what the warehouse remembers of some keys, and counts it by table."""

import base64
import json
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
from dq_assets.warehouse.forgotten import WITHHELD, Forgotten
from dq_assets.warehouse.history_checksums import HistoryChecksum
from dq_assets.warehouse.key_texts import Key, as_text, folded, has_key, normalized
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, digests_table, quote

LETTERS = "dead_letters"

Holders = Mapping[str, Sequence[Sequence[int]]]  # by element, the positions of the anchor's ids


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
    names = {anchor, *(holders.keys() - declared)}  # a leftover may be the anchor, by an old name
    for name, ids in history.stored(session).items():
        if not (ends := [columns for of, columns in ids if of in names]):
            continue
        table, count = quote(name + HISTORY_SUFFIX), len(holders.get(name) or [anchor])
        is_theirs = _is_version_of(session, table, ends[-count:], ends[:-count], keys)
        is_in_step = name in entries and name in entries[name].histories
        if is_in_step and name in declared:
            is_theirs += " AND valid_to IS NOT NULL"
        with HistoryChecksum(session, name).rewriting():
            erased[name + HISTORY_SUFFIX] = _delete(session, table, is_theirs)
        if is_in_step and name not in declared:
            ledger.write(session, replace(ledger.entries(session, [name])[name], histories=()))
    if ids_ := _row_letters(session, holders, keys) - _live_letters(session):
        erased[LETTERS] = _delete(session, LETTERS, f"id IN ({session.literals(*ids_)})")
    return +erased


def _is_version_of(
    session: Session,
    table: str,
    ends: Sequence[Sequence[str]],
    old_ends: Sequence[Sequence[str]],
    keys: Collection[Key],
) -> str:
    """SQL for whether a row of a history is of the keys, also from before the key's last change.

    Such a row goes by the old key that later versions have. If none has one, the key was renamed.
    """
    is_theirs = has_key(session, table, ends, keys)
    lacks_key = " OR ".join(f"{quote(name)} IS NULL" for name in ends[0])
    conditions = [is_theirs]
    for end in old_ends:
        old = ", ".join(map(quote, end))
        has_both = f"NOT ({lacks_key}) AND {quote(end[0])} IS NOT NULL"
        if session.count(f"{table} WHERE {has_both}"):
            was_theirs = f"({old}) IN (SELECT {old} FROM {table} WHERE {is_theirs})"
        else:
            was_theirs = has_key(session, table, [end], keys)
        conditions.append(f"(({lacks_key}) AND {was_theirs})")
    return f"({' OR '.join(conditions)})"


def erase_records(
    session: Session, intake: Intake, fields: Sequence[str], keys: Collection[Key]
) -> Counter[str]:
    """Erases the keys' records from a feed or manifest set, and keeps them from landing again."""
    name, erased, replayed = intake.inbox.name, Counter[str](), set[str]()
    forgotten.add(session, name, fields, keys)
    wanted, feed = Forgotten(), intake if isinstance(intake, Feed) else None
    wanted.add(fields, keys)
    if session.has_table(name):
        table, own_key = quote(name), feed.key_columns if feed else []
        is_theirs = has_key(session, table, [feed.column_names(fields) if feed else fields], keys)
        selected = ", ".join(["_dq_replay_of", *map(quote, own_key)])
        for batch in session.batches(f"SELECT {selected} FROM {table} WHERE {is_theirs}", 1024):
            rows = [list(row.values()) for row in batch.to_pylist()]
            replayed.update(letter for letter, *_ in rows)
            if feed and feed.key:  # their invalid records may differ in the field, and not in this
                wanted.add(feed.key, (tuple(map(as_text, key)) for _, *key in rows))
        erased[name] = _delete(session, table, is_theirs)
    if feed is None:
        is_theirs = has_key(session, "_dq.versions", [fields], keys)
        versions = f"name = {session.literals(name)} AND {is_theirs}"
        erased["_dq.versions"] = _delete(session, "_dq.versions", versions)
    theirs, doubtful = [], []
    for letter in _letters(session, [name, UNCLAIMED]):
        record = _parsed(letter["raw"]) if feed and letter["name"] == name else None
        if letter["id"] in replayed or wanted.has(record):
            theirs.append(letter["id"])
        elif not (isinstance(record, dict) and record.keys() >= {*fields}):
            doubtful += [letter["id"]] if wanted.may_be_in(letter["raw"]) else []
    _empty_letters(session, name, [*theirs, *doubtful], dismissed=theirs)
    erased[LETTERS] = len(theirs) + len(doubtful)
    return +erased


def _delete(session: Session, table: str, condition: str) -> int:
    if count := session.count(f"{table} WHERE {condition}"):
        session.run(f"DELETE FROM {table} WHERE {condition}")
    return count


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
    for letter in _letters(session, list(holders)):
        values = list((_parsed(letter["raw"]) or {}).values())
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


def _empty_letters(
    session: Session, name: str, ids: Sequence[str], dismissed: Sequence[str]
) -> None:
    """Empties a feed's letters. One that may be of another record stays open, with its origin."""
    if not ids:
        return
    chosen = f"id IN ({session.literals(*ids)})"
    theirs = f"(name, received_at) IN (SELECT name, received_at FROM {LETTERS} WHERE {chosen})"
    for delivery in deliveries.select(session, f"{theirs} AND file <> '{STDIN}'"):
        if "cause" in delivery.detail:  # which may quote the file
            deliveries.record(
                session, delivery.with_detail(cause="It had a key that is forgotten.")
            )
    is_dismissed = f"status = 'open' AND id IN ({session.literals('', *dismissed)})"
    session.run(
        f"UPDATE {LETTERS} SET raw = '', errors = ARRAY[{session.literals(WITHHELD)}], "
        f"status = CASE WHEN {is_dismissed} THEN 'dismissed' ELSE status END WHERE {chosen}"
    )
    for owner in (name, UNCLAIMED):
        deliveries.recount(session, owner)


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
