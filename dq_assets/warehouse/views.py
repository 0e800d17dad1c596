"""The wide views. `_dq.views` keeps the query of each, so that only a changed one is made anew."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from dq_assets.errors import SetupError
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import Wide
from dq_assets.warehouse.orphans import same_id
from dq_assets.warehouse.store import Session, quote

LOCK = "(views)"


def wanted_views(views: Sequence[Wide], ledger: Mapping[str, Entry]) -> dict[str, str]:
    return {view.name: _query(view, ledger) for view in views if view.anchor.name in ledger}


def stored_views(session: Session) -> dict[str, str]:
    existing = session.table_names()
    stored = session.rows("SELECT name, query FROM _dq.views")
    return {name: query if name.lower() in existing else "" for name, query in stored}


def remake(session: Session, name: str, query: str | None) -> None:
    """Leaves the view with this query. With none, it is gone."""
    if query and stored_views(session).get(name) and session.extend_view(name, query):
        session.run("UPDATE _dq.views SET query = $2 WHERE name = $1", name, query)
        return
    with session.recreating(name):
        _drop(session, name)
        if query:
            _create(session, name, query)


@contextmanager
def set_aside(
    session: Session, table: str, wanted: Callable[[], Mapping[str, str]]
) -> Iterator[None]:
    """Around a block that drops or reshapes a table. Its views come back as then `wanted`."""
    session.lock(LOCK)
    reads_it = "SELECT name FROM _dq.views WHERE strpos(query, $1) > 0"
    names = [name for (name,) in session.rows(reads_it, f" {quote(table)} AS ")]
    with session.recreating(table, *names):
        for name in names:
            _drop(session, name)
        yield
        for name, query in wanted().items():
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


def _query(view: Wide, ledger: Mapping[str, Entry]) -> str:
    id_ = ledger[view.anchor.name].columns[0]
    selected, joins, taken = [f"a.{quote(id_.name)}"], [], {id_.name.lower()}
    for number, (part, position) in enumerate(view.parts):
        entry = ledger.get(part.name)
        # The table may still be as an earlier definition made it, and must not repeat an id.
        if entry is None or len(entry.columns) != 2 or position not in entry.unique:
            continue
        own, value = entry.columns[position], entry.columns[1 - position].name
        names = [value] * value.isidentifier() + [part.name, f"{part.name}_{number}"]
        name = next(name for name in names if name.lower() not in taken)
        taken.add(name.lower())
        selected.append(f"p{number}.{quote(value)} AS {quote(name)}")
        on = " = ".join(same_id(f"p{number}", own, "a", id_))
        joins.append(f"LEFT JOIN {quote(part.name)} AS p{number} ON {on}")
    return " ".join([f"SELECT {', '.join(selected)} FROM {quote(view.anchor.name)} AS a", *joins])
