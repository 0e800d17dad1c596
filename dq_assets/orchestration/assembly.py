"""Puts a project's assets, checks, sensors and resources together."""

import multiprocessing
from pathlib import Path

import dagster as dg

from dq_assets.errors import ConfigError
from dq_assets.orchestration import copies, exports, project_asset
from dq_assets.orchestration.elements import element_assets
from dq_assets.orchestration.intakes import intake_asset
from dq_assets.orchestration.jobs import jobs
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.resource import WarehouseResource
from dq_assets.orchestration.sensors import sensors
from dq_assets.orchestration.specs import source_specs
from dq_assets.orchestration.wide import wide_assets
from dq_assets.project import Project, find_file


def build_definitions(
    path: str | Path | None = None, key_prefix: str | None = None
) -> dg.Definitions:
    """Build a project's Dagster assets, checks, jobs, sensors and warehouse resource.

    Use this to add a dq project to a code location of your own. It sets no executor.

    Args:
        path: `dq.yaml` or its folder. The default is `DQ_PROJECT`, or else the working folder.
        key_prefix: Put before every asset key, such as `shop` or `raw/shop`. It also goes before
            the names of the jobs, the sensors and the resource.

    Returns:
        Definitions to combine with yours, with `Definitions.merge`.

    Raises:
        DqError: `dq.yaml` is missing or has a mistake.

    Example:
        >>> import dagster as dg
        >>> from dq_assets import build_definitions
        >>> @dg.asset(deps=[["shop", "items__wide"]])
        ... def catalogue(): ...
        >>> defs = dg.Definitions.merge(
        ...     build_definitions("shop", key_prefix="shop"), dg.Definitions(assets=[catalogue])
        ... )
        >>> list(defs.resources)
        ['shop_dq_warehouse']
    """
    loaded = LoadedProject(Project(path), key_prefix)
    config = loaded.config
    sources = {spec.key: spec for e in config.elements.values() for spec in source_specs(loaded, e)}
    elements = [element_assets(loaded, cadence) for cadence in loaded.by_cadence]
    intakes = [intake_asset(loaded, intake) for intake in config.intakes.values()]
    warehouse = WarehouseResource(database=config.warehouse.database, project=str(config.path))
    return dg.Definitions(
        assets=[
            project_asset.project_spec(loaded.project_key),
            *sources.values(),
            *elements,
            *intakes,
            *([wide_assets(loaded)] if elements else []),
            *copies.history_specs(loaded),
            *copies.changes_specs(loaded),
            *exports.export_assets(loaded),
        ],
        sensors=list(sensors(loaded)),
        asset_checks=[project_asset.project_checks(loaded)],
        jobs=jobs(loaded),
        resources={loaded.keys.named("dq_warehouse"): warehouse},
    )


def standalone_definitions(path: str | Path | None = None) -> dg.Definitions:
    """The project as a code location of its own. A process per op would only add seconds.

    If `dq.yaml` has a mistake, the location still loads, to show it and to alert it.
    """
    try:
        definitions = build_definitions(path)
    except ConfigError as mistake:
        if multiprocessing.parent_process():  # in a run's worker, fail the run instead
            raise
        return project_asset.definitions_of_mistake(find_file(path), mistake)
    return dg.Definitions.merge(definitions, dg.Definitions(executor=dg.in_process_executor))
