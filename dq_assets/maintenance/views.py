"""Keeps the wide views in step with `dq.yaml`."""

from dq_assets.errors import DqError
from dq_assets.maintenance.publish import publish
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import LastFailure
from dq_assets.model.wide import SUFFIX
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import views


def refresh_views(context: ProjectContext) -> None:
    """Remakes each view that is out of date. The first error is raised once all were tried."""
    with context.warehouse.read_session() as session:
        stored = views.stored_views(session) if session else {}
        wanted = views.wanted_views(session, context.config.views) if session else {}
    errors = {}
    for name in (name for name in stored | wanted if stored.get(name) != wanted.get(name)):
        try:
            with context.warehouse.transaction(views.LOCK) as session:
                query = views.wanted_views(session, context.config.views).get(name)
                views.remake(session, name, query)
                session.commit()
        except DqError as error:
            errors[name] = error
            failure = LastFailure(Failure.of(error), context.now(), seen_by_probe=False)
            context.journal.record_failure(name, failure)
    context.journal.last_failures.remove(*broken_views(context).keys() - errors.keys())
    if errors:
        raise next(iter(errors.values()))


def refresh_and_publish(context: ProjectContext) -> None:
    """What follows every sync. The copy is published even if a view cannot be made."""
    try:
        refresh_views(context)
    finally:
        publish(context)
        context.warehouse.release()


def broken_views(context: ProjectContext) -> dict[str, LastFailure]:
    failures = context.journal.last_failures.all()
    return {name: failure for name, failure in failures.items() if name.endswith(SUFFIX)}
