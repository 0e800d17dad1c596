"""Adds a project to an existing code location, from a `defs.yaml`."""

import dagster as dg
from pydantic import Field

from dq_assets.orchestration.assembly import build_definitions


class DqAssetsComponent(dg.Component, dg.Model, dg.Resolvable):
    """Adds a dq project's assets, checks, jobs and sensors to a Dagster code location.

    It does what `build_definitions` does, from a `defs.yaml`.

    Args:
        project: `dq.yaml` or its folder, relative to the folder of `defs.yaml`.
        key_prefix: Put before every asset key, such as `shop` or `raw/shop`.

    Example:
        ```yaml
        type: dq_assets.DqAssetsComponent
        attributes:
          project: ../../shop
          key_prefix: shop
        ```
    """

    project: str = Field(default=".", description="dq.yaml or its folder, relative to this file.")
    key_prefix: str | None = Field(
        default=None, description="A prefix for every asset key, such as shop or raw/shop."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.project, self.key_prefix)
