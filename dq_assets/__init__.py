"""Keeps warehouse tables equal to their source, and says loudly when they are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dq_assets.errors import DqError
    from dq_assets.model.outcomes import AlreadyDone, Failed, Synced
    from dq_assets.orchestration import DqAssetsComponent, WarehouseResource, build_definitions
    from dq_assets.project import Project

__all__ = [
    "AlreadyDone",
    "DqAssetsComponent",
    "DqError",
    "Failed",
    "Project",
    "Synced",
    "WarehouseResource",
    "build_definitions",
]

# Imported on first use: the command line must not wait for Dagster.
_MODULES = {
    "AlreadyDone": "model.outcomes",
    "DqAssetsComponent": "orchestration",
    "DqError": "errors",
    "WarehouseResource": "orchestration",
    "Failed": "model.outcomes",
    "Project": "project",
    "Synced": "model.outcomes",
    "build_definitions": "orchestration",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
