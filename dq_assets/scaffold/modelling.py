"""Drafts elements from tables: an anchor per key, an attribute per column, a link per foreign key.

No element gets a schema. A schema that repeats a column's type, length or labels adds no check, and
rejects good values once the column changes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dq_assets.scaffold.catalog import Catalog, Table, TableColumn, TableName, snake
from dq_assets.scaffold.secrets import may_be_secret, names_a_secret

_CHANGE_TIMESTAMP = re.compile(
    r"(last_?|date_|row_)?(updated?|modified|changed?|modification)(_?(at|on|date|time|ts|timestamp))?"
)
_NESTED = re.compile(r"jsonb?$|.*\]$|struct|map\(|union\(|hstore|variant|vector\b")
_BINARY = re.compile(r".*blob|bytea|(var)?binary|geometry")


@dataclass(frozen=True)
class ElementDraft:
    """An element to write into `dq.yaml`."""

    section: str  # anchors, attributes or links
    name: str
    table: str
    spec: dict[str, Any]
    is_secret: bool = False


@dataclass
class Model:
    """The elements drafted from a database, and what was left out."""

    elements: list[ElementDraft] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by table or column


class ModelBuilder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._taken = {"dead_letters"}
        self._anchors: dict[TableName, tuple[str, str]] = {}  # the anchor's name and its column
        self._model = Model()

    def build(self, tables: Iterable[Table]) -> Model:
        """Adds all anchors first, since links refer to them."""
        keys = [(table, _key_column(table)) for table in tables if table.kind != "partition"]
        for table, key in keys:
            if key:
                self._add_anchor(table, key)
        for table, _ in keys:
            if (table.schema, table.name) in self._anchors:
                self._add_columns(table)
        for table, key in keys:
            if not key:
                self._add_junction(table)
        return self._model

    def _add_anchor(self, table: Table, key: TableColumn) -> None:
        if names_a_secret(table, key):
            self._model.left_out[str(table)] = f"its key {key.name} looks secret"
            return
        spec = self._query(table, key.name)
        name = self._add("anchors", snake(str(table)) or "table", table, spec)
        self._anchors[table.schema, table.name] = name, key.name

    def _add_columns(self, table: Table) -> None:
        """Adds a link or an attribute for each column of an anchor's table."""
        anchor, key = self._anchors[table.schema, table.name]
        for column in table.columns:
            where, word = f"{table}.{column.name}", snake(column.name) or "column"
            if target := self._target(table, column.name):
                is_unique = (column.name,) in (table.primary, *table.unique)
                ends = {"between": [anchor, target], "cardinality": "1:1" if is_unique else "N:1"}
                word = target if column.name == key else word.removesuffix("_id")
                query = self._query(table, key, column.name, f"{target}_id")
                self._add("links", f"{anchor}__{word}", table, {**ends, **query})
            elif column.name == key:
                continue
            elif _NESTED.match(column.type):
                self._model.left_out[where] = "it is not one atomic value; select a field of it"
            elif _BINARY.match(column.type):
                self._model.left_out[where] = "it is binary, and may be large"
            else:
                spec = {"anchor": anchor, **self._query(table, key, column.name)}
                is_secret = may_be_secret(self._catalog, table, column)
                self._add("attributes", f"{anchor}__{word}", table, spec, is_secret)
        for columns, (target_table, _) in table.foreign.items():
            if len(columns) > 1 or not self._target(table, columns[0]):
                self._model.left_out[f"the foreign key {table} ({', '.join(columns)})"] = (
                    f"it is no link, since it does not point at an anchor's id in {target_table[1]}"
                )

    def _add_junction(self, table: Table) -> None:
        """Adds a link for a table without an id of its own, if it joins two anchors."""
        linked = tuple(c.name for c in table.columns if self._target(table, c.name))
        pair = table.primary or linked
        if table.kind == "view":
            self._model.left_out[str(table)] = "it is a view, so it has no keys; declare it by hand"
        elif len(pair) != 2 or not {*pair} <= {*linked}:
            why = "its key has several columns" if table.primary else "it has no primary key"
            self._model.left_out[str(table)] = f"{why}, and it is not a junction of two anchors"
        else:
            ends = ["1" if (column,) in table.unique else "N" for column in reversed(pair)]
            spec = {
                "between": [self._target(table, column) for column in pair],
                "cardinality": ":".join(ends).replace("N:N", "M:N"),
                **self._query(table, *pair),
            }
            self._add("links", snake(str(table)) or "table", table, spec)
            for column in table.columns:
                if column.name not in (*pair, spec.get("changed_at")):
                    self._model.left_out[f"{table}.{column.name}"] = "a link has no attributes"

    def _target(self, table: Table, column: str) -> str | None:
        """Returns the anchor whose id a column refers to, by a foreign key."""
        target, (target_column,) = table.foreign.get((column,), (("", ""), (None,)))
        anchor, key = self._anchors.get(target, (None, ""))
        return anchor if (target_column or key).lower() == key.lower() else None

    def _query(self, table: Table, key: str, value: str = "", alias: str = "") -> dict[str, str]:
        """An element's `query` and `changed_at`. `alias` renames a value that is also the key."""
        quote = self._catalog.quote
        selected = ", ".join(map(quote, filter(None, (key, value))))
        if key == value:
            selected += f" AS {quote(f'other_{alias}' if alias == key.lower() else alias)}"
        query = f"SELECT {selected} FROM {quote(table.schema, table.name)}"
        if value and not next(c.is_required for c in table.columns if c.name == value):
            query += f" WHERE {quote(value)} IS NOT NULL"
        timestamps = [
            column.name
            for column in table.columns
            if _CHANGE_TIMESTAMP.fullmatch(snake(column.name)) and "." not in column.name
            if re.match("timestamp|date", column.type) or not self._catalog.queries.enforces_types
        ]
        return {"query": query, "changed_at": timestamps[0]} if timestamps else {"query": query}

    def _add(
        self, section: str, wanted: str, table: Table, spec: dict[str, Any], is_secret: bool = False
    ) -> str:
        """Adds an element under the nearest free and valid name to `wanted`, and returns it."""
        stem = (wanted if wanted[0].isalpha() else f"t_{wanted}")[:50]
        names = (f"{stem}_{n}" if n > 1 else stem for n in range(1, 1000))
        name = next(n for n in names if n not in self._taken and not n.endswith("__wide"))
        self._taken.add(name)
        self._model.elements.append(ElementDraft(section, name, str(table), spec, is_secret))
        return name


def _key_column(table: Table) -> TableColumn | None:
    """The column that identifies a row: the primary key, or else a unique NOT NULL column."""
    required = {column.name for column in table.columns if column.is_required}
    keys = [table.primary, *(key for key in table.unique if required.issuperset(key))]
    readable = {column.name: column for column in table.columns}
    column = next((readable[key[0]] for key in keys if len(key) == 1 and key[0] in readable), None)
    return None if column is None or _NESTED.match(column.type) else column
