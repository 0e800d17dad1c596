"""Erases the old versions of some keys from histories. `owners` tells which versions those are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from dq_assets.errors import UsageError
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.privacy.erasure.key_pairs import Pairs, Versions
from dq_assets.privacy.erasure.owners import Owners, without_told
from dq_assets.privacy.erasure.rows import Holders, delete
from dq_assets.privacy.key_texts import Key, normalized
from dq_assets.warehouse import history, history_keys, ledger
from dq_assets.warehouse.history_checksums import HistoryChecksum
from dq_assets.warehouse.history_keys import OWN_ENDS, UNKNOWN, Era
from dq_assets.warehouse.store import Session, quote


def owners_of(session: Session, anchor: str, elements: Mapping[str, Element]) -> Owners:
    """A leftover that has the anchor's table and key is the anchor, by an old name."""
    entries = ledger.entries(session)
    ids = entries[anchor].ids if anchor in entries else ""
    old_names = [n for n, entry in entries.items() if n not in elements and entry.ids == ids != ""]
    return Owners(session, anchor, elements, old_names)


def require_owners(
    session: Session, anchor: str, keys: Collection[Key], elements: Mapping[str, Element]
) -> None:
    """Raises unless every history can tell which of its versions are of the keys."""
    _conditions(owners_of(session, anchor, elements), keys)


def erase_versions(
    session: Session,
    anchor: str,
    holders: Holders,
    keys: Collection[Key],
    declared: Mapping[str, Element],
) -> Counter[str]:
    """Erases the keys' versions, but for those that are current. Returns the counts by table."""
    owners, erased = owners_of(session, anchor, declared), Counter[str]()
    conditions = _conditions(owners, keys)  # all of them first, while the proof is there
    for name, condition in conditions.items():
        erased[name + HISTORY_SUFFIX] = delete_versions(session, name, condition, declared)
    for end, index in owners.earlier():
        if end.name in OWN_ENDS:
            owners.settle(end, index, keys)
            recorded = history_keys.read(session, end.element)
            recorded[end.name] = without_told(recorded[end.name], keys)
            history_keys.write(session, end.element, recorded)
    return erased


def delete_versions(
    session: Session, name: str, condition: str, declared: Mapping[str, Element]
) -> int:
    """Deletes the versions that meet a condition, unless a sync keeps them current."""
    entry = ledger.with_tables(session, ledger.entries(session, [name])).get(name)
    if entry and name in entry.histories:
        if name in declared:
            condition += " AND valid_to IS NOT NULL"
        else:
            ledger.write(session, replace(entry, histories=()))
    with HistoryChecksum(session, name).rewriting():
        return delete(session, quote(name + HISTORY_SUFFIX), condition)


def remaining(
    session: Session, anchor: str, keys: Collection[Key], elements: Mapping[str, Element]
) -> Counter[str]:
    """Counts the keys' versions that are no longer current, by table."""
    counts = Counter[str]()
    for name, condition in _conditions(owners_of(session, anchor, elements), keys).items():
        table = name + HISTORY_SUFFIX
        counts[table] = session.count(f"{quote(table)} WHERE {condition} AND valid_to IS NOT NULL")
    return +counts


def keys_linking(
    session: Session,
    child: str,
    column: str,
    anchor: str,
    keys: Collection[Key],
    elements: Mapping[str, Element],
) -> set[Key]:
    """Today's keys of the rows in a history that ever had one of an anchor's keys in `column`."""
    owners = owners_of(session, anchor, elements)
    recorded, types = history_keys.read(session, child), history.stored_types(session, child)
    if not recorded or not (type_ := types.get(session.native_name(column).lower())):
        return set()
    name = history_keys.link_end(column) if len(recorded.keys() & OWN_ENDS) == 1 else OWN_ENDS[1]
    key = history_keys.key_of(elements[anchor]) if anchor in elements else UNKNOWN
    eras = recorded.get(name) or history_keys.first_eras(
        session, child, Era(anchor, key, UNKNOWN, (column,), (type_,))
    )
    is_linked, own = owners.condition(owners.end(child, name, eras), keys), recorded[OWN_ENDS[0]]
    found = set[Key]()
    for index in range(len(own)):
        versions = Versions(session, child, own, index)
        if session.count(f"{versions.table} WHERE {versions.during} AND {is_linked}"):
            found |= _todays_keys(versions, is_linked, elements)
    return found


def _todays_keys(versions: Versions, condition: str, elements: Mapping[str, Element]) -> set[Key]:
    """Follows the rows of some versions forward, and checks that the way back leads to them."""
    session, eras = versions.session, versions.eras
    keys = set(versions.keys(condition)) if versions.era.columns else set()
    if versions.index == len(eras) - 1:
        return keys
    for index in range(versions.index, len(eras) - 1):
        old, new = replace(versions, index=index), replace(versions, index=index + 1)
        if old.era.is_same or old.era.has_origin_of(new.era):
            keys = {typed for key in keys if (typed := normalized(key, new.era.types))}
        else:
            keys = Pairs(old, new).new_keys(keys) if old.era.columns and new.era.columns else set()
    keys |= {key for _, key in versions.era.told}
    owners = owners_of(session, eras[-1].anchor, elements)
    are_theirs = owners.condition(owners.end(versions.element, OWN_ENDS[0], eras), keys)
    linked = f"{versions.table} WHERE {versions.during} AND {condition}"
    if session.count(f"{linked} AND {are_theirs} IS NOT TRUE"):
        raise UsageError(
            f"{versions.element}{HISTORY_SUFFIX} has linked rows under an earlier key "
            f"({versions.era}), and does not tell their present keys. Nothing was erased.",
            f"Run `dq rekey {eras[-1].anchor}` to say how the keys changed.",
        )
    return set(_keys_with(owners, versions, linked, keys))


def _keys_with(owners: Owners, versions: Versions, linked: str, keys: set[Key]) -> set[Key]:
    """Leaves out the keys that `dq rekey` was told of, and whose versions are not among `linked`."""
    end = owners.end(versions.element, OWN_ENDS[0], versions.eras)
    told = {key for _, key in versions.era.told}
    count = versions.session.count
    return {k for k in keys if k not in told or count(f"{linked} AND {owners.condition(end, [k])}")}


def _conditions(owners: Owners, keys: Collection[Key]) -> dict[str, str]:
    """By history, SQL for whether a version is of the keys. A table's links make no owner."""
    found = defaultdict[str, list[str]](list)
    for end in owners.ends:
        if end.name in OWN_ENDS:
            found[end.element].append(owners.condition(end, keys))
    return {name: f"({' OR '.join(conditions)})" for name, conditions in found.items()}
