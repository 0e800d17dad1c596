"""A seal is the total of a table's own values. It shows whether anybody else wrote to the table."""

from collections.abc import Sequence

from dq_assets.db.session import Session
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Entry, Total


def seals(session: Session, columns: Sequence[Column], *relations: str) -> list[Total]:
    """In one statement. Each relation has these columns, as `c0` and `c1`."""
    types = {f"c{position}": column.type for position, column in enumerate(columns)}
    sums = f"count(*), sum({session.row_hash(types)})"
    each = (f"SELECT {n}, {sums} FROM {rows} AS sealed" for n, rows in enumerate(relations))
    found = sorted(session.rows(" UNION ALL ".join(each)))
    return [Total(rows, int(digest or 0)) for _, rows, digest in found]


def by_position(table: str, width: int) -> str:
    names = ", ".join(f"c{position}" for position in range(width))
    return f"(SELECT * FROM {Session.quote(table)} AS t({names}))"


def seal_of(session: Session, entry: Entry) -> Total:
    """Of the element's table, as it is now."""
    return seals(session, entry.columns, by_position(entry.element, len(entry.columns)))[0]
