"""Keeps a table or column ignored or sensitive when it may have come back under another name.

Most sources cannot prove a rename, and none can prove that values were copied to a new column. So
when an ignored or sensitive name goes and a new name appears in its place, the new name gets the
same setting, and the user is told why.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from dq_assets.extract.catalog import Table
from dq_assets.model.elements import Element
from dq_assets.scaffold.databases.modelling import TableDraft


@dataclass
class Marks:
    """The columns of an entry that were ignored or sensitive, in lower case."""

    ignored: set[str] = field(default_factory=set)
    sensitive: set[str] = field(default_factory=set)

    def among(self, names: Iterable[str]) -> "Marks":
        folded = set(map(str.lower, names))
        return Marks(self.ignored & folded, self.sensitive & folded)


def marks_of(anchor: Element, read_from: Mapping[str, str]) -> Marks:
    """A column that only `sql` or `where` uses counts as ignored, since its values are not copied.

    `read_from` has the source's columns of the listed ones, where their `sql` does not show them.
    """
    assert anchor.table
    copied, sensitive = set(map(str.lower, anchor.table.key_in_source)), set()
    for member in anchor.value_members:
        if name := member.column and read_from.get(
            member.column.name, member.column.name_in_source
        ):
            copied.add(name.lower())
            sensitive |= {name.lower()} if member.sensitive else set()
    return Marks({*anchor.table.named} - copied, sensitive)


@dataclass(frozen=True)
class KnownTable:
    """A table whose rows a new one may have."""

    name: str
    columns: Collection[str]  # in lower case
    marks: Marks | None  # None if the whole table was left out
    is_sensitive: bool = False
    where: str | None = None

    def may_be(self, table: Table) -> bool:
        """Whether a new table has over half of its columns."""
        shared = {column.name.lower() for column in table.columns}.intersection(self.columns)
        return len(shared) * 2 > len(self.columns)

    def pass_marks_to(self, entry: TableDraft) -> bool:
        """Marks a new entry as this table's was marked. Returns whether it had any marks."""
        names = [column.name for column in entry.table.columns] if entry.table else []
        marks = (self.marks or Marks()).among(names)
        for name in names:
            is_lookup = "link" in entry.columns.get(name, ()) and "sql" in entry.columns[name]
            if name.lower() in marks.ignored and name not in entry.key and not is_lookup:
                entry.columns.pop(name, None)
                entry.ignored.setdefault(name, f"it was not copied from {self.name}")
            elif name.lower() in marks.sensitive and not self.is_sensitive:
                if name in entry.columns and name not in entry.key:
                    entry.columns[name]["sensitive"] = True
                else:  # it is of the key, has another name here, or comes by `*`
                    entry.is_sensitive |= name not in entry.ignored
        entry.is_sensitive |= self.is_sensitive
        entry.where = entry.where or self.where
        return bool(marks.ignored or marks.sensitive or self.is_sensitive or self.where)
