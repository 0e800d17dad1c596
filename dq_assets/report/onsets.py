"""Works out when each problem began, as far as that is recorded."""

from collections.abc import Mapping
from datetime import datetime

from dq_assets.checks.state import ElementState, IntakeState, ViewState
from dq_assets.model.deliveries import Delivery
from dq_assets.model.findings import References
from dq_assets.model.problems import Problem
from dq_assets.monitor.survey import Survey
from dq_assets.runtime.context import fingerprint

Onset = tuple[datetime, bool]  # a time, and whether the problem is known to have begun then


class Onsets:
    """Dates the problems of a survey. `noted` has when each was first seen, by its `key`."""

    def __init__(self, survey: Survey, noted: Mapping[str, datetime]) -> None:
        self._states = {state.name: state for state in survey.tables}
        self._noted = noted
        self._notices = {notice.cause: notice.at for notice in survey.config.notices}
        self._unclaimed = {d.digest[:16]: d.received_at for d in survey.unclaimed}

    @staticmethod
    def key(problem: Problem) -> str:
        return fingerprint(problem.name, problem.topic, problem.headline)

    def of(self, problem: Problem) -> Onset | None:
        state = self._states.get(problem.name)
        began = self._notices.get(problem.cause) or self._unclaimed.get(problem.cause)
        if began := began or (_began(problem, state) if state else None):
            return began, True
        seen = [self._noted.get(self.key(problem)), state and _last_found(problem, state)]
        return min(((at, False) for at in seen if at), default=None)


def _began(problem: Problem, state: ElementState | IntakeState | ViewState) -> datetime | None:
    failing_since = state.last_failure.first_at if state.last_failure else None
    if problem.topic == "failure" or isinstance(state, ViewState):
        return failing_since if problem.topic in ("failure", state.name) else None
    if problem.topic in ("lag", "expected"):
        return state.status.due_at if state.status.lag else failing_since
    if problem.topic == "delivery" and isinstance(state, IntakeState):
        files = (d for d in state.summary.unresolved if _is_about(problem, d))
        return min((delivery.received_at for delivery in files), default=None)
    references = state.stored.get("references")
    if problem.topic == "references" and isinstance(references, References):
        return references.failing_since or references.at
    return None


def _is_about(problem: Problem, delivery: Delivery) -> bool:
    return problem.cause == f"{delivery.name} {delivery.digest[:16]}"


def _last_found(problem: Problem, state: ElementState | IntakeState | ViewState) -> datetime | None:
    """When the check last ran that found it."""
    if problem.topic == "validity" and isinstance(state, ElementState):
        return state.status.verified_at
    result = state.stored.get(problem.check.partition(" ")[0])
    last = result[-1] if isinstance(result, list) and result else result
    return getattr(last, "at", None) if problem.topic != "overdue" else None
