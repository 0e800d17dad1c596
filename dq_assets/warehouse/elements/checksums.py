"""The checksum of a table's own values, which shows whether anybody else wrote to the table."""

from collections.abc import Sequence

from dq_assets.engines.session import Session
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.warehouse.ledger import table_of

_FIXED_ROW = (
    *((type_, "-12345") for type_ in ("SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE")),
    *((f"DECIMAL({digits},2)", "-12.34") for digits in (4, 9, 18, 38)),
    *((type_, "a" * length) for type_ in ("TEXT", "BLOB") for length in (3, 30, 600)),
    *((type_, "2026-04-27 17:00:00+00") for type_ in ("TIMESTAMP", "TIMESTAMPTZ")),
    ("DATE", "2026-04-27"),
    ("TIME", "17:00:00"),
    ("BOOLEAN", "true"),
    ("UBIGINT", "12345"),
    ("UUID", "01234567-89ab-cdef-0123-456789abcdef"),
)


def checksums(session: Session, columns: Sequence[Column], *relations: str) -> list[Checksum]:
    """The checksum of each relation, in one statement. Each has `columns` as `c0` and on."""
    types = {f"c{position}": column.type for position, column in enumerate(columns)}
    sums = f"count(*), sum({session.row_hash(types)})"
    each = (f"SELECT {n}, {sums} FROM {rows} AS summed" for n, rows in enumerate(relations))
    found = sorted(session.rows(" UNION ALL ".join(each)))
    return [Checksum(rows, int(digest or 0)) for _, rows, digest in found]


def by_position(table: str, width: int) -> str:
    """A table as a relation whose columns are `c0`, `c1` and so on."""
    names = ", ".join(f"c{position}" for position in range(width))
    return f"(SELECT * FROM {table} AS t({names}))"


def table_checksum(session: Session, entry: Entry) -> Checksum:
    """The checksum of the element's table as it is now."""
    columns = entry.stored_columns
    return checksums(session, columns, by_position(table_of(entry), len(columns)))[0]


def checksum_version(session: Session) -> str:
    """The checksum of one fixed row, which changes if an upgrade changes the database's hash."""
    columns = [Column(f"c{n}", type_, "") for n, (type_, _) in enumerate(_FIXED_ROW)]
    values = (
        f"CAST('{value}' AS {session.native_type(type_)}) AS c{n}"
        for n, (type_, value) in enumerate(_FIXED_ROW)
    )
    [total] = checksums(session, columns, f"(SELECT {', '.join(values)})")
    return f"{total.digest:x}"
