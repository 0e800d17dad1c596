"""What is wrong with an element, and what its owner should do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, Status, Validity
from dq_assets.model.periods import format_duration
from dq_assets.model.trouble import LastFailure, Problem

_GRACE = timedelta(days=1)


@dataclass(frozen=True)
class ElementState:
    """All that is known of one element without asking its source."""

    element: Element
    entry: Entry | None
    status: Status
    last_failure: LastFailure | None
    cross_checks: list[CrossCheck]
    references: References | None
    changed_at_failure: Failure | None
    has_new_input: bool  # whether a feed that it reads has changed since it was verified

    @property
    def cross_check_due(self) -> datetime | None:
        every, entry = self.element.cross_check, self.entry
        if entry is None:
            return None
        if not self.cross_checks:
            return entry.loaded_at + every if every else None
        *earlier, last = self.cross_checks
        scheduled = last.at + every if every else None
        if not last.faults or entry.token == last.commit:
            return scheduled
        # It has been repaired. If the repair before did not hold, it is not read again and again.
        again = (
            max(entry.verified_at, last.at + _GRACE)
            if earlier and earlier[-1].faults
            else entry.verified_at
        )
        return min(again, scheduled or again)

    @property
    def is_current(self) -> bool:
        return self.status.state == "ok" and not self.status.lag


def problems_of(facts: ElementState, now: datetime) -> Iterator[Problem]:
    element, entry, name = facts.element, facts.entry, facts.element.name
    problem = partial(Problem, name=name, owner=element.owner, cause=name, level="error")
    yield from _unavailable(facts)
    validity = entry and Validity(entry.verified_rows, entry.verified_invalid, element.min_valid)
    if validity and not validity.passed:
        yield problem(
            topic="validity",
            headline="too many invalid rows",
            detail=str(validity),
            remedy="Read them in the table dead_letters, and mend the source or the query.",
        )
    if facts.references and not facts.references.passed:
        examples = ", ".join(example[:60] for example in facts.references.examples[:3])
        yield problem(
            topic="references",
            headline="out of step with its anchor",
            detail=str(facts.references),
            evidence=f"{facts.references} For example: {examples}." if examples else "",
            remedy="Mend the source, or make the queries agree on which ids exist.",
        )
    if failure := facts.changed_at_failure:
        yield problem(
            topic="changed_at",
            level="warning",
            headline="syncs go on without changed_at",
            detail=failure.public_cause,
            remedy=failure.public_remedy,
        )
    yield from _differences(facts, now)


def _differences(facts: ElementState, now: datetime) -> Iterator[Problem]:
    element, name = facts.element, facts.element.name
    problem = partial(Problem, name=name, owner=element.owner, cause=name, level="error")
    repaired_at = facts.entry and facts.entry.repaired_at
    found = [check.at for check in facts.cross_checks if check.faults]  # and was alerted then
    if repaired_at and not any(repaired_at - _GRACE < at <= repaired_at for at in found):
        yield problem(
            topic="edit",
            cause=repaired_at.isoformat(),
            level="warning",
            headline="its table was changed from outside, and is repaired",
            detail=f"It was re-synced at {repaired_at:%Y-%m-%d %H:%M} UTC.",
            remedy="Find out who else writes to it, and what read it in the meantime.",
        )
    if facts.cross_checks and (last := facts.cross_checks[-1]).faults:
        yield problem(
            topic="cross-check",
            headline="the table differed from its query",
            detail=str(last),
            remedy="A scheduled cross-check re-syncs the table; otherwise run `dq resync`, and "
            "then `dq diff`. Find out who else writes to it.",
        )
    due, every = facts.cross_check_due, element.cross_check
    if due and every and now > due + min(every, _GRACE):
        yield problem(
            topic="overdue",
            cause="",
            level="warning",
            headline="the cross-check is overdue",
            detail=f"It was due on {due:%Y-%m-%d}.",
            remedy="Run `dq diff`, and check that the sensor dq_catch_up is on.",
        )


def _unavailable(facts: ElementState) -> Iterator[Problem]:
    element, status, failure = facts.element, facts.status, facts.status.failure
    problem = partial(Problem, name=element.name, owner=element.owner)
    done = f"Done through {status.last_period}" if status.last_period else "Never loaded"
    if failure and failure.kind == "permanent":
        yield problem(
            topic="failure",
            cause=f"{element.source.name} {failure.gist}",
            level="error",
            headline=failure.public_cause,
            detail=f"{done}; the table is unchanged ({element.declared_at}).",
            remedy=failure.public_remedy,
        )
    elif status.lag >= element.lag.warn:
        yield problem(
            topic="lag",
            cause=element.source.name,
            level="error" if status.lag >= element.lag.error else "warning",
            headline="behind schedule",
            detail=f"{done}; the lag is {format_duration(status.lag)}.",
            remedy=f"The last attempt failed: {failure.public_cause} {failure.public_remedy}"
            if failure
            else "Nothing has failed. Check that `dq dev` is running, or run `dq sync`.",
        )
