"""One step of one element: plan, read, prove, commit.

Take a table of a million rows, a day after its last sync.

1. Plan. The table's entry in the ledger says which period is next (`plan.py`).
2. Read. One snapshot of the source is opened. One scan sums a hash of each row, its *digest*, to a
   checksum. In PostgreSQL it also shows the rows that were written since the last proof, whose
   place among the transactions is the *horizon*. Elsewhere `changed_at` suggests them. They are
   fetched, validated and spooled as a patch (`reconcile.py`).
3. Prove. With that patch, the digests that we keep must add up to the source's checksum. If not, as
   when rows were deleted, the same snapshot is searched further until they do. Then it is closed.
4. Commit. One transaction checks the proof again, and writes the rows, dead letters, history and
   entry (`commit.py`). So the warehouse is never held for writing while a source is awaited.
   It first checks that nobody else has edited our table, by its seal or else by summing it.

The columns of a `tables:` entry are its *members*: elements that share the step of its anchor.

After an outage, a table with `changed_at` takes a step for each missed period. Those steps apply
the rows of their period and skip the proof, which the last step makes for all.

A step may find that its plan does not fit, as when a column has changed. It then returns a `Retry`
with a better plan, and `carry_out` starts again with a new snapshot. That ends, since each retry
gives something up: the search for changes, our stored rows, our filters or a member. A transient
error, such as a lost connection, is raised instead, and `context.py` calls `take_step` again after
a pause.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from dq_assets.config.definition import has_members, inputs_of, lacks_history
from dq_assets.errors import QueryError, SetupError, SourceChangedError
from dq_assets.extract import Query, Scan
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import AlreadyDone, Outcome
from dq_assets.model.refresh import is_refresh_due
from dq_assets.sync import trials
from dq_assets.sync.commit import SourceRead, commit
from dq_assets.sync.context import SyncContext
from dq_assets.sync.plan import EDITED, Plan, Request, Retry, plan_rejoin, plan_resync, plan_step
from dq_assets.sync.reconcile import continued_horizon, fetch
from dq_assets.warehouse import Session, ledger
from dq_assets.warehouse.elements.tables import has_shape, is_intact
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters.dead_letters import validity_of

T = TypeVar("T")


def take_step(element: Element, request: Request, context: SyncContext) -> Sequence[Outcome]:
    """Does the oldest period that is left. Returns the element's outcome, and then its members'."""
    with context.warehouse.read_entry(element.name) as (session, entry):
        feeds = session and element.source.is_warehouse and deliveries.feed_summaries(session)
        inputs = inputs_of(element, feeds or {})
        if entry and _needs_verifying(element, entry, inputs, context):
            request = replace(request, verify=True)
        plan = plan_step(element, entry, request)
        if session and plan is None:
            members = ledger.entries(session, [member.name for member in element.members])
            plan = plan_rejoin(element, entry, members, request)
        if session and entry and not (plan and plan.resync):
            if why := _reason_to_resync(session, entry, context, check_rows=plan is None):
                plan = plan_resync(element, entry, request, why)
            elif plan is None:
                entries = {element.name: entry, **members}
                return [_done(session, e, entries[e.name]) for e in element.with_members]
    assert plan
    plan, outcomes = carry_out(plan, inputs, context, commit)
    for member in element.members:
        if error := plan.unreadable.get(member.name):
            outcomes += context.failures([member], error)
    return outcomes


def carry_out(
    plan: Plan,
    inputs: str,
    context: SyncContext,
    finish: Callable[[Plan, SourceRead, SyncContext], T | Retry],
) -> tuple[Plan, T]:
    """Reads the source and commits what was read, until a plan succeeds.

    Args:
        plan: The first plan to try.
        inputs: The state of the feeds that the element reads, from before any snapshot.
        context: The run's warehouse and connections.
        finish: `commit`, or for `dq plan` a function that only previews the commit.

    Returns:
        The plan that succeeded, and what `finish` returned for it.
    """
    started = time.perf_counter()
    plan = plan.without(trials.unable_to_join(plan, context))
    while True:
        with ExitStack() as spools:
            try:
                read = _read(plan, context, spools, inputs, started)
                result = read if isinstance(read, Retry) else finish(plan, read, context)
            except (QueryError, SetupError) as error:
                result = _retry_around(error, plan, context)
        if not isinstance(result, Retry):
            return plan, result
        plan = result.plan


def _read(
    plan: Plan, context: SyncContext, spools: ExitStack, inputs: str, started: float
) -> SourceRead | Retry:
    """Opens one snapshot, fetches the proven patch from it, and closes it."""
    entry = None if plan.resync else plan.entry  # which a re-sync takes nothing from
    with context.query(plan.element, plan.current_at) as query:
        if retry := _retry_for_source(plan, query):
            return retry
        seen_at = context.project.now()
        known = entry.source_columns if entry else ()
        if entry and not has_members(plan.element, entry):
            return _retry_for_columns(plan)
        scan = Scan(query, query.columns(known, plan.samples_decimals))
        if entry and scan.columns != known:
            return _retry_for_columns(plan)
        if entry and query.digest_version != entry.digest_version:
            return Retry(plan.as_resync("its digests are outdated"))
        fetched = fetch(plan, scan, context, spools)
        # A decimal without a declared scale may have turned out to need another.
        if scan.is_scale_exceeded and query.columns() != scan.columns:
            measured = replace(plan, samples_decimals=False)
            return _retry_for_columns(plan) if entry else Retry(measured)
    horizon = query.versions.horizon if query.versions else None
    if entry and not plan.verify:
        horizon = continued_horizon(entry, scan)
    return SourceRead(
        fetched, scan.columns, query.digest_version, horizon, query.source, inputs, seen_at, started
    )


def _retry_for_source(plan: Plan, query: Query) -> Retry | None:
    """Another plan, if the source as described needs one. Raises if none would serve."""
    try:
        query.require_same_source(plan.entry)
    except SourceChangedError:
        if not plan.request.accept_source:
            raise
        if not plan.resync:
            return Retry(plan.as_resync("its source changed"))
    trials.require_satisfiable_schemas(query)
    if failure := query.changed_at_failure:
        return Retry(plan.without_changed_at(failure))
    return None


def _retry_for_columns(plan: Plan) -> Retry:
    whose = "its table's" if plan.element.is_table else "its"
    return Retry(plan.as_resync(f"{whose} columns changed"))


def _retry_around(error: QueryError | SetupError, plan: Plan, context: SyncContext) -> Retry:
    """A plan that may avoid an error. Raises the error if there is none."""
    is_from_rows = isinstance(error, QueryError) and not error.seen_by_probe
    if is_from_rows and not (plan.resync or plan.is_plain):
        # Our own filters can trip over values that the user's query steps around. Only the query
        # as it is written may fail the element, so it gets one more try without them.
        return Retry(plan.as_plain_read())
    if unreadable := trials.unreadable_members(plan.element, context, is_from_rows):
        return Retry(plan.without(unreadable))  # the table's other columns go on
    raise error


def _needs_verifying(element: Element, entry: Entry, inputs: str, context: SyncContext) -> bool:
    """Whether an element must be verified now, even if no period is pending."""
    return (
        entry.inputs != inputs
        or is_refresh_due(element, entry, context.project.now())
        # Only the source itself can tell whether a new URL leads to the same database.
        or entry.source_has_moved(element.source, context.home)
        or any(lacks_history(part, entry) for part in element.with_members)
    )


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


def _done(session: Session, element: Element, entry: Entry) -> AlreadyDone:
    counts = entry.table_checksum.rows, entry.invalid, entry.incomplete
    validity = validity_of(session, element, *counts)
    return AlreadyDone(element.name, element.cadence.last_closed(entry.done_until), validity)
