"""Keeps the wide views in step with `dq.yaml`, and deals with what that file no longer names."""

from dq_assets.errors import DqError, UsageError
from dq_assets.journal.intakes import IntakeJournal
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import Setback
from dq_assets.model.wide import SUFFIX
from dq_assets.project.publishing import publish
from dq_assets.project.site import Site, matching
from dq_assets.warehouse import Session, dead_letters, deliveries, views
from dq_assets.warehouse.store import digests_table, quote


def refresh_views(site: Site) -> None:
    """Each by itself. One that cannot be made is noted, and raised once the others are made."""
    with site.warehouse.reading() as session:
        stored, wanted = (
            (views.stored_views(session), _wanted(site, session)) if session else ({}, {})
        )
    errors = {}
    for name in (name for name in {**stored, **wanted} if stored.get(name) != wanted.get(name)):
        try:
            with site.warehouse.changing(views.LOCK) as session:
                views.remake(session, name, _wanted(site, session).get(name))
                session.commit()
        except DqError as error:
            errors[name] = error
            site.journal.note_setback(name, Setback(Failure.of(error), site.now(), False))
    site.journal.setbacks.remove(*broken_views(site).keys() - errors.keys())
    if errors:
        raise next(iter(errors.values()))


def refresh_and_publish(site: Site) -> None:
    try:
        refresh_views(site)
    finally:
        publish(site)
        site.warehouse.release()


def broken_views(site: Site) -> dict[str, Setback]:
    return {name: one for name, one in site.journal.setbacks.all().items() if name.endswith(SUFFIX)}


def _wanted(site: Site, session: Session) -> dict[str, str]:
    return views.wanted_views(site.config.views, site.warehouse.standing_entries(session))


def leftovers(site: Site, wait: float | None = None) -> list[str]:
    """The tables of elements and feeds that are no longer declared."""
    with site.warehouse.visiting(wait) as session:
        if session is None:
            return []
        ours = {*site.warehouse.entries(session), *deliveries.standings(session)}
        existing = session.table_names()
    return sorted(name for name in ours - {*site.named(), UNCLAIMED} if name.lower() in existing)


def drop(site: Site, patterns: tuple[str, ...]) -> list[str]:
    if declared := [name for name in patterns if name in site.named()]:
        raise UsageError(f"{declared[0]} is still declared.", "Remove it from dq.yaml first.")
    names = matching(patterns, leftovers(site), "leftover table")
    if names:
        with site.warehouse.changing(*names, views.LOCK) as session:
            for name in names:
                with views.set_aside(session, name, lambda: _wanted(site, session)):
                    session.run(f"DROP TABLE {quote(name)}")
                session.run(f"DROP TABLE IF EXISTS {digests_table(name)}")
                if name in site.warehouse.entries(session):
                    dead_letters.resolve_all_but(session, name, "SELECT ''")
                for table in ("elements", "dead_rows", "history"):
                    session.run(f"DELETE FROM _dq.{table} WHERE element = $1", name)
                deliveries.forget_all(session, name)
            site.warehouse.commit_intake(session)
        site.journal.forget(*names)
        IntakeJournal(site.journal).forget(names)
    return names
