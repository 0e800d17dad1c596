"""A project as Dagster definitions. Only this package imports Dagster."""

from dq_assets.orchestration.assembly import build_definitions, standalone_definitions
from dq_assets.orchestration.automation import on_cron
from dq_assets.orchestration.component import DqAssetsComponent
from dq_assets.orchestration.resource import WarehouseResource

__all__ = [
    "DqAssetsComponent",
    "WarehouseResource",
    "build_definitions",
    "on_cron",
    "standalone_definitions",
]
