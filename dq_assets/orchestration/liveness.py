"""Tells runs that are working from those that were killed. Dagster shows both as started."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.monitor.due import AUDIT
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.shared_disk import OURS, project_tag, require_shared
from dq_assets.project import Project

_BEAT = timedelta(seconds=5)
_SILENCE = timedelta(seconds=40)
_START_UP = timedelta(minutes=3)
_SKEW = timedelta(minutes=10)  # a time that is further ahead came from a wrong clock
_STATUS = dg.DagsterRunStatus
_WAITING = (_STATUS.QUEUED, _STATUS.NOT_STARTED)


@contextmanager
def working(mount: LoadedProject, context: dg.OpExecutionContext) -> Iterator[Project]:
    """Around a step's work. It gives the project as it is now, and shows our errors as failures."""
    try:
        project = mount.current()
        require_shared(project, context.instance, context.run)
        try:
            with _beating(project, context.run_id):
                yield project
        finally:
            project.warehouse.release()
    except DqError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


@contextmanager
def _beating(project: Project, run_id: str) -> Iterator[None]:
    """Leaves a sign of life every few seconds, for as long as the block lasts."""
    heartbeats, ended = project.journal.heartbeats, threading.Event()

    def beat() -> None:
        while not ended.is_set():
            with suppress(DqError):
                heartbeats.put({run_id: datetime.now(UTC)})
            ended.wait(_BEAT.total_seconds())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join()
        with suppress(DqError):
            heartbeats.remove(run_id)


def live_runs(instance: dg.DagsterInstance, project: Project) -> list[dg.DagsterRun]:
    """The runs that wait or work. Those of ours that have gone silent are marked as failed."""
    unfinished = dg.RunsFilter(statuses=[*_WAITING, _STATUS.STARTING, _STATUS.STARTED])
    heartbeats, now, live = project.journal.heartbeats.all(), datetime.now(UTC), []
    for run in instance.get_runs(unfinished):
        beat = heartbeats.get(run.run_id)
        age, limit = (
            (now - beat, _SILENCE) if beat else (now - _last_event(instance, run), _START_UP)
        )
        if run.status in _WAITING or -_SKEW < age < limit:
            live.append(run)
        elif beat or run.tags.get(OURS) == project_tag(project):
            instance.report_run_failed(run, "Its process is gone. The next run does the rest.")
    silent = [run_id for run_id, at in heartbeats.items() if not -_SKEW < now - at < _SILENCE]
    project.journal.heartbeats.put({}, gone=silent)
    return live


def _last_event(instance: dg.DagsterInstance, run: dg.DagsterRun) -> datetime:
    """Its record has a time too, but in the zone of Dagster's database, which is not known."""
    last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return datetime.fromtimestamp(last[0].timestamp, UTC) if last else datetime.now(UTC)


def busy_names(runs: Iterable[dg.DagsterRun], mount: LoadedProject) -> set[str]:
    """What these runs have in hand: elements, views, feeds, manifest sets and chores."""
    declared = [*mount.project.named(), *(view.name for view in mount.project.config.views)]
    names = {mount.keys.of(name): name for name in declared}
    chores = {mount.keys.named("dq_audit"): AUDIT, mount.keys.named("dq_unclaimed"): UNCLAIMED}
    busy = set()
    for run in runs:
        busy |= {names[key] for key in run.asset_selection or () if key in names}
        busy |= {chores[run.job_name]} if run.job_name in chores else set()
    return busy
