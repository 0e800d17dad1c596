"""Keeps one element equal to its query: plan a step, fetch its patch, judge it, commit it."""

from dataclasses import replace

from dq_assets.config.definition import inputs_of
from dq_assets.errors import QueryError
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Synced
from dq_assets.sync.context import SyncContext
from dq_assets.sync.plan import EDITED, Request, plan_resync, plan_step
from dq_assets.sync.step import Step
from dq_assets.warehouse import deliveries
from dq_assets.warehouse.dead_letters import validity_of
from dq_assets.warehouse.tables import ElementTables

__all__ = ["Request", "Workshop", "take_step"]


def take_step(element: Element, request: Request, context: SyncContext) -> Synced | AlreadyDone:
    """Does the oldest thing that the request leaves to do."""
    warehouse = context.warehouse
    with warehouse.current(element.name) as (session, entry):
        if entry and entry.source_has_moved(element.source, context.home):
            request = replace(request, verify=True)  # only the source can tell if it is the same
        feeds = deliveries.feed_summaries(session) if session and element.source.own_tables else {}
        inputs = inputs_of(element, feeds)
        if entry and entry.inputs != inputs:
            request = replace(request, verify=True)
        plan = plan_step(element, entry, request)
        if session and entry and not (plan and plan.resync):
            if not entry.is_checked_as(warehouse.checksum_version(session)):
                plan = plan_resync(element, entry, request, "its checksum is outdated")
            elif not ElementTables(session, element, entry.columns).has_shape(entry):
                plan = plan_resync(element, entry, request, EDITED)
    if plan is None:
        assert entry
        with context.tables(element, entry, entry.columns, write=False) as tables:
            if tables.is_intact(entry, warehouse.checksum_version(tables.session)):
                validity = validity_of(
                    tables.session, element, entry.table_checksum.rows, entry.invalid
                )
                newest = element.cadence.last_closed(entry.done_until)
                return AlreadyDone(element.name, newest, validity)
        plan = plan_resync(element, entry, request, EDITED)
    step = Step(element, entry, inputs, request, context)
    try:
        return step.run(plan)
    except QueryError as error:
        if entry is None or plan.resync or error.seen_by_probe:
            raise
    # Our own filters can trip over values that the user's query steps around. Only the query
    # as it is written can fail the element.
    whole = plan_resync(element, entry, request, "")
    return step.run(replace(whole, resync=None, read_all=True))
