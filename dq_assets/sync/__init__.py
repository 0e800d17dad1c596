"""Keeps one element equal to its query: plan a step, fetch its patch, judge it, commit it."""

from dataclasses import replace

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Synced
from dq_assets.sync.plan import Request, plan_step
from dq_assets.sync.step import Step, Workshop
from dq_assets.warehouse.dead_letters import validity_of
from dq_assets.warehouse.tables import ElementTables

__all__ = ["Request", "Workshop", "take_step"]


def take_step(element: Element, request: Request, workshop: Workshop) -> Synced | AlreadyDone:
    """Does the oldest thing that the request leaves to do."""
    warehouse = workshop.warehouse
    entry = warehouse.entry(element.name)
    plan = plan_step(element, entry, request)
    if entry is not None and not (plan and plan.resync):
        with warehouse.since(element.name, entry, write=False) as session:
            if not ElementTables(session, element, entry.columns).is_intact(entry.held):
                request = replace(request, resync="its table was changed from outside")
                plan = plan_step(element, entry, request)
            if plan is None:
                validity = validity_of(session, element, entry.held.rows, entry.invalid)
                newest = element.cadence.last_closed(entry.done_until)
                return AlreadyDone(element.name, newest, validity)
    assert plan is not None
    return Step(element, entry, request, workshop).run(plan)
