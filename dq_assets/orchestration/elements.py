"""Elements as partitioned assets.

All elements of one cadence are one op, and a backfill is one run of it. Dagster would otherwise
run days in any order, and spend far longer starting processes than syncing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

import dagster as dg
from pydantic import Field

from dq_assets.model.elements import Element
from dq_assets.model.findings import CheckFailed
from dq_assets.model.outcomes import FIRST_LOAD, AlreadyDone, Failed, Outcome, Synced
from dq_assets.model.periods import Cadence
from dq_assets.orchestration import checks, event_log, metadata
from dq_assets.orchestration.event_log import Event
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import element_spec
from dq_assets.project import Project

_OP_NAMES = {"day": "sync_daily", "hour": "sync_hourly"}


class AcceptConfig(dg.Config):
    """What a sync refuses, unless a person accepts it."""

    force: bool = Field(
        default=False,
        description="Go on even if a table loses more rows than its max_delete allows.",
    )
    accept_source: bool = Field(
        default=False,
        description="If a source's URL now leads to another database, read that database.",
    )


class SyncConfig(AcceptConfig):
    resync: bool = Field(default=False, description="Rebuild the tables from their queries.")


def element_assets(loaded: LoadedProject, cadence: Cadence) -> dg.AssetsDefinition:
    elements = loaded.by_cadence[cadence]

    @dg.multi_asset(
        name=loaded.keys.named(_OP_NAMES[cadence.every]),
        specs=[element_spec(loaded, element) for element in elements],
        check_specs=[spec for e in elements for spec in checks.check_specs(loaded, e)],
        partitions_def=loaded.partitions(cadence),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def sync(context: dg.AssetExecutionContext, config: SyncConfig):  # type: ignore[no-untyped-def]
        with working(loaded, context.op_execution_context) as project:
            yield from _Run(context, project, loaded).events(config)

    return sync


class _Run:
    """One run of the op: syncs the selected elements, and turns the outcomes into events."""

    def __init__(
        self, context: dg.AssetExecutionContext, project: Project, loaded: LoadedProject
    ) -> None:
        self._context = context
        self._project = project
        self._loaded = loaded
        self._keys = loaded.keys
        self._dates = event_log.date_materializations(context)
        self._failures: list[Failed | CheckFailed] = []
        self._has_other_steps = len(context.job_def.nodes) > 1
        self._outputs: dict[str, metadata.Metadata] = {}
        self._names = self._still_followed(context.selected_asset_keys)
        self._partitions = list(context.partition_keys) if self._names else []
        self._unreported = {name: list(self._partitions) for name in self._names}
        self._latest_commit: dict[str, metadata.Metadata] = defaultdict(dict)  # by element

    def events(self, config: SyncConfig) -> Iterator[Event]:
        if self._names:  # or else only checks were asked for
            yield from self._sync(config)
        yield from self._dropped_tables()
        yield from self._checks()
        if self._failures:
            raise checks.failure_of(self._failures)

    def _still_followed(self, keys: Iterable[dg.AssetKey]) -> list[str]:
        """The names of these assets, but for the tables that their source has dropped by now."""
        return sorted(set(map(self._keys.name, keys)) - self._project.gone_tables())

    def _dropped_tables(self) -> Iterator[Event]:
        """Without an output for each, Dagster would fail a backfill and skip the later steps."""
        dropped = set(map(self._keys.of, self._project.gone_tables()))
        for key in dropped & self._context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=metadata.NO_LONGER_FOLLOWED)

    def _sync(self, config: SyncConfig) -> Iterator[Event]:
        for state in self._project.element_states(*self._names):
            if state.entry and state.status.due_at:
                self._advance(state.asset, state.entry.token, state.status.due_at)
        for outcome in self._project.iter_sync(
            *self._names,
            through=self._partitions[-1],
            verify=True,
            resync=config.resync,
            force=config.force,
            accept_source=config.accept_source,
        ):
            if outcome.element not in self._unreported:
                continue  # it was synced with a selected element, and the sensor reports that
            yield from self._materializations(outcome)
            if isinstance(outcome, Failed):
                self._context.log.error(str(outcome))
                self._failures.append(outcome)
        if self._has_other_steps:
            yield from self._outputs_for_other_steps()

    def _advance(self, element: Element, token: str, due_at: datetime) -> None:
        """Give the element's next materializations this commit, and the date for this lag."""
        date = self._loaded.materialization_date(element, due_at, self._project.now())
        self._dates[self._keys.of(element.name)] = date
        self._latest_commit[element.name] = {"commit": token[:8]}

    def _materializations(self, outcome: Outcome) -> Iterator[Event]:
        """An event for each period done, even if done before: a backfill fails without it."""
        name = outcome.element
        element = self._project.config.elements.get(name) or self._loaded.config.elements[name]
        settled: dict[str, metadata.Metadata] = {}
        if isinstance(outcome, Synced):
            self._advance(element, outcome.token, element.cadence.period_at(outcome.period.end).end)
            covered = outcome.covered
            if outcome.resync == FIRST_LOAD:
                start = self._loaded.starts[self._loaded.config.elements[name].cadence]
                covered = tuple(element.cadence.between(start, outcome.period.start))
            settled = {period.label: {"outcome": "covered_by_snapshot"} for period in covered}
            settled[outcome.period.label] = metadata.of_commit(
                element, outcome.commit, outcome.columns
            )
        done = outcome.last_period if isinstance(outcome, Failed) else outcome.period.label
        unreported = self._unreported[name]
        if isinstance(outcome, Failed) and unreported:
            unreported.pop()  # what was asked for did not happen, even if its day was done before
        for label in [label for label in unreported if done and label <= done]:
            unreported.remove(label)
            settled.setdefault(label, {"outcome": "already_done"})
        for label, values in sorted(settled.items()):
            values |= self._latest_commit[name]
            if isinstance(outcome, AlreadyDone):
                values["dagster/row_count"] = outcome.validity.valid
            if self._has_other_steps and [label] == self._partitions:
                self._outputs[name] = values
            else:
                yield dg.AssetMaterialization(self._keys.of(name), partition=label, metadata=values)

    def _outputs_for_other_steps(self) -> Iterator[Event]:
        """Yield an output for each element, anchors first: only that lets later steps run.

        An output stands for all the run's days, so a backfill reports each of them again.
        """
        failed = {failure.element for failure in self._failures}
        names = self._still_followed(self._context.selected_asset_keys)
        for element in self._project.elements(*names) if names else ():
            if element.name not in failed:
                values = self._outputs.get(element.name, {"outcome": "already_done"})
                values |= self._latest_commit[element.name]
                yield dg.MaterializeResult(asset_key=self._keys.of(element.name), metadata=values)

    def _checks(self) -> Iterator[Event]:
        selected = self._context.selected_asset_check_keys
        self._failures += checks.run_selected(self._context, self._keys, self._project)
        names = self._still_followed(key.asset_key for key in selected)
        for state in self._project.element_states(*names) if names else ():
            results = checks.results_of(
                self._loaded, state, self._loaded.config.elements[state.name]
            )
            yield from checks.selected_evaluations(selected, self._keys.of(state.name), results)
