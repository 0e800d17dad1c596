"""Keeps the analysts' copy of the warehouse current."""

from dq_assets.db import duckcopy
from dq_assets.errors import DqError, StorageError
from dq_assets.model.trouble import PUBLISH, Setback
from dq_assets.project.retries import failure_of
from dq_assets.project.site import Site, fingerprint


def publish(site: Site) -> None:
    """Replaces the copy, if the warehouse has changed since it was made."""
    target, journal = site.config.publish, site.journal
    if target is None or not site.warehouse.exists():
        return
    try:
        with site.warehouse.writing() as session:
            mark = fingerprint(target, site.warehouse.state(session))
            if journal.marks.all().get(PUBLISH) != mark or not target.exists():
                duckcopy.publish(session, target)
                journal.marks.put({PUBLISH: mark})
        journal.setbacks.remove(PUBLISH)
    except (DqError, OSError) as error:
        cause = error.cause if isinstance(error, DqError) else f"{error.strerror}."
        failure = StorageError(f"cannot publish to {target}: {cause}")
        journal.note_setback(PUBLISH, Setback(failure_of(failure), site.now(), False))
        raise failure from error
    finally:
        site.warehouse.release()
