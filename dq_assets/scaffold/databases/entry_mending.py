"""Mends one `tables:` entry, after its table or its columns were renamed or dropped."""

from collections.abc import Collection, Iterator
from functools import cached_property

from dq_assets import queries
from dq_assets.config.spec import STAR, ColumnSpec, TableSpec
from dq_assets.config.tables import from_text, parts_of
from dq_assets.extract.catalog import Table
from dq_assets.following.keys import declared_keys
from dq_assets.following.personal import looks_personal
from dq_assets.model.elements import Element
from dq_assets.scaffold.databases.expressions import identifier, references, with_new_names
from dq_assets.scaffold.databases.fates import Fates
from dq_assets.scaffold.databases.successors import Marks, marks_of
from dq_assets.scaffold.editing import ProjectFile

_DRAFTED = {"name", "link", "sql", "sensitive"}  # any other setting of a column is the user's rule


class EntryMender:
    """Edits the entry of `anchor`, whose table is now `table`. Each edit yields a sentence."""

    def __init__(
        self, file: ProjectFile, fates: Fates, anchor: Element, spec: TableSpec, table: Table
    ) -> None:
        assert anchor.table
        self.name, self.table, self.spec = anchor.name, table, spec
        self._file, self._fates, self._anchor = file, fates, anchor
        self._here, self._declared = ("tables", anchor.name), anchor.table
        self._dialect = anchor.source.address.dialect
        self.parts = parts_of(spec.relation or anchor.name)  # of its table's name, as written
        members = {member.column.name: member for member in anchor.members if member.column}
        self._members = {name: members[name] for name in spec.columns if name in members}
        self._has_star = STAR in spec.columns  # which follows a rename of its table or key
        self.removed: list[Element] = []
        self.unlinked: list[str] = []  # the columns whose `link` was removed
        self.has_new_key = False

    @cached_property
    def dropped(self) -> set[str]:
        """The source's columns that the entry reads, uses or ignores, and that are gone."""
        names = {*self._read_from.values(), *self.spec.ignore}
        for sql in filter(None, (self.spec.where, *(c.sql for c in self.spec.columns.values()))):
            names |= self._own_columns(sql)
        present = {column.name.lower() for column in self.table.columns}
        names -= {name for name in self.spec.ignore if name.lower() in present}  # in any case
        return {name for name in names if self._is_dropped(name)}

    @cached_property
    def marks(self) -> Marks:
        return marks_of(self._anchor, self._read_from)

    @property
    def named(self) -> set[str]:
        """The source's columns that the entry named before it was mended, in lower case."""
        return {*self._declared.named}

    def mend(self) -> Iterator[str]:
        if not self._has_star and self._fates.is_table_gone(self.parts):
            self._file.put([*self._here, "from"], from_text(self.table.path))
            yield f"Pointed the table {self.name} to its new name, {self.table}."
        for name in dict.fromkeys([*self.spec.key, *self._members]):
            yield from self._mend_column(
                name, self.spec.columns[name].sql if name in self.spec.columns else None
            )
        yield from self._mend_key()
        yield from self._mend_changed_at()
        yield from () if self._has_star else self._mend_ignore()
        if self.spec.where and (where := self._renamed(self.spec.where)) != self.spec.where:
            self._file.put([*self._here, "where"], where)
            yield f"Wrote the new names into the `where` of {self.name}."

    def unlink(self, targets: Collection[str]) -> Iterator[str]:
        """Makes plain columns of the links to these entries, whose keys are gone."""
        for name, member in self._members.items():
            spec, here = self.spec.columns[name], (*self._here, "columns", name)
            if spec.link not in targets or member in self.removed:
                continue
            read = self._read_from.get(name)
            read = read and (self._fates.new_name(self.table, read) or read)
            if name in self.spec.key and read != name:
                self._file.put(here, {"sql": identifier(read or name, self._dialect)})
                self.removed.append(member)
            elif self._read_from.get(name) in self._declared.key_in_source:
                self._remove(name)
            else:
                self._make_plain(name, read)
            yield f"Removed the link of {self.name}.{name} to {spec.link}."

    @cached_property
    def _read_from(self) -> dict[str, str]:
        """The source's column of each key column and listed column that is not computed.

        The `sql` of a link that looks one column up, as `dq init` drafts it, counts as that column.
        """
        found = dict(zip(self.spec.key, self._declared.key_in_source, strict=True))
        for name, member in self._members.items():
            assert member.column
            if plain := member.column.name_in_source:
                found[name] = plain
            elif member.kind == "link":
                sql = self.spec.columns[name].sql or ""
                own = self._own_columns(sql)
                if len(own) == 1 and sql.startswith("COALESCE((SELECT parent"):
                    found[name] = own.pop()
        return found

    def _own_columns(self, sql: str) -> set[str]:
        named = references(sql, self.parts, self._dialect)
        return {each.column for each in named if each.is_own and each.column}

    def _is_dropped(self, name: str) -> bool:
        is_renamed = self._fates.new_name(self.table, name)
        return not is_renamed and self._fates.is_column_gone(self.table, name)

    def _renamed(self, sql: str) -> str:
        return with_new_names(sql, self.parts, self._fates)

    def _mend_column(self, name: str, written: str | None) -> Iterator[str]:
        read, here = self._read_from.get(name), (*self._here, "columns", name)
        if read in self.dropped:
            if name not in self.spec.key:
                self._remove(name)
                yield f"Removed the column {self.name}.{name}, which the source no longer has."
            return
        if self._has_star and name in self.spec.key and not written:
            return
        old = written or queries.quoted(name, self._dialect)
        if (sql := self._renamed(old)) == old:
            return
        self._file.put_setting(here, "sql", sql)
        if new := queries.column_named(sql, self._dialect):
            yield f"Pointed the column {self.name}.{name} to its new name, {new}."
        else:
            yield f"Wrote the new names into the `sql` of {self.name}.{name}."

    def _mend_key(self) -> Iterator[str]:
        """Takes the key that the table now declares. One that is only found unique is a guess."""
        if not (lost := self.dropped.intersection(self._declared.key_in_source)):
            return
        declared = declared_keys(self._fates.catalog, self.table)
        ignored = set(map(str.lower, self.spec.ignore))
        if not (key := next((k for k in declared if ignored.isdisjoint(map(str.lower, k))), ())):
            yield (
                f"Left the key of {self.name} as it is, though {min(lost)} is gone. The table "
                "declares no other key that can be used. Set its `key` yourself, or write `key: "
                "[]`."
            )
            return
        for name in [*self.spec.key, *key]:
            spec = self.spec.columns.get(name)
            is_link = spec and spec.link and name in key and not spec.sql
            if spec and not is_link and self._file.has(*self._here, "columns", name):
                self._remove(name)
        listed = [self._members[name] for name in key if name in self._members]
        columns = (column for column in self.table.columns if column.name in key)
        is_personal = any(looks_personal(self.table, column) for column in columns)
        if not self.spec.sensitive and (is_personal or any(m.sensitive for m in listed)):
            self._file.put([*self._here, "sensitive"], True)
        self._file.put([*self._here, "key"], [*key] if key[1:] else key[0])
        self.has_new_key = True
        yield f"Changed the key of {self.name} to {', '.join(key)}: {min(lost)} is gone."

    def _mend_changed_at(self) -> Iterator[str]:
        if not (name := (self.spec.changed_at or "").rpartition(".")[2]):
            return
        name = name.lower() if name.isupper() and name.isidentifier() else name.strip('"`')
        if (new := self._fates.new_name(self.table, name)) and "." not in new:
            self._file.put([*self._here, "changed_at"], f'"{new}"' if new.isupper() else new)
            yield f"Pointed the `changed_at` of {self.name} to its new name, {new}."
        elif self._fates.is_column_gone(self.table, name):
            self._file.remove([*self._here, "changed_at"])
            yield f"Removed the `changed_at` of {self.name}, since {name} is gone."

    def _mend_ignore(self) -> Iterator[str]:
        for name in self.spec.ignore:
            here = (*self._here, "ignore", name)
            if (new := self._fates.new_name(self.table, name)) and new not in self.spec.columns:
                self._file.rename(here, new)
                yield f"Ignored {self.name}.{name} under its new name, {new}."
            elif name in self.dropped:
                self._file.remove(here)
                yield f"Removed {name} from the `ignore` of {self.name}, since it is gone."

    def _make_plain(self, name: str, read: str | None) -> None:
        spec, here = self.spec.columns[name], (*self._here, "columns", name)
        if self._members[name].sensitive and not spec.sensitive:  # as its target's key was
            self._file.put_setting(here, "sensitive", True)
        if read and read != name:
            self._file.put_setting(here, "sql", identifier(read, self._dialect))
        elif read and spec.sql:
            self._file.remove([*here, "sql"])
        self._file.remove([*here, "link"])
        self.unlinked.append(name)

    def _remove(self, name: str) -> None:
        self._file.remove([*self._here, "columns", name], has_rules(self.spec.columns[name]))
        self.removed += [self._members[name]] if name in self._members else []


def has_rules(spec: ColumnSpec) -> bool:
    """Whether a column has settings that `dq init` could not draft again."""
    return bool(spec.model_fields_set - _DRAFTED)
