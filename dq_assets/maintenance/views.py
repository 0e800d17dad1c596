"""Keeps the wide views in step with `dq.yaml`, and deals with what that file no longer names."""

from dq_assets.errors import DqError, UsageError
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.maintenance.publish import publish
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import LastFailure
from dq_assets.model.wide import SUFFIX
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import Session, dead_letters, deliveries, views
from dq_assets.warehouse.store import digests_table, quote


def refresh_views(context: ProjectContext) -> None:
    """Each by itself. One that cannot be made is noted, and raised once the others are made."""
    with context.warehouse.read_session() as session:
        stored, wanted = (
            (views.stored_views(session), _wanted(context, session)) if session else ({}, {})
        )
    errors = {}
    for name in (name for name in {**stored, **wanted} if stored.get(name) != wanted.get(name)):
        try:
            with context.warehouse.transaction(views.LOCK) as session:
                views.remake(session, name, _wanted(context, session).get(name))
                session.commit()
        except DqError as error:
            errors[name] = error
            context.journal.record_failure(
                name, LastFailure(Failure.of(error), context.now(), False)
            )
    context.journal.last_failures.remove(*broken_views(context).keys() - errors.keys())
    if errors:
        raise next(iter(errors.values()))


def refresh_and_publish(context: ProjectContext) -> None:
    try:
        refresh_views(context)
    finally:
        publish(context)
        context.warehouse.release()


def broken_views(context: ProjectContext) -> dict[str, LastFailure]:
    return {
        name: one
        for name, one in context.journal.last_failures.all().items()
        if name.endswith(SUFFIX)
    }


def _wanted(context: ProjectContext, session: Session) -> dict[str, str]:
    return views.wanted_views(context.config.views, context.warehouse.entries_with_tables(session))


def leftovers(context: ProjectContext, wait: float | None = None) -> list[str]:
    """The tables of elements and feeds that are no longer declared."""
    with context.warehouse.read(wait) as session:
        if session is None:
            return []
        ours = {*context.warehouse.entries(session), *deliveries.feed_summaries(session)}
        existing = session.table_names()
    return sorted(name for name in ours - {*context.named(), UNCLAIMED} if name.lower() in existing)


def drop(context: ProjectContext, patterns: tuple[str, ...]) -> list[str]:
    if declared := [name for name in patterns if name in context.named()]:
        raise UsageError(f"{declared[0]} is still declared.", "Remove it from dq.yaml first.")
    names = matching(patterns, leftovers(context), "leftover table")
    if names:
        with context.warehouse.transaction(*names, views.LOCK) as session:
            for name in names:
                with views.set_aside(session, name, lambda: _wanted(context, session)):
                    session.run(f"DROP TABLE {quote(name)}")
                session.run(f"DROP TABLE IF EXISTS {digests_table(name)}")
                if name in context.warehouse.entries(session):
                    dead_letters.resolve_all_but(session, name, "SELECT ''")
                for table in ("elements", "dead_rows", "history"):
                    session.run(f"DELETE FROM _dq.{table} WHERE element = $1", name)
                deliveries.forget_all(session, name)
            context.warehouse.commit_intake(session)
        context.journal.forget(*names)
        IntakeJournal(context.journal).forget(names)
    return names
