"""When a feed's records are erased, erases their traces from the elements that read the feed.

Such an element can have any key, as `SELECT DISTINCT email FROM signups` does. So its query is run
with the records and without them, and the rows that differ are those that came from the records.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from dq_assets import queries
from dq_assets.config.definition import feeds_read
from dq_assets.config.settings import Config
from dq_assets.errors import DqError
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import CHANGES_SUFFIX, SUFFIX
from dq_assets.privacy.erasure.elements import compact_digests
from dq_assets.privacy.erasure.fields import is_record_of
from dq_assets.privacy.erasure.rows import LETTERS, Records, Subject, delete
from dq_assets.privacy.key_texts import has_key
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.adoption import adopt_histories
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.store import Session, digests_table, quote

OUTDATED = "records were erased"  # a reader's `inputs`, from an erasure until its next sync


def in_order(session: Session, config: Config, feed: str) -> list[list[Element]]:
    """The elements that read a feed, then those that read these, and so on. Views are followed."""
    dialect, views = config.warehouse.dialect, session.view_queries()
    views_read = {name.lower(): queries.table_names(sql, dialect) for name, sql in views.items()}
    left = [element for element in config.elements.values() if element.source.is_warehouse]
    tables, stages = {feed.lower()}, list[list[Element]]()
    while left:
        while more := {view for view, read in views_read.items() if read & tables} - tables:
            tables |= more
        stage = [
            element
            for element in left
            if feed in feeds_read(element) or queries.table_names(element.query, dialect) & tables
        ]
        if not stage:
            break
        stages.append(stage)
        left = [element for element in left if element not in stage]
        ends = ("", HISTORY_SUFFIX, SUFFIX, CHANGES_SUFFIX)
        tables |= {(element.name + end).lower() for element in stage for end in ends}
    return stages


def readers_of(session: Session, config: Config, feed: str) -> list[Element]:
    return [element for stage in in_order(session, config, feed) for element in stage]


def erase_versions(context: ProjectContext, records: Records, dry_run: bool) -> Counter[str]:
    """Erases the versions that came from the records, which must still be in the feed's table.

    Each reader then needs a sync. A query that fails stops nothing: its versions stay, and the
    search that ends the erasure names the history.
    """
    warehouse, erased = context.warehouse, Counter[str]()
    with warehouse.read_session() as session:
        elements = readers_of(session, context.config, records.name) if session else []
        with_history = history.stored(session) if session else {}
    for element in (element for element in elements if element.name in with_history):
        with suppress(DqError), warehouse.transaction(element.synced_with, element.name) as session:
            adopt_histories(session, context.config.elements)
            count = _erase_versions(session, element, records)
            if not dry_run:
                session.commit()
            erased[element.history_name] = count
    names = {element.synced_with for element in elements}
    if names and not dry_run:
        with warehouse.transaction(*names) as session:
            entries = ledger.entries(session, names).values()
            ledger.write(session, *(replace(entry, inputs=OUTDATED) for entry in entries))
            session.commit()
    return +erased


def erase_past(session: Session, config: Config, subject: Subject) -> Counter[str]:
    """Erases the readers' digests and dead letters of all rows that are gone, whoever's they were.

    The readers must have been synced since the records were erased.
    """
    if subject.records is None:
        return Counter()
    names = sorted(element.name for element in readers_of(session, config, subject.records.name))
    for name in names:
        session.lock(name)
        if removed_digests(session, name):
            compact_digests(session, name)
    is_past = is_past_letter(session, names)
    count = session.count(f"{LETTERS} WHERE {is_past}")
    emptied = "raw = '{}', origin = '', errors = CAST(ARRAY[] AS TEXT[])"
    session.run(f"UPDATE {LETTERS} SET {emptied} WHERE {is_past}")
    return +Counter({LETTERS: count})


def removed_digests(session: Session, element: str) -> int:
    """The number of removals in an element's log of digests. Each has its row's key."""
    log = digests_table(element)
    return session.count(f"{log} WHERE n < 0") if session.columns_of(log) else 0


def is_past_letter(session: Session, elements: Sequence[str]) -> str:
    """SQL for whether a closed letter of these elements keeps a row that is no longer read."""
    return (
        f"name IN ({session.literals('', *elements)}) AND status <> 'open' "
        "AND raw NOT IN ('', '{}') AND id NOT IN (SELECT id FROM _dq.dead_rows)"
    )


def field_columns(
    session: Session, element: Element, entry: Entry, records: Records
) -> list[str] | None:
    """The columns of a reader's history that are the records' fields, if it has them all.

    That holds only for a plain query of the feed, in which no row draws on another key's records.
    """
    tree = queries.parse(element.query, element.source.address.dialect)
    if not isinstance(tree, exp.Select) or tree.is_star or tree.find(exp.Window):
        return None
    relations = [table.name.lower() for table in tree.find_all(exp.Table)]
    if relations != [records.name.lower()] or len(list(tree.find_all(exp.Select))) > 1:
        return None
    selected = zip(tree.selects, history.history_columns(entry.columns), strict=False)
    stored = dict(session.columns_of(quote(element.history_name)) or ())
    plain = {
        value.name.lower(): column.name
        for expression, column in selected
        if isinstance(value := expression.unalias(), exp.Column)
        and session.native_name(column.name) in stored
    }
    names = [name.lower() for name in records.columns]
    return [plain[name] for name in names] if plain.keys() >= {*names} else None


def has_present_key(session: Session, element: Element) -> str:
    """SQL for whether a version is from since the last change of key. Older ids mean other rows."""
    eras = history_keys.read(session, element.name).get(history_keys.OWN_ENDS[0])
    return history_keys.is_during(eras, len(eras) - 1) if eras else "FALSE"


def _erase_versions(session: Session, element: Element, records: Records) -> int:
    entries = ledger.entries(session, {element.name, element.synced_with})
    if element.name not in entries or not session.has_table(records.name):
        return 0
    entry, table = entries[element.name], quote(element.history_name)
    is_theirs = _came_from(session, element, entry, records)
    if columns := field_columns(session, element, entry, records):
        is_theirs += f" OR {has_key(session, table, [columns], records.keys)}"
    with HistoryChecksum(session, element.name).rewriting():
        count = delete(session, table, f"{has_present_key(session, element)} AND ({is_theirs})")
    if count:  # so that the next sync compares the history with all rows
        ledger.write(session, *(replace(each, histories=()) for each in entries.values()))
    return count


def _came_from(session: Session, element: Element, entry: Entry, records: Records) -> str:
    """SQL for whether a version is of an id that only the records give, or is a row that they do.

    An ended version of an id that other records give too may have come from those, so it stays.
    """
    stored = dict(session.columns_of(quote(element.history_name)) or ())
    names = [session.native_name(column.name) for column in history.history_columns(entry.columns)]
    if not stored.keys() >= {*names} or len(names) != element.width:
        return "FALSE"
    types = {quote(name): session.common_type(stored[name]) for name in names}
    key = dict(list(types.items())[position] for position in element.primary_key)
    id_hash, row_hash = session.row_hash(key), session.row_hash(types)
    typed = ", ".join(f"CAST({quote(name)} AS {stored[name]}) AS {quote(name)}" for name in names)
    query = queries.unqualified(element.query, element.source.address.dialect, [records.name])
    hashes = (
        f"SELECT {id_hash} AS id, {row_hash} AS whole FROM "
        f"(SELECT {typed} FROM (\n{query}\n) AS source({', '.join(types)})) AS typed"
    )
    feed = quote(records.name)
    session.create_missing_as_empty(element.source.intake_tables or {})
    is_erased = is_record_of(session, records.intake, records.fields, records.keys)
    others = f"WITH {feed} AS (SELECT * FROM {feed} WHERE ({is_erased}) IS NOT TRUE)"
    before = session.temp_table("before", hashes)
    after = session.temp_table("after", f"{others} {hashes}")
    gone_ids, gone_rows = (
        f"SELECT {column} FROM {before} EXCEPT SELECT {column} FROM {after}"
        for column in ("id", "whole")
    )
    return f"{id_hash} IN ({gone_ids}) OR (valid_to IS NULL AND {row_hash} IN ({gone_rows}))"
