"""Puts a project's assets, checks, sensors and resources together."""

import multiprocessing
from pathlib import Path

import dagster as dg

from dq_assets.config import find_file
from dq_assets.errors import ConfigError
from dq_assets.orchestration import health
from dq_assets.orchestration.elements import element_assets
from dq_assets.orchestration.inboxes import inbox_sensor
from dq_assets.orchestration.intakes import intake_asset
from dq_assets.orchestration.jobs import jobs
from dq_assets.orchestration.keys import Keys
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.resource import WarehouseResource
from dq_assets.orchestration.sensors import sensors
from dq_assets.orchestration.specs import source_specs
from dq_assets.orchestration.wide import wide_assets
from dq_assets.project import Project


def build_definitions(
    path: str | Path | None = None, key_prefix: str | None = None
) -> dg.Definitions:
    """The project at `path`, ready for `Definitions.merge`. It sets no executor."""
    project = Project(path)
    keys = Keys.among(project.elements(), key_prefix)
    mount = LoadedProject(project, keys)
    sources = {spec.key: spec for e in project.elements() for spec in source_specs(keys, e)}
    elements = [element_assets(mount, cadence) for cadence in mount.by_cadence]
    intakes = [intake_asset(mount, intake) for intake in project.config.intakes.values()]
    config = project.config
    warehouse = WarehouseResource(database=config.warehouse.database, project=str(config.path))
    return dg.Definitions(
        assets=[
            health.project_spec(mount.project_key),
            *sources.values(),
            *elements,
            *intakes,
            *([wide_assets(mount)] if elements else []),
        ],
        sensors=[*sensors(mount), *([inbox_sensor(mount)] if intakes else [])],
        asset_checks=[health.project_checks(mount)],
        jobs=jobs(mount),
        resources={mount.keys.named("dq_warehouse"): warehouse},
    )


def standalone_definitions(path: str | Path | None = None) -> dg.Definitions:
    """The project as a code location of its own. A process per op would only add seconds.

    If `dq.yaml` has a mistake, the location still loads, to show it and to alert it.
    """
    try:
        definitions = build_definitions(path)
    except ConfigError as mistake:
        if multiprocessing.parent_process():  # a run's worker, which is better failed with it
            raise
        return health.definitions_of_mistake(find_file(path), mistake)
    return dg.Definitions.merge(definitions, dg.Definitions(executor=dg.in_process_executor))
