"""`dq rekey`: lets the user say which rows the versions from before a change of key belong to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import StorageError, UsageError
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.histories import EarlierKey
from dq_assets.model.plurals import count
from dq_assets.privacy.erasure.columns import erase_from_copies, note_erasure
from dq_assets.privacy.erasure.owners import NEVER, End, Owners
from dq_assets.privacy.erasure.request import parse_key
from dq_assets.privacy.erasure.versions import delete_versions
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.store import Session


def earlier_keys(context: ProjectContext, name: str) -> list[EarlierKey]:
    with _opened(context, name) as (_, owners):
        return [_described(end, index) for end, index in owners.earlier()]


def keep_values(context: ProjectContext, name: str, number: int) -> str:
    """Records that each row had the same key before and after a change."""
    with _opened(context, name) as (session, owners):
        end, index = _chosen(owners, name, number, needs_columns=True)
        old, new = end.eras[index], end.eras[index + 1]
        if new.columns and len(old.columns) != len(new.columns):
            raise UsageError(
                f"the earlier key ({old}) and the key that replaced it ({new}) have different "
                "numbers of columns.",
                "Name each row's old key, with --key and --was.",
            )
        owners.save(end, index, replace(old, is_same=True))
        session.commit()
    return f"`dq forget` now takes the keys of {_described(end, index).history} to be unchanged."


def name_old_keys(
    context: ProjectContext, name: str, number: int, key: object, old_keys: Sequence[object]
) -> str:
    """Records the keys that one row had, which may be none, in place of any earlier answer."""
    with _opened(context, name) as (session, owners):
        end, index = _chosen(owners, name, number, needs_columns=bool(old_keys))
        entry = ledger.entry_of(session, owners.anchor)
        today = parse_key(key, [c.type for c in entry.columns] if entry else end.eras[-1].types)
        era = owners.settled(end, index, [today])
        told = tuple((parse_key(old, era.types), today) for old in old_keys)
        owners.save(end, index, replace(era, told=era.told + told))
        session.commit()
    return f"`dq forget` now knows that row's versions in {end.element}{HISTORY_SUFFIX}."


def erase_until(context: ProjectContext, name: str, number: int) -> str:
    """Erases all versions of an earlier key, and those before it."""
    with _opened(context, name) as (session, owners):
        end, index = _chosen(owners, name, number, needs_columns=False)
        until = end.eras[index + 1].since
        assert until
        older = f"valid_from < {history.instant(until)}"
        rows = delete_versions(session, end.element, older, context.config.elements)
        note_erasure(session)
        owners.save(end, index, replace(end.eras[index], told=()))
        session.commit()
    done = f"Erased {count(rows, 'row')} from {end.element}{HISTORY_SUFFIX}."
    if unreached := erase_from_copies(context, [end.element]):
        raise StorageError(f"{done} Not reached: {' '.join(unreached)}")
    return done


@contextmanager
def _opened(context: ProjectContext, name: str) -> Iterator[tuple[Session, Owners]]:
    warehouse, elements = context.warehouse, context.config.elements
    try:
        known = {*elements, *warehouse.ledger()}
        if name not in known:
            raise UsageError(f"there is no table or element {name!r}.", suggest_name(name, known))
        if not warehouse.exists():
            raise UsageError(
                "there is no warehouse yet.", "There is no earlier key to list or explain."
            )
        anchor = elements[name].anchor if name in elements else name
        with warehouse.read_session() as reading:
            histories = sorted(history.stored(reading)) if reading else []
        with warehouse.transaction(*histories) as session:
            yield session, Owners(session, anchor, elements)
    finally:
        warehouse.release()


def _described(end: End, index: int) -> EarlierKey:
    era, until = end.eras[index], end.eras[index + 1].since
    table = end.element + HISTORY_SUFFIX
    return EarlierKey(table, str(era), None if until == NEVER else until, era.is_same)


def _chosen(owners: Owners, name: str, number: int, needs_columns: bool) -> tuple[End, int]:
    earlier = list(owners.earlier())
    if not 1 <= number <= len(earlier):
        raise UsageError(
            f"{name} has no earlier key {number}.",
            f"Run `dq rekey {name}` to list its earlier keys.",
        )
    end, index = earlier[number - 1]
    if needs_columns and not end.eras[index].columns:
        raise UsageError(
            "the columns of that key are unknown, or were dropped.",
            f"To erase the versions that have that key, run `dq rekey {name} {number} --erase`.",
        )
    return end, index
