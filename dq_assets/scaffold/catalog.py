"""Reads a source's tables, columns and keys from its catalog."""

import re
import unicodedata
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from dq_assets.engines.catalog import CatalogQueries
from dq_assets.errors import QueryError, UsageError
from dq_assets.extract.connections import connect
from dq_assets.extract.watchdog import Watchdog
from dq_assets.model.elements import Source

TableName = tuple[str, str]  # the schema is empty for the default one


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: str
    is_required: bool


@dataclass
class Table:
    schema: str
    name: str
    kind: str  # table, view or partition
    columns: list[TableColumn] = field(default_factory=list)
    primary: tuple[str, ...] = ()
    unique: list[tuple[str, ...]] = field(default_factory=list)
    # For the columns of each foreign key: the table and columns that they refer to.
    foreign: dict[tuple[str, ...], tuple[TableName, tuple[str, ...]]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}".lstrip(".")


@dataclass(frozen=True)
class Catalog:
    queries: CatalogQueries
    tables: dict[TableName, Table]
    keywords: frozenset[str]  # empty if the database does not list them

    def quote(self, *parts: str) -> str:
        """Formats a dotted name for a query, with quotes only where they may be needed."""
        return ".".join(self._quote_part(part) for part in parts if part)

    def _quote_part(self, name: str) -> str:
        may_be_keyword = not self.keywords or name.lower() in self.keywords
        if re.fullmatch(self.queries.unquoted_name, name) and not may_be_keyword:
            return name
        mark = self.queries.quote_mark
        return f"{mark}{name.replace(mark, mark * 2)}{mark}"


def snake(name: str) -> str:
    """Converts any name to ASCII snake_case."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", plain)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")


def read_catalog(source: Source) -> Catalog:
    with closing(connect(source)) as watchdog:
        if (queries := watchdog.reader.catalog) is None:
            raise UsageError(
                f"the tables of a {source.address.engine} source cannot be listed.",
                "Run `dq init` without --from, and declare the source and its elements in dq.yaml.",
            )
        watchdog.call(lambda: watchdog.reader.begin(None))
        tables = _tables(_text_rows(watchdog, queries.columns, 6))
        _add_keys(tables, _text_rows(watchdog, queries.keys, 8))
        try:
            words = [word.lower() for (word,) in _text_rows(watchdog, queries.keywords, 1)]
        except QueryError:
            words = []
    return Catalog(queries, tables, frozenset(words))


def _text_rows(watchdog: Watchdog, sql: str, width: int) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = []
    for batch in watchdog.stream(watchdog.reader.batches(sql, ["TEXT"] * width)):
        rows += zip(*(column.values.to_pylist() for column in batch), strict=True)
    return rows


def _tables(rows: list[tuple[Any, ...]]) -> dict[TableName, Table]:
    tables: dict[TableName, Table] = {}
    for schema, table, kind, name, type_, is_required in rows:
        column = TableColumn(name, type_.lower(), is_required == "yes")
        tables.setdefault((schema, table), Table(schema, table, kind)).columns.append(column)
    return tables


def _add_keys(tables: dict[TableName, Table], rows: list[tuple[Any, ...]]) -> None:
    grouped: defaultdict[tuple[Any, ...], list[tuple[str, str]]] = defaultdict(list)
    for schema, name, constraint, kind, column, target_schema, target_name, target_column in rows:
        key = (schema, name), constraint, kind, (target_schema, target_name)
        grouped[key].append((column, target_column))
    by_lower_case = {(schema, name.lower()): (schema, name) for schema, name in tables}
    for (table_name, _, kind, target), pairs in grouped.items():
        columns, target_columns = zip(*pairs, strict=True)
        if (table := tables.get(table_name)) is None:
            continue
        if kind == "primary":
            table.primary = columns
        elif kind == "unique":
            table.unique.append(columns)
        else:
            if target not in tables:  # a foreign key may name its table in another case
                target = by_lower_case.get((target[0], target[1].lower()), target)
            table.foreign[columns] = target, target_columns
