"""The part of the API that only Dagster's definitions, sensors and runs need."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dq_assets import queries
from dq_assets.checks import scheduled_checks
from dq_assets.checks.state import IntakeState, ViewState
from dq_assets.config.definition import feeds_read
from dq_assets.errors import ConfigError, DqError
from dq_assets.ingest.arrivals import Arrival, claim_arrivals, new_arrivals
from dq_assets.maintenance.views import refresh_views
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Commit, Failed, Failure, Probe
from dq_assets.model.problems import RUNS, LastFailure
from dq_assets.monitor import alerts
from dq_assets.monitor.due import Due, claim_due
from dq_assets.monitor.probe import probe_due
from dq_assets.monitor.survey import (
    Survey,
    element_states,
    intake_states,
    survey_despite_failures,
    view_states,
)
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import commit_log

_FIRST_SEEN = "(first seen by Dagster)"


class Daemon:
    """Reached as `Project.daemon`."""

    def __init__(self, context: ProjectContext) -> None:
        self._context = context
        self.heartbeats = context.journal.heartbeats  # each working run's last one, by its id

    def first_seen(self) -> datetime:
        """When Dagster first loaded the project, so that all its processes agree on partitions."""
        journal, now = self._context.journal, self._context.now()
        with suppress(DqError):  # `watch` reports a journal that cannot be used
            journal.record_first_attempts([_FIRST_SEEN], now)
            return journal.first_attempts.all()[_FIRST_SEEN]
        return now

    def lineage(self, element: Element) -> tuple[list[tuple[str, ...]], list[str]]:
        """The source's tables, and the feeds, that an element's query reads."""
        if element.source.intake_tables is not None:
            return [], feeds_read(element)
        return queries.tables_read(element.query, element.source.address.dialect), []

    def claim_due(self, busy: Collection[str]) -> Due:
        return claim_due(self._context, busy)

    def claim_arrivals(self, names: Iterable[str]) -> list[Arrival]:
        return claim_arrivals(self._context, names)

    def new_arrivals(self, name: str) -> list[Arrival]:
        return new_arrivals(self._context, [name])

    def probe_due(self, limit: int) -> list[Probe]:
        return probe_due(self._context, limit)

    def survey(self) -> Survey:
        return survey_despite_failures(self._context)

    def watch(self, mistake: ConfigError | None) -> Survey:
        """Survey the project and send its alerts. `mistake` is in `dq.yaml` as it is now."""
        survey = self.survey()
        survey = replace(survey, project=replace(survey.project, mistake=mistake))
        notified = alerts.notify(self._context, survey.problems())
        return replace(survey, project=replace(survey.project, notified=notified))

    def run_checks(
        self, selected: Mapping[str, list[str]], synced: Collection[str]
    ) -> list[Failed]:
        """Run the scheduled checks that a run selected, given as asset names by check name.

        Returns the failures of the expensive ones. A cheap one that fails stays due.
        """
        failures = []
        for check in scheduled_checks():
            skipped = synced if check.is_expensive else ()
            names = [name for name in selected.get(check.name, ()) if name not in skipped]
            results = list(check.run(self._context, names)) if names else []
            if check.is_expensive:
                failures += [result for result in results if isinstance(result, Failed)]
        return failures

    def intake_state(self, name: str) -> IntakeState:
        return intake_states(self._context, [self._context.config.intakes[name].inbox])[0]

    def refresh_views(self) -> list[ViewState]:
        """Make the wide views anew where they differ from `dq.yaml`, and return their states."""
        with suppress(DqError):  # the state of the view that failed says so
            refresh_views(self._context)
        return view_states(self._context, element_states(self._context, self._context.elements()))

    def commits(self, name: str) -> list[Commit]:
        """An element's commits, oldest first. Raises at once if the warehouse is locked."""
        with self._context.warehouse.read_session(0) as session:
            return commit_log.commits(session, name) if session else []

    def record_runs_failure(self, error: DqError | None) -> None:
        """Record why Dagster's runs cannot reach the warehouse, or with None that they can."""
        journal, now = self._context.journal, self._context.now()
        if error:
            journal.record_failure(RUNS, LastFailure(Failure.of(error), now, seen_by_probe=False))
        else:
            journal.last_failures.remove(RUNS)

    def release(self) -> None:
        """Close the warehouse's file, which `commits` and check results leave open."""
        self._context.warehouse.release()
