"""Decides an element's next step from its ledger entry. Nothing here reads or writes."""

from dataclasses import dataclass
from datetime import datetime

from dq_assets.config.definition import is_redefined
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import FIRST_LOAD
from dq_assets.model.periods import Period

GUARDED_ROWS = 20
EDITED = "its table was changed from outside"


@dataclass(frozen=True)
class Request:
    now: datetime
    real_time: datetime  # which `now` is too, unless a past moment is rehearsed
    through: datetime  # do the periods that end by then
    verify: bool = False  # even if nothing is owed
    resync: str | None = None  # why the table must be built anew
    force: bool = False  # past the shrink guard
    accept_source: bool = False  # even if its URL now leads to another database


@dataclass(frozen=True)
class Plan:
    period: Period
    covered: tuple[Period, ...] = ()  # earlier owed periods that the same snapshot settles
    verify: bool = True
    read_all: bool = False
    resync: str | None = None


def plan_step(element: Element, entry: Entry | None, request: Request) -> Plan | None:
    """The next step, or None if there is nothing to do."""
    last_closed = element.cadence.last_closed(request.now)
    if entry is None:
        return Plan(last_closed, resync=FIRST_LOAD)
    if entry.is_ahead_of(request.real_time):
        return plan_resync(element, entry, request, "its ledger was ahead of the clock")
    if is_redefined(element, entry.definition):
        return plan_resync(element, entry, request, "its definition changed")
    if request.resync:
        return plan_resync(element, entry, request, request.resync)
    owed = element.cadence.between(entry.done_until, request.through)
    if (oldest := next(owed, None)) is None:
        is_wanted = request.verify or entry.verified_until < entry.done_until
        is_newest = request.through >= last_closed.end
        return Plan(_newest_done(element, entry)) if is_wanted and is_newest else None
    if element.changed_at and oldest.end < last_closed.end:
        return Plan(oldest, verify=False)
    *covered, newest = oldest, *owed
    return Plan(newest, tuple(covered))


def plan_resync(element: Element, entry: Entry, request: Request, why: str) -> Plan:
    if entry.is_ahead_of(request.real_time):
        return Plan(element.cadence.last_closed(request.now), resync=why)
    owed = list(element.cadence.between(entry.done_until, request.through))
    *covered, newest = owed or [_newest_done(element, entry)]
    return Plan(newest, tuple(covered), resync=why)


def shrinks(verified_rows: int, rows: int, max_delete: float) -> bool:
    """Whether going to `rows` trips the shrink guard."""
    return verified_rows >= GUARDED_ROWS and (verified_rows - rows) / verified_rows > max_delete


def _newest_done(element: Element, entry: Entry) -> Period:
    return element.cadence.last_closed(entry.done_until)
