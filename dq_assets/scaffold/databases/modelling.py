"""Drafts a `tables:` entry for each table of a catalog.

No column gets a schema. A schema that repeats a column's type, length or labels adds no check, and
rejects good values once the column changes.
"""

import glob
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from dq_assets.config.names import free_name
from dq_assets.config.tables import MAX_COLUMNS, default_name, from_text
from dq_assets.extract.catalog import Catalog, Table, TableColumn, TableName, snake
from dq_assets.following.keys import choose_key, is_usable_name
from dq_assets.following.personal import looks_personal
from dq_assets.following.secrets import may_be_secret
from dq_assets.scaffold.databases.links import Link, key_lookup

_CHANGE_TIMESTAMP = re.compile(
    r"(last_?|date_|row_)?(updated?|modified|changed?|modification)(_?(at|on|date|time|ts|timestamp))?"
)
_STEM = 50  # characters of a made-up name, which leaves room for a number
_FORBIDDEN = "the user may not read it"
_NOT_TABLES = {
    "view": "a view or foreign table; declare it with a `key` of your choice",
    "partition": "a partition, which is read through its parent",
    "virtual": "a virtual table, or a part of one",
}

Omission = tuple[str, str]  # what is left out, and why


@dataclass
class TableDraft:
    """An entry to write under `tables:`."""

    name: str
    relation: str  # its `from`
    key: tuple[str, ...]
    is_key_guessed: bool
    changed_at: str | None
    columns: dict[str, dict[str, str | bool]] = field(default_factory=dict)  # the settings of each
    ignored: dict[str, str] = field(default_factory=dict)  # the reason, by column
    is_sensitive: bool = False  # as a whole, since its key is
    listed: Sequence[str] = ()  # the columns that an existing entry has already
    where: str | None = None
    is_name_taken: bool = False  # by the project, so that it has another than its table
    table: Table | None = None  # of a new entry
    links: dict[str, Link] = field(default_factory=dict)  # by column, also those not drafted

    @property
    def width(self) -> int:
        """The number of columns that a new entry copies."""
        if self.key or not self.table:
            return len({*self.key, *self.columns})
        return sum(column.name not in self.ignored for column in self.table.columns)

    @property
    def element_names(self) -> list[str]:
        columns = self.columns.items()
        return [self.name, *(str(s.get("name", default_name(self.name, c))) for c, s in columns)]


@dataclass
class Draft:
    tables: list[TableDraft] = field(default_factory=list)
    left_out: list[Omission] = field(default_factory=list)  # tables and foreign keys
    ignore: list[str] = field(default_factory=list)  # globs for the source's `ignore`

    def omissions(self) -> dict[str, list[str]]:
        """The names of all that is left out, columns included, by reason."""
        columns = [(f"{t.relation}.{c}", why) for t in self.tables for c, why in t.ignored.items()]
        return by_reason([*columns, *self.left_out])


def by_reason(omissions: Iterable[Omission]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, reason in sorted(omissions):
        names.setdefault(reason, []).append(name)
    return names


def draft_tables(
    catalog: Catalog,
    chosen: list[Table],
    declared: Mapping[TableName, TableDraft] | None = None,
    taken: Collection[str] = (),
) -> Draft:
    """Drafts the `chosen` tables, for a project that may have elements of the names `taken`.

    A table that is `declared` has its entry already. That gets the columns that it is chosen with.
    """
    drafter = _Drafter(catalog, declared or {}, taken)
    return drafter.draft({(table.schema, table.name): table for table in chosen})


class _Drafter:
    def __init__(
        self, catalog: Catalog, declared: Mapping[TableName, TableDraft], taken: Collection[str]
    ) -> None:
        self._catalog = catalog
        self._in_project = set(map(str.lower, taken))
        self._taken = {*self._in_project}  # the names of elements
        self._entries = dict(declared)
        self._left_out: list[Omission] = []

    def draft(self, chosen: Mapping[TableName, Table]) -> Draft:
        """Adds all entries before any columns, since links refer to entries."""
        tables = self._catalog.tables
        # Tables that can keep their names go first, so that no made-up name takes one.
        new = [name for name in tables if name not in self._entries]
        for name in sorted(new, key=lambda name: not self._is_free(str(tables[name]))):
            if name not in chosen:
                self._left_out.append((str(tables[name]), "by --table or --exclude"))
            elif reason := self._add_entry(tables[name]):
                self._left_out.append((str(tables[name]), reason))
        drafted = {name: entry for name, entry in self._entries.items() if name in chosen}
        for name, entry in drafted.items():
            if entry.key:
                self._add_columns(chosen[name], entry)
            else:
                self._ignore_columns(chosen[name], entry)
        undrafted = (tables[name] for name in new if name not in drafted)
        ignore = [glob.escape(str(t)) for t in undrafted if t.kind == "table" and t.columns]
        return Draft(list(drafted.values()), self._left_out, ignore)

    def _add_entry(self, table: Table) -> str | None:
        """Adds a table's entry without its columns, or returns the reason why it cannot."""
        if table.kind in _NOT_TABLES:
            return _NOT_TABLES[table.kind]
        if not table.columns or not table.name:
            return _FORBIDDEN if table.name else "it has no name"
        if isinstance(key := choose_key(self._catalog, table), str):
            return key
        if not key.columns and all(self._reason_to_ignore(table, c, 0) for c in table.columns):
            return "it has no key, and no column that may be copied"
        stem = snake(str(table)) or "t"
        if is_name_taken := str(table).lower() in self._in_project:
            stem = f"{self._catalog.source.name}_{stem}"
        name = self._claim(str(table), stem)
        changed_at = self._changed_at(table) if key.columns else None
        entry = TableDraft(name, from_text(table.path), key.columns, key.is_guessed, changed_at)
        entry.table, entry.is_name_taken = table, is_name_taken
        entry.is_sensitive = any(
            c.name in entry.key and looks_personal(table, c) for c in table.columns
        )
        self._entries[table.schema, table.name] = entry
        return None

    def _add_columns(self, table: Table, entry: TableDraft) -> None:
        entry.links = links = self._links(table)
        taken = {name.lower() for name in entry.listed or entry.key}
        for column in table.columns:
            name, link = column.name, links.get(column.name)
            settings: dict[str, str | bool] = {"link": link.anchor} if link else {}
            if name in entry.key:
                if not link:
                    continue
                if link.sql:  # the key keeps its own spelling, so the link is a column beside it
                    name = _alias(table, f"{name}_link", taken)
            elif reason := self._reason_to_ignore(table, column, len(taken)):
                entry.ignored[name] = reason
                continue
            elif not is_usable_name(name, taken):
                settings["sql"] = self._catalog.quote(name) or '""'
                name = _alias(table, name, taken)
            if link and link.sql:
                settings["sql"] = link.sql
            taken.add(name.lower())
            default, word = default_name(entry.name, name), snake(name) or "column"
            shortened = f"{entry.name[: max(_STEM - 2 - len(word), 20)]}__{word}"
            if (element := self._claim(default, shortened)) != default:
                settings["name"] = element
            if name not in entry.key and looks_personal(table, column):
                settings["sensitive"] = True
            entry.columns[name] = settings
        entry.ignored |= dict.fromkeys(table.forbidden, _FORBIDDEN)

    def _ignore_columns(self, table: Table, entry: TableDraft) -> None:
        """Names the columns that `*` is not to take."""
        reasons = ((c.name, self._reason_to_ignore(table, c, 0)) for c in table.columns)
        entry.ignored |= {name: reason for name, reason in reasons if reason}
        entry.ignored |= dict.fromkeys(table.forbidden, _FORBIDDEN)

    def _reason_to_ignore(self, table: Table, column: TableColumn, listed: int) -> str | None:
        if may_be_secret(self._catalog, table, column):
            return "looks secret"
        if column.type in self._catalog.queries.unreadable_types:
            return f"a {column.type}; select it as text with `sql`"
        return f"an entry holds at most {MAX_COLUMNS:,} columns" if listed >= MAX_COLUMNS else None

    def _links(self, table: Table) -> dict[str, Link]:
        """The entry that each column refers to, by a foreign key to that entry's whole key."""
        links = {}
        for columns, (target, referred) in table.foreign.items():
            if len(columns) == 1 and (entry := self._entries.get(target)):
                meant = referred if referred[0] else self._catalog.tables[target].primary
                if [name.lower() for name in meant] == [name.lower() for name in entry.key]:
                    parent = self._catalog.tables[target]
                    sql = key_lookup(self._catalog, table, columns[0], parent, entry.key[0])
                    links[columns[0]] = Link(entry.name, sql)
                    continue
            reason = (
                "as a link, since the foreign key does not point at the one-column key of a "
                "drafted table"
            )
            self._left_out.append((f"{table} ({', '.join(columns)})", reason))
        return links

    def _changed_at(self, table: Table) -> str | None:
        is_typed = self._catalog.queries.enforces_types
        for column in table.columns:
            name, is_time = column.name, re.fullmatch(r"(timestamp|date)[^\[]*", column.type)
            is_named_so = re.fullmatch(r"[\w -]+", name) and _CHANGE_TIMESTAMP.fullmatch(
                snake(name)
            )
            if is_named_so and (is_time or not is_typed):
                return f'"{name}"' if name.isupper() else name  # or else the source folds its case
        return None

    def _is_free(self, name: str) -> bool:
        return free_name([name], self._taken) is not None

    def _claim(self, wanted: str, fallback: str) -> str:
        """Takes `wanted` as an element's name if it can be one, or else a name like `fallback`."""
        stem = (fallback if fallback[0].isalpha() else f"t_{fallback}")[:_STEM]
        name = wanted if self._is_free(wanted) else numbered(stem, self._is_free)
        self._taken.add(name.lower())
        return name


def _alias(table: Table, column: str, taken: set[str]) -> str:
    """A name for a column that cannot keep its own, which no other column of its table has."""
    used = taken | {name.lower() for name in (*table.forbidden, *(c.name for c in table.columns))}
    return numbered(snake(column) or "column", lambda name: name not in used)


def numbered(stem: str, is_free: Callable[[str], bool]) -> str:
    """The first free one of `stem`, `stem_2`, `stem_3` and so on."""
    names = (f"{stem[: _STEM + 3 - len(str(n))]}_{n}" if n > 1 else stem for n in count(1))
    return next(filter(is_free, names))
