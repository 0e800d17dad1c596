"""`dq drop --history`: erases a column's past from its table's history, and from our copies."""

import json
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from dq_assets.config.tables import default_name
from dq_assets.errors import DqError, UsageError
from dq_assets.maintenance import changes, leftovers
from dq_assets.maintenance.former_columns import drop_former, former_columns
from dq_assets.maintenance.past_columns import (
    all_names,
    is_set_aside,
    note_dropped,
    past_columns,
    reused_names,
    unread_columns,
)
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.histories import DroppedHistory, PastColumn
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Outcome
from dq_assets.model.wide import CHANGES_SUFFIX, SUFFIX
from dq_assets.outputs import abandoned
from dq_assets.privacy.erasure.closing import replace_copies
from dq_assets.privacy.erasure.rows import LETTERS, letters_of, parsed
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import contents, restores, settings, views
from dq_assets.warehouse.changes.view import stamps_table
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.adoption import adopt_histories
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.store import Session, quote

_UNFINISHED = "dropped histories"  # the journal's names that have yet to leave all copies


def drop_with_history(
    context: ProjectContext, patterns: Sequence[str], sync: Callable[..., Iterator[Outcome]]
) -> DroppedHistory:
    """Drops leftovers with their own histories, their columns in tables' histories, and letters."""
    context.follow()  # the source may have dropped the column since the last sync
    store, past, left = context.journal.store, past_columns(context), leftovers.leftovers(context)
    noted = {name: str(json.loads(text)) for name, text in store.read(_UNFINISHED).items()}
    known = noted | unread_columns(context) | {name: each.table for name, each in past.items()}
    names = _matching(context, patterns, [*left, *known, *_undone_by_restore(context)])
    names += _other_names(context, names, known)
    columns = _under_all_names(context, [past[name] for name in names if name in past], past)
    names += [name for name, column in past.items() if column in columns and name not in names]
    tables = [name for name in left if name in names or name.removesuffix(HISTORY_SUFFIX) in names]
    _leave_stored_tables(context, names, sync)
    owners = {name: known.get(name, name.partition("__")[0]) for name in names}
    store.write(_UNFINISHED, {name: json.dumps(owner) for name, owner in owners.items()}, ())
    try:
        _erase(context, names, tables, columns)
    finally:
        context.warehouse.release()
    context.journal.forget(*tables)
    unreached = erase_from_copies(context, {*owners.values()})
    unreached += _abandoned(context, {*names, *owners.values()})
    unreached += (
        f"{column}, which has the erased column's values from before another column took that "
        "name. Erase that column too."
        for column in reused_names(context, names)
    )
    if not unreached:
        store.write(_UNFINISHED, {}, names)
    return DroppedHistory(tables, columns, unreached)


def _undone_by_restore(context: ProjectContext) -> list[str]:
    """These names are accepted even if the restored warehouse turns out not to have them."""
    _read_ledger(context)  # which notices a restore
    return restores.undone_drops(context.journal.forgotten_keys.decisions())


def _read_ledger(context: ProjectContext) -> dict[str, Entry]:
    """Waits for a locked warehouse, where `context.ledger` would return the journal's mirror."""
    entries = context.warehouse.ledger()
    context.warehouse.release()
    return entries


def _matching(context: ProjectContext, patterns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Of an element that was dropped, there may still be its own history or its dead letters."""
    leftovers.refuse_declared(context, patterns)
    for name, (column, *_) in former_columns(context).items():
        if name in patterns and name not in known:
            raise UsageError(
                f"{column.name} is an old name of {column.same_as}, which is still copied.",
                f"`dq drop {name}` removes only the old name. To erase the values, have the "
                f"source drop {column.same_as} or add it to `ignore`, and run this command again.",
            )
    with context.warehouse.read() as session:
        lettered = session.rows(f"SELECT DISTINCT name FROM {LETTERS}") if session else []
    names = {*known, *(name.removesuffix(HISTORY_SUFFIX) for name in known)}
    names |= {name for (name,) in lettered}
    undeclared = sorted(names - {*context.named(), UNCLAIMED})
    return matching(patterns, undeclared, "leftover table or column")


def _other_names(
    context: ProjectContext, names: Sequence[str], known: Collection[str]
) -> list[str]:
    """The `known` names of the same columns: in another case, or from before a rename."""
    same = {name.lower() for name in names}
    for element in context.config.elements.values():
        for old, new in element.table.renamed if element.table and element.has_star else ():
            if default_name(element.name, new).lower() in same:
                same.add(default_name(element.name, old).lower())
    return [name for name in known if name.lower() in same and name not in names]


def _under_all_names(
    context: ProjectContext, columns: Collection[PastColumn], past: Mapping[str, PastColumn]
) -> list[PastColumn]:
    """The columns, with those of the `past` that have their values under another name."""
    with context.warehouse.read() as session:
        names = {(c.table, name) for c in columns if session for name in all_names(session, c)}
    return [
        each
        for each in dict.fromkeys(past.values())
        if any(
            each.table == table and (each.column.lower() == n or is_set_aside(each.column, n))
            for table, n in names
        )
    ]


def _erase(
    context: ProjectContext,
    names: Sequence[str],
    tables: Sequence[str],
    columns: Sequence[PastColumn],
) -> None:
    former = [c for name, found in former_columns(context).items() if name in names for c in found]
    locks = {*names, *tables, *(c.table for c in columns), *(c.table for c in former), views.LOCK}
    with context.warehouse.transaction(*sorted(locks)) as session:
        adopt_histories(session, context.config.elements)
        _delete_letters(session, names, columns)
        for column in columns:
            _drop_column(session, column)
        for name in reversed(tables):  # so that a table's members go before its anchor
            contents.drop(session, name, context.config.views)
        for name in names:
            note_dropped(session, name, None)
        entries = drop_former(session, former, context.config.views)
        note_erasure(session)
        restores.note_drops(session, names)
        changes.commit_drops(context, session, tables)
        context.warehouse.mirror_forgotten(session)
    context.journal.mirror_entries(entries.values())


def _leave_stored_tables(
    context: ProjectContext, names: Collection[str], sync: Callable[..., Iterator[Outcome]]
) -> None:
    """A table keeps a removed column's values until its next sync, so that comes first."""

    def holders() -> list[str]:
        entries = _read_ledger(context)
        return [n for n, entry in entries.items() if n not in names and _stored(entry) & {*names}]

    if declared := [name for name in holders() if name in context.config.elements]:
        with suppress(DqError):
            list(sync(*declared, verify=True))
    for name in holders():
        remedy = f"Run `dq sync {name} --verify`" if name in declared else f"Drop {name} too"
        raise UsageError(
            f"the rows of {name} still have that column. Nothing was erased.", f"{remedy}."
        )


def _stored(entry: Entry) -> set[str]:
    """The columns that a table's rows have, by the names that `dq drop` takes."""
    starred = (default_name(entry.element, column.name) for column in entry.starred)
    return {*starred, *(member.element for member in entry.members or ())}


def _delete_letters(
    session: Session, names: Collection[str], columns: Sequence[PastColumn]
) -> None:
    """The letter of a whole row has all its columns. A sync has replaced those that are open."""
    session.run(f"DELETE FROM {LETTERS} WHERE name IN ({session.literals(*names)})")
    for past in columns:
        ids = [
            letter["id"]
            for letter in letters_of(session, [past.table])
            if past.column.lower() in map(str.lower, parsed(letter["raw"]) or ())
        ]
        if ids:
            session.run(f"DELETE FROM {LETTERS} WHERE id IN ({session.literals(*ids)})")


def _drop_column(session: Session, past: PastColumn) -> None:
    name, column = past.table + HISTORY_SUFFIX, past.column
    stored = [each for each, _ in session.columns_of(quote(name)) or ()]
    dropped = [each for each in stored if each == column or is_set_aside(each, column)]
    with HistoryChecksum(session, past.table).rewriting(), session.recreating(name):
        for each in dropped:
            session.run(f"ALTER TABLE {quote(name)} DROP COLUMN {quote(each)}")
    keys = _without(history_keys.read(session, past.table), {each.lower() for each in dropped})
    history_keys.write(session, past.table, keys)


def _without(keys: Mapping[str, list[history_keys.Era]], dropped: set[str]) -> history_keys.Keys:
    """A link goes with its column. The versions of a key that was dropped have no owner."""
    links = set(map(history_keys.link_end, dropped))
    return {
        end: [
            replace(era, columns=(), types=(), told=())
            if dropped & set(map(str.lower, era.columns))
            else era
            for era in eras
        ]
        for end, eras in keys.items()
        if end not in links
    }


def note_erasure(session: Session) -> None:
    """Has the published copy made anew, and the lake lose its old versions."""
    settings.put(session, settings.LAST_ERASURE, uuid.uuid4().hex)


def erase_from_copies(context: ProjectContext, owners: Collection[str]) -> list[str]:
    """Removes what these elements' histories have lost from all our files.

    Returns the places that were not reached.
    """
    warehouse, unreached = context.warehouse, []
    try:
        context.journal.forget_samples()
        with warehouse.read_session() as session:
            histories = [quote(name + HISTORY_SUFFIX) for name in sorted(owners)]
            tables = [
                t
                for t in (*histories, *map(stamps_table, sorted(owners)), LETTERS)
                if session and session.columns_of(t)
            ]
        if busy := warehouse.database.erase_deleted(tables, warehouse.lock_timeout):
            unreached.append(f"the files of {', '.join(busy)}, which another transaction is using.")
    except DqError as error:
        unreached.append(f"the bytes of the deleted values: {error.cause}")
    finally:
        context.warehouse.release()
    return [*unreached, *replace_copies(context)]


def _abandoned(context: ProjectContext, stems: Collection[str]) -> list[str]:
    tables = {
        stem + suffix for stem in stems for suffix in ("", SUFFIX, HISTORY_SUFFIX, CHANGES_SUFFIX)
    }
    return abandoned.unreached(context, tables.__contains__)
