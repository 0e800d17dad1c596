"""Finds what has become of the tables and columns that `dq.yaml` names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dq_assets.config import Config
from dq_assets.errors import QueryError
from dq_assets.extract.catalog import Catalog, Table
from dq_assets.extract.connections import Connections
from dq_assets.model.following import SeenTable, TablePath, TablePaths


@dataclass
class Fates:
    """Tells whether a table or column is still there, was renamed, or is gone.

    A name is gone only if the source itself says that it has no such table or column. Absence from
    the catalog is not enough. The catalog lacks some names that work, such as SQLite's `rowid`. In
    MySQL it also lacks the names that the user may no longer read.
    """

    config: Config
    catalog: Catalog
    connections: Connections
    _answers: dict[str, bool] = field(default_factory=dict)

    def table(self, parts: Sequence[str]) -> Table | None:
        """The table that has this name, or else the one that is proven to have had it."""
        if self.is_table_gone(parts):
            now = {old: table.path for table in self._seen.values() for old in table.former}
            old = TablePaths(now, self.catalog.default_schema).find(parts)
            return self.catalog.tables.get(now[old]) if old else None
        return self.present(parts)

    def present(self, parts: Sequence[str]) -> Table | None:
        """The table that the catalog has by this name, even if the user may not read it."""
        path = self._paths.find(parts)
        return self.catalog.tables[path] if path else None

    def is_table_gone(self, parts: Sequence[str]) -> bool:
        """PostgreSQL also denies that it has a table if the user may not use its schema."""
        table = self.present(parts)
        if table and (tuple(parts) == table.path.parts or not table.columns):
            return False
        return self._is_unknown(f"SELECT 1 FROM {self.catalog.quote(*parts)}")

    def is_column_gone(self, table: Table, name: str) -> bool:
        if name in table.forbidden or any(column.name == name for column in table.columns):
            return False
        relation = self.catalog.quote(table.schema, table.name)
        return self._is_unknown(f"SELECT {self.catalog.quote(name)} FROM {relation}")

    def new_name(self, table: Table, name: str) -> str | None:
        """The name that a column is proven to have now, if no other has taken its old one."""
        seen = self._seen.get(table.path)
        if seen is None or any(column.name == name for column in seen.columns):
            return None
        alike = (column for column in seen.columns if column.name.lower() == name.lower())
        return seen.renamed.get(name) or next((c.name for c in alike if name in c.former), None)

    def former_names(self, table: Table, name: str) -> tuple[str, ...]:
        """The names that a column is proven to have had."""
        seen = self._seen.get(table.path)
        return next((c.former for c in seen.columns if c.name == name), ()) if seen else ()

    @cached_property
    def _seen(self) -> dict[TablePath, SeenTable]:
        seen = self.config.seen.get(self.catalog.source.name)
        return {table.path: table for table in seen.tables if not table.is_gone} if seen else {}

    @cached_property
    def _paths(self) -> TablePaths:
        paths = (table.path for table in self.catalog.tables.values())
        return TablePaths(paths, self.catalog.default_schema)

    def _is_unknown(self, query: str) -> bool:
        if query not in self._answers:
            try:
                with self.connections.snapshot(self.catalog.source, None) as snapshot:
                    reader = snapshot.reader
                    snapshot.call(lambda: reader.inspect(reader.prepare_query(query), ()))
                self._answers[query] = False
            except QueryError as error:
                self._answers[query] = error.is_unknown_name
        return self._answers[query]
