"""The work of the job `dq_drop_history`."""

import dagster as dg
from pydantic import Field

from dq_assets.project import Project


class DropHistoryConfig(dg.Config):
    names: list[str] = Field(
        min_length=1, description="Columns that dq.yaml no longer declares, such as users__ip."
    )


def drop_history(
    context: dg.OpExecutionContext, project: Project, config: DropHistoryConfig
) -> None:
    """Erases a removed column from its table's history, and from every copy that dq writes."""
    done = project.drop_history(*config.names)
    context.log.info(str(done))
    if done.unreached:
        raise dg.Failure(f"Not reached: {' '.join(done.unreached)}", allow_retries=False)
