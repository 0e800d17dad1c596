"""Leftovers: the tables, histories and changes that are no longer declared, and former columns."""

from collections.abc import Sequence

from dq_assets.config.tables import default_name
from dq_assets.errors import UsageError
from dq_assets.maintenance import changes
from dq_assets.maintenance.former_columns import drop_former, former_columns
from dq_assets.maintenance.past_columns import note_dropped, past_columns
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.wide import CHANGES_SUFFIX
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import contents, history, ledger, views
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters


def leftovers(context: ProjectContext, wait: float | None = None) -> list[str]:
    with context.warehouse.read(wait) as session:
        if session is None:
            return []
        entries, tables = ledger.entries(session), session.table_names()
        known = {*entries, *deliveries.feed_summaries(session)}
        only_letters = (
            dead_letters.open_counts(session).keys() - known
        )  # it halted at its first load
        kept = {name for name, element in context.config.elements.items() if element.history}
        ended = {name + HISTORY_SUFFIX for name in history.stored(session).keys() - kept}
        asked = {view.anchor.name for view in context.config.views if view.anchor.changes}
        ended |= {n + CHANGES_SUFFIX for n in entries.keys() - asked if entries[n].has_changes}
    stored = ended | {name for name in known if name.lower() in tables}
    return sorted((stored | only_letters) - {*context.named(), UNCLAIMED})


def refuse_declared(context: ProjectContext, names: Sequence[str]) -> None:
    """Raises for the name of something that is still copied, and says how to stop that."""
    elements, declared = context.config.elements, set(context.named())
    starred = {
        default_name(table.name, member.column.name): (table, member.column.name)
        for table in elements.values()
        for member in table.starred
        if member.column and member.has_value
    }
    for name in names:
        if (table := name in elements and elements[name].table) and table.is_followed:
            remedy = "Add it to the source's `ignore`. If the source has dropped it, run `dq sync`."
            raise UsageError(f"{name} is still copied, because its source has `follow`.", remedy)
        if name in {view.changes_name for view in context.config.views if view.anchor.changes}:
            remedy = f"Set `changes: false` for {views.anchor_of(name)} in dq.yaml first."
            raise UsageError(f"{name} is still declared.", remedy)
        if name in declared:
            raise UsageError(f"{name} is still declared.", "Remove it from dq.yaml first.")
        if name in starred:
            anchor, column = starred[name]
            raise UsageError(
                f"'*' still takes the column {column} of {anchor.name}.",
                f"Under `tables:` in dq.yaml, add the column to the `ignore` of {anchor.name}, "
                "and run `dq sync`. If the source has dropped the column, run `dq sync` and try "
                "again.",
            )


def drop(context: ProjectContext, patterns: tuple[str, ...]) -> list[str]:
    """Drops the leftovers that the globs match, and returns their names."""
    left_over, former = leftovers(context), former_columns(context)
    refuse_declared(context, [name for name in patterns if name not in (*left_over, *former)])
    if not (left_over or former):
        raise UsageError(
            "nothing is left over, so there is nothing to drop.",
            "`dq drop` removes only a table that dq.yaml no longer declares, or a column that a "
            "sync found gone from the source.",
        )
    names = matching(patterns, [*left_over, *former], "leftover table or column")
    tables = [name for name in names if name in left_over]
    columns = [column for name in names for column in former.get(name, ())]
    past, locks = past_columns(context), {*tables, *(column.table for column in columns)}
    locks.update(map(views.anchor_of, tables))
    with context.warehouse.transaction(*sorted(locks), views.LOCK) as session:
        for name in reversed(tables):  # so that a table's members go before its anchor
            contents.drop(session, name, context.config.views)
            note_dropped(session, name, past.get(name))
        entries = drop_former(session, columns, context.config.views)
        changes.commit_drops(context, session, tables)
    context.journal.mirror_entries(entries.values())
    context.journal.forget(*tables)
    return names
