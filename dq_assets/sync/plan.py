"""Decides an element's next step from its ledger entry. Nothing here reads or writes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from dq_assets.config.definition import has_members, is_redefined
from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import FIRST_LOAD, Failure
from dq_assets.model.periods import Period

EDITED = "its table was changed from outside"
REDEFINED = "its definition changed"


@dataclass(frozen=True)
class Request:
    """What the caller of a sync asks for."""

    now: datetime
    real_time: datetime  # the same as `now`, unless a past moment is rehearsed
    through: datetime  # sync the periods that end at or before this
    verify: bool = False  # even if no period is pending
    resync: str | None = None  # why the table must be rebuilt
    forced: Collection[str] = ()  # the elements for which to accept what the shrink guard refuses
    accept_source: bool = False  # even if the source's URL now leads to another database
    accept_history: bool = False  # keep histories as they are now, though others have edited them

    def is_forced(self, element: Element) -> bool:
        """Forcing the anchor of a table forces its members, which lose their rows with it."""
        return element.name in self.forced or element.synced_with in self.forced


@dataclass(frozen=True)
class Plan:
    """One step: a snapshot of the source, and a commit that marks `period` done."""

    element: Element
    entry: Entry | None  # as read before the snapshot. The commit fails if it has changed since
    request: Request
    period: Period
    covered: tuple[Period, ...] = ()  # earlier pending periods that the same snapshot settles
    verify: bool = True  # if False, only the keys whose `changed_at` is in the period are applied
    reads_all: bool = False  # read all rows, and do not search for those that changed
    resync: str | None = None  # why all rows are read and written, as users are told
    samples_decimals: bool = False  # whether a sample may decide the scale of a decimal
    # What earlier tries of the step have found:
    is_plain: bool = False  # the query must be read as it is written, without our filters
    unreadable: Mapping[str, DqError] = field(default_factory=dict)  # the members left out
    changed_at_failure: Failure | None = None  # why `changed_at` is not used

    @property
    def is_refresh(self) -> bool:
        """Whether it verifies an element that has `refresh`, in a period that is done already."""
        is_done = self.entry is not None and self.period.end <= self.entry.done_until
        return is_done and self.element.refresh is not None

    @property
    def current_at(self) -> datetime:
        """The time up to which the snapshot must have all commits. A replica may lack some."""
        if self.is_refresh and self.element.refresh:
            return max(self.period.end, self.request.now - self.element.refresh)
        return self.period.end

    def as_resync(self, why: str) -> "Plan":
        return self._followed_by(plan_resync(self.element, self.entry, self.request, why))

    def as_plain_read(self) -> "Plan":
        whole = replace(self, element=replace(self.element, changed_at=None)).as_resync("")
        return replace(whole, resync=None, is_plain=True)

    def without(self, members: Mapping[str, DqError]) -> "Plan":
        unreadable = {**self.unreadable, **members}
        return replace(self, element=self.element.without(members), unreadable=unreadable)

    def without_changed_at(self, failure: Failure) -> "Plan":
        """Without `changed_at`, a catch-up cannot go period by period."""
        element = replace(self.element, changed_at=None)
        plan = replace(self, element=element, changed_at_failure=failure)
        at_once = None if self.verify else plan_step(element, self.entry, self.request)
        return plan._followed_by(at_once) if at_once else plan

    def _followed_by(self, plan: "Plan") -> "Plan":
        return replace(
            plan,
            is_plain=self.is_plain,
            unreadable=self.unreadable,
            changed_at_failure=self.changed_at_failure,
        )


@dataclass(frozen=True)
class Retry:
    """Says that an attempt at a step must start again, with this plan and a new snapshot."""

    plan: Plan


def plan_step(element: Element, entry: Entry | None, request: Request) -> Plan | None:
    """The next step, or None if there is nothing to do."""
    if entry is None:
        return plan_resync(element, entry, request, FIRST_LOAD)
    if entry.is_ahead_of(request.real_time):
        return plan_resync(element, entry, request, "its ledger was ahead of the clock")
    if is_redefined(element, entry.definition):
        return plan_resync(element, entry, request, REDEFINED)
    if request.resync:
        return plan_resync(element, entry, request, request.resync)
    cadence = element.cadence
    last_closed = cadence.last_closed(request.now)
    owed = cadence.between(entry.done_until, request.through)
    if (oldest := next(owed, None)) is None:
        needs_proof = request.verify or entry.verified_until < entry.done_until
        if needs_proof and request.through >= last_closed.end:
            return Plan(element, entry, request, cadence.last_closed(entry.done_until))
        return None
    # A catch-up applies each older period by `changed_at`, and proves only the last.
    if element.changed_at and oldest.end < last_closed.end:
        return Plan(element, entry, request, oldest, verify=False)
    *covered, newest = oldest, *owed
    return Plan(element, entry, request, newest, tuple(covered))


def plan_rejoin(
    table: Element, entry: Entry | None, members: Mapping[str, Entry], request: Request
) -> Plan | None:
    """A step for an up-to-date table, if one of its members is new, edited or held back."""
    assert entry
    joined = [member for member in members.values() if member.token == entry.token]
    if has_members(table, entry) and len(joined) == len(table.members):
        return None
    return Plan(table, entry, request, table.cadence.last_closed(entry.done_until))


def plan_resync(element: Element, entry: Entry | None, request: Request, why: str) -> Plan:
    """A step that rebuilds the table, which settles all pending periods at once."""
    cadence = element.cadence
    if entry is None or entry.is_ahead_of(request.real_time):
        periods = [cadence.last_closed(request.now)]
    else:
        owed = list(cadence.between(entry.done_until, request.through))
        periods = owed or [cadence.last_closed(entry.done_until)]
    *covered, newest = periods
    return Plan(
        element,
        entry,
        request,
        newest,
        tuple(covered),
        reads_all=True,
        resync=why,
        samples_decimals=entry is None,
    )
