"""The ledger, `_dq.elements`: one entry for each element, committed together with its rows."""

from dq_assets.engines.session import Session
from dq_assets.model.ledger import Entry


def entry_of(session: Session, element: str) -> Entry | None:
    rows = session.rows("SELECT entry FROM _dq.elements WHERE element = $1", element)
    return Entry.from_json(rows[0][0]) if rows else None


def entries(session: Session) -> dict[str, Entry]:
    rows = session.rows("SELECT element, entry FROM _dq.elements")
    return {element: Entry.from_json(text) for element, text in rows}


def entries_with_tables(session: Session) -> dict[str, Entry]:
    """The entries of the elements whose tables nobody has dropped."""
    tables = session.table_names()
    return {name: entry for name, entry in entries(session).items() if name.lower() in tables}


def write(session: Session, entry: Entry, is_first: bool = False) -> None:
    insert = "INSERT INTO _dq.elements VALUES ($1, $2, $3, $4)"
    update = (
        "UPDATE _dq.elements SET last_period = $2, verified_at = $3, entry = $4 WHERE element = $1"
    )
    values = (entry.element, entry.last_period, entry.verified_at, entry.to_json())
    session.run(insert if is_first else update, *values)
