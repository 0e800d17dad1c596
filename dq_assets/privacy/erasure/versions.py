"""Erases the old versions of some keys from histories. `owners` tells which versions those are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.privacy.erasure.key_pairs import Versions
from dq_assets.privacy.erasure.owners import Owners
from dq_assets.privacy.erasure.rows import Holders, delete
from dq_assets.privacy.key_texts import Key
from dq_assets.warehouse import ledger
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.history.keys import OWN_ENDS
from dq_assets.warehouse.store import Session, quote


def require_owners(
    session: Session, anchor: str, keys: Collection[Key], elements: Mapping[str, Element]
) -> None:
    """Raises unless every history can tell which of its versions are of the keys."""
    _conditions(Owners(session, anchor, elements), keys)


def remaining(
    session: Session, anchor: str, keys: Collection[Key], elements: Mapping[str, Element]
) -> Counter[str]:
    """Counts the versions that `erase_versions` would delete, by table."""
    counts = Counter[str]()
    for name, is_theirs in _conditions(Owners(session, anchor, elements), keys).items():
        table, spared = name + HISTORY_SUFFIX, _unless_current(session, name, elements)
        counts[table] = session.count(f"{quote(table)} WHERE {is_theirs}{spared}")
    return +counts


def _unless_current(session: Session, name: str, declared: Mapping[str, Element]) -> str:
    """The end of a condition, which spares the versions that a sync keeps current."""
    entry = ledger.with_tables(session, ledger.entries(session, [name])).get(name)
    is_in_step = entry is not None and name in entry.histories
    return " AND valid_to IS NOT NULL" if is_in_step and name in declared else ""


def erase_versions(
    session: Session,
    anchor: str,
    holders: Holders,
    keys: Collection[Key],
    declared: Mapping[str, Element],
) -> Counter[str]:
    """Erases the keys' versions, but for those that are current. Returns the counts by table."""
    owners, erased = Owners(session, anchor, declared), Counter[str]()
    conditions = _conditions(owners, keys)  # all of them first, while the proof is there
    for name, condition in conditions.items():
        erased[name + HISTORY_SUFFIX] = delete_versions(session, name, condition, declared)
    for end, index in owners.earlier():
        if end.name not in OWN_ENDS:
            continue
        era = Versions(session, end.element, end.eras, index)
        if not session.count(f"{era.table} WHERE {era.during} AND {conditions[end.element]}"):
            owners.save(end, index, owners.settled(end, index, keys))
    return erased


def erase_told_keys(
    session: Session, anchor: str, keys: Collection[Key], declared: Mapping[str, Element]
) -> None:
    """Removes what `dq rekey` was told of the keys for a link, once no version links to them."""
    owners = Owners(session, anchor, declared)
    for end, index in owners.earlier():
        era = Versions(session, end.element, end.eras, index)
        told = {old: key for old, key in era.era.told if key in keys}
        if told and session.count(f"{era.table} WHERE {era.have(told)}"):
            continue
        owners.save(end, index, owners.settled(end, index, {*told.values()}))


def delete_versions(
    session: Session, name: str, condition: str, declared: Mapping[str, Element]
) -> int:
    """Deletes the versions that meet a condition, unless a sync keeps them current."""
    condition += _unless_current(session, name, declared)
    if name not in declared and (entry := ledger.entry_of(session, name)):
        ledger.write(session, replace(entry, histories=()))
    with HistoryChecksum(session, name).rewriting():
        return delete(session, quote(name + HISTORY_SUFFIX), condition)


def _conditions(owners: Owners, keys: Collection[Key]) -> dict[str, str]:
    """By history, SQL for whether a version is of the keys. A table's links make no owner."""
    found = defaultdict[str, list[str]](list)
    for end in owners.ends:
        if end.name in OWN_ENDS:
            found[end.element].append(owners.condition(end, keys))
    return {name: f"({' OR '.join(conditions)})" for name, conditions in found.items()}
