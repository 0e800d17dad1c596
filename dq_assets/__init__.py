"""Keeps warehouse tables equal to their source, and tells you when they are not.

`Project` does what the command `dq` does. `build_definitions` adds a project to Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dq_assets.errors import DqError
    from dq_assets.model.outcomes import AlreadyDone, Failed, Synced
    from dq_assets.orchestration import (
        DqAssetsComponent,
        WarehouseResource,
        build_definitions,
        on_cron,
    )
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
    "on_cron",
]


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that the command line does not wait for Dagster."""
    for module in ("errors", "model.outcomes", "project", "orchestration"):
        if name in __all__ and hasattr(imported := import_module(f"{__name__}.{module}"), name):
            return getattr(imported, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
