"""What a database says of its own tables, columns and keys."""

import re
import unicodedata
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from dq_assets.engines.catalogs import CATALOGS
from dq_assets.errors import QueryError
from dq_assets.extract.connections import connect
from dq_assets.model.elements import Engine, Source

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
    foreign: dict[tuple[str, ...], tuple[TableName, tuple[str, ...]]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}".lstrip(".")


@dataclass(frozen=True)
class Catalog:
    engine: Engine
    tables: dict[TableName, Table]
    keywords: frozenset[str] | None  # None if the database does not tell

    def quote(self, *parts: str) -> str:
        """A name for a query, in quotes only where it needs them."""
        mark = "`" if self.engine == "mysql" else '"'
        plain = r"[a-z_][a-z0-9_]*" if self.engine == "postgres" else r"[A-Za-z_][A-Za-z0-9_]*"
        return ".".join(
            part
            if re.fullmatch(plain, part) and part.lower() not in (self.keywords or {part.lower()})
            else f"{mark}{part.replace(mark, mark * 2)}{mark}"
            for part in parts
            if part
        )


def snake(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", plain)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")


def read_catalog(source: Source) -> Catalog:
    engine, queries = source.address.engine, CATALOGS[source.address.engine]
    with closing(connect(source)) as watchdog:

        def rows(sql: str, width: int) -> list[tuple[Any, ...]]:
            batches = watchdog.stream(watchdog.reader.batches(sql, ["TEXT"] * width))
            return [
                r for b in batches for r in zip(*(c.values.to_pylist() for c in b), strict=True)
            ]

        watchdog.call(lambda: watchdog.reader.begin(None))
        catalog = Catalog(engine, _tables(rows(queries.columns, 6)), None)
        _add_keys(catalog.tables, rows(queries.keys, 8))
        with suppress(QueryError):
            words = frozenset(word.lower() for (word,) in rows(queries.keywords, 1))
            catalog = Catalog(engine, catalog.tables, words)
    return catalog


def _tables(rows: list[tuple[Any, ...]]) -> dict[TableName, Table]:
    tables: dict[TableName, Table] = {}
    for schema, table, kind, name, type_, is_required in rows:
        column = TableColumn(name, type_.lower(), is_required == "yes")
        tables.setdefault((schema, table), Table(schema, table, kind)).columns.append(column)
    return tables


def _add_keys(tables: dict[TableName, Table], rows: list[tuple[Any, ...]]) -> None:
    grouped: defaultdict[tuple[Any, ...], list[tuple[str, str]]] = defaultdict(list)
    for schema, name, constraint, kind, column, in_schema, in_table, target_column in rows:
        grouped[schema, name, constraint, kind, (in_schema, in_table)].append(
            (column, target_column)
        )
    folded = {(schema, name.lower()): (schema, name) for schema, name in tables}
    for (schema, name, _, kind, target), pairs in grouped.items():
        own, theirs = zip(*pairs, strict=True)
        if (table := tables.get((schema, name))) is None:
            continue
        if kind == "primary":
            table.primary = own
        elif kind == "unique":
            table.unique.append(own)
        else:
            target = (
                target if target in tables else folded.get((target[0], target[1].lower()), target)
            )
            table.foreign[own] = target, theirs
