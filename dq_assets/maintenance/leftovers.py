"""Leftovers: the tables and histories that `dq.yaml` no longer declares."""

from collections.abc import Sequence

from dq_assets.errors import UsageError
from dq_assets.maintenance.past_columns import note_dropped, past_columns
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import contents, history, views
from dq_assets.warehouse.letters import dead_letters


def leftovers(context: ProjectContext, wait: float | None = None) -> list[str]:
    with context.warehouse.read(wait) as session:
        if session is None:
            return []
        known, tables = contents.known_names(session), session.table_names()
        only_letters = (
            dead_letters.open_counts(session).keys() - known
        )  # it halted at its first load
        kept = {name for name, element in context.config.elements.items() if element.history}
        ended = {name + HISTORY_SUFFIX for name in history.stored(session).keys() - kept}
    stored = ended | {name for name in known if name.lower() in tables}
    return sorted((stored | only_letters) - {*context.named(), UNCLAIMED})


def refuse_declared(context: ProjectContext, names: Sequence[str]) -> None:
    if declared := [name for name in names if name in context.named()]:
        raise UsageError(f"{declared[0]} is still declared.", "Remove it from dq.yaml first.")


def drop(context: ProjectContext, patterns: tuple[str, ...]) -> list[str]:
    """Drops the leftovers that the globs match, and returns their names."""
    refuse_declared(context, patterns)
    if not (left_over := leftovers(context)):
        raise UsageError(
            "nothing is left over.", "Only what dq.yaml no longer declares is dropped."
        )
    names = matching(patterns, left_over, "leftover table")
    if names:
        past = past_columns(context)
        with context.warehouse.transaction(*names, views.LOCK) as session:
            for name in reversed(names):  # so that a table's members go before its anchor
                contents.drop(session, name, context.config.views)
                note_dropped(session, name, past.get(name))
            context.warehouse.commit_intake(session)
        context.journal.forget(*names)
    return names
