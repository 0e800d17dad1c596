"""Notices runs that do not share the sensors' disk, as in containers of their own.

Such a run would fill a DuckDB file that nobody else can see. So the sensors leave the time in a
file beside the warehouse and in each run's tags, and a run that finds an older file fails.
"""

import time
import uuid
from contextlib import suppress
from pathlib import Path

import dagster as dg

from dq_assets.errors import SetupError
from dq_assets.project import Project, fingerprint

PROJECT_TAG = "dq/project"  # the tag of the runs that our sensors start

_MARKED = ".dagster/dq_marked"  # tags with this prefix are hidden in the UI
_UNSHARED = "dq/unshared_disk"
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]


def project_tag(project: Project) -> str:
    return f"{project.config.path.parent.name}-{fingerprint(project.config.path)[:6]}"


def run_tags(project: Project) -> dict[str, str]:
    """The tags of a run that a sensor is about to start."""
    tags = {PROJECT_TAG: project_tag(project)}
    if marker := _marker(project):
        with suppress(OSError):  # the run then fails on the same disk, and says why
            tags[_MARKED] = f"{fingerprint(marker)} {_mark(marker)}"
    return tags


def require_shared(project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Raise in a run that cannot see what the sensors wrote."""
    if (marker := _marker(project)) is None:
        return
    started = [run] if _MARKED in run.tags else _latest_runs(project, instance, statuses=None)
    for place, at in (other.tags[_MARKED].split() for other in started if _MARKED in other.tags):
        if place == fingerprint(marker) and _marked_at(marker) < int(at):
            instance.add_run_tags(run.run_id, {_UNSHARED: "true"})
            raise _unshared(project)


def record_unshared(project: Project, instance: dg.DagsterInstance) -> None:
    """Record the last run's failure to share the disk, which that run could not do itself."""
    marker = _marker(project)
    runs = _latest_runs(project, instance, _FINISHED) if marker else []
    is_unshared = any(_UNSHARED in run.tags for run in runs)
    project.record_runs_failure(_unshared(project) if is_unshared else None)
    if marker and runs and not marker.exists():  # somebody has deleted it
        with suppress(OSError):
            _mark(marker)


def _latest_runs(
    project: Project, instance: dg.DagsterInstance, statuses: list[dg.DagsterRunStatus] | None
) -> list[dg.DagsterRun]:
    ours = dg.RunsFilter(tags={PROJECT_TAG: project_tag(project)}, statuses=statuses)
    return list(instance.get_runs(ours, limit=1))


def _marker(project: Project) -> Path | None:
    warehouse = project.config.warehouse
    name = f".{warehouse.path.name}.sensors"
    return warehouse.path.with_name(name) if warehouse.is_file else None


def _mark(marker: Path) -> int:
    """Write the time in the marker file, atomically and never backwards. Returns that time."""
    at = max(time.time_ns(), _marked_at(marker))
    marker.parent.mkdir(parents=True, exist_ok=True)
    temporary = marker.with_name(f"{marker.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_text(str(at))
        temporary.replace(marker)
    finally:
        temporary.unlink(missing_ok=True)
    return at


def _marked_at(marker: Path) -> int:
    try:
        return int(marker.read_text())
    except (OSError, ValueError):
        return 0


def _unshared(project: Project) -> SetupError:
    return SetupError(
        "runs do not share the sensors' disk, "
        f"so they cannot reach the warehouse {project.config.warehouse.path}.",
        "Mount the project's folder and the warehouse in each run's container, at the same paths, "
        "or use a PostgreSQL warehouse.",
    )
