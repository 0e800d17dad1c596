"""Our views: the wide views, their changes, and the elements that are views of a stored table.

`_dq.views` keeps the query of each, so that only changed views are remade. A comment at its end has
the view's fingerprint, which shows if somebody else has replaced it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from dq_assets.errors import SetupError
from dq_assets.model.elements import REJECTED
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import CHANGED_AT, CHANGES_SUFFIX, DELETED, SUFFIX, WideView
from dq_assets.warehouse import ledger
from dq_assets.warehouse.changes.view import changes_query
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, quote
from dq_assets.warehouse.wide import leftover_columns, leftover_query, wide_columns, wide_query

LOCK = "(views)"
_COMMENT = "\n-- fingerprint "

KeptColumns = Mapping[str, Mapping[str, str]]  # by wide view, the names and types of some columns


def element_query(entry: Entry) -> str:
    """The rows of an element that is a view: those of its stored table in which it is set.

    A table without a key has no column of its own, and a view needs one.
    """
    names = [quote(column.name) for column in entry.columns or [REJECTED]]
    is_set = f" WHERE {names[-1]} IS NOT NULL" if entry.is_member else ""
    return f"SELECT {', '.join(names)} FROM {table_of(entry)} AS stored{is_set}"


def element_views(entries: Mapping[str, Entry]) -> dict[str, str]:
    return {name: element_query(entry) for name, entry in entries.items() if entry.storage}


def wanted_views(
    session: Session,
    wide_views: Sequence[WideView],
    pending: Entry | None = None,
    kept: KeptColumns | None = None,
    among: Collection[str] | None = None,
) -> dict[str, str]:
    """The query that each view should have, or each of those `among` some names.

    `pending` is an entry that is not yet written.
    """
    needed = None
    if among is not None:
        anchors = set(map(anchor_of, among))
        wide_views = [view for view in wide_views if view.anchor.name in anchors]
        needed = {*among, *anchors, *_read_by(wide_views)}
    entries = ledger.entries_with_tables(session, needed)
    if kept is None:
        kept = kept_columns(session, wide_views, entries)
    if pending:
        entries[pending.element] = pending
    queries = element_views(entries)
    for view in (view for view in wide_views if view.anchor.name in entries):
        nulls = _beyond(session, columns := wide_columns(view, entries), kept.get(view.name, {}))
        query = wide_query(session, view, entries, nulls)
        queries |= _views_of(entries[view.anchor.name], query, [*columns, *nulls])
    # A table that is no longer followed has no other view that shows the columns of `*`.
    for table, entry in entries.items():
        name = table + SUFFIX
        if entry.has_star and name not in queries and (among is None or name in among):
            queries |= _leftover_views(session, entry)
    return {name: query for name, query in queries.items() if among is None or name in among}


def anchor_of(view: str) -> str:
    """The anchor that a wide view, or a view of changes, is named after."""
    return view.removesuffix(SUFFIX if view.endswith(SUFFIX) else CHANGES_SUFFIX)


def names_of(anchor: Entry) -> list[str]:
    """The anchor's wide view, and the view of its changes if it has one."""
    return [anchor.element + end for end in (SUFFIX, CHANGES_SUFFIX)[: 1 + anchor.has_changes]]


def _views_of(anchor: Entry, query: str, columns: Sequence[str]) -> dict[str, str]:
    queries = [query, changes_query(anchor, query, columns)] if anchor.has_changes else [query]
    return dict(zip(names_of(anchor), queries, strict=True))


def columns_in_use(session: Session, anchor: Entry) -> dict[str, str]:
    """The columns that a wide view cannot lose while users' views read it or its changes."""
    wide, *changes = map(session.columns_in_use, names_of(anchor))
    for in_use in changes:
        wide |= _beyond(session, [CHANGED_AT.name, DELETED.name], in_use)
    return wide


def _leftover_views(session: Session, anchor: Entry) -> dict[str, str]:
    members = ledger.entries(session, [member.element for member in anchor.members or ()])
    columns = leftover_columns(anchor, members)
    names = [column.name for column in columns]
    nulls = _beyond(session, names, columns_in_use(session, anchor))
    return _views_of(anchor, leftover_query(session, anchor, columns, nulls), [*names, *nulls])


def _read_by(wide_views: Sequence[WideView]) -> set[str]:
    return {element.name for view in wide_views for element in view.elements}


def kept_columns(
    session: Session, wide_views: Sequence[WideView], entries: Mapping[str, Entry]
) -> KeptColumns:
    """The columns that were removed from `dq.yaml`, and that users' views still need.

    None is kept across a change of the key, since a view must not lose its ids unnoticed.
    """
    kept = {}
    for view in (view for view in wide_views if view.anchor.name in entries):
        if in_use := columns_in_use(session, entries[view.anchor.name]):
            key = [session.native_name(c.name) for c in entries[view.anchor.name].columns]
            shown = session.columns_of(quote(view.name)) or in_use.items()
            stored = [name for name, _ in shown]
            wanted = wide_columns(view, entries)
            # Under `*`, an earlier key stays in the view as a former column.
            has_ids = entries[view.anchor.name].has_star and stored[0] in wanted
            if has_ids or stored[: len(key)] == key:
                kept[view.name] = _beyond(session, wanted, in_use)
    return kept


def _beyond(session: Session, names: Sequence[str], types: Mapping[str, str]) -> dict[str, str]:
    """Those of the columns `types` that are not among `names`, whatever their case."""
    taken = {session.native_name(name).lower() for name in names}
    return {name: type_ for name, type_ in types.items() if name.lower() not in taken}


def stored_views(session: Session, among: Collection[str] | None = None) -> dict[str, str]:
    """The query that each view has. It is empty if somebody has dropped or replaced the view."""
    fingerprints, queries = session.view_fingerprints(among), {}
    chosen = "" if among is None else f"WHERE name IN ({session.literals(*among) or 'NULL'})"
    for name, text in session.rows(f"SELECT name, query FROM _dq.views {chosen}"):
        query, _, recorded = text.partition(_COMMENT)
        found = fingerprints.get(name.lower())
        queries[name] = query if found and recorded in ("", found) else ""
    return queries


def recorded_queries(session: Session, among: Collection[str]) -> dict[str, str]:
    """The query that we last gave each of these views, whatever has become of the view."""
    chosen = f"name IN ({session.literals(*among) or 'NULL'})"
    rows = session.rows(f"SELECT name, query FROM _dq.views WHERE {chosen}")
    return {name: text.partition(_COMMENT)[0] for name, text in rows}


def replaced_among(session: Session, elements: Collection[str]) -> list[str]:
    """Those of the elements whose view somebody has dropped, or given another query."""
    stored = stored_views(session, elements)
    doubtful = [name for name in elements if not stored.get(name)]
    queries = element_views(ledger.entries(session, doubtful))
    return [n for n in doubtful if not (n in queries and session.is_view_of(n, queries[n]))]


def users_views(session: Session) -> dict[str, str]:
    """The query of each view that is not ours, by its name without a schema."""
    ours = {name for (name,) in session.rows("SELECT name FROM _dq.views")}
    return {name: query for name, query in session.view_queries().items() if name not in ours}


def remake(session: Session, queries: Mapping[str, str | None]) -> None:
    """Gives each view its query, or drops it if it has none."""
    if not queries:
        return
    among = f"FROM _dq.views WHERE name IN ({session.literals(*queries)})"
    ours = {name for (name,) in session.rows(f"SELECT name {among}")}
    are_views = session.view_fingerprints(ours) if ours else {}
    missing = {name for name in queries if not (name in ours and name.lower() in are_views)}
    taken = session.table_names(missing) if missing else set()
    for name, query in queries.items():
        exists = name not in missing
        if query and not exists and name.lower() in taken:
            raise SetupError(
                f"dq cannot create the view {quote(name)}, because the warehouse already has a "
                "table or view of that name.",
                "Drop or rename the existing one.",
            )
        if exists and query and session.extend_view(name, query):
            continue
        with session.recreating(name) if exists else nullcontext():
            if exists:
                session.run(f"DROP VIEW {quote(name)}")
            if query:
                session.run(f"CREATE VIEW {quote(name)} AS {query}")
    session.run(f"DELETE {among}")
    made = session.view_fingerprints(queries)
    rows = [(name, q + _COMMENT + made[name.lower()]) for name, q in queries.items() if q]
    session.insert("_dq.views", rows)


def remake_anchors(
    session: Session, wide_views: Sequence[WideView], anchors: Collection[str]
) -> None:
    """Remakes these anchors' wide views, and the views of their changes."""
    wide, changes = ([name + end for name in anchors] for end in (SUFFIX, CHANGES_SUFFIX))
    # A column named `changes` gives its element the same name.
    names = wide + sorted(set(changes) - ledger.entries(session, changes).keys())
    wanted = wanted_views(session, wide_views, among=names)
    remake(session, {name: wanted.get(name) for name in names})


def remake_readers(session: Session, tables: Sequence[str], wide_views: Sequence[WideView]) -> None:
    """Remakes those views that read any of these tables, and are out of date."""
    if names := _readers(session, tables):
        stored, wanted = (
            stored_views(session, names),
            wanted_views(session, wide_views, among=names),
        )
        remake(session, {n: wanted.get(n) for n in names if stored[n] != wanted.get(n)})


@contextmanager
def dropped_and_remade(
    session: Session,
    names: Sequence[str],
    wide_views: Sequence[WideView],
    pending: Entry | None = None,
) -> Iterator[None]:
    """Drops the views that read these tables, and remakes them when the block has ended."""
    session.lock(LOCK)
    readers = _readers(session, list(map(quote, names)))
    remade = [view for view in wide_views if view.name in readers]
    # Asked for first, since users' views are dropped along with ours.
    kept = kept_columns(session, remade, ledger.entries_with_tables(session, _read_by(remade)))
    with session.recreating(*names, *readers) if names else nullcontext():
        remake(session, dict.fromkeys(readers))
        yield
        wanted = wanted_views(session, wide_views, pending, kept, readers) if readers else {}
        remake(session, {name: wanted.get(name) for name in readers})


def _readers(session: Session, tables: Sequence[str]) -> list[str]:
    reads = " OR ".join(f"strpos(query, {session.literals(f' {t} AS ')}) > 0" for t in tables)
    rows = session.rows(f"SELECT name FROM _dq.views WHERE {reads}") if tables else []
    return [name for (name,) in rows]
