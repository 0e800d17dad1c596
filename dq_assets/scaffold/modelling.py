"""From tables to elements: keys make anchors, columns attributes, and foreign keys links.

No element gets a schema. One that repeats a column's type, length or labels adds no check, and
rejects good values once the column changes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dq_assets.scaffold.catalog import Catalog, Table, TableName, snake
from dq_assets.scaffold.secrets import may_be_secret, names_a_secret

_STAMP = re.compile(
    r"(last_?|date_|row_)?(updated?|modified|changed?|modification)(_?(at|on|date|time|ts|timestamp))?"
)
_NESTED = re.compile(r"jsonb?$|.*\]$|struct|map\(|union\(|hstore|variant|vector\b")
_BINARY = re.compile(r".*blob|bytea|(var)?binary|geometry")


@dataclass(frozen=True)
class Drafted:
    section: str
    name: str
    table: str
    spec: dict[str, Any]
    is_secret: bool = False


@dataclass
class Model:
    elements: list[Drafted] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # why, by table or column


class Modeller:
    def __init__(self, catalog: Catalog, tables: Iterable[Table]) -> None:
        self._catalog = catalog
        self._taken = {"dead_letters"}
        self._anchors: dict[TableName, tuple[str, str]] = {}  # the anchor's name and its column
        self.model = Model()
        tables = [table for table in tables if table.kind != "partition"]
        others = [table for table in tables if not self._anchor(table)]
        for table in tables:
            if (table.schema, table.name) in self._anchors:
                self._columns(table)
        for table in others:
            self._junction(table)

    def _anchor(self, table: Table) -> bool:
        required = {column.name for column in table.columns if column.is_required}
        keys = [table.primary, *(key for key in table.unique if required.issuperset(key))]
        readable = {column.name: column for column in table.columns}
        key = next((key[0] for key in keys if len(key) == 1 and key[0] in readable), None)
        if key is None or _NESTED.match(readable[key].type):
            return False
        if names_a_secret(table, readable[key]):
            self.model.left_out[str(table)] = f"its key {key} looks secret"
            return True
        name = self._add("anchors", snake(str(table)) or "table", table, self._query(table, key))
        self._anchors[table.schema, table.name] = name, key
        return True

    def _columns(self, table: Table) -> None:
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
                self.model.left_out[where] = "it is not one atomic value; select a field of it"
            elif _BINARY.match(column.type):
                self.model.left_out[where] = "it is binary, and may be large"
            else:
                spec = {"anchor": anchor, **self._query(table, key, column.name)}
                is_secret = may_be_secret(self._catalog, table, column)
                self._add("attributes", f"{anchor}__{word}", table, spec, is_secret)
        for columns, (target_table, _) in table.foreign.items():
            if len(columns) > 1 or not self._target(table, columns[0]):
                why = (
                    f"it is no link, since it does not point at an anchor's id in {target_table[1]}"
                )
                self.model.left_out[f"the foreign key {table} ({', '.join(columns)})"] = why

    def _junction(self, table: Table) -> None:
        linked = tuple(c.name for c in table.columns if self._target(table, c.name))
        pair = table.primary or linked
        if table.kind == "view":
            self.model.left_out[str(table)] = "it is a view, so it has no keys; declare it by hand"
        elif len(pair) != 2 or not {*pair} <= {*linked}:
            why = "its key has several columns" if table.primary else "it has no primary key"
            self.model.left_out[str(table)] = f"{why}, and it is not a junction of two anchors"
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
                    self.model.left_out[f"{table}.{column.name}"] = "a link has no attributes"

    def _target(self, table: Table, column: str) -> str | None:
        """The anchor whose ids a column holds."""
        target, (theirs,) = table.foreign.get((column,), (("", ""), (None,)))
        anchor, key = self._anchors.get(target, (None, ""))
        return anchor if (theirs or key).lower() == key.lower() else None

    def _query(self, table: Table, key: str, value: str = "", alias: str = "") -> dict[str, str]:
        quote = self._catalog.quote
        selected = ", ".join(map(quote, filter(None, (key, value))))
        if key == value:
            selected += f" AS {quote(f'other_{alias}' if alias == key.lower() else alias)}"
        query = f"SELECT {selected} FROM {quote(table.schema, table.name)}"
        if value and not next(c.is_required for c in table.columns if c.name == value):
            query += f" WHERE {quote(value)} IS NOT NULL"
        is_loose = self._catalog.engine == "sqlite"
        stamps = [
            column.name
            for column in table.columns
            if _STAMP.fullmatch(snake(column.name)) and "." not in column.name
            if is_loose or re.match("timestamp|date", column.type)
        ]
        return {"query": query, **({"changed_at": stamps[0]} if stamps else {})}

    def _add(
        self, section: str, wanted: str, table: Table, spec: dict[str, Any], is_secret: bool = False
    ) -> str:
        stem = (wanted if wanted[0].isalpha() else f"t_{wanted}")[:50]
        names = (f"{stem}_{n}" if n > 1 else stem for n in range(1, 1000))
        name = next(n for n in names if n not in self._taken and not n.endswith("__wide"))
        self._taken.add(name)
        self.model.elements.append(Drafted(section, name, str(table), spec, is_secret))
        return name
