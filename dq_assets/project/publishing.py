"""Keeps the analysts' copy of the warehouse current."""

from pathlib import Path

from dq_assets.errors import DqError, StorageError
from dq_assets.model.elements import Address
from dq_assets.model.trouble import PUBLISH, Setback
from dq_assets.project.retries import failure_of
from dq_assets.project.site import Site, fingerprint
from dq_assets.warehouse import Session, Warehouse


def publish(site: Site) -> None:
    """Replaces the copy, if the warehouse has changed since it was made."""
    target, journal = site.config.publish, site.journal
    if target is None or not site.warehouse.exists():
        return
    try:
        with site.warehouse.changing(PUBLISH) as turn:
            mark = fingerprint(target, site.warehouse.state(turn))
            if journal.marks.all().get(PUBLISH) != mark or not target.exists():
                _replace(site, turn, target)
                journal.marks.put({PUBLISH: mark})
        journal.setbacks.remove(PUBLISH)
    except (DqError, OSError) as error:
        cause = error.cause if isinstance(error, DqError) else f"{error.strerror}."
        failure = StorageError(f"cannot publish to {target}: {cause}")
        journal.note_setback(PUBLISH, Setback(failure_of(failure), site.now(), False))
        raise failure from error
    finally:
        site.warehouse.release()


def _replace(site: Site, session: Session, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.new")
    for stale in (draft, draft.with_name(f"{draft.name}.wal")):
        stale.unlink(missing_ok=True)
    if site.config.warehouse.engine == "duckdb":
        from dq_assets.db.duckcopy import copy_database

        session.run("COMMIT")
        copy_database(session, draft)
    else:
        _transfer(site, draft)
    draft.chmod(draft.stat().st_mode & 0o555)  # a writer would leave a log for the next copy
    draft.replace(target)


def _transfer(site: Site, draft: Path) -> None:
    from dq_assets.warehouse.transfer import transfer

    config = site.config
    copy = Warehouse(
        Address("duckdb", str(draft)), config.lock_timeout, config.memory_limit, site.journal
    )
    try:
        with site.warehouse.writing() as source, copy.changing() as target:
            source.begin()  # one snapshot of all tables
            transfer(source, target, site.warehouse, site.journal.folder, with_digests=False)
            target.run("COMMIT; CHECKPOINT")
    finally:
        copy.release()
