"""Tells runs that are working from those that were killed. Dagster shows both as started."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import AUDIT
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.refresh import synced_by
from dq_assets.orchestration.shared_disk import PROJECT_TAG, project_tag, require_shared
from dq_assets.project import Project

_HEARTBEAT_INTERVAL = timedelta(seconds=5)
_SILENCE = timedelta(seconds=40)
_START_UP = timedelta(minutes=3)
_SKEW = timedelta(minutes=10)  # a time that is further ahead came from a wrong clock
_STATUS = dg.DagsterRunStatus
_WAITING = (_STATUS.QUEUED, _STATUS.NOT_STARTED)


class JobFailure(dg.Failure):
    """A run's failure that no table's own state explains, so that `health` shows it if it lasts."""

    def __init__(self, shown: dg.Failure, failure: Failure) -> None:
        super().__init__(shown.description, shown.metadata, shown.allow_retries)
        self.failure = failure


@contextmanager
def working(loaded: LoadedProject, context: dg.OpExecutionContext) -> Iterator[Project]:
    """Wrap a step's work: yield the project as it is now, and turn our errors into failures."""
    try:
        project = loaded.current()
        require_shared(project, context.instance, context.run)
        try:
            names = set(map(loaded.keys.name, context.selected_asset_keys))
            names |= _work_of(context.run, loaded)
            with _sending_heartbeats(project, context.run_id), _recording_end(project, names):
                yield project
        finally:
            project.release()
    except DqError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


@contextmanager
def _recording_end(project: Project, names: set[str]) -> Iterator[None]:
    """A plain `dg.Failure` is of elements or files, which show it. The job itself has worked."""
    try:
        yield
    except JobFailure as error:
        project.record_run_end(names, error.failure)
        raise
    except dg.Failure:
        project.record_run_end(names)
        raise
    except Exception as error:
        project.record_run_end(names, Failure.of(error))
        raise
    project.record_run_end(names)


@contextmanager
def _sending_heartbeats(project: Project, run_id: str) -> Iterator[None]:
    """Record a heartbeat for the run every few seconds, until the block ends."""
    heartbeats, ended = project.heartbeats, threading.Event()

    def send() -> None:
        while not ended.is_set():
            with suppress(DqError):
                heartbeats.put({run_id: datetime.now(UTC)})
            ended.wait(_HEARTBEAT_INTERVAL.total_seconds())

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        yield
    finally:
        ended.set()
        sender.join()
        with suppress(DqError):
            heartbeats.remove(run_id)


def live_runs(instance: dg.DagsterInstance, project: Project) -> list[dg.DagsterRun]:
    """The runs that wait or work. Those of ours that have gone silent are marked as failed."""
    unfinished = dg.RunsFilter(statuses=[*_WAITING, _STATUS.STARTING, _STATUS.STARTED])
    heartbeats, now, live = project.heartbeats.all(), datetime.now(UTC), []
    for run in instance.get_runs(unfinished):
        heartbeat = heartbeats.get(run.run_id)
        age = now - (heartbeat or _last_event(instance, run))
        limit = _SILENCE if heartbeat else _START_UP
        if run.status in _WAITING or -_SKEW < age < limit:
            live.append(run)
        elif heartbeat or run.tags.get(PROJECT_TAG) == project_tag(project):
            instance.report_run_failed(
                run, "The run's process is gone. The next run does the rest."
            )
    silent = [run_id for run_id, at in heartbeats.items() if not -_SKEW < now - at < _SILENCE]
    project.heartbeats.put({}, delete=silent)
    return live


def _last_event(instance: dg.DagsterInstance, run: dg.DagsterRun) -> datetime:
    """The time of a run's last event. The run's own record is in an unknown time zone."""
    last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return datetime.fromtimestamp(last[0].timestamp, UTC) if last else datetime.now(UTC)


def busy_names(runs: Iterable[dg.DagsterRun | dg.RunRequest], loaded: LoadedProject) -> set[str]:
    """What these runs work on: elements, views, intakes, the audit and unclaimed files."""
    declared = [*loaded.names, *loaded.views]
    names = {loaded.keys.of(name): name for name in declared}
    busy = set()
    for run in runs:
        busy |= {names[key] for key in run.asset_selection or () if key in names}
        busy |= _work_of(run, loaded)
    return busy


def _work_of(run: dg.DagsterRun | dg.RunRequest, loaded: LoadedProject) -> set[str]:
    """The names of a run's work, if it selects no asset."""
    jobs = {"dq_audit": AUDIT, "dq_unclaimed": UNCLAIMED}
    own = {name for stem, name in jobs.items() if loaded.keys.named(stem) == run.job_name}
    return own | synced_by(run, loaded)
