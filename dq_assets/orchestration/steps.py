"""What the step of every asset does around its own work."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.mount import Mount
from dq_assets.project import Project


@contextmanager
def asset_step(mount: Mount, context: dg.AssetExecutionContext) -> Iterator[Project]:
    """The project as it is now, with the run kept alive and our errors shown as failures."""
    try:
        project = mount.current()
        with working(project, context.op_execution_context):
            yield project
    except DqError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
