"""An element's lag and state, from the ledger and never from its data."""

from datetime import datetime, timedelta
from pathlib import Path

from dq_assets.config.definition import is_redefined
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.model.periods import lag


def status_of(
    element: Element,
    entry: Entry | None,
    failure: Failure | None,
    home: Path,
    first_attempt: datetime | None,
    now: datetime,
    real_time: datetime,
) -> Status:
    if entry is None:
        behind = max(now - (first_attempt or now), timedelta(0))
    elif entry.is_ahead_of(real_time):  # so it owes at least the newest period
        behind = now - element.cadence.last_closed(now).end
    else:
        behind = lag(entry.done_until, element.cadence, now)
    is_changed = entry is not None and (
        is_redefined(element, entry.definition)
        or entry.is_ahead_of(real_time)
        or entry.source_has_moved(element.source, home)
    )
    return Status(
        name=element.name,
        state=_state(element, entry, failure, is_changed, behind),
        last_period=entry.last_period if entry else None,
        lag=behind,
        failure=failure,
        validity=Validity(entry.held.rows, entry.invalid, element.min_valid) if entry else None,
        verified_at=entry.verified_at if entry else None,
    )


def _state(
    element: Element,
    entry: Entry | None,
    failure: Failure | None,
    is_changed: bool,
    behind: timedelta,
) -> State:
    if failure:
        return "failing"
    if is_changed:
        return "changed"
    if behind >= element.lag.error:
        return "late"
    is_unproven = entry and not behind and entry.verified_until < entry.done_until  # with --now
    if behind >= element.lag.warn or is_unproven:
        return "warn"
    return "ok" if entry else "new"
