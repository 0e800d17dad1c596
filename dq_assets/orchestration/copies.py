"""Histories and the lake's tables as assets. Syncs write them, and the sensor reports that."""

from collections.abc import Iterator

import dagster as dg

from dq_assets.model.lake import LakeTable, LakeVersion
from dq_assets.orchestration import metadata
from dq_assets.orchestration.event_log import ShownAsset
from dq_assets.orchestration.expected import ExpectedAsset, Materializations
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.project import Project, Survey


class ExpectedCopy(ExpectedAsset):
    """An asset whose last materialization should have this metadata."""

    def __init__(self, key: dg.AssetKey, values: metadata.Metadata) -> None:
        super().__init__(key, {})
        self._values = values

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        return [] if shown.metadata == self._values else [(None, self._values)]


def expected_copies(
    loaded: LoadedProject, project: Project, survey: Survey
) -> Iterator[ExpectedCopy]:
    for state in survey.elements:
        as_loaded, entry = loaded.config.elements.get(state.name), state.entry
        if as_loaded and as_loaded.history and entry and state.name in entry.histories:
            values = {"done_through": entry.last_period, "commit": entry.token[:8]}
            yield ExpectedCopy(loaded.keys.of(as_loaded.history_name), values)
    versions = project.lake_versions()
    for table in (table for table in loaded.config.lake_tables if table.name in versions):
        yield ExpectedCopy(_lake_key(loaded, table), _of_version(versions[table.name]))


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
        can_subset=True,
    )
    def update(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with working(loaded, context.op_execution_context) as project:
            project.update_lake()
            if failure := project.lake_failure():
                raise dg.Failure(failure.message, allow_retries=False)
            versions = project.lake_versions()
        for key in context.selected_asset_keys:
            if version := versions.get(tables[key].name):
                yield dg.MaterializeResult(asset_key=key, metadata=_of_version(version))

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
