"""Mends the entries of one source after renames and drops, and all that depends on them."""

import re
from collections.abc import Collection, Iterator, Sequence

from dq_assets.config.spec import ProjectSpec, TableSpec
from dq_assets.errors import SetupError
from dq_assets.extract.catalog import Table
from dq_assets.model.elements import Element
from dq_assets.model.wide import SUFFIX
from dq_assets.scaffold.databases.drafted import Drafted, columns_by_table
from dq_assets.scaffold.databases.entry_mending import EntryMender, has_rules
from dq_assets.scaffold.databases.fates import Fates
from dq_assets.scaffold.databases.successors import KnownTable, marks_of
from dq_assets.scaffold.editing import ProjectFile

_DRAFTED = {"relation", "source", "key", "changed_at", "columns", "ignore", "sensitive"}


class SourceMender:
    """Finds the entries of one source whose tables are `dropped`, and has menders for the others.

    `drafted` has the source's columns as `dq init` last met them.
    """

    def __init__(
        self, file: ProjectFile, spec: ProjectSpec, fates: Fates, drafted: Drafted
    ) -> None:
        self._file, self._spec, self.fates, self.drafted = file, spec, fates, drafted
        source, elements = fates.catalog.source, fates.config.elements.values()
        anchors = [e for e in elements if e.is_table and e.source.name == source.name]
        self.dropped: list[Element] = []
        self.entries: list[EntryMender] = []
        self.refused: list[EntryMender] = []  # those that have lost too many columns
        for anchor in (anchor for anchor in anchors if anchor.name in spec.tables):
            assert anchor.table
            if (table := fates.table(anchor.table.parts)) is None:
                self.dropped += [anchor] if fates.is_table_gone(anchor.table.parts) else []
            elif table.columns:
                entry = EntryMender(file, fates, anchor, spec.tables[anchor.name], table)
                (self.refused if self._has_lost_most(entry) else self.entries).append(entry)
        if len(self.dropped) * 2 > len(anchors):
            raise SetupError(
                f"the source {source.name} lacks {len(self.dropped):,} of its {len(anchors):,} "
                f"tables, such as {self.dropped[0].name}, so nothing was changed.",
                "Check the source's URL, and that no restore is under way. If the tables are gone "
                "for good, remove their entries from dq.yaml. If they were renamed, set their "
                "`from`.",
            )

    def mend(self) -> Iterator[str]:
        for entry in self.refused:
            yield (
                f"Left {entry.name} as it is, since over half of its columns are gone at once. If "
                "that is intended, remove those columns from dq.yaml."
            )
        for entry in self.entries:
            yield from entry.mend()
        for anchor in self.dropped:
            self._file.remove(["tables", anchor.name], _has_rules(self._spec.tables[anchor.name]))
            yield f"Removed the table {anchor.name}, which the source no longer has."

    def before(self, entry: EntryMender) -> list[str]:
        """The columns of an entry's table when `dq init` last met it, if it has."""
        return self.drafted.get(".".join(entry.parts)) or self.drafted.get(str(entry.table), [])

    def met(self) -> Drafted:
        """What to remember of the source. A refused loss must be found again the next time."""
        refused = {str(entry.table): self.before(entry) for entry in self.refused}
        return columns_by_table(self.fates.catalog.readable) | refused

    def gone_tables(self) -> list[KnownTable]:
        """The tables that are gone with no proof of a new name, be they entries or left out."""
        drafted = {name: set(map(str.lower, columns)) for name, columns in self.drafted.items()}
        accounted = {*map(str, self.fates.catalog.tables.values())}
        accounted |= {".".join(entry.parts) for entry in (*self.entries, *self.refused)}
        gone = []
        for anchor in self.dropped:
            assert anchor.table
            accounted.add(name := ".".join(anchor.table.parts))
            spec = self._spec.tables[anchor.name]
            read = (m.column.name_in_source for m in anchor.value_members if m.column)
            named = filter(None, (*anchor.table.key_in_source, *read, *spec.ignore))
            columns = drafted.get(name) or set(map(str.lower, named))
            gone.append(KnownTable(name, columns, marks_of(anchor, {}), spec.sensitive, spec.where))
        return gone + [KnownTable(n, drafted[n], None) for n in drafted if n not in accounted]

    def originals_of(self, table: Table) -> Iterator[KnownTable]:
        """The entries whose tables have, or last had, the very columns of a new one.

        It may be a copy of such a table, or that table itself, set aside for another of its name.
        """
        columns = {column.name for column in table.columns}
        for entry in (*self.entries, *self.refused):
            if columns in ({*self.before(entry)}, {column.name for column in entry.table.columns}):
                spec = entry.spec
                yield KnownTable(entry.name, columns, entry.marks, spec.sensitive, spec.where)

    def unproven(self, added: Collection[str]) -> Iterator[str]:
        """Says if a drop and an add may be a rename. `added` has the new and extended entries."""
        has_new_table = any(name not in self._spec.tables for name in added)
        has_both = any(entry.dropped and entry.name in added for entry in self.entries)
        if has_both or (self.dropped and has_new_table):
            yield (
                "One of these changes may be a rename, but the source "
                f"{self.fates.catalog.source.name} gives no proof, so it counts as a drop and an "
                "add. To keep the old element and its history, list the old name again in place "
                "of the new one, and set its `sql` or `from` to the new name."
            )

    def _has_lost_most(self, entry: EntryMender) -> bool:
        """Columns that are known to be new do not make up for the lost ones."""
        table, before = entry.table, set(self.before(entry))
        names = (*(column.name for column in table.columns), *table.forbidden)
        kept = [n for n in names if not before or before & {n, *self.fates.former_names(table, n)}]
        return len(entry.dropped) > len(kept)


def mend_dependents(
    file: ProjectFile, spec: ProjectSpec, menders: Sequence[SourceMender]
) -> Iterator[str]:
    """Removes the links, queries and checks that cannot stand without what was removed."""
    config = menders[0].fates.config
    entries = [entry for mender in menders for entry in (*mender.entries, *mender.refused)]
    tables = {anchor.name for mender in menders for anchor in mender.dropped}
    rekeyed = {entry.name for entry in entries if entry.has_new_key}
    for entry in entries:
        yield from entry.unlink(tables | rekeyed)
    gone = {e.name: e for entry in entries for e in entry.removed}
    gone |= {name: e for name, e in config.elements.items() if e.synced_with in tables}
    for element in (e for e in config.elements.values() if not e.table):
        if lost := tables.intersection(element.anchors):
            file.remove([f"{element.kind}s", element.name], as_comment=True)
            gone[element.name] = element
            yield f"Commented out the {element.kind} {element.name}, since {min(lost)} is gone."
        elif lost := rekeyed.intersection(element.anchors):
            yield f"Check that the query of {element.name} gives the new key of {min(lost)}."
    assets = gone.keys() | {name + SUFFIX for name in tables}
    columns = (e.column.name for e in gone.values() if e.column and e.synced_with not in tables)
    yield from _mend_checks(file, spec, assets, {name.lower() for name in (*assets, *columns)})


def _mend_checks(
    file: ProjectFile, spec: ProjectSpec, assets: set[str], names: set[str]
) -> Iterator[str]:
    for name, check in spec.checks.items():
        words = re.findall(r"\w+", (check.query or "").lower())
        if check.asset in assets:
            file.remove(["checks", name], as_comment=True)
            yield f"Commented out the check {name}, since {check.asset} is gone."
        elif named := names.intersection(words):
            yield f"The check {name} mentions {min(named)}, which is gone. Try it with `dq test`."


def _has_rules(spec: TableSpec) -> bool:
    return bool(spec.model_fields_set - _DRAFTED) or any(map(has_rules, spec.columns.values()))
