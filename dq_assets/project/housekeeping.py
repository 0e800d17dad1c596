"""Keeps the wide views in step with `dq.yaml`, and deals with what that file no longer names."""

from dq_assets.errors import UsageError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.project.site import Site, matching
from dq_assets.warehouse import Session, dead_letters, deliveries, views
from dq_assets.warehouse.store import digests_table, quote


def refresh_views(site: Site) -> None:
    warehouse = site.warehouse
    with warehouse.reading() as session:
        if session is None or views.stored_views(session) == _wanted(site, session):
            return
    with warehouse.changing(views.LOCK) as session:
        views.refresh(session, _wanted(site, session))
        session.run("COMMIT")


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
                views.drop_readers_of(session, name)
                session.run(f"DROP TABLE {quote(name)}")
                session.run(f"DROP TABLE IF EXISTS {digests_table(name)}")
                for table in ("elements", "dead_rows", "history"):
                    session.run(f"DELETE FROM _dq.{table} WHERE element = $1", name)
                dead_letters.resolve_mended_rows(session, name)
                deliveries.forget_all(session, name)
            views.refresh(session, _wanted(site, session))
            site.warehouse.commit_intake(session)
    return names
