"""An element's lag and state, from the ledger and never from its data."""

from datetime import datetime, timedelta
from pathlib import Path

from dq_assets.config.definition import is_redefined
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, State, Status, Validity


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
        due_at = first_attempt
    elif entry.is_ahead_of(real_time):  # so it owes at least the newest period
        due_at = element.cadence.last_closed(now).end
    else:
        due_at = element.cadence.period_at(entry.done_until).end
    behind = max(now - (due_at or now), timedelta(0))
    change = _change(element, entry, home, real_time) if entry else ""
    return Status(
        name=element.name,
        state=_state(element, entry, failure, bool(change), behind),
        last_period=entry.last_period if entry else None,
        lag=behind,
        failure=failure,
        validity=Validity(entry.table_checksum.rows, entry.invalid, element.min_valid)
        if entry
        else None,
        verified_at=entry.verified_at if entry else None,
        due_at=due_at,
        change=change,
    )


def _change(element: Element, entry: Entry, home: Path, real_time: datetime) -> str:
    if entry.is_dropped:
        return "Its table has been dropped."
    if is_redefined(element, entry.definition):
        return "Its query, schema or source has been edited since its table was written."
    if entry.is_ahead_of(real_time):
        return "Its ledger was written by a clock that was fast."
    if entry.source_has_moved(element.source, home):
        return "Its source's URL has changed since its table was written."
    return ""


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
