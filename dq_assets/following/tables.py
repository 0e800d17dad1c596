"""Works out what has become of a source's tables since it was last seen.

Three rules decide it.

1. Names decide. A name always means the source table or column that has that name now.
2. Only the catalog's own ids prove a rename. Without them, a rename counts as a drop and an add.
3. A change that may be an accident makes the sync fail: a lost grant, or the loss of over half of
   the tables or of a table's columns at once.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from dq_assets.config.names import free_name
from dq_assets.config.wishes import Wishes
from dq_assets.extract.catalog import Catalog, Table, snake
from dq_assets.following.columns import FORBIDDEN, ColumnChanges, column_changes
from dq_assets.following.foreign_keys import foreign_keys
from dq_assets.following.keys import choose_key, declared_keys
from dq_assets.following.notices import Notices
from dq_assets.model.following import Rulings, SeenSource, SeenTable, TablePath, TablePaths
from dq_assets.model.ledger import NOTED_FOR


def seen_now(
    catalog: Catalog,
    before: SeenSource | None,
    wishes: Wishes,
    now: datetime,
    rulings: Rulings,
    taken: Collection[str],
) -> SeenSource:
    """The source as its catalog shows it, with a notice for each change.

    Args:
        before: The source as it was last seen.
        taken: The names that the tables of other sources have here.
    """
    reading = _Reading(catalog, before, wishes, now, rulings, taken)
    tables = reading.tables()
    recent = (n for n in (before.notices if before else ()) if abs(now - n.at) < NOTED_FOR)
    notices = (*recent, *reading.notices.all)
    token = before.token if before else ""
    return SeenSource(catalog.identity, wishes.fingerprint, tables, reading.entries, notices, token)


class _Reading:
    def __init__(
        self,
        catalog: Catalog,
        before: SeenSource | None,
        wishes: Wishes,
        now: datetime,
        rulings: Rulings,
        taken: Collection[str],
    ) -> None:
        self._catalog, self._wishes = catalog, wishes
        self._accepted, self._wrong_keys = rulings.accepted_losses, rulings.wrong_keys
        self._is_first = before is None or before.wishes != wishes.fingerprint
        self._old = {table.origin: table for table in (before.tables if before else ())}
        self._old_by_id = {table.id: table for table in self._old.values() if table.id}
        self._paths_by_id = {table.id: table.path for table in catalog.tables.values() if table.id}
        self._taken = {*wishes.taken, *map(str.lower, taken)}
        self._found = self._locate()
        self._origins = {table.path: origin for origin, table in self._found.items()}
        self.entries = self._origins_of_entries()
        self._with_entry = set(self.entries.values())
        self._ignored = {self.entries.get(n): names for n, names in wishes.starred.items()}
        self.notices = Notices(now)

    def tables(self) -> tuple[SeenTable, ...]:
        wanted = {
            origin: table
            for origin, table in self._found.items()
            if origin in self._old or origin in self._with_entry or self._is_watched(table)
        }
        seen = {origin: self._seen(origin, table) for origin, table in wanted.items()}
        seen |= {table.origin: table for table in self._missing()}
        tables = self._with_names([seen[origin] for origin in sorted(seen)])
        return tuple(tables)

    def _locate(self) -> dict[TablePath, Table]:
        """Each table of the catalog, by its origin."""
        free = {table.path: table for table in self._catalog.tables.values()}
        found = {origin: free.pop(origin) for origin in self._old if origin in free}
        by_id = {table.id: path for path, table in free.items() if table.id}
        moved = [old for old in self._old.values() if old.origin not in found]
        for old in moved:
            if by_id.get(old.id) in free:
                found[old.origin] = free.pop(by_id[old.id])
        for old in moved:
            if old.origin not in found and old.path in free:
                found[old.origin] = free.pop(old.path)
        return found | free

    def _origins_of_entries(self) -> dict[str, TablePath]:
        origins = {origin: origin for origin in self._old}
        origins |= {path: old.origin for old in self._old.values() for path in old.former}
        origins |= {old.path: old.origin for old in self._old.values()}
        present = self._origins
        now, earlier = (TablePaths(p, self._catalog.default_schema) for p in (present, origins))
        entries = {}
        for name, parts in self._wishes.entries.items():
            if path := now.find(parts):
                entries[name] = present[path]
            elif path := earlier.find(parts):
                entries[name] = origins[path]
        return entries

    def _is_watched(self, table: Table) -> bool:
        """An ignored table is recorded too, so that it does not arrive under a new name."""
        wishes, path = self._wishes, table.path
        is_table = table.kind == "table" and bool(table.name and (table.columns or table.forbidden))
        is_kept_out = bool(table.id and wishes.source.follow) and wishes.ignores_by_name(path)
        return is_table and (wishes.wants(path, path) or is_kept_out)

    def _is_followed(self, table: SeenTable) -> bool:
        return table.origin not in self._with_entry and self._wishes.wants(table.origin, table.path)

    def _seen(self, origin: TablePath, table: Table) -> SeenTable:
        old = self._old.get(origin)
        if origin in self._ignored:
            table = self._catalog.with_columns(table)
        earlier = old or self._old_by_id.get(table.id)
        changes = column_changes(self._catalog, table, earlier, self._ignored.get(origin, ()))
        new = replace(
            old or SeenTable(origin, table.path, (), was=earlier.origin if earlier else None),
            path=table.path,
            id=table.id,
            columns=changes.columns,
            renamed=changes.renamed,
            is_gone=False,
            loss="",
            withheld="",
        )
        is_new = old is None or not old.is_copied
        if old and old.path != new.path and old.id == new.id != "":
            new = replace(new, former=tuple({*old.former, old.path} - {new.path}))
        if not (self._is_followed(new) or origin in self._ignored):
            return new  # its columns are all listed, and only `dq init --update` follows them
        if old and not is_new and (loss := self._loss_of_columns(old, changes)):
            return replace(old, path=new.path, former=new.former, loss=loss)
        new = self._with_past(table, new)
        if self._is_followed(new) and (reason := self._reason_to_withhold(new)):
            new = replace(new, withheld=reason)
            if not (old and old.withheld):
                self.notices.withheld_table(new)
            return new
        if is_new and not self._is_first and self._is_followed(new):
            self.notices.new_table(new)
        if old and old.path != new.path and old.path in new.former:
            self.notices.renamed_table(old, new)
        if old and (moved := self._paths_by_id.get(old.id, new.path)) != new.path:
            self.notices.swapped_table(old, moved)
        self.notices.columns(new, changes, is_new_table=old is None or bool(old.withheld))
        return self._with_key(table, old, new, changes) if self._is_followed(new) else new

    def _reason_to_withhold(self, table: SeenTable) -> str:
        """An entry and `ignore` go with a name, so they no longer guard the table that had it."""
        if table.was in self._with_entry:
            return (
                f"used to be named {table.was}, and the entry for that name in dq.yaml does not "
                "apply to it"
            )
        if table.was and self._wishes.ignores_by_name(table.was):
            return f"used to be named {table.was}, which is under `ignore`"
        is_empty = all(column.withheld for column in table.columns)
        if is_empty and any(column.withheld == FORBIDDEN for column in table.columns):
            return FORBIDDEN
        return "has no column that can be copied" if is_empty else ""

    def _with_past(self, table: Table, new: SeenTable) -> SeenTable:
        """Adds to what erasure and sensitivity need to know, even once the source has lost it."""
        keys = foreign_keys(self._catalog, table, new.foreign_keys, new.renamed, self._origins)
        ignored = self._ignored.get(new.origin, ())
        taken = (c for c in new.columns if not c.withheld and c.name.lower() not in ignored)
        personal = {column.name for column in taken if column.is_personal}
        personal.update(new.personal)
        names = {**new.earlier_names, **{c.name: c.former for c in new.columns if c.former}}
        return replace(
            new, foreign_keys=keys, personal=tuple(sorted(personal)), earlier_names=names
        )

    def _loss_of_columns(self, old: SeenTable, changes: ColumnChanges) -> str:
        lost, had = (sum(not c.withheld for c in of) for of in (changes.dropped, old.columns))
        if 2 * lost <= had or old.origin in self._accepted:
            return ""
        return f"the table {old.path} has lost {lost:,} of its {had:,} columns at once"

    def _with_key(
        self, table: Table, old: SeenTable | None, new: SeenTable, changes: ColumnChanges
    ) -> SeenTable:
        """Keeps the key while it is sound, and else chooses the one that `dq init` would."""
        usable = {column.name for column in new.columns if not column.withheld}
        now_named = {was.name: column.name for was, column in changes.pairs if was}
        kept = tuple(now_named.get(name, "") for name in old.key or ()) if old else ()
        has_kept = old is not None and old.key is not None and usable.issuperset(kept)
        if has_kept and usable - {column.name for column in table.columns}:
            return replace(new, key=kept)  # a lost grant may hide its constraints too
        declared = [key for key in declared_keys(self._catalog, table) if usable.issuperset(key)]
        if declared:
            key = kept if has_kept and set(kept) in map(set, declared) else declared[0]
        elif new.origin in self._wrong_keys:
            key = ()
        elif has_kept and not new.is_key_declared:
            key = kept
        else:
            found = choose_key(self._catalog, table)
            key = () if isinstance(found, str) or not usable >= {*found.columns} else found.columns
        if old and old.key and len(key) != len(kept) and old.name_here in self._wishes.referred:
            return replace(new, key=kept if has_kept else old.key)  # or `dq.yaml` would not load
        new = replace(new, key=key, is_key_declared=bool(declared))
        if old and old.key is not None and key != kept:
            self.notices.new_key(old, new)
        return new

    def _missing(self) -> list[SeenTable]:
        """The tables that the catalog no longer has."""
        missing = [old for old in self._old.values() if old.origin not in self._found]
        present = [old for old in missing if not old.is_gone]
        denied = {old.origin for old in present if self._catalog.is_denied(old.path)}
        copied = {o for o, old in self._old.items() if old.is_copied and self._is_followed(old)}
        lost = [old for old in present if old.origin in copied and old.origin not in denied]
        had = len(copied)
        loss = f"the source has lost {len(lost):,} of its {had:,} followed tables at once"
        tables = {
            old.origin: replace(old, is_gone=old.origin not in denied, loss="") for old in missing
        }
        for old in lost:
            if (old.loss or 2 * len(lost) > had) and old.origin not in self._accepted:
                tables[old.origin] = replace(old, loss=old.loss or loss)
            else:
                self.notices.dropped_table(old)
        return list(tables.values())

    def _with_names(self, tables: list[SeenTable]) -> list[SeenTable]:
        """Names each followed table. One that has a name keeps it, unless `dq.yaml` takes that."""
        taken, names = self._taken, {}

        def claim(table: SeenTable, *wanted: str) -> None:
            if table.origin not in names and (name := free_name(wanted, taken)):
                names[table.origin] = name
                taken.add(name.lower())

        followed = [table for table in tables if self._is_followed(table)]
        for table in followed:
            claim(table, table.name_here)
        for table in followed:  # before any name is made up, which might take one of these
            claim(table, str(table.origin))
        for table in (table for table in followed if table.origin not in names):
            plain = snake(str(table.origin))[:50]
            stem = f"{self._wishes.source.name}_{plain}"[:48].rstrip("_")
            claim(table, plain, stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3)))
        entry_names = {origin: name for name, origin in reversed(self.entries.items())}
        names = entry_names | names  # so that a table keeps its name when its entry is removed
        return [
            replace(table, name_here=names.get(table.origin, table.name_here)) for table in tables
        ]
