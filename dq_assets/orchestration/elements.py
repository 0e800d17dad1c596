"""Elements as partitioned assets.

All elements of one cadence are one op, and a backfill is one run of it. Dagster would otherwise
run days in any order, and spend far longer starting processes than syncing.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

import dagster as dg
from pydantic import Field

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import FIRST_LOAD, AlreadyDone, Failed, Outcome, Synced, Validity
from dq_assets.orchestration import metadata
from dq_assets.orchestration.keys import Keys
from dq_assets.orchestration.partitions import first_instant, partitions_of
from dq_assets.orchestration.specs import element_spec
from dq_assets.project import Project

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckResult

OP_NAMES = {"day": "sync_daily", "hour": "sync_hourly"}


class SyncConfig(dg.Config):
    resync: bool = Field(default=False, description="Build the tables anew from their queries.")
    force: bool = Field(default=False, description="Accept a loss that the shrink guard refuses.")


def element_assets(
    project: Project, keys: Keys, elements: Sequence[Element]
) -> dg.AssetsDefinition:
    """The assets of elements that share a cadence."""
    path, cadence, ledger = project.config.path, elements[0].cadence, project.ledger()
    start = first_instant(project, cadence)

    @dg.multi_asset(
        name=OP_NAMES[cadence.every],
        specs=[
            element_spec(keys, e, project.config.elements, ledger.get(e.name)) for e in elements
        ],
        check_specs=[
            dg.AssetCheckSpec(
                "schema", asset=keys.of(e.name), description="Enough rows pass Pandera."
            )
            for e in elements
        ],
        partitions_def=partitions_of(cadence, start),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def sync(context: dg.AssetExecutionContext, config: SyncConfig):  # type: ignore[no-untyped-def]
        try:
            yield from _Run(context, Project(path), keys, start).events(config)
        except DqError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return sync


class _Run:
    def __init__(
        self, context: dg.AssetExecutionContext, project: Project, keys: Keys, start: datetime
    ) -> None:
        self._keys = keys
        self._context = context
        self._project = project
        self._start = start
        self._names = sorted(map(keys.name, context.selected_asset_keys))
        self._asked = list(context.partition_keys) if self._names else []
        self._unreported = {name: list(self._asked) for name in self._names}
        self._validity: dict[str, Validity | None] = {}

    def events(self, config: SyncConfig) -> Iterator[Event]:
        failures = []
        for outcome in self._outcomes(config):
            self._validity[outcome.element] = outcome.validity
            yield from self._materializations(outcome)
            if isinstance(outcome, Failed):
                self._context.log.error(str(outcome))
                failures.append(outcome)
        yield from self._checks()
        if failures:
            raise _failure(failures)

    def _outcomes(self, config: SyncConfig) -> Iterator[Outcome]:
        if not self._names:  # only checks were asked for
            return iter(())
        return self._project.iter_sync(
            *self._names,
            through=self._asked[-1],
            verify=True,
            resync=config.resync,
            force=config.force,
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
            settled[outcome.period.label] = metadata.of_commit(element, outcome)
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
            if [label] == self._asked:  # only an output lets the run's later steps go ahead
                yield dg.MaterializeResult(asset_key=self._keys.of(name), metadata=facts)
            else:
                yield dg.AssetMaterialization(self._keys.of(name), partition=label, metadata=facts)

    def _checks(self) -> Iterator[Event]:
        for key in sorted(self._context.selected_asset_check_keys):
            name = self._keys.name(key.asset_key)
            validity = (
                self._validity.get(name) if name in self._names else self._project.validity(name)
            )
            if validity is not None:
                yield dg.AssetCheckResult(
                    asset_key=key.asset_key,
                    check_name=key.name,
                    passed=validity.passed,
                    description=str(validity),
                    metadata=metadata.of_validity(validity),
                )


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
