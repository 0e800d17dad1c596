"""Elements as partitioned assets.

All elements of one cadence are one op, and a backfill is one run of it. Dagster would otherwise
run days in any order, and spend far longer starting processes than syncing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import dagster as dg
from pydantic import Field

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import FIRST_LOAD, AlreadyDone, Failed, Outcome, Synced
from dq_assets.model.periods import Cadence
from dq_assets.orchestration import checks, event_log, freshness, metadata
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import element_spec
from dq_assets.orchestration.verdicts import selected
from dq_assets.project import Project

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation

OP_NAMES = {"day": "sync_daily", "hour": "sync_hourly"}


class SyncConfig(dg.Config):
    resync: bool = Field(default=False, description="Build the tables anew from their queries.")
    force: bool = Field(default=False, description="Accept a loss that the shrink guard refuses.")


def element_assets(mount: LoadedProject, cadence: Cadence) -> dg.AssetsDefinition:
    keys, elements, known = mount.keys, mount.by_cadence[cadence], mount.project.config.elements

    @dg.multi_asset(
        name=mount.keys.named(OP_NAMES[cadence.every]),
        specs=[
            element_spec(keys, e, known, mount.ledger.get(e.name), mount.kind) for e in elements
        ],
        check_specs=[spec for element in elements for spec in checks.check_specs(keys, element)],
        partitions_def=mount.partitions(cadence),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def sync(context: dg.AssetExecutionContext, config: SyncConfig):  # type: ignore[no-untyped-def]
        with working(mount, context.op_execution_context) as project:
            yield from _Run(context, project, mount, cadence).events(config)

    return sync


class _Run:
    def __init__(
        self,
        context: dg.AssetExecutionContext,
        project: Project,
        mount: LoadedProject,
        cadence: Cadence,
    ) -> None:
        self._context = context
        self._project = project
        self._mount = mount
        self._keys = mount.keys
        self._start = mount.starts[cadence]
        self._dates = event_log.date_materializations(context)
        self._failures: list[Failed] = []
        self._has_other_steps = len(context.job_def.nodes) > 1
        self._outputs: dict[str, metadata.Metadata] = {}
        self._names = sorted(map(mount.keys.name, context.selected_asset_keys))
        self._asked = list(context.partition_keys) if self._names else []
        self._unreported = {name: list(self._asked) for name in self._names}
        self._commits: dict[str, str] = {}  # the latest token of each element

    def events(self, config: SyncConfig) -> Iterator[Event]:
        for facts in self._project.element_states(*self._names) if self._names else ():
            if facts.entry and facts.status.due_at:
                self._advance(facts.element, facts.entry.token, facts.status.due_at)
        for outcome in self._outcomes(config):
            yield from self._materializations(outcome)
            if isinstance(outcome, Failed):
                self._context.log.error(str(outcome))
                self._failures.append(outcome)
        yield from self._outputs_for_other_steps()
        yield from self._checks()
        if self._failures:
            raise failure_of(self._failures)

    def _advance(self, element: Element, token: str, due_at: datetime) -> None:
        """From here on, the element's materializations tell of this commit and this lag."""
        windows = freshness.of_element(self._mount.project.config.elements[element.name])
        date = windows.date([(due_at, element.lag)], self._project.now())
        self._dates[self._keys.of(element.name)], self._commits[element.name] = date, token[:8]

    def _outcomes(self, config: SyncConfig) -> Iterator[Outcome]:
        if not self._names:  # only checks were asked for
            return iter(())
        return self._project.iter_sync(
            *self._names,
            through=self._asked[-1],
            verify=True,
            resync=config.resync,
            force=config.force,
            accept_source=config.resync,
        )

    def _materializations(self, outcome: Outcome) -> Iterator[Event]:
        """One for each period that this outcome settles. Done days count, or a backfill fails."""
        name = outcome.element
        element = self._project.config.elements[name]
        settled: dict[str, metadata.Metadata] = {}
        if isinstance(outcome, Synced):
            self._advance(element, outcome.token, element.cadence.period_at(outcome.period.end).end)
            covered = outcome.covered
            if outcome.resync == FIRST_LOAD:
                covered = tuple(element.cadence.between(self._start, outcome.period.start))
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
        for label, facts in sorted(settled.items()):
            facts |= self._commit_of(name)
            if isinstance(outcome, AlreadyDone):
                facts["dagster/row_count"] = outcome.validity.valid
            if self._has_other_steps and [label] == self._asked:
                self._outputs[name] = facts
            else:
                yield dg.AssetMaterialization(self._keys.of(name), partition=label, metadata=facts)

    def _outputs_for_other_steps(self) -> Iterator[Event]:
        """Only an output lets a run's later steps go ahead, and anchors' must come first.

        It stands for all the run's days, so in a backfill it reports each of them again.
        """
        failed = {failure.element for failure in self._failures}
        for element in self._project.elements(*self._names) if self._names else ():
            if self._has_other_steps and element.name not in failed:
                facts = self._outputs.get(element.name, {"outcome": "already_done"})
                facts |= self._commit_of(element.name)
                yield dg.MaterializeResult(asset_key=self._keys.of(element.name), metadata=facts)

    def _commit_of(self, name: str) -> metadata.Metadata:
        return {"commit": self._commits[name]} if name in self._commits else {}

    def _checks(self) -> Iterator[Event]:
        project, asked = self._project, set(self._context.selected_asset_check_keys)
        whose = defaultdict[str, list[str]](list)
        for key in asked:
            whose[key.name].append(self._keys.name(key.asset_key))
        if whose["references"]:
            project.references(*whose["references"])
        # It reads everything, so it keeps its own cadence unless it is asked for by itself.
        if alone := [name for name in whose["cross_check"] if name not in self._names]:
            self._failures += [one for one in project.diff(*alone) if isinstance(one, Failed)]
        names = {name for some in whose.values() for name in some}
        for facts in project.element_states(*names) if names else ():
            verdicts = checks.of_element(self._keys, project, facts)
            yield from selected(asked, self._keys.of(facts.element.name), verdicts)


def failure_of(failures: Sequence[Failed]) -> dg.Failure:
    rows = [
        {"element": f.element, "kind": f.failure.kind, "message": f.failure.message}
        for f in failures
    ]
    more = f"\n\n{len(failures) - 5} more elements failed." if len(failures) > 5 else ""
    return dg.Failure(
        "\n\n".join(map(str, failures[:5])) + more,
        metadata={"failures": metadata.table(rows)},
        allow_retries=any(failed.failure.kind == "transient" for failed in failures),
    )
