"""Puts a project's assets, checks, sensors and resources together."""

from pathlib import Path

import dagster as dg

from dq_assets.orchestration.elements import element_assets
from dq_assets.orchestration.inboxes import inbox_sensor, replay_job
from dq_assets.orchestration.intakes import intake_asset
from dq_assets.orchestration.keys import Keys
from dq_assets.orchestration.mount import Mount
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
    mount = Mount(project, keys)
    sources = {spec.key: spec for e in project.elements() for spec in source_specs(keys, e)}
    elements = [element_assets(mount, cadence) for cadence in mount.by_cadence]
    intakes = [intake_asset(mount, intake) for intake in project.config.intakes.values()]
    config = project.config
    warehouse = WarehouseResource(database=config.warehouse.database, project=str(config.path))
    return dg.Definitions(
        assets=[
            *sources.values(),
            *elements,
            *intakes,
            *([wide_assets(mount)] if elements else []),
        ],
        sensors=[*sensors(mount), *([inbox_sensor(mount)] if intakes else [])],
        jobs=[replay_job(mount)] if intakes else [],
        resources={mount.name("dq_warehouse"): warehouse},
    )


def standalone_definitions(path: str | Path | None = None) -> dg.Definitions:
    """The project as a code location of its own. A process per op would only add seconds."""
    own = dg.Definitions(executor=dg.in_process_executor)
    return dg.Definitions.merge(build_definitions(path), own)
