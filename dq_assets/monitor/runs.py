"""Notices a job of the daemon whose runs keep failing, where no table's own check would say so.

A sensor counts each run that it starts, and the run takes the count back when it gets to its end.
So a run that is killed, or never starts, is noticed like one that raises.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from dq_assets.errors import DqError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import AUDIT, LastFailure, UnfinishedRuns
from dq_assets.runtime.backoff import FAILURE_GRACE
from dq_assets.runtime.context import ProjectContext

_STARTS = 3  # in a row, from which a job is failing


def record_run_start(context: ProjectContext, job: str, names: Collection[str]) -> None:
    """Count a run of `job` for each element, feed or other work that it is started for."""
    namespace = context.journal.unfinished_runs
    known, first = namespace.some(names), UnfinishedRuns(job, context.now(), 0)
    runs = {name: known.get(name, first) for name in names}
    namespace.put({name: replace(r, job=job, starts=r.starts + 1) for name, r in runs.items()})


def record_run_end(
    context: ProjectContext, names: Collection[str], failure: Failure | None = None
) -> None:
    """Record that a run got to its end, or the `failure` that stopped it."""
    namespace = context.journal.unfinished_runs
    with suppress(DqError):  # `health` reports a journal that cannot be used
        if failure is None:
            namespace.remove(*names)
            return
        # The run's log has the whole message, which may quote data.
        public = replace(failure, cause=failure.public_cause)
        last = LastFailure(public, context.now(), seen_by_probe=False)
        namespace.put({name: replace(r, last=last) for name, r in namespace.some(names).items()})


def failing_jobs(
    context: ProjectContext, shown: Collection[Failure]
) -> Iterator[tuple[str, Failure]]:
    """Each job that keeps failing, and why, unless that is one of the failures already `shown`."""
    declared = {*context.config.elements, *context.config.intakes, AUDIT, UNCLAIMED}
    causes = {failure.public_cause for failure in shown}
    for name, runs in context.journal.unfinished_runs.all().items():
        failure = runs.last.failure if runs.last else None
        is_passing = failure and failure.kind == "transient"
        if name not in declared or runs.starts < _STARTS or (failure and failure.cause in causes):
            continue
        if not (is_passing and context.now() - runs.since < FAILURE_GRACE):
            why = (
                failure.cause
                if failure
                else "they end without an error message, as a killed run does."
            )
            cause = f"its runs keep failing: {why}"
            remedy = (
                f"Open the runs of {runs.job} in Dagster. This alert ends when one of them "
                "succeeds."
            )
            yield runs.job, Failure("permanent", cause, remedy, cause)
