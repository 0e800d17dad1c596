"""An element's own table in the warehouse, with the table of its digests beside it."""

from collections.abc import Sequence

from dq_assets.errors import SetupError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.warehouse.checksums import by_position, checksums, table_checksum
from dq_assets.warehouse.digests import Digests
from dq_assets.warehouse.store import Session, quote


class ElementTables:
    """The names and SQL fragments for one element's tables, in one session.

    Queries refer to the element's columns by position, as `c0` and `c1`, so that no name of a
    user's can clash with one of ours. `columns` are those that the table has or is to get.
    """

    def __init__(self, session: Session, element: Element, columns: Sequence[Column]) -> None:
        self.session = session
        self.element = element
        self.columns = columns
        self.table = quote(element.name)
        self.rows = by_position(element.name, len(columns))  # the table, with `c0` and `c1`
        self.digests = Digests(session, element.name, columns[element.key])
        self.refs = [f"c{position}" for position in range(len(columns))]
        self.values = ", ".join(self.refs)
        self.key = self.refs[element.key]
        self.key_name = quote(columns[element.key].name)

    def is_intact(self, entry: Entry, checksum_version: str) -> bool:
        """Whether the table and its dead letters are as our last commit left them."""
        if not self.has_columns(entry):
            return False
        found, expected = table_checksum(self.session, entry), entry.table_checksum
        is_comparable = entry.has_checksum_version(checksum_version)
        if found.rows != expected.rows or (is_comparable and found != expected):
            return False
        return not entry.invalid or not self.session.rows(
            "SELECT 1 FROM _dq.dead_rows WHERE element = $1 "
            "AND id NOT IN (SELECT id FROM dead_letters WHERE name = $1) LIMIT 1",
            self.element.name,
        )

    def has_shape(self, entry: Entry) -> bool:
        """Whether both tables exist as `entry` has them. If not, the transaction may be aborted."""
        has_columns = self.session.has_columns(self.element.name, entry.columns)
        return has_columns and self.session.columns_of(self.digests.table) is not None

    def has_columns(self, entry: Entry) -> bool:
        name = self.element.name
        return self.session.has_table(name) and self.session.has_columns(name, entry.columns)

    def has_same_types(self) -> bool:
        """Whether the table exists with the types of `columns`, whatever their names."""
        stored = self.session.has_table(self.element.name) and self.session.columns_of(self.table)
        wanted = [self.session.stored_type(column) for column in self.columns]
        return [type_ for _, type_ in stored or []] == wanted

    def checksums(self, *relations: str) -> list[Checksum]:
        return checksums(self.session, self.columns, *relations)

    def hash_of(self, *refs: str) -> str:
        """SQL for a hash of some of `c0` and `c1`."""
        types = {ref: self.columns[self.refs.index(ref)].type for ref in refs}
        return self.session.row_hash(types)

    def refuse_unmanaged(self) -> None:
        """Raises if the table exists, since a first load must not replace somebody else's."""
        if self.session.has_table(self.element.name):
            raise SetupError(
                f"the warehouse has a table {self.table} that is not in the ledger.",
                "Rename the element, or drop or rename that table.",
            )

    def replace(self, rows: str, keeps_shape: bool) -> None:
        """Leaves the table with these rows and no others, creating it if need be."""
        session, key = self.session, self.columns[self.element.key]
        if is_new := not (keeps_shape and session.clear(self.table)):
            session.run(f"DROP TABLE IF EXISTS {self.table}")
            session.run(f"CREATE TABLE {self.table} ({session.declared(self.columns)})")
        session.fill(self.table, f"SELECT {self.values} FROM {rows} AS new")
        if is_new and key.is_indexable:
            session.index(self.table, self.key_name)
