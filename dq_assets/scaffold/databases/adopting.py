"""Adds a source's new tables and columns to `dq.yaml`. What is not added is ignored."""

import glob
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dq_assets.config import Config
from dq_assets.config.declarations import Declarations
from dq_assets.config.drift import Drift
from dq_assets.config.spec import STAR
from dq_assets.extract.catalog import Table
from dq_assets.model.findings import SourceTable
from dq_assets.scaffold.databases.mending import SourceMender
from dq_assets.scaffold.databases.modelling import TableDraft, draft_tables
from dq_assets.scaffold.databases.sources import Choice, chosen_tables
from dq_assets.scaffold.editing import ProjectFile
from dq_assets.scaffold.project_file import column_lines, entry_lines, ignore_lines

_REMOVED = "removed from this file"


class Adopter:
    """`config` is that of the mended file.

    `known` has the columns that were once in `dq.yaml`, in lower case, by table.
    """

    def __init__(
        self, file: ProjectFile, config: Config, mender: SourceMender, known: Mapping[str, set[str]]
    ) -> None:
        self._file, self._mender, self._known = file, mender, known
        self._catalog, self._spec = mender.fates.catalog, Declarations(config.document).spec
        self._source = config.sources[self._catalog.source.name]
        self._drift = Drift(config, self._source, self._catalog.readable)
        self._entries = {entry.name: entry for entry in mender.entries}
        self._gone = mender.gone_tables()
        self.added: list[str] = []  # the entries that are new, or have new columns

    def adopt(self, taken: set[str], choice: Choice) -> Iterator[str]:
        """Edits the file, and adds the names of the new elements to `taken`."""
        new_tables, new_columns = self._drift.tables(), self._drift.columns()
        allowed = chosen_tables(list(self._catalog.tables.values()), choice.wanted, choice.unwanted)
        unwanted = {str(t): why for t in new_tables if (why := self._reason_to_leave_out(t))}
        chosen = [self._table(t) for t in new_tables if str(t) not in unwanted]
        chosen, declared = [table for table in chosen if table in allowed], {}
        for table, (entry, *_) in self._drift.entries.items():
            existing = self._existing(entry.name, entry.key_in_source)
            declared[table.schema, table.name] = existing
            if entry.name in self._entries:
                chosen.append(self._with_columns(table, new_columns[entry.name], existing))
        draft = draft_tables(self._catalog, chosen, declared, taken)
        added = [table for table in draft.tables if table.name not in new_columns]
        for drafted in draft.tables:
            taken.update(drafted.element_names)
            if drafted in added or drafted.columns or drafted.ignored:
                self.added.append(drafted.name)
            yield from self._describe_new(drafted) if drafted in added else self._extend(drafted)
        named = None if self._is_default_source() else self._source.name
        self._file.add_all(["tables"], [entry_lines(table, named) for table in added])
        reasons = dict(draft.left_out) | unwanted
        left_out = [str(table) for table in new_tables if glob.escape(str(table)) in draft.ignore]
        yield from self._ignore_tables({name: reasons[name] for name in left_out})

    def _table(self, table: SourceTable) -> Table:
        return self._catalog.tables[table.schema, table.name]

    def _is_default_source(self) -> bool:
        only = self._source.name if len(self._spec.sources) == 1 else None
        return (self._spec.defaults.source or only) == self._source.name

    def _reason_to_leave_out(self, table: SourceTable) -> str | None:
        if str(table) in self._known:
            return _REMOVED
        alike = (g for g in self._gone if g.marks is None and g.may_be(self._table(table)))
        return next(
            (f"it may be {gone.name}, which was left out and is gone" for gone in alike), None
        )

    def _existing(self, name: str, key: tuple[str, ...]) -> TableDraft:
        spec = self._spec.tables.get(name)
        listed = [*spec.key, *spec.columns] if spec else []
        return TableDraft(name, name, key, False, None, listed=listed)

    def _with_columns(self, table: SourceTable, names: list[str], entry: TableDraft) -> Table:
        """Returns the table with just the new columns to add. The others go to `entry.ignored`."""
        whole = self._table(table)
        reasons = ((name, self._reason_to_ignore(whole, entry, name)) for name in names)
        entry.ignored = {name: reason for name, reason in reasons if reason}
        wanted = set() if STAR in entry.listed else {*names} - entry.ignored.keys()
        return replace(whole, columns=[c for c in whole.columns if c.name in wanted], forbidden=[])

    def _reason_to_ignore(self, table: Table, entry: TableDraft, name: str) -> str | None:
        mended, former = self._entries[entry.name], self._mender.fates.former_names(table, name)
        if was := mended.marks.among(former).ignored:
            return f"it was {min(was)}"
        if STAR in entry.listed:
            return None
        removed = self._known.get(str(table), set()) - mended.named
        if removed.intersection(map(str.lower, (name, *former))):
            return _REMOVED
        gone = not former and mended.marks.among(mended.dropped).ignored
        return f"it may be {min(gone)}, which was not copied and is gone" if gone else None

    def _describe_new(self, table: TableDraft) -> Iterator[str]:
        """Gives a new entry the marks of the entries that it may be, under another name."""
        yield f"Added the table {table.name}{'' if table.key else ', which has no key'}."
        assert table.table
        alike = [gone for gone in self._gone if gone.may_be(table.table)]
        for old in (*alike, *self._mender.originals_of(table.table)):
            if old.pass_marks_to(table):
                yield (
                    f"It may be {old.name} under a new name, so what was left out or sensitive "
                    "there is left out or sensitive here too."
                )
        yield from (f"Ignored {table.name}.{c}: {why}." for c, why in table.ignored.items())

    def _extend(self, table: TableDraft) -> Iterator[str]:
        here, mended = ["tables", table.name], self._entries[table.name]
        for name, settings in table.columns.items():
            former = self._mender.fates.former_names(mended.table, name)
            if was := mended.marks.among(former or mended.dropped).sensitive:
                settings["sensitive"] = True
            why = (
                f", as sensitive, since it {'was' if former else 'may be'} {min(was)}"
                if was
                else ""
            )
            yield f"Added the column {table.name}.{name}{why}."
        if lines := column_lines(table):
            self._file.add_columns([*here, "columns"], lines)
        if table.ignored:
            self._file.add([*here, "ignore"], ignore_lines(table.ignored))
        yield from (f"Ignored {table.name}.{c}: {why}." for c, why in table.ignored.items())
        for name in mended.unlinked:
            if link := table.links.get(name):
                self._file.put_setting([*here, "columns", name], "link", link.anchor)
                if link.sql:
                    self._file.put_setting([*here, "columns", name], "sql", link.sql)
                yield f"Linked {table.name}.{name} to {link.anchor}, as its foreign key does."

    def _ignore_tables(self, reasons: dict[str, str]) -> Iterator[str]:
        if reasons:
            self._file.nest_under(["sources", self._source.name], "url")
            lines = ignore_lines({glob.escape(name): why for name, why in reasons.items()})
            self._file.add(["sources", self._source.name, "ignore"], lines)
        yield from (f"Ignored the table {name}: {why}." for name, why in reasons.items())
