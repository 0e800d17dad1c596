"""Adds a project to an existing code location, from a `defs.yaml`."""

import dagster as dg
from pydantic import Field

from dq_assets.orchestration.assembly import build_definitions


class DqAssetsComponent(dg.Component, dg.Model, dg.Resolvable):
    """The elements, feeds, checks and sensors of a dq-assets project."""

    project: str = Field(default=".", description="dq.yaml or its folder, relative to this file.")
    key_prefix: str | None = Field(default=None, description="Put before every key, as in a/b.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.project, self.key_prefix)
