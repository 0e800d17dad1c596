"""`dq drop --history`: erases a column's past from its table's history, and from our copies."""

import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from dq_assets.errors import DqError, UsageError
from dq_assets.maintenance import leftovers
from dq_assets.maintenance.lake import abandoned_tables, erase_from_lake
from dq_assets.maintenance.publish import publish_copy
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.model.histories import DroppedHistory, PastColumn
from dq_assets.model.outcomes import Outcome
from dq_assets.model.wide import SUFFIX
from dq_assets.privacy.erasure.rows import LETTERS, letters_of, parsed
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import contents, history, history_keys, ledger, settings, views
from dq_assets.warehouse.history_adoption import adopt_histories
from dq_assets.warehouse.history_checksums import HistoryChecksum
from dq_assets.warehouse.store import Session, quote

_UNFINISHED = "dropped histories"  # the journal's names that have yet to leave all copies
_ASIDE = re.compile(r"_before_\d+$")


def past_columns(context: ProjectContext) -> dict[str, PastColumn]:
    """The columns that only histories have, by their own names and by their leftover elements'."""
    elements, found = context.config.elements, {}
    with context.warehouse.read() as session:
        if session is None:
            return {}
        for table, ids in history.stored(session).items():
            if table in elements and not elements[table].is_table:
                continue
            for column in _undeclared(session, table, ids[-1][1], elements.get(table)):
                found[PastColumn(table, column).name] = PastColumn(table, column)
        entries = ledger.entries(session)
    by_column = {(past.table, past.column.lower()): past for past in found.values()}
    for name, entry in entries.items():
        column = history.history_columns(entry.columns)[-1].name.lower()
        if entry.is_member and (past := by_column.get((name.partition("__")[0], column))):
            found[name] = past
    return {name: past for name, past in found.items() if name not in elements}


def _undeclared(
    session: Session, table: str, key: Sequence[str], element: Element | None
) -> Iterator[str]:
    """A column that was set aside goes with the column whose name it had."""
    stored = [name for name, _ in session.columns_of(quote(table + HISTORY_SUFFIX)) or ()]
    declared = (
        [member.column.name for member in element.members if member.column] if element else []
    )
    declared += [f"{name}_" for name in declared if name.lower() in ("valid_from", "valid_to")]
    declared += (
        [name.strip('"`') for name in element.table.key] if element and element.table else []
    )
    kept = {session.native_name(n).lower() for n in (*key, *declared, "valid_from", "valid_to")}
    for name in stored:
        if name.lower() not in kept and not any(_is_aside(name, other) for other in stored):
            yield name


def _is_aside(name: str, column: str) -> bool:
    stem = column.encode()[:40].decode(errors="ignore")
    return (
        name != column
        and bool(_ASIDE.search(name))
        and _ASIDE.sub("", name).lower() == stem.lower()
    )


def drop_with_history(
    context: ProjectContext, patterns: Sequence[str], sync: Callable[..., Iterator[Outcome]]
) -> DroppedHistory:
    """Drops leftovers with their own histories, their columns in tables' histories, and letters."""
    leftovers.refuse_declared(context, patterns)
    store, past, left = context.journal.store, past_columns(context), leftovers.leftovers(context)
    with context.warehouse.read() as session:
        lettered = session.rows(f"SELECT DISTINCT name FROM {LETTERS}") if session else []
    known = [*left, *past, *store.read(_UNFINISHED)]
    known += [name.removesuffix(HISTORY_SUFFIX) for name in left]
    known += [name for (name,) in lettered if "__" in name]
    names = matching(patterns, sorted({*known} - {*context.named()}), "leftover table or column")
    tables = [name for name in left if name in names or name.removesuffix(HISTORY_SUFFIX) in names]
    columns = list(dict.fromkeys(past[name] for name in names if name in past))
    _leave_stored_tables(context, names, sync)
    store.write(_UNFINISHED, dict.fromkeys(names, "true"), ())
    locks = {*names, *tables, *(column.table for column in columns), views.LOCK}
    try:
        with context.warehouse.transaction(*sorted(locks)) as session:
            adopt_histories(session, context.config.elements)
            _delete_letters(session, names, columns)
            for column in columns:
                _drop_column(session, column)
            for name in reversed(tables):
                contents.drop(session, name, context.config.views)
            note_erasure(session)
            context.warehouse.commit_intake(session)
    finally:
        context.warehouse.release()
    context.journal.forget(*tables)
    unreached = erase_from_copies(context) + _abandoned(context, names, columns)
    if not unreached:
        store.write(_UNFINISHED, {}, names)
    return DroppedHistory(tables, columns, unreached)


def _leave_stored_tables(
    context: ProjectContext, names: Collection[str], sync: Callable[..., Iterator[Outcome]]
) -> None:
    """A table keeps a removed column's values until its next sync, so that comes first."""

    def holders() -> list[str]:
        entries = context.warehouse.ledger()
        context.warehouse.release()
        return [
            name
            for name, entry in entries.items()
            if name not in names and any(m.element in names for m in entry.members or ())
        ]

    if declared := [name for name in holders() if name in context.config.elements]:
        with suppress(DqError):
            list(sync(*declared, verify=True))
    for name in holders():
        remedy = f"Run `dq sync {name} --verify`" if name in declared else f"Drop {name} too"
        raise UsageError(
            f"the rows of {name} still have that column. Nothing was erased.", f"{remedy}."
        )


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
    dropped = [each for each in stored if each == column or _is_aside(each, column)]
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


def erase_from_copies(context: ProjectContext) -> list[str]:
    """Removes what was deleted from all our files. Returns the places that were not reached."""
    unreached = []
    try:
        context.journal.forget_samples()
        context.warehouse.database.erase_deleted()
    except DqError as error:
        unreached.append(f"the bytes of the deleted values: {error.cause}")
    finally:
        context.warehouse.release()
    if not erase_from_lake(context):
        unreached.append("the lake, which is busy or cannot be written. `dq status` says more.")
    try:
        publish_copy(context)
    except DqError as error:
        unreached.append(f"the published copy: {error.cause}")
    return unreached


def _abandoned(
    context: ProjectContext, names: Collection[str], columns: Sequence[PastColumn]
) -> list[str]:
    stems = {*names, *(c.table for c in columns), *(name.partition("__")[0] for name in names)}
    tables = {stem + suffix for stem in stems for suffix in ("", SUFFIX, HISTORY_SUFFIX)}
    uris = (uri for uri in abandoned_tables(context) if uri.rpartition("/")[2] in tables)
    return [f"a Delta table that is no longer published. Delete {uri}." for uri in uris]
