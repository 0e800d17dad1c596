"""Rewrites the stored names of a feed's files, once more of their paths must be hidden.

That happens when a feed is marked sensitive. It also happens when keys are forgotten by a field
that a folder may be named after. The warehouse is rewritten in one transaction, which also stores
what is hidden. Each machine's journal is rewritten afterwards. The journal records what is hidden
as its last step, so a rewrite that is killed starts again.
"""

import ast
import re
import shlex
import uuid
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from dq_assets.journal import Journal, Namespace
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import STDIN, Feed
from dq_assets.model.lines import CHANGED_HEADER, hidden_sheet, sheet_label
from dq_assets.outputs.publish import publish_erasure
from dq_assets.privacy import forgotten, secret
from dq_assets.privacy.file_names import FileNames, as_record, clear_name
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import settings
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.store import Session, quote

T = TypeVar("T")

_ERASURE_DUE = "old file names"  # set while free space and copies may still have them
_KEY = re.compile(r"""(\(reading\) )?(\S+) ('.*'|".*")""")  # of a file, in the journal
_IN_SHEET = re.compile(r"(?s)(.*)\[sheet ([0-9]+), [^:]*\]")
_WITHOUT_LINE = "regexp_replace({}, ':[0-9]+$', '')"


def update_file_names(project: ProjectContext, wait: float | None = None) -> None:
    """Rewrites the names if that is due, and erases the old ones from free space and copies."""
    if not _rewrite_if_due(project, wait, is_erasure_due=True):
        return
    with project.warehouse.read_session() as session:
        ours = [
            "dead_letters",
            "_dq.deliveries",
            "_dq.notes",
            *map(quote, file_names.known(project).hidings),
        ]
        tables = [table for table in ours if session and session.columns_of(table)]
    project.warehouse.database.erase_deleted(tables, project.warehouse.lock_timeout)
    with project.warehouse.transaction(_ERASURE_DUE) as session:
        settings.put(session, _ERASURE_DUE, None)
        session.commit()
    publish_erasure(project)  # a failure is recorded, alerted and tried again


def forget_in_file_names(project: ProjectContext, feed: Feed) -> None:
    """Takes a feed's forgotten keys out of its names. `dq forget` then sees to space and copies.

    The encrypted values of a file's folders go too, unless a letter of somebody else needs them.
    """
    _rewrite_if_due(project, None, is_erasure_due=False)
    name, names = feed.inbox.name, file_names.known(project)
    with project.warehouse.transaction(name) as session:
        erased = forgotten.read(session, name)
        needed = {d.received_at for d in deliveries.with_replayable_letters(session, name)}
        for delivery in deliveries.files_of(session, name):
            if delivery.folders and (
                delivery.received_at not in needed
                or erased.has(as_record(names.folders_of(delivery) or {}, feed))
            ):
                deliveries.record(session, replace(delivery, folders=""))
        session.commit()


def folders_of_letters(session: Session, feed: Feed) -> dict[str, dict[str, str]]:
    """Returns the values that each dead letter's record takes from its folders, by letter id."""
    name, names = feed.inbox.name, FileNames(Path(), {}, cache(lambda: secret.read_all(session)[0]))
    by_arrival = {
        delivery.received_at: values
        for delivery in deliveries.files_of(session, name)
        if (values := as_record(names.folders_of(delivery) or {}, feed))
    }
    sql = "SELECT id, received_at FROM dead_letters WHERE name = $1 AND raw <> ''"
    letters = session.rows(sql, name) if by_arrival else []
    return {id_: by_arrival[at] for id_, at in letters if at in by_arrival}


def _rewrite_if_due(project: ProjectContext, wait: float | None, is_erasure_due: bool) -> bool:
    """Returns whether old names are yet to be erased from the warehouse's free space and copies."""
    with project.warehouse.read_session(wait) as session:
        names = file_names.due(project, session)
        if not names.hidings:
            return False
        is_stored = session is None or file_names.stored(session) == names.hidings
        is_due = session is not None and bool(settings.get(session, _ERASURE_DUE))
    if is_new_here := file_names.noted(project).all() != names.hidings:
        project.warehouse.ledger(wait)  # which gives a new journal the warehouse's secret
    renamed: dict[str, str] = {}
    if not is_stored:
        with project.warehouse.transaction(_ERASURE_DUE, *names.hidings) as session:
            names = file_names.due(project, session)
            for name in names.hidings:
                renamed |= _rewrite_warehouse(session, names, name, project)
            file_names.store(session, names.hidings)
            if renamed and is_erasure_due:
                settings.put(session, settings.LAST_ERASURE, uuid.uuid4().hex)
                settings.put(session, _ERASURE_DUE, "to be erased")
            project.warehouse.commit_intake(session)
    if renamed or is_new_here:
        project.warehouse.feed_summaries()  # which replaces the journal's copy of them
        _rewrite_journal(project, names, renamed)
        file_names.noted(project).replace(names.hidings)
    return is_due or bool(renamed)


def _rewrite_warehouse(
    session: Session, names: FileNames, name: str, project: ProjectContext
) -> dict[str, str]:
    """Rewrites one feed's deliveries, letters and origins. Returns the new names by the old."""
    feed = project.config.intakes.get(name)
    renamed = _rewrite_deliveries(session, names, name)
    ours = f"name = {session.literals(name)}"
    renamed |= (
        in_letters := _rewrite_origins(session, names, name, "dead_letters", "origin", ours)
    )
    if feed and "_dq_origin" in dict(session.columns_of(quote(name)) or ()):
        renamed |= _rewrite_origins(session, names, name, quote(name), "_dq_origin", "TRUE")
    _rewrite_refusals(session, name, in_letters)
    if names.hidings[name].everything:
        session.run(
            f"UPDATE dead_letters SET errors = ARRAY[{session.literals(CHANGED_HEADER)}] "
            f"WHERE {ours} AND starts_with(errors[1], 'the header of its sheet ')"
        )
    return renamed


def _rewrite_refusals(session: Session, name: str, renamed: Mapping[str, str]) -> None:
    """The letter of a refused file may have a command that names the file."""
    former = {new: old for old, new in renamed.items()}
    of_files = f"FROM dead_letters WHERE name = $1 AND origin = {_WITHOUT_LINE.format('origin')}"
    for id_, origin, errors in session.rows(f"SELECT id, origin, errors {of_files}", name):
        own = {former.get(origin, origin): origin}
        if (reworded := [_reworded(error, own) for error in errors]) != errors:
            array = f"ARRAY[{session.literals(*reworded)}]"
            session.run(f"UPDATE dead_letters SET errors = {array} WHERE id = $1", id_)


def _rewrite_deliveries(session: Session, names: FileNames, name: str) -> dict[str, str]:
    renamed, changed = dict[str, str](), []
    for old in deliveries.files_of(session, name):
        own = _new_names(names, name, [old.file, old.first_name])
        file, sent_as = own.get(old.file, old.file), own.get(old.sent_as, old.sent_as)
        cause, remedy = _reworded(old.cause, own), _reworded(old.remedy, own)
        new = replace(old, file=file, sent_as=sent_as, cause=cause, remedy=remedy)
        if new.file != old.file and (folders := names.folders_of(old)):
            new = names.with_folders(new, folders)
        if names.hidings[name].everything:
            new = _without_sheet_names(new)
        if new != old:
            renamed |= own or {old.file: old.file}
            changed.append(new)
    deliveries.rename(session, changed)
    return renamed


def _without_sheet_names(delivery: Delivery) -> Delivery:
    layout = {key: value for key, value in delivery.layout.items() if key != "sheet"}
    return replace(delivery, sheets={n: hidden_sheet(n) for n in delivery.sheets}, layout=layout)


def _rewrite_origins(
    session: Session, names: FileNames, name: str, table: str, column: str, among: str
) -> dict[str, str]:
    """Rewrites a column of origins. Returns the new ones by the old, without their lines."""
    start, renamed = _WITHOUT_LINE.format(column), dict[str, str]()
    for (old,) in session.rows(f"SELECT DISTINCT {start} FROM {table} WHERE {among}"):
        file, sheet = old, ""
        if in_sheet := _IN_SHEET.fullmatch(old):
            file, number = in_sheet[1], int(in_sheet[2])
            hidden = sheet_label(number, hidden_sheet(number))
            sheet = hidden if names.hidings[name].everything else old.removeprefix(file)
        if (new := _new_names(names, name, [file]).get(file, file) + sheet) != old:
            renamed[old] = new
    if renamed:
        import pyarrow as pa  # which `dq status` has no time for

        session.stage(
            "_dq_renamed", pa.table({"_dq_old": [*renamed], "_dq_new": [*renamed.values()]})
        )
        session.run(
            f"UPDATE {table} SET {column} = _dq_new || substr({column}, length(_dq_old) + 1) "
            f"FROM _dq_renamed WHERE {among} AND {start} = _dq_old"
        )
    return renamed


def _rewrite_journal(project: ProjectContext, names: FileNames, renamed: dict[str, str]) -> None:
    """Rewrites the messages first, since the notes on files tell which old names they may have."""
    config, journal = project.config, project.journal
    journals = [
        Journal(journal.folder, config.warehouse, config.environment, is_rehearsal)
        for is_rehearsal in (False, True)
    ]
    by_file: list[Namespace[Any]] = [journal.seen_files, journal.failed_files]
    by_file += [each.attempts for each in journals]
    keys = {
        key: match for notes in by_file for key in notes.all() if (match := _KEY.fullmatch(key))
    }
    paths = {key: (match[2], ast.literal_eval(match[3])) for key, match in keys.items()}
    receipts, renamed = journal.receipts.all(), dict(renamed)
    for name, path in [*paths.values(), *((r.name, r.file) for r in receipts.values())]:
        renamed |= _new_names(names, name, [clear_name(path, names.home)])
    if not renamed:
        return
    for each in journals:
        for notes in _with_messages(each):
            notes.put(
                {k: new for k, v in notes.all().items() if (new := _reworded(v, renamed)) != v}
            )
    journal.receipts.put(
        {
            key: replace(receipt, file=new)
            for key, receipt in receipts.items()
            for new in _new_names(names, receipt.name, [receipt.file]).values()
        }
    )
    journal.failed_files.put(
        {
            key: replace(file, path=names.shown_path(file.name, file.path))
            for key, file in journal.failed_files.all().items()
        }
    )
    new_keys = {key: (keys[key][1] or "") + names.journal_key(*paths[key]) for key in keys}
    for notes in by_file:
        moved = {key: note for key, note in notes.all().items() if new_keys.get(key, key) != key}
        notes.put({new_keys[key]: note for key, note in moved.items()}, delete=moved)
    journal.store.erase_deleted()


def _with_messages(journal: Journal) -> list[Namespace[Any]]:
    failures: list[Namespace[Any]] = [journal.last_failures, journal.unfinished_runs]
    return [*failures, journal.unusable_files, journal.repeats, journal.incidents, journal.outbox]


def _new_names(names: FileNames, name: str, files: list[str]) -> dict[str, str]:
    """Returns the new names of those files whose names change."""
    new = {file: names.of(name, file) for file in files if file not in (STDIN, "")}
    return {old: new[old] for old in new if new[old] != old}


def _reworded(value: T, renamed: Mapping[str, str]) -> T:
    """Replaces old names in a text, or in all texts of a dataclass."""
    if is_dataclass(value) and not isinstance(value, type):
        parts = {f.name: _reworded(getattr(value, f.name), renamed) for f in fields(value)}
        return replace(value, **parts)
    if not isinstance(value, str):
        return value
    text: Any = value
    for old in sorted(renamed, key=len, reverse=True):
        text = text.replace(shlex.quote(old), shlex.quote(renamed[old])).replace(old, renamed[old])
    return cast(T, text)
