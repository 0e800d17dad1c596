"""The wide views. `_dq.views` keeps the query of each, so that only changed views are remade."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from dq_assets.errors import SetupError
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import WideView
from dq_assets.warehouse import ledger
from dq_assets.warehouse.orphans import same_id
from dq_assets.warehouse.store import Session, quote

LOCK = "(views)"


def wanted_views(
    session: Session, wide_views: Sequence[WideView], pending: Entry | None = None
) -> dict[str, str]:
    """The query that each view should have. `pending` is an entry that is not yet written."""
    entries = ledger.entries_with_tables(session)
    if pending:
        entries[pending.element] = pending
    return {view.name: _query(view, entries) for view in wide_views if view.anchor.name in entries}


def stored_views(session: Session) -> dict[str, str]:
    """The query that each view has. It is empty if somebody has dropped the view."""
    existing = session.table_names()
    stored = session.rows("SELECT name, query FROM _dq.views")
    return {name: query if name.lower() in existing else "" for name, query in stored}


def remake(session: Session, name: str, query: str | None) -> None:
    """Gives the view this query, or drops it if that is None."""
    if query and stored_views(session).get(name) and session.extend_view(name, query):
        session.run("UPDATE _dq.views SET query = $2 WHERE name = $1", name, query)
        return
    with session.recreating(name):
        _drop(session, name)
        if query:
            _create(session, name, query)


@contextmanager
def dropped_and_remade(
    session: Session, table: str, wide_views: Sequence[WideView], pending: Entry | None = None
) -> Iterator[None]:
    """Drops the views that read a table, and remakes them after the block has changed it."""
    session.lock(LOCK)
    reads_it = "SELECT name FROM _dq.views WHERE strpos(query, $1) > 0"
    names = [name for (name,) in session.rows(reads_it, f" {quote(table)} AS ")]
    with session.recreating(table, *names):
        for name in names:
            _drop(session, name)
        yield
        for name, query in wanted_views(session, wide_views, pending).items():
            if name in names:
                _create(session, name, query)


def _drop(session: Session, name: str) -> None:
    if session.rows("SELECT 1 FROM _dq.views WHERE name = $1", name):
        session.run(f"DROP VIEW IF EXISTS {quote(name)}")
        session.run("DELETE FROM _dq.views WHERE name = $1", name)


def _create(session: Session, name: str, query: str) -> None:
    if session.has_table(name):
        raise SetupError(
            f"the warehouse has a {quote(name)} that is not our view.", "Drop or rename it."
        )
    session.run(f"CREATE VIEW {quote(name)} AS {query}")
    session.run("INSERT INTO _dq.views VALUES ($1, $2)", name, query)


def _query(view: WideView, entries: Mapping[str, Entry]) -> str:
    """Joins the anchor to its parts. A value keeps its column's name if that is plain and free."""
    id_ = entries[view.anchor.name].columns[0]
    selected, joins, taken = [f"a.{quote(id_.name)}"], [], {id_.name.lower()}
    for number, (part, position) in enumerate(view.parts):
        entry = entries.get(part.name)
        # The table may still be as an earlier definition made it, and must not repeat an id.
        if entry is None or len(entry.columns) != 2 or position not in entry.unique:
            continue
        key, value = entry.columns[position], entry.columns[1 - position].name
        names = [value if value.isidentifier() else part.name, part.name, f"{part.name}_{number}"]
        name = next(name for name in names if name.lower() not in taken)
        taken.add(name.lower())
        selected.append(f"p{number}.{quote(value)} AS {quote(name)}")
        on = " = ".join(same_id(f"p{number}", key, "a", id_))
        joins.append(f"LEFT JOIN {quote(part.name)} AS p{number} ON {on}")
    return " ".join([f"SELECT {', '.join(selected)} FROM {quote(view.anchor.name)} AS a", *joins])
