"""Adds the sources' new tables and columns to an existing `dq.yaml`, for `dq init --update`."""

import glob
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ruamel.yaml.nodes import ScalarNode, SequenceNode

from dq_assets.config import load_config
from dq_assets.config.declarations import Declarations
from dq_assets.config.drift import Drift, sources_with_tables
from dq_assets.errors import UsageError
from dq_assets.extract.catalog import Table, read_catalog
from dq_assets.model.elements import Source
from dq_assets.model.findings import SourceTable
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold.databases.drafted import drafted_before, remember
from dq_assets.scaffold.databases.modelling import TableDraft, draft_tables
from dq_assets.scaffold.editing import ProjectFile
from dq_assets.scaffold.init import chosen_tables
from dq_assets.scaffold.project_file import column_lines, entry_lines, ignore_lines

_REMOVED = "removed from this file"


def update(context: ProjectContext, wanted: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    """Returns a sentence for each change. What is not added is ignored, so no drift is left."""
    config = context.config
    if not (sources := sources_with_tables(config)):
        raise UsageError(
            "no source has a `tables:` entry.", "Declare one, or run `dq init --from`."
        )
    file, taken = ProjectFile(config.path), {*context.named()}
    updates = [_SourceUpdate(context, source, file) for source in sources]
    changes = [change for each in updates for change in each.apply(taken, wanted, unwanted)]
    if changes:
        file.save(check=load_config)
    remember(config.path, {each.source.name: each.drift.catalog for each in updates})
    return changes


class _SourceUpdate:
    def __init__(self, context: ProjectContext, source: Source, file: ProjectFile) -> None:
        self.source, self._file = source, file
        self._spec = Declarations(context.config.document).spec
        self._catalog = read_catalog(source)
        self.drift = Drift(context.config, source, self._catalog.readable)
        # The columns that were once in dq.yaml, in lower case, by table.
        self._known: dict[str, set[str]] = {}
        others = context.config.sources.keys() - {source.name}  # any other name was once its own
        for name, drafted in drafted_before(context.config.path).items():
            for table_name, columns in drafted.items() if name not in others else ():
                self._known.setdefault(table_name, set()).update(map(str.lower, columns))
        for key, columns in context.journal.declared.all().items():
            source_name, *parts = json.loads(key)
            if source_name not in others and (table := self.drift.find(parts)):
                self._known.setdefault(str(table), set()).update(columns)

    def apply(
        self, taken: set[str], wanted: Sequence[str], unwanted: Sequence[str]
    ) -> Iterator[str]:
        """Edits the file, and adds the names of the new elements to `taken`."""
        new_tables, new_columns = self.drift.tables(), self.drift.columns()
        allowed = chosen_tables(list(self._catalog.tables.values()), wanted, unwanted)
        chosen = [self._table(t) for t in new_tables if str(t) not in self._known]
        chosen, declared = [table for table in chosen if table in allowed], {}
        for table, (entry, *_) in self.drift.entries.items():
            declared[table.schema, table.name] = existing = self._existing(entry.name)
            chosen.append(self._with_columns(table, new_columns[entry.name], existing))
        draft = draft_tables(self._catalog, chosen, declared, taken)
        for drafted in draft.tables:
            names = (
                str(spec.get("name", f"{drafted.name}__{c}")) for c, spec in drafted.columns.items()
            )
            taken.update([drafted.name, *names])
            yield from self._extend(drafted) if drafted.name in new_columns else self._add(drafted)
        reasons = dict(draft.left_out) | dict.fromkeys(self._known, _REMOVED)
        left_out = [str(table) for table in new_tables if glob.escape(str(table)) in draft.ignore]
        yield from self._ignore_tables({name: reasons[name] for name in left_out})

    def _table(self, table: SourceTable) -> Table:
        return self._catalog.tables[table.schema, table.name]

    def _existing(self, name: str) -> TableDraft:
        spec = self._spec.tables[name]
        return TableDraft(name, name, tuple(spec.key), False, None, listed=list(spec.columns))

    def _with_columns(self, table: SourceTable, names: list[str], entry: TableDraft) -> Table:
        """Returns the table with just its new columns. The removed ones go to `entry.ignored`."""
        whole, known = self._table(table), self._known.get(str(table), set())
        entry.ignored = {name: _REMOVED for name in names if name.lower() in known}
        columns = [c for c in whole.columns if c.name in names and c.name not in entry.ignored]
        return replace(whole, columns=columns, forbidden=[])

    def _add(self, table: TableDraft) -> Iterator[str]:
        only = self.source.name if len(self._spec.sources) == 1 else None
        is_default = (self._spec.defaults.source or only) == self.source.name
        self._file.add(["tables"], entry_lines(table, None if is_default else self.source.name))
        yield f"Added the table {table.name}."
        yield from (f"Ignored {table.name}.{c}: {why}." for c, why in table.ignored.items())

    def _extend(self, table: TableDraft) -> Iterator[str]:
        if lines := column_lines(table):
            listed = self._file.node("tables", table.name, "columns")
            if isinstance(listed, SequenceNode) or (
                isinstance(listed, ScalarNode) and table.listed
            ):
                lines = [f"- {line.removesuffix(':')}" for line in lines]
            self._file.add(["tables", table.name, "columns"], lines)
        if table.ignored:
            self._file.add(["tables", table.name, "ignore"], ignore_lines(table.ignored))
        yield from (f"Added the column {table.name}.{column}." for column in table.columns)
        yield from (f"Ignored {table.name}.{c}: {why}." for c, why in table.ignored.items())

    def _ignore_tables(self, reasons: dict[str, str]) -> Iterator[str]:
        if reasons:
            self._file.nest_under(["sources", self.source.name], "url")
            lines = ignore_lines({glob.escape(name): why for name, why in reasons.items()})
            self._file.add(["sources", self.source.name, "ignore"], lines)
        yield from (f"Ignored the table {name}: {why}." for name, why in reasons.items())
