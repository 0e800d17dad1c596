"""One step of one element: a snapshot of the source is read and closed, and then committed.

The warehouse is never held for writing while a source is awaited.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from dq_assets.config.definition import has_members, inputs_of, lacks_history
from dq_assets.errors import DqError, QueryError, SetupError, SourceChangedError
from dq_assets.extract import Query, Scan
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import AlreadyDone, Failed, Failure, Outcome, Synced
from dq_assets.sync import trials
from dq_assets.sync.commit import SourceRead, commit
from dq_assets.sync.context import SyncContext
from dq_assets.sync.plan import (
    EDITED,
    Plan,
    ReplanError,
    Request,
    plan_rejoin,
    plan_resync,
    plan_step,
)
from dq_assets.sync.reconcile import continued_horizon, fetch
from dq_assets.validation.satisfiable import require_satisfiable
from dq_assets.warehouse import Session, deliveries, ledger
from dq_assets.warehouse.dead_letters import validity_of
from dq_assets.warehouse.tables import has_shape, is_intact

T = TypeVar("T")


def take_step(element: Element, request: Request, context: SyncContext) -> Sequence[Outcome]:
    """Does the oldest period that is left. Returns the element's outcome, and then its members'."""
    with context.warehouse.read_entry(element.name) as (session, entry):
        feeds = (
            deliveries.feed_summaries(session) if session and element.source.is_warehouse else {}
        )
        inputs = inputs_of(element, feeds)
        members = ledger.entries(session, [m.name for m in element.members]) if session else {}
        # Only the source itself can tell whether a new URL leads to the same database.
        if entry and (
            entry.inputs != inputs
            or entry.source_has_moved(element.source, context.home)
            or any(lacks_history(part, entry) for part in element.with_members)
        ):
            request = replace(request, verify=True)
        plan = plan_step(element, entry, request) or plan_rejoin(element, entry, members, request)
        if session and entry and not (plan and plan.resync):
            if why := _reason_to_resync(session, entry, context, check_rows=plan is None):
                plan = plan_resync(element, entry, request, why)
            elif plan is None:
                entries = {element.name: entry, **members}
                return [_done(session, e, entries[e.name]) for e in element.with_members]
    assert plan
    step = Step(inputs, context)
    first, *others = step.run(plan, commit)
    assert isinstance(first, Synced)
    failed = (member for member in element.members if member.name in step.unreadable)
    return [
        replace(first, changed_at_failure=step.changed_at_failure),
        *others,
        *(Failed.of(m, members.get(m.name), step.unreadable[m.name]) for m in failed),
    ]


def _done(session: Session, element: Element, entry: Entry) -> AlreadyDone:
    validity = validity_of(session, element, entry.table_checksum.rows, entry.invalid)
    return AlreadyDone(element.name, element.cadence.last_closed(entry.done_until), validity)


def _reason_to_resync(
    session: Session, entry: Entry, context: SyncContext, check_rows: bool
) -> str | None:
    """Checks the stored table. A step that verifies checks its rows later, in the commit."""
    version = context.warehouse.checksum_version(session)
    if not entry.has_checksum_version(version):
        return "its checksum is outdated"
    if not has_shape(session, entry) or (check_rows and not is_intact(session, entry, version)):
        return EDITED
    return None


class Step:
    """Carries out a plan, and whichever other plan turns out to be needed in its place."""

    def __init__(self, inputs: str, context: SyncContext) -> None:
        """`inputs` is the state of the feeds that the element reads, from before any snapshot."""
        self.unreadable: dict[str, DqError] = {}  # the members that were left out, and why
        self._inputs = inputs
        self._context = context
        self.changed_at_failure: Failure | None = None
        self._has_read_plainly = False
        self._started = time.perf_counter()

    def run(self, plan: Plan, finish: Callable[[Plan, SourceRead, SyncContext], T]) -> T:
        """Reads the source, and gives that to `finish`, which commits or previews it."""
        plan = self._without(plan, trials.unable_to_join(plan, self._context))
        while True:
            try:
                with ExitStack() as spools:
                    return finish(plan, self._read(plan, spools), self._context)
            except ReplanError as replan:
                plan = replan.plan
            except (QueryError, SetupError) as error:
                plan = self._plan_around(plan, error)

    def _plan_around(self, plan: Plan, error: QueryError | SetupError) -> Plan:
        """A plan that may avoid the error. Raises it if there is none."""
        is_from_rows = isinstance(error, QueryError) and not error.seen_by_probe
        if is_from_rows and not (plan.resync or self._has_read_plainly):
            # Our own filters can trip over values that the user's query steps around. Only the
            # query as it is written may fail the element, so it gets one more try without them.
            self._has_read_plainly = True
            plain = replace(plan, element=replace(plan.element, changed_at=None))
            return replace(plain.as_resync(""), rebuild=False, resync=None)
        if unreadable := trials.unreadable_members(plan.element, self._context, is_from_rows):
            return self._without(plan, unreadable)
        raise error

    def _without(self, plan: Plan, unreadable: Mapping[str, DqError]) -> Plan:
        self.unreadable |= unreadable
        return replace(plan, element=plan.element.without(unreadable))

    def _read(self, plan: Plan, spools: ExitStack) -> SourceRead:
        entry = None if plan.resync else plan.entry  # which a re-sync takes nothing from
        with self._context.query(plan.element, plan.period.end) as query:
            self._check(plan, query)
            seen_at = self._context.project.now()
            known = entry.source_columns if entry else ()
            if entry and not has_members(plan.element, entry):
                raise ReplanError(_for_changed_columns(plan))
            scan = Scan(query, query.columns(known, by_sample=plan.entry is None))
            if entry and scan.columns != known:
                raise ReplanError(_for_changed_columns(plan))
            if entry and query.digest_version != entry.digest_version:
                raise ReplanError(plan.as_resync("its digests are outdated"))
            fetched = fetch(plan, scan, self._context, spools)
            if scan.is_scale_exceeded and (measured := query.columns()) != scan.columns:
                if entry:
                    raise ReplanError(_for_changed_columns(plan))
                scan = Scan(query, measured)  # the sample had none of the longest decimals
                fetched = fetch(plan, scan, self._context, spools)
        horizon = query.versions.horizon if query.versions else None
        if entry and not plan.verify:
            horizon = continued_horizon(entry, scan)
        return SourceRead(
            fetched,
            scan.columns,
            query.digest_version,
            horizon,
            query.source,
            self._inputs,
            seen_at,
            self._started,
        )

    def _check(self, plan: Plan, query: Query) -> None:
        """Raises if the source, as this snapshot shows it, cannot serve the plan."""
        try:
            query.require_same_source(plan.entry)
        except SourceChangedError:
            if not plan.request.accept_source:
                raise
            if not plan.resync:
                raise ReplanError(plan.as_resync("its source changed")) from None
        element, columns = plan.element, query.declared_columns
        require_satisfiable(element, columns[: element.width])
        for member, column in zip(element.value_members, columns[element.width :], strict=True):
            require_satisfiable(member, [column])
        if query.changed_at_failure:
            self.changed_at_failure = query.changed_at_failure
            plan = replace(plan, element=replace(plan.element, changed_at=None))
            if not plan.verify:
                plan = plan_step(plan.element, plan.entry, plan.request) or plan
            raise ReplanError(plan)


def _for_changed_columns(plan: Plan) -> Plan:
    whose = "its table's" if plan.element.is_table else "its"
    return plan.as_resync(f"{whose} columns changed")
