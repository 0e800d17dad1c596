"""The texts of the notices that tell a user how a source has changed."""

from collections.abc import Iterator
from datetime import datetime

from dq_assets.config.tables import default_name
from dq_assets.following.columns import FORBIDDEN, ColumnChanges
from dq_assets.model.following import Notice, SeenColumn, SeenTable, TablePath

_NAME_IS_TAKEN = "Another column has the old name now, so check the queries that read it."
_GRANT = "To copy it, grant the source's user SELECT on it."


class Notices:
    """Collects the notices of one reading of a catalog."""

    def __init__(self, now: datetime) -> None:
        self._now = now
        self.all: list[Notice] = []

    def new_table(self, table: SeenTable) -> None:
        remedy = "It is copied as {table}, unless you add it to the source's `ignore`."
        self._add(
            table, "", "the source has a new table", f"The table {table.path} is new.", remedy
        )

    def renamed_table(self, before: SeenTable, table: SeenTable) -> None:
        detail = f"The table {before.path} is now named {table.path}."
        self._add(table, "", "a table was renamed", detail, "Its copy in the warehouse is {table}.")

    def swapped_table(self, before: SeenTable, moved: TablePath) -> None:
        detail = f"The table {before.path} is now named {moved}, and another has taken its place."
        self._add(
            before,
            "",
            "a table was swapped",
            detail,
            "The table that has taken its place is now copied as {table}.",
        )

    def withheld_table(self, table: SeenTable) -> None:
        detail = f"The table {table.path} {table.withheld}."
        entry = "To copy it, give it an entry of its own under `tables:`."
        remedy = _GRANT if table.withheld == FORBIDDEN else entry
        self._add(table, "", "a table is not copied", detail, remedy)

    def dropped_table(self, table: SeenTable) -> None:
        remedy = "Its copy stays as it was, until you run `dq drop {table}`."
        self._add(table, "", "a table was dropped", f"The table {table.path} is gone.", remedy)

    def new_key(self, before: SeenTable, table: SeenTable) -> None:
        old, new = (", ".join(t.key or ()) or "no column" for t in (before, table))
        detail = f"The key of {table.path} went from {old} to {new}."
        history = "If the table has a history, each row starts a new version."
        if not table.key:
            history = (
                "If the table has a history, every version is closed and no new ones are recorded."
            )
        remedy = f"Check the queries that join it. {history}"
        self._add(table, "", "a table has another key", detail, remedy)

    def columns(self, table: SeenTable, changes: ColumnChanges, is_new_table: bool) -> None:
        """Of a new table, only the columns that are withheld are news."""
        for name, headline, detail, remedy in _of_columns(changes, is_new_table):
            self._add(table, name, headline, detail, remedy)

    def _add(self, table: SeenTable, column: str, headline: str, detail: str, remedy: str) -> None:
        self.all.append(Notice(table.origin, column, headline, detail, remedy, self._now))


def _of_columns(changes: ColumnChanges, is_new_table: bool) -> Iterator[tuple[str, str, str, str]]:
    for old, new in changes.pairs:
        name, was_taken = new.name, old is not None and not old.withheld
        if new.withheld:
            if old is None or was_taken or is_new_table:
                yield name, "a column is not copied", *_withheld(old if was_taken else None, new)
        elif old and old.name != name:
            detail = f"The column {old.name} is now named {name}."
            remedy = _kept(old.name, "with the same values")
            if old.name not in changes.renamed:
                is_respelled = old.name.lower() == name.lower()
                remedy = "There is nothing to do." if is_respelled else _NAME_IS_TAKEN
            yield name, "a column was renamed", detail, remedy
        elif not (was_taken or is_new_table):
            remedy = "It is copied too, unless you list it under `ignore` in an entry for {table}."
            detail = f"The column {name} {'can now be copied' if old else 'is new'}."
            yield name, "its source table has a new column", detail, remedy
    for name in (column.name for column in changes.dropped if not column.withheld):
        yield name, "a column was dropped", f"The column {name} is gone.", _kept(name, "as NULL")


def _withheld(old: SeenColumn | None, new: SeenColumn) -> tuple[str, str]:
    earlier = f", which was {old.name}," if old and old.name != new.name else ""
    remedy = "To copy it, list it under `columns` of an entry for {table}."
    if new.withheld == FORBIDDEN:
        remedy = _GRANT
    if old:
        remedy = f"{_kept(old.name, 'as NULL')} {remedy}"
    return f"The column {new.name}{earlier} {new.withheld}.", remedy


def _kept(column: str, how: str) -> str:
    name = default_name("{table}", column)
    return f"The wide view keeps {column} {how}, until you run `dq drop {name}`."
