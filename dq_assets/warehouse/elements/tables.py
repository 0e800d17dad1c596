"""The table that holds an element's rows, with the table of its digests beside it."""

from collections.abc import Sequence

from dq_assets.errors import SetupError
from dq_assets.model.elements import DIGEST, Column, Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.warehouse.elements.checksums import by_position, checksums, table_checksum
from dq_assets.warehouse.elements.digests import Digests
from dq_assets.warehouse.ledger import entries, has_columns, table_of
from dq_assets.warehouse.store import Session, digests_table, quote


class ElementTables:
    """The names and SQL fragments for one element's tables, in one session.

    Queries refer to columns by position, as `c0`, `c1` and so on, so that no name of a user's can
    clash with one of ours. `entry` describes the table as it is, or as it is to become. For the
    anchor of a `tables:` entry, that is the stored table with all its members' columns.
    """

    def __init__(self, session: Session, element: Element, entry: Entry) -> None:
        self.session = session
        self.element = element
        self.entry = entry
        self.columns = columns = entry.stored_columns
        self.table = table_of(entry)
        self.rows = by_position(self.table, len(columns))  # the table, with `c0` and so on
        self.refs = [f"c{position}" for position in range(len(columns))]
        self.values = ", ".join(self.refs)
        # What a row of a patch carries: a table's also has the errors of its rejected values.
        self.carried = [*self.refs, "errors"] if element.is_table else self.refs
        key = [columns.index(DIGEST)] if element.is_keyless else element.key
        self.key_columns = [columns[position] for position in key]
        self.key_refs = [self.refs[position] for position in key]
        self.key = ", ".join(self.key_refs)
        self.digests = Digests(session, element.name, self.key_columns)

    @property
    def value_refs(self) -> dict[str, str]:
        """For each element in the table, the column that is NULL in a row that it lacks."""
        element = self.element
        values = (ref for ref in self.refs[: element.width] if ref not in self.key_refs)
        members = (member.name for member in element.members if member.has_value)
        return {
            **dict.fromkeys([element.name, *(m.name for m in element.members)], next(values, "c0")),
            **dict(zip(members, self.refs[element.width :], strict=False)),
        }

    @property
    def starred_refs(self) -> list[str]:
        """The columns that `*` takes. They count as the values of the anchor."""
        end = len(self.entry.source_columns)
        return self.refs[end - len(self.entry.starred) : end]

    def checksums(self, *relations: str) -> list[Checksum]:
        return checksums(self.session, self.columns, *relations)

    def hash_of(self, *refs: str) -> str:
        """SQL for a hash of some of the columns."""
        return self.session.row_hash({ref: self.column_of(ref).type for ref in refs})

    def column_of(self, ref: str) -> Column:
        return self.columns[int(ref.removeprefix("c"))]

    def comparable(self, ref: str) -> str:
        """SQL for a column in a form that can be grouped by. PostgreSQL's `json` cannot."""
        is_json = ref in self.refs and self.column_of(ref).type == "JSON"
        return f"CAST({ref} AS TEXT)" if is_json else ref

    def replace(self, rows: str, keeps_shape: bool) -> None:
        """Leaves the table with these rows and no others, creating it if need be."""
        session = self.session
        if is_new := not (keeps_shape and session.clear(self.table)):
            session.run(f"DROP TABLE IF EXISTS {self.table}")
            session.run(f"CREATE TABLE {self.table} ({session.declared(self.columns)})")
        session.fill(self.table, f"SELECT {self.values} FROM {rows} AS new")
        if is_new:
            index_key(session, self.table, self.key_columns)


def index_key(session: Session, table: str, key: Sequence[Column]) -> None:
    if names := [quote(column.name) for column in key if column.is_indexable]:
        session.index(table, ", ".join(names))


def is_intact(session: Session, entry: Entry, checksum_version: str) -> bool:
    """Whether an element's table and dead letters are as our last commit left them."""
    if not has_columns(session, entry):
        return False
    if not session.is_sealed(table_of(entry), entry.table_checksum):
        found, expected = table_checksum(session, entry), entry.table_checksum
        is_comparable = entry.has_checksum_version(checksum_version)
        if found.rows != expected.rows or (is_comparable and found != expected):
            return False
    invalid = {entry.element: entry.invalid} | {m.element: m.invalid for m in entry.members or ()}
    if not (names := [name for name, count in invalid.items() if count]):
        return True
    lettered = session.rows(
        "SELECT element, count(*) FROM _dq.dead_rows AS dead "
        f"WHERE element IN ({session.literals(*names)}) "
        "AND EXISTS (SELECT 1 FROM dead_letters WHERE name = element AND id = dead.id) GROUP BY 1"
    )
    return all(dict(lettered).get(name, 0) >= invalid[name] for name in names)


def has_shape(session: Session, entry: Entry) -> bool:
    """Whether both the element's table and its digests exist as `entry` has them."""
    has_digests = session.columns_of(digests_table(entry.element)) is not None
    return has_digests and has_columns(session, entry)


def unmanaged_error(session: Session, name: str) -> SetupError:
    """A first load must not replace a table that it did not make."""
    for known in entries(session):
        if known.lower() == name.lower():
            return SetupError(
                f"the warehouse already has the table {known}, whose name differs from {name} "
                "only in case.",
                f"Change the name in dq.yaml back to {known}, or run `dq drop {known}`.",
            )
    return SetupError(
        f"the warehouse already has a table {quote(name)}, and dq has no record of loading it.",
        "Use another name in dq.yaml, or drop or rename that table.",
    )
