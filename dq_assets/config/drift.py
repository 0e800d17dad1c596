"""Compares a source's catalog with what `dq.yaml` declares of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from dq_assets import queries
from dq_assets.config.settings import Config
from dq_assets.model.elements import Source, Table
from dq_assets.model.findings import SourceTable


def sources_with_tables(config: Config) -> list[Source]:
    """The databases that `tables:` entries read. Only those are expected to be declared whole."""
    sources = {e.source.name: e.source for e in config.elements.values() if e.is_table}
    return [source for source in sources.values() if not source.is_warehouse]


@dataclass
class Drift:
    """What one source has, and its project neither reads nor ignores."""

    config: Config
    source: Source
    catalog: Sequence[SourceTable]

    @cached_property
    def entries(self) -> dict[SourceTable, list[Table]]:
        """The `tables:` entries that read each table."""
        entries: dict[SourceTable, list[Table]] = {}
        for element in self.config.elements.values():
            is_ours = element.is_table and element.source.name == self.source.name
            if is_ours and element.table and (found := self.find(element.table.parts)):
                entries.setdefault(found, []).append(element.table)
        return entries

    def columns(self) -> dict[str, list[str]]:
        """The new columns, by entry. Of several entries on one table, the first has them."""
        columns: dict[str, list[str]] = {}
        for table, entries in self.entries.items():
            named = {name for entry in entries for name in entry.named}
            named |= self._queried.get(table, set())
            columns |= {entry.name: [] for entry in entries}
            columns[entries[0].name] = [c for c in table.columns if c.lower() not in named]
        return columns

    def tables(self) -> list[SourceTable]:
        """The new tables, without views and partitions."""
        undeclared = (t for t in self.catalog if t.is_table and t not in self.entries)
        return [t for t in undeclared if not self._is_ignored(t) and t not in self._queried]

    def find(self, parts: Sequence[str]) -> SourceTable | None:
        """Returns the table of a dotted name. The catalog does not name the default schema."""
        schema, name = ["", *parts][-2:]
        schema = schema.lower() if schema.lower() in self._schemas else ""
        alike = self._by_name.get(name.lower(), [])
        in_schema = [table for table in alike if table.schema.lower() == schema]
        candidates = in_schema or (alike if len(parts) == len(alike) == 1 else [])
        return min(candidates, key=lambda table: table.name != name, default=None)

    def _is_ignored(self, table: SourceTable) -> bool:
        names, globs = (table.name.lower(), str(table).lower()), self.source.ignore
        return any(fnmatchcase(name, glob.lower()) for name in names for glob in globs)

    @cached_property
    def _queried(self) -> dict[SourceTable | None, set[str]]:
        """The tables that hand-written queries read, with those columns in lower case."""
        read: defaultdict[SourceTable | None, set[str]] = defaultdict(set)
        dialect = self.source.address.dialect
        for element in self.config.elements.values():
            if element.source.name == self.source.name and not element.table:
                for parts, columns in queries.columns_read(element.query, dialect):
                    read[self.find(parts)] |= {*columns, (element.changed_at or "").lower()}
        return dict(read)

    @cached_property
    def _schemas(self) -> set[str]:
        return {table.schema.lower() for table in self.catalog}

    @cached_property
    def _by_name(self) -> dict[str, list[SourceTable]]:
        by_name: dict[str, list[SourceTable]] = {}
        for table in self.catalog:
            by_name.setdefault(table.name.lower(), []).append(table)
        return by_name
