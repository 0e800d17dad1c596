"""Works out what has become of a table's columns since it was last seen."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from dq_assets.config.tables import MAX_COLUMNS
from dq_assets.extract.catalog import Catalog, Table, TableColumn
from dq_assets.following.keys import is_usable_name
from dq_assets.following.personal import looks_personal
from dq_assets.following.secrets import may_be_secret
from dq_assets.model.following import SeenColumn, SeenTable, TablePath

SECRET = "looks secret"
SUSPECT = "has taken the place of a secret or ignored column"
FORBIDDEN = "may not be read by the user"


@dataclass(frozen=True)
class ColumnChanges:
    """A table's columns now. Each is paired with what it was, or with None if it is new."""

    pairs: list[tuple[SeenColumn | None, SeenColumn]]
    dropped: list[SeenColumn]  # whose names no column has any more
    renamed: Mapping[str, str]  # see `SeenTable.renamed`

    @property
    def columns(self) -> tuple[SeenColumn, ...]:
        return tuple(column for _, column in self.pairs)


def column_changes(
    catalog: Catalog, table: Table, before: SeenTable | None, ignored: Collection[str]
) -> ColumnChanges:
    """Compares a table with how it was. The numbers of columns count only within one table.

    A column that was taken and may no longer be read stays taken, so that the table fails. Only
    one that is `ignored` is let go.
    """
    old = before.columns if before else ()
    is_same_table = before is not None and before.id == table.id != ""
    by_id = {column.id: column for column in old if is_same_table}
    by_name = {column.name: column for column in old}
    # Most databases ignore case, so a column that has changed only in that is not gone.
    respelled = {c.name.lower(): c for c in old if c.name not in table.column_ids and not c.id}
    pairs: list[tuple[SeenColumn | None, SeenColumn]] = []
    personal = {name.lower() for name in before.personal} if before else set()
    for described in _described(catalog, table):
        # A history has a name's earlier values, whichever column has that name now.
        is_personal = described.is_personal or described.name.lower() in personal
        column = replace(described, is_personal=is_personal)
        earlier = by_id.get(column.id) or by_name.get(column.name)
        earlier = earlier or respelled.get(column.name.lower())
        pairs.append((earlier, _carried_on(column, earlier, ignored)))
    names, found = {new.name for _, new in pairs}, {earlier.name for earlier, _ in pairs if earlier}
    dropped = []
    for column in (column for column in old if column.name not in names | found):
        is_taken = not column.withheld and column.name.lower() not in ignored
        if is_taken and catalog.is_denied(table.path, column.name):
            pairs.insert(old.index(column), (column, column))
        else:
            dropped.append(column)
    if not is_same_table:
        pairs = [*_with_marks_of_dropped(pairs, old, dropped, ignored)]
    return ColumnChanges(pairs, dropped, _renamed(before, pairs, is_same_table))


def _described(catalog: Catalog, table: Table) -> Iterator[SeenColumn]:
    """The table's columns, each judged by what the catalog says of it now."""
    readable, taken = {column.name: column for column in table.columns}, set[str]()
    for name, id_ in table.column_ids.items():
        column = readable.get(name) or TableColumn(name, "", is_required=False)
        withheld = _reason_to_withhold(catalog, table, column, taken)
        withheld = withheld or ("" if name in readable else FORBIDDEN)
        taken |= set() if withheld else {name.lower()}
        target, referred = table.foreign.get((name,), (None, ()))
        refers_to = None
        if target and (parent := catalog.tables.get(target)):
            refers_to = TablePath(*target), referred[0] or next(iter(parent.primary), "")
        yield SeenColumn(name, id_, (), withheld, looks_personal(table, column), refers_to)


def _reason_to_withhold(
    catalog: Catalog, table: Table, column: TableColumn, taken: set[str]
) -> str:
    if may_be_secret(catalog, table, column):
        return SECRET
    if column.type in catalog.queries.unreadable_types:
        return f"is a {column.type}, which only `sql` can select as text"
    if not is_usable_name(column.name, taken):
        return (
            "has a name that the warehouse cannot hold, so it must be listed under another name, "
            "with `sql`"
        )
    return f"is beyond the first {MAX_COLUMNS:,} columns" if len(taken) >= MAX_COLUMNS else ""


def _carried_on(
    column: SeenColumn, earlier: SeenColumn | None, ignored: Collection[str]
) -> SeenColumn:
    """A column that once looked secret or personal stays so under any name."""
    if earlier is None:
        return column
    withheld = earlier.withheld if earlier.withheld in (SECRET, SUSPECT) else column.withheld
    if withheld == FORBIDDEN and not earlier.withheld and column.name.lower() not in ignored:
        withheld = ""
    former = (name for name in (*earlier.former, earlier.name) if name != column.name)
    return replace(
        column,
        former=tuple(dict.fromkeys(former)),
        withheld=withheld,
        is_personal=column.is_personal or earlier.is_personal,
    )


def _with_marks_of_dropped(
    pairs: list[tuple[SeenColumn | None, SeenColumn]],
    old: tuple[SeenColumn, ...],
    dropped: list[SeenColumn],
    ignored: Collection[str],
) -> Iterator[tuple[SeenColumn | None, SeenColumn]]:
    """A rename that no catalog proves must not expose a column that was kept back.

    A renamed column stays where it was. So a new column gets the marks of the dropped ones that
    came after the same remaining column.
    """
    dropped_after: defaultdict[str, list[SeenColumn]] = defaultdict(list)
    place = ""
    for column in old:
        if column in dropped:
            dropped_after[place].append(column)
        else:
            place = column.name
    place = ""
    for earlier, column in pairs:
        place = earlier.name if earlier else place
        gone = [] if earlier else dropped_after[place]
        is_suspect = any(c.withheld in (SECRET, SUSPECT) or c.name.lower() in ignored for c in gone)
        withheld = SUSPECT if is_suspect and column.withheld != SECRET else column.withheld
        is_personal = any(c.is_personal for c in (column, *gone))
        yield earlier, replace(column, withheld=withheld, is_personal=is_personal)


def _renamed(
    before: SeenTable | None, pairs: list[tuple[SeenColumn | None, SeenColumn]], has_ids: bool
) -> dict[str, str]:
    if before is None:
        return {}
    names = {column.name.lower() for _, column in pairs}
    now = {old.name: new.name for old, new in pairs if old and (old.id == new.id or not has_ids)}
    renamed = {old: now[then] for old, then in before.renamed.items() if then in now} | now
    return {old: new for old, new in renamed.items() if old.lower() not in names}
