"""Histories and the lake's tables as assets. Syncs write them, and the sensor reports that."""

from collections.abc import Iterator

import dagster as dg

from dq_assets.model.lake import LakeTable, LakeVersion
from dq_assets.orchestration import checks, event_log, metadata
from dq_assets.orchestration.checks import Results
from dq_assets.orchestration.event_log import ShownAsset
from dq_assets.orchestration.expected import ExpectedAsset, Materializations
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.project import Project, Survey, lake_check


class ExpectedCopy(ExpectedAsset):
    """An asset whose last materialization should have this metadata, if there is any."""

    def __init__(self, key: dg.AssetKey, values: metadata.Metadata, results: Results) -> None:
        super().__init__(key, results)
        self.values = values

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        return [] if not self.values or shown.metadata == self.values else [(None, self.values)]


def expected_copies(
    loaded: LoadedProject, project: Project, survey: Survey
) -> Iterator[ExpectedCopy]:
    for state in survey.elements:
        as_loaded, entry = loaded.config.elements.get(state.name), state.entry
        if as_loaded and as_loaded.history and entry and state.name in entry.histories:
            values = {"done_through": entry.last_period, "commit": entry.token[:8]}
            yield ExpectedCopy(loaded.keys.of(as_loaded.history_name), values, {})
    yield from _expected_lake(loaded, project)


def _expected_lake(loaded: LoadedProject, project: Project) -> Iterator[ExpectedCopy]:
    versions, failures = project.lake_versions(), project.failed_lake_tables()
    for table in loaded.config.lake_tables:
        version, failure = versions.get(table.name), failures.get(table.name)
        results = {lake_check.NAME: lake_check.result(table.name, version, failure)}
        yield ExpectedCopy(
            _lake_key(loaded, table), _of_version(version) if version else {}, results
        )


def history_specs(loaded: LoadedProject) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            loaded.keys.of(element.history_name),
            deps=[loaded.keys.of(part.name) for part in element.with_members],
            description=f"Each version of the rows of `{element.name}`. Its syncs write it.",
            group_name=element.anchor,
            kinds={loaded.warehouse_kind, "history"},
            owners=owners(element.owner),
            metadata={"dagster/table_name": element.history_name},
        )
        for element in loaded.config.elements.values()
        if element.history
    ]


def lake_assets(loaded: LoadedProject) -> dg.AssetsDefinition:
    tables = {_lake_key(loaded, table): table for table in loaded.config.lake_tables}

    @dg.multi_asset(
        name=loaded.keys.named("update_lake"),
        specs=[_lake_spec(loaded, table) for table in tables.values()],
        check_specs=[
            dg.AssetCheckSpec(lake_check.NAME, asset=key, description=lake_check.DESCRIPTION)
            for key in tables
        ],
        can_subset=True,
    )
    def update(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with working(loaded, context.op_execution_context) as project:
            project.update_lake()
            failures, expected = project.failed_lake_tables(), list(_expected_lake(loaded, project))
        event_log.date_materializations(context)  # which lets a check go without an output
        for table in expected:
            is_written = table.values and tables[table.key].name not in failures
            if is_written and table.key in context.selected_asset_keys:
                yield dg.MaterializeResult(asset_key=table.key, metadata=table.values)
            selected = context.selected_asset_check_keys
            yield from checks.selected_evaluations(selected, table.key, table.results)
        names = [tables[key].name for key in context.selected_asset_keys]
        if failed := [failures[name].failure for name in names if name in failures]:
            raise dg.Failure(failed[0].message, allow_retries=False)

    return update


def _lake_key(loaded: LoadedProject, table: LakeTable) -> dg.AssetKey:
    return loaded.keys.of("dq_lake" if "lake" in loaded.config.sources else "lake", table.name)


def _lake_spec(loaded: LoadedProject, table: LakeTable) -> dg.AssetSpec:
    lake, is_ledger = loaded.config.lake, table.kind == "ledger"
    assert lake
    return dg.AssetSpec(
        _lake_key(loaded, table),
        deps=[loaded.project_key if is_ledger else loaded.keys.of(table.name)],
        description=f"`{'_dq.ledger' if is_ledger else table.name}` as a Delta table.",
        group_name="lake",
        kinds={"deltalake"},
        owners=owners(table.elements[0].owner if table.elements else None),
        metadata={"dagster/uri": f"{lake.location}/{table.name}"},
        skippable=True,
    )


def _of_version(version: LakeVersion) -> metadata.Metadata:
    proven = {"verified_at": version.verified_at.isoformat()} if version.verified_at else {}
    counted = {"version": version.version, "dagster/row_count": version.rows}
    return counted | {"period": version.period} | proven
