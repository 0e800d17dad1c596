"""An element's own table, with its digests beside it, and the patches that change them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from dq_assets.batches.columns import arrow_type
from dq_assets.batches.hashes import Numbers
from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.warehouse.checksums import by_position, seal_of, seals
from dq_assets.warehouse.digests import Digests
from dq_assets.warehouse.store import Session, quote


@dataclass(frozen=True)
class Patch:
    """Every source row of some slots, judged. A slot without a row has none in the source."""

    rows: Spool
    slots: Numbers | None  # None stands for all
    total: Checksum
    has_flaws: bool
    is_unique: bool  # if True, no slot has two rows


def patch_schema(columns: Sequence[Column]) -> pa.Schema:
    values = {f"c{position}": arrow_type(c.type) for position, c in enumerate(columns)}
    return pa.schema({"slot": pa.int64(), "digest": pa.int64(), **values, "flaw": pa.string()})


def probing(membership: str) -> str:
    """An IN for a patch's rows. DuckDB takes those for few, and would hash them all in a join."""
    return f"(({membership}) IS TRUE)"


class ElementTables:
    """In the SQL here, an element's columns go by position: `c0` and `c1`."""

    def __init__(self, session: Session, element: Element, columns: Sequence[Column]) -> None:
        self.session = session
        self.element = element
        self.columns = columns
        self.table = quote(element.name)
        self.digests = Digests(session, element.name, columns[element.key])
        self.refs = [f"c{position}" for position in range(len(columns))]
        self.values = ", ".join(self.refs)
        self.key = self.refs[element.key]
        self.key_name = quote(columns[element.key].name)
        self.held = by_position(element.name, len(columns))

    def is_intact(self, entry: Entry, checksum_version: str) -> bool:
        """Whether the table is as our last commit left it, as far as its checksum can tell."""
        if not (self.session.has_table(entry.element) and self.has_columns(entry)):
            return False
        held = seal_of(self.session, entry)
        if held.rows != entry.table_checksum.rows or (
            held != entry.table_checksum and entry.is_checked_as(checksum_version)
        ):
            return False
        return not entry.invalid or not self.session.rows(
            "SELECT 1 FROM _dq.dead_rows WHERE element = $1 "
            "AND id NOT IN (SELECT id FROM dead_letters WHERE name = $1) LIMIT 1",
            self.element.name,
        )

    def has_shape(self, entry: Entry) -> bool:
        """If not, the session may be spoiled."""
        return self.has_columns(entry) and self.session.columns_of(self.digests.table) is not None

    def has_columns(self, entry: Entry) -> bool:
        return self.session.has_columns(self.element.name, entry.columns)

    def seal(self, relation: str) -> Checksum:
        return self.seals(relation)[0]

    def seals(self, *relations: str) -> list[Checksum]:
        return seals(self.session, self.columns, *relations)

    def hash_of(self, *refs: str) -> str:
        """SQL for a hash of some of `c0` and `c1`."""
        types = {ref: self.columns[self.refs.index(ref)].type for ref in refs}
        return self.session.row_hash(types)

    def refuse_unmanaged(self) -> None:
        """A first load must not replace a table that somebody else made."""
        if self.session.has_table(self.element.name):
            raise SetupError(
                f"the warehouse has a table {self.table} that is not in the ledger.",
                "Rename the element, or drop or rename that table.",
            )

    def replace(self, rows: str, keeps_shape: bool) -> None:
        """Leaves the table with these rows and no others."""
        session, key = self.session, self.columns[self.element.key]
        if is_new := not (keeps_shape and session.clear(self.table)):
            session.run(f"DROP TABLE IF EXISTS {self.table}")
            session.run(f"CREATE TABLE {self.table} ({session.declared(self.columns)})")
        session.fill(self.table, f"SELECT {self.values} FROM {rows}")
        if is_new and key.is_indexable:
            session.index(self.table, self.key_name)

    def stage(self, patch: Patch) -> str:
        """Makes the patch's rows the view `_dq_incoming`, and gives the condition on its slots."""
        session, digests = self.session, self.digests
        session.stage("_dq_spool", patch.rows)
        typed = [f"CAST(c{i} AS {session.own_type(c.type)})" for i, c in enumerate(self.columns)]
        key = typed[self.element.key] if digests.key == "key" else digests.key
        session.run(
            f"CREATE TEMP VIEW _dq_incoming (slot, digest, key, {self.values}, flaw) AS "
            f"SELECT slot, digest, {key}, {', '.join(typed)}, flaw FROM _dq_spool"
        )
        if patch.slots is None:
            return "TRUE"
        session.stage("_dq_scope", pa.table({"slot": patch.slots}))
        return "slot IN (SELECT slot FROM _dq_scope)"

    def differences(
        self, patch: Patch, shift: int, source: pa.Table, most: int
    ) -> tuple[Numbers, Numbers] | None:
        return self.digests.differences("_dq_incoming", self.stage(patch), shift, source, most)
