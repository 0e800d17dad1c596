"""Elements as partitioned assets.

All elements of one cadence are one op, and a backfill is one run of it. Dagster would otherwise
run days in any order, and spend far longer starting processes than syncing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import dagster as dg
from pydantic import Field

from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.outcomes import FIRST_LOAD, AlreadyDone, Failed, Outcome, Synced, Validity
from dq_assets.model.periods import Cadence
from dq_assets.orchestration import checks, metadata
from dq_assets.orchestration.keys import Keys
from dq_assets.orchestration.mount import Mount
from dq_assets.orchestration.specs import element_spec
from dq_assets.orchestration.steps import asset_step
from dq_assets.project import Project

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation

OP_NAMES = {"day": "sync_daily", "hour": "sync_hourly"}


class SyncConfig(dg.Config):
    resync: bool = Field(default=False, description="Build the tables anew from their queries.")
    force: bool = Field(default=False, description="Accept a loss that the shrink guard refuses.")


def element_assets(mount: Mount, cadence: Cadence) -> dg.AssetsDefinition:
    keys, elements, known = mount.keys, mount.by_cadence[cadence], mount.project.config.elements

    @dg.multi_asset(
        name=mount.name(OP_NAMES[cadence.every]),
        specs=[element_spec(keys, e, known, mount.ledger.get(e.name)) for e in elements],
        check_specs=[spec for element in elements for spec in checks.check_specs(keys, element)],
        partitions_def=mount.partitions(cadence),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def sync(context: dg.AssetExecutionContext, config: SyncConfig):  # type: ignore[no-untyped-def]
        with asset_step(mount, context) as project:
            yield from _Run(context, project, keys, mount.starts[cadence]).events(config)

    return sync


class _Run:
    def __init__(
        self, context: dg.AssetExecutionContext, project: Project, keys: Keys, start: datetime
    ) -> None:
        self._context = context
        self._project = project
        self._keys = keys
        self._start = start
        self._failures: list[Failed] = []
        self._has_other_steps = len(context.job_def.nodes) > 1
        self._outputs: dict[str, metadata.Metadata] = {}
        self._names = sorted(map(keys.name, context.selected_asset_keys))
        self._asked = list(context.partition_keys) if self._names else []
        self._unreported = {name: list(self._asked) for name in self._names}
        self._validity: dict[str, Validity | None] = {}
        self._checks = defaultdict[str, set[str]](set)  # whose are asked for, and not yet reported
        for key in context.selected_asset_check_keys:
            self._checks[key.name].add(keys.name(key.asset_key))

    def events(self, config: SyncConfig) -> Iterator[Event]:
        for outcome in self._outcomes(config):
            self._validity[outcome.element] = outcome.validity
            yield from self._materializations(outcome)
            if isinstance(outcome, Failed):
                self._context.log.error(str(outcome))
                self._failures.append(outcome)
            if not (self._has_other_steps or self._unreported[outcome.element]):
                yield from self._schema_check(outcome.element)
        yield from self._outputs_for_other_steps()
        for name in sorted(self._checks["schema"]):
            yield from self._schema_check(name)
        for name, verdict in self._verdicts():
            yield verdict.evaluation(self._keys.of(name))
        if self._failures:
            raise _failure(self._failures)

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
                yield dg.MaterializeResult(asset_key=self._keys.of(element.name), metadata=facts)

    def _schema_check(self, name: str) -> Iterator[Event]:
        """An evaluation, since a result would cost a second event."""
        if name in self._checks["schema"]:
            self._checks["schema"].remove(name)
            is_synced = name in self._unreported
            if validity := self._validity.get(name) if is_synced else self._project.validity(name):
                yield checks.of_validity(validity).evaluation(self._keys.of(name))

    def _verdicts(self) -> Iterator[tuple[str, checks.Verdict]]:
        project, asked = self._project, self._checks
        for facts in project.facts(*asked["lag"]) if asked["lag"] else ():
            yield facts.element.name, checks.of_lag(facts.element, facts.status)
        for found in project.references(*asked["references"]) if asked["references"] else ():
            if isinstance(found, References):
                yield found.element, checks.of_references(found)
        # It reads everything, so it keeps its own cadence unless it is asked for by itself.
        if alone := [name for name in sorted(asked["cross_check"]) if name not in self._names]:
            results = project.diff(*alone)
            self._failures += [result for result in results if isinstance(result, Failed)]
            history = project.journal.cross_checks.all()
            for name in (result.element for result in results if isinstance(result, CrossCheck)):
                yield name, checks.of_cross_check(history[name])


def _failure(failures: Sequence[Failed]) -> dg.Failure:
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
