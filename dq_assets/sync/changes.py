"""Stamps the rows that a commit changes in the wide views that have `changes`."""

from dq_assets.errors import SetupError
from dq_assets.maintenance.changes import key_log, stamps_of
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import CHANGES_SUFFIX
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.plan import Plan
from dq_assets.warehouse import Session, ledger, views
from dq_assets.warehouse.changes import state
from dq_assets.warehouse.changes.stamps import Touched
from dq_assets.warehouse.changes.state import Key
from dq_assets.warehouse.changes.view import key_refs, stamps_table
from dq_assets.warehouse.elements.change_set import ChangeSet
from dq_assets.warehouse.elements.tables import ElementTables
from dq_assets.warehouse.store import quote


class ChangesCommit:
    """Call `prepare` before the change set is merged, and `finish` once the ledger is written.

    Without `changes`, it sends the warehouse no statement.
    """

    def __init__(self, project: ProjectContext, plan: Plan, session: Session) -> None:
        self._project, self._plan, self._session = project, plan, session
        element, declared = plan.element, project.config.elements
        ends = zip(element.anchors, element.ends, strict=False)
        # By anchor, the positions of the element's columns that have its ids.
        self._ends: dict[str, list[tuple[int, ...]]] = {}
        for end, (anchor, positions) in enumerate(ends):
            if end in element.unique and declared[anchor].changes:
                self._ends.setdefault(anchor, []).append(positions)
        self._before = plan.entry if plan.entry and plan.entry.has_changes else None
        if element.changes or self._before:
            self._ends[element.name] = [element.ends[0]]
        self._set_aside: str | None = None  # the stamps of the key that this commit replaces
        for anchor in sorted(self._ends):
            session.lock(state.lock_name(anchor))

    def prepare(self, entry: Entry, is_edited: bool) -> None:
        """Notes which rows were edited from outside, and gives the stamps `entry`'s key."""
        session, name = self._session, entry.element
        for anchor in self._anchors():
            stamps = stamps_of(self._project, session, anchor)
            stamps.create_if_missing()
            if is_edited:
                stamps.doubt_edits()
        if self._before and Key.of(self._before).columns != Key.of(entry).columns:
            self._set_aside = f"_dq.{quote(f'rekeyed__{name}')}"
            new_name = self._set_aside.removeprefix("_dq.")
            session.run(f"ALTER TABLE {stamps_table(name)} RENAME TO {new_name}")
        elif self._before or not entry.has_changes:
            return
        elif session.has_table(view := name + CHANGES_SUFFIX):
            raise SetupError(
                f"dq cannot create the view {quote(view)}, because the warehouse already has a "
                "table or view of that name.",
                "Drop or rename the existing one.",
            )
        if entry.has_changes:
            stamps = stamps_of(self._project, session, entry)
            stamps.create_if_missing()
            if self._before and self._set_aside:
                stamps.take_over(Key.of(self._before), self._set_aside)

    def finish(self, tables: ElementTables, computed: ChangeSet | None) -> None:
        project, session, name = self._project, self._session, tables.entry.element
        if self._set_aside:
            session.lock(views.LOCK)
            views.remake_anchors(session, project.config.views, [name])
            session.run(f"DROP TABLE {self._set_aside}")
            if not tables.entry.has_changes:  # the table has lost its key
                state.reset(session, name)
                key_log(project, name).remove()
        for anchor in self._anchors():
            log, touched = key_log(project, anchor.element), self._touched(anchor, tables, computed)
            stamps_of(project, session, anchor).update(log, project.real_time(), touched)

    def _anchors(self) -> list[Entry]:
        entries = ledger.entries(self._session, self._ends)
        return [entry for entry in entries.values() if entry.has_changes]

    def _touched(
        self, anchor: Entry, tables: ElementTables, computed: ChangeSet | None
    ) -> Touched | None:
        """Returns None if all rows must be compared."""
        ends, before = self._ends[anchor.element], self._plan.entry
        shapes = {tuple(tables.columns[position].type for position in end) for end in ends}
        if not (computed and computed.old and before):
            return None
        if len(shapes) > 1 or len(ends[0]) != len(anchor.columns):
            return None
        refs, selects = key_refs(len(anchor.columns)), list[str]()
        for end in ends:
            ids = ", ".join(map("c{} AS {}".format, end, refs))
            selects += (
                f"SELECT {ids} FROM {rows} AS t" for rows in (computed.old, computed.new.valid)
            )
        columns = [tables.columns[position] for position in ends[0]]
        new_rows = _as_stored(tables, computed) if anchor.element == before.element else None
        return Touched(before, " UNION ALL ".join(selects), columns, new_rows)


def _as_stored(tables: ElementTables, computed: ChangeSet) -> str:
    """A patch's valid rows, with the names and types that they have in the table."""
    selected = (
        f"CAST({ref} AS {tables.session.stored_type(column)}) AS {quote(column.name)}"
        for ref, column in zip(tables.refs, tables.columns, strict=True)
    )
    return f"(SELECT {', '.join(selected)} FROM {computed.new.valid} AS new)"
