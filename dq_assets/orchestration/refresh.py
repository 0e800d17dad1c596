"""The jobs that sync tables by name, and select no assets.

`dq_refresh` verifies tables between their periods. With assets, Dagster would log events for each
of them at every refresh. `dq_follow` syncs the followed tables that have no assets yet. The sensor
`dq_watch` reports what they change, as it does for a sync from the command line.
"""

from collections.abc import Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failed, Synced
from dq_assets.model.plurals import count
from dq_assets.orchestration.checks import failure_of
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.shared_disk import run_tags
from dq_assets.project import Project


class RefreshConfig(dg.Config):
    names: list[str] = Field(
        min_length=1, description="Tables, or elements with a query of their own."
    )


def refresh(context: dg.OpExecutionContext, project: Project, config: RefreshConfig) -> None:
    """Syncs tables between their scheduled periods, by comparing them with their source."""
    names, failures = {*config.names} - project.gone_tables(), []
    for outcome in project.iter_sync(*names, verify=True) if names else ():
        if isinstance(outcome, Failed) and outcome.element in names:
            failures.append(outcome)  # a column that is held back fails its own check, and no run
        elif isinstance(outcome, Synced) and outcome.element in names:
            context.log.info(
                f"{outcome.element} is verified, and has {count(outcome.rows, 'row')}."
            )
    if failures:
        raise failure_of(failures)


def follow(context: dg.OpExecutionContext, project: Project, config: RefreshConfig) -> None:
    """Syncs the followed tables that have no assets, because the definitions are older."""
    refresh(context, project, config)


def request_by_name(
    loaded: LoadedProject, project: Project, stem: str, elements: Sequence[Element]
) -> dg.RunRequest:
    config = {"names": [element.name for element in elements]}
    return dg.RunRequest(
        job_name=loaded.keys.named(f"dq_{stem}"),
        run_config={"ops": {loaded.keys.named(stem): {"config": config}}},
        tags=run_tags(project),
    )


def synced_by(run: dg.DagsterRun | dg.RunRequest, loaded: LoadedProject) -> set[str]:
    """The names of the elements that a run of one of these jobs syncs. Any other run has none."""
    if run.job_name not in (loaded.keys.named("dq_refresh"), loaded.keys.named("dq_follow")):
        return set()
    ops: Any = run.run_config.get("ops", {})
    return {name for op in ops.values() for name in op["config"]["names"]}
