"""Lets one refused snapshot land.

The acceptance is stored with the refusal, and `snapshots.py` looks for it in the transaction that
would write the rows. So it holds for those very bytes, and only until a later snapshot lands.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from dq_assets.errors import UsageError
from dq_assets.model.deliveries import Delivery
from dq_assets.model.ingested import Ingested
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries


def accept(
    project: ProjectContext,
    name: str,
    file: str,
    received_at: datetime,
    ingest: Callable[..., Iterator[Ingested]],
) -> Ingested:
    """Ingests a refused snapshot with `ingest`, and raises unless it is what lands."""
    with _accepting(project, name, file, received_at):
        try:
            [ingested] = ingest(name, file_names.known(project).locate(file))
        except UsageError:
            remedy = "Have the file sent again unchanged, and then accept it."
            raise UsageError(f"{file} has left the inbox.", remedy) from None
    with project.warehouse.read() as session:  # where it keeps the place of its refusal
        if session and (now := _find(session, name, received_at)) and now.status == "landed":
            return ingested
    if ingested.error:
        raise ingested.error
    if ingested.outcome == "waiting":
        raise UsageError(f"{file} is being overwritten.", "Nothing was accepted.")
    raise UsageError(
        f"{file} has been overwritten by another file since it was refused, so nothing was "
        "accepted.",
        f"The new file was handled like any other: {ingested}",
    )


@contextmanager
def _accepting(
    project: ProjectContext, name: str, file: str, received_at: datetime
) -> Iterator[None]:
    """Lets the bytes of a refused snapshot land during the block."""
    warehouse = project.warehouse
    try:
        with warehouse.transaction(name) as session:
            refused = _acceptable(_find(session, name, received_at), file)
            deliveries.record(session, replace(refused, is_accepted=True))
            session.commit()
        try:
            yield
        finally:
            with warehouse.transaction(name) as session:
                if (after := _find(session, name, received_at)) and after.is_accepted:
                    deliveries.record(session, replace(after, is_accepted=False))
                    session.commit()
    finally:
        warehouse.release()


def _find(session: Session, name: str, received_at: datetime) -> Delivery | None:
    found = deliveries.select(session, "name = $1 AND received_at = $2", name, received_at)
    return found[0] if found else None


def _acceptable(delivery: Delivery | None, file: str) -> Delivery:
    if delivery is None or delivery.file != file:
        remedy = "Copy `origin` and `received_at` from its dead letter."
        raise UsageError(f"no file {file} was received at that time.", remedy)
    if delivery.status == "landed":
        raise UsageError(f"{file} has already been loaded.", "Nothing was changed.")
    if delivery.status == "replaced":
        raise UsageError(f"a later file has replaced {file}.", "The table stays as it is.")
    if not delivery.may_be_forced:
        cause = (
            f"{file} cannot be accepted, because it was not refused for being too small, empty or "
            "cut off."
        )
        raise UsageError(cause, "Open the feed's `schema` check, which says what to do.")
    if not delivery.open:
        raise UsageError(
            f"{file} was dismissed.",
            "If the file is right, first reopen its dead letter with `dq dead-letters dismiss "
            "--undo`.",
        )
    return delivery
