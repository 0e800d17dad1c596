"""One step of one element: a snapshot of the source is read and closed, and then committed.

The warehouse is never held for writing while a source is awaited.
"""

import time
from contextlib import ExitStack
from dataclasses import replace

from dq_assets.config.definition import inputs_of
from dq_assets.errors import QueryError, SourceChangedError
from dq_assets.extract import Query, Scan
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import AlreadyDone, Failure, Synced
from dq_assets.sync.commit import SourceRead, commit
from dq_assets.sync.context import SyncContext
from dq_assets.sync.plan import EDITED, Plan, ReplanError, Request, plan_resync, plan_step
from dq_assets.sync.reconcile import fetch
from dq_assets.validation.satisfiable import require_satisfiable
from dq_assets.warehouse import deliveries
from dq_assets.warehouse.dead_letters import validity_of
from dq_assets.warehouse.tables import ElementTables

_COLUMNS_CHANGED = "its columns changed"


def take_step(element: Element, request: Request, context: SyncContext) -> Synced | AlreadyDone:
    """Does the oldest period that the request leaves to do."""
    with context.warehouse.read_entry(element.name) as (session, entry):
        feeds = (
            deliveries.feed_summaries(session) if session and element.source.intake_tables else {}
        )
        inputs = inputs_of(element, feeds)
        # Only the source itself can tell whether a new URL leads to the same database.
        if entry and (
            entry.inputs != inputs or entry.source_has_moved(element.source, context.home)
        ):
            request = replace(request, verify=True)
        plan = plan_step(element, entry, request)
        if session and entry and not (plan and plan.resync):
            tables = ElementTables(session, element, entry.columns)
            if why := _reason_to_resync(tables, entry, context, check_rows=plan is None):
                plan = plan_resync(element, entry, request, why)
            elif plan is None:
                validity = validity_of(session, element, entry.table_checksum.rows, entry.invalid)
                newest = element.cadence.last_closed(entry.done_until)
                return AlreadyDone(element.name, newest, validity)
    assert plan
    step = Step(inputs, context)
    try:
        return step.run(plan)
    except QueryError as error:
        if plan.resync or error.seen_by_probe:
            raise
    # Our own filters can trip over values that the user's query steps around. Only the query
    # as it is written may fail the element, so it gets one more try without them.
    whole = plan_resync(replace(element, changed_at=None), entry, request, "")
    return step.run(replace(whole, rebuild=False, resync=None))


def _reason_to_resync(
    tables: ElementTables, entry: Entry, context: SyncContext, check_rows: bool
) -> str | None:
    """Checks the stored table. A step that verifies checks its rows later, in the commit."""
    version = context.warehouse.checksum_version(tables.session)
    if not entry.has_checksum_version(version):
        return "its checksum is outdated"
    if not tables.has_shape(entry) or (check_rows and not tables.is_intact(entry, version)):
        return EDITED
    return None


class Step:
    """Carries out a plan, and whichever other plan turns out to be needed in its place."""

    def __init__(self, inputs: str, context: SyncContext) -> None:
        """`inputs` is the state of the feeds that the element reads, from before any snapshot."""
        self._inputs = inputs
        self._context = context
        self._changed_at_failure: Failure | None = None
        self._started = time.perf_counter()

    def run(self, plan: Plan) -> Synced:
        while True:
            try:
                with ExitStack() as spools:
                    synced = commit(plan, self._read(plan, spools), self._context)
                return replace(synced, changed_at_failure=self._changed_at_failure)
            except ReplanError as replan:
                plan = replan.plan

    def _read(self, plan: Plan, spools: ExitStack) -> SourceRead:
        entry = None if plan.resync else plan.entry  # which a re-sync takes nothing from
        with self._context.query(plan.element, plan.period.end) as query:
            self._check(plan, query)
            scan = Scan(query, query.columns(known=entry.columns if entry else ()))
            digest_version = query.snapshot.reader.digest_version
            if entry and scan.columns != entry.columns:
                raise ReplanError(plan.as_resync(_COLUMNS_CHANGED))
            if entry and digest_version != entry.digest_version:
                raise ReplanError(plan.as_resync("its digests are outdated"))
            fetched = fetch(plan, scan, self._context, spools)
            if entry and scan.is_scale_exceeded and query.columns() != entry.columns:
                raise ReplanError(plan.as_resync(_COLUMNS_CHANGED))
        return SourceRead(
            fetched, scan.columns, digest_version, query.source, self._inputs, self._started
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
        require_satisfiable(plan.element, query.declared_columns)
        if query.changed_at_failure:
            self._changed_at_failure = query.changed_at_failure
            plan = replace(plan, element=replace(plan.element, changed_at=None))
            if not plan.verify:
                plan = plan_step(plan.element, plan.entry, plan.request) or plan
            raise ReplanError(plan)
