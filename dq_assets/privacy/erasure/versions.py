"""Erases the old versions of some keys from histories."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.privacy.erasure.rows import Holders, delete
from dq_assets.privacy.key_texts import Key, has_key
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.history_checksums import HistoryChecksum
from dq_assets.warehouse.store import Session, quote


def erase_versions(
    session: Session,
    anchor: str,
    holders: Holders,
    keys: Collection[Key],
    declared: Collection[str],
) -> Counter[str]:
    """Erases the keys' versions, but for those that are current. Returns the counts by table."""
    entries, erased = ledger.with_tables(session, ledger.entries(session, holders)), Counter[str]()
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
            erased[name + HISTORY_SUFFIX] = delete(session, table, is_theirs)
        if is_in_step and name not in declared:
            ledger.write(session, replace(ledger.entries(session, [name])[name], histories=()))
    return erased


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
