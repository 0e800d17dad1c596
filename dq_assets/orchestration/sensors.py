"""The sensors that run a project unattended. The project decides what is due or wrong."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.model.locations import Location
from dq_assets.model.plurals import count
from dq_assets.orchestration import expected
from dq_assets.orchestration.copies import expected_changes, expected_histories
from dq_assets.orchestration.exports import expected_exports
from dq_assets.orchestration.intakes import op_name
from dq_assets.orchestration.jobs import audit, job, sweep
from dq_assets.orchestration.liveness import busy_names, live_runs
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.reconcile import Reconciler
from dq_assets.orchestration.refresh import follow, refresh, request_by_name, synced_by
from dq_assets.orchestration.shared_disk import record_unshared, run_tags
from dq_assets.project import Project, checks_of

# A tick returns the runs to start, or why it starts none.
Tick = Callable[[LoadedProject, dg.SensorEvaluationContext], list[dg.RunRequest] | str]

_PROBES_PER_TICK = 100
_JOB_NAMES = {"day": "dq_sync_daily", "hour": "dq_sync_hourly"}


def sensors(loaded: LoadedProject) -> Iterator[dg.SensorDefinition]:
    description = "Brings tables up to date. Missed periods are loaded oldest first."
    syncs = [
        _asset_job(loaded, _JOB_NAMES[cadence.every], [e.name for e in elements], description)
        for cadence, elements in loaded.by_cadence.items()
    ]
    others = [job(loaded, "audit", audit), job(loaded, "refresh", refresh)]
    others.append(job(loaded, "follow", follow))
    yield _sensor(loaded, "dq_catch_up", _catch_up, [*syncs, *others])
    yield _sensor(loaded, "dq_watch", _watch)
    yield _sensor(loaded, "dq_probe", _probe)
    if intakes := loaded.config.intakes:
        description = "Loads the new files of feeds, or one manifest."
        ingest = _asset_job(loaded, "dq_ingest", intakes, description)
        unclaimed = job(loaded, "unclaimed", sweep, op_stem="sweep")
        yield _sensor(loaded, "dq_inbox", _inbox, [ingest, unclaimed], seconds=5)


def _asset_job(loaded: LoadedProject, stem: str, names: Iterable[str], description: str) -> Any:
    return dg.define_asset_job(
        loaded.keys.named(stem),
        dg.AssetSelection.assets(*map(loaded.keys.of, names)),
        executor_def=dg.in_process_executor,
        description=description,
    )


def _sensor(
    loaded: LoadedProject, stem: str, tick: Tick, jobs: list[Any] | None = None, seconds: int = 0
) -> dg.SensorDefinition:
    """A sensor that calls `tick`, whose docstring describes it in the UI."""

    @dg.sensor(
        name=loaded.keys.named(stem),
        jobs=jobs,
        minimum_interval_seconds=seconds or loaded.tick_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=tick.__doc__,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            result = tick(loaded, context)
        except DqError as error:
            if tick is _watch:  # it tells the owner what stops the others, but not what stops it
                raise
            result = str(error)
        return dg.SkipReason(result) if isinstance(result, str) else dg.SensorResult(result)

    return sensor


def _catch_up(
    loaded: LoadedProject, context: dg.SensorEvaluationContext
) -> list[dg.RunRequest] | str:
    """Starts the syncs, refreshes, retries and checks that are due."""
    project = loaded.current()
    due = project.claim_due(busy_names(live_runs(context.instance, project), loaded))
    groups = _groups(project, list(filter(loaded.knows, due.syncs)))
    requests = [_sync_request(loaded, project, group) for group in groups]
    new_tables = set(loaded.new_tables(project))
    by_name = {"follow": [e for e in due.syncs if e.name in new_tables], "refresh": due.refreshes}
    for stem, elements in by_name.items():
        requests += [request_by_name(loaded, project, stem, g) for g in _groups(project, elements)]
    if due.audit:
        audit_job = loaded.keys.named("dq_audit")
        requests.append(dg.RunRequest(job_name=audit_job, tags=run_tags(project)))
    return _counted(loaded, project, requests) or "Nothing is due."


def _counted(
    loaded: LoadedProject, project: Project, requests: list[dg.RunRequest]
) -> list[dg.RunRequest]:
    """Record that these runs start, so that `health` can tell if none gets to its end."""
    for request in requests:
        project.record_run_start(str(request.job_name), busy_names([request], loaded))
    return requests


def _groups(project: Project, elements: Sequence[Element]) -> Iterator[list[Element]]:
    """Split the elements into a run for each source, so that one that hangs delays no other.

    Where the warehouse takes several writers, each source gets `max_concurrent` runs. The elements
    of a table always share one.
    """

    def run_key(element: Element) -> tuple[str, str]:
        return element.cadence.every, element.source.name

    for _, alike in groupby(sorted(elements, key=run_key), run_key):
        group = sorted(alike, key=lambda element: element.anchor)  # keeps each anchor together
        runs = 1 if project.config.warehouse.is_file else group[0].source.max_concurrent
        synced = list(dict.fromkeys(element.synced_with for element in group))
        size = -(-len(synced) // runs)
        for start in range(0, len(synced), size):
            chosen = set(synced[start : start + size])
            yield [element for element in group if element.synced_with in chosen]


def _sync_request(loaded: LoadedProject, project: Project, group: list[Element]) -> dg.RunRequest:
    keys = [loaded.keys.of(element.name) for element in group]
    check_keys = [
        dg.AssetCheckKey(loaded.keys.of(element.name), check.name)
        for element in group
        for check in checks_of(loaded.config.elements[element.name], loaded.config)
        if check.is_reported_by_syncs
    ]
    return dg.RunRequest(
        job_name=loaded.keys.named(_JOB_NAMES[group[0].cadence.every]),
        asset_selection=keys,
        asset_check_keys=check_keys,
        partition_key=group[0].cadence.last_closed(project.now()).label,  # owed ones come first
        tags=run_tags(project),
    )


def _inbox(loaded: LoadedProject, context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | str:
    """Starts a run for a feed's new files, and for each manifest in order of arrival."""
    project = loaded.current()
    busy = busy_names(live_runs(context.instance, project), loaded)
    arrivals = project.claim_arrivals({*loaded.config.intakes, UNCLAIMED} - busy)
    requests = [_ingest_request(loaded, project, file.name, file.path) for file in arrivals]
    return _counted(loaded, project, requests) or _why_no_files(project)


def _why_no_files(project: Project) -> str:
    unread = ", ".join(project.unreadable_inboxes())
    return f"These inboxes cannot be read: {unread}." if unread else "There are no new files."


def _ingest_request(
    loaded: LoadedProject, project: Project, name: str, path: Location
) -> dg.RunRequest:
    if name == UNCLAIMED:
        return dg.RunRequest(job_name=loaded.keys.named("dq_unclaimed"), tags=run_tags(project))
    one_file = {} if isinstance(loaded.config.intakes[name], Feed) else {"file": str(path)}
    return dg.RunRequest(
        job_name=loaded.keys.named("dq_ingest"),
        asset_selection=[loaded.keys.of(name)],
        partition_key=str(project.now().astimezone(project.config.zone).date()),
        run_config={"ops": {op_name(loaded, name): {"config": one_file}}},
        tags=run_tags(project),
    )


def _watch(loaded: LoadedProject, context: dg.SensorEvaluationContext) -> str:
    """Sends alerts, pings the heartbeat and makes the UI agree with `dq status`."""
    instance, (project, mistake) = context.instance, loaded.reloader.current()
    runs = []
    with suppress(DqError):  # a journal that cannot be used is among the problems
        record_unshared(project, instance)
        runs += live_runs(instance, project)  # a run may end while we survey
    project.note_dagster("/".join(loaded.keys.prefix))
    survey = project.watch(mistake)
    journal_error = survey.notified.journal_error
    summary = expected.of_project(loaded, project, survey)
    assets: list[expected.ExpectedAsset] = []
    if not journal_error:
        runs += live_runs(instance, project)
        assets += expected.of_tables(loaded, project, survey)
        assets += expected_histories(loaded, project, survey)
        assets += expected_changes(loaded, survey)
        assets += expected_exports(loaded, survey.exports)
    try:
        # A refresh reports nothing itself, so nothing is left to it.
        busy = busy_names((run for run in runs if not synced_by(run, loaded)), loaded)
        first, rest = (Reconciler(instance, busy, {run.run_id for run in runs}) for _ in range(2))
        first.reconcile([summary], None)  # apart, so that it never waits behind a backlog
        context.update_cursor(rest.reconcile(assets, context.cursor))
    finally:
        project.release()
    return journal_error or f"Reported {count(first.reported + rest.reported, 'event')}."


def _probe(loaded: LoadedProject, context: dg.SensorEvaluationContext) -> str:
    """Tests each query without reading rows, and looks for new tables and columns."""
    # A probe may replace its project's `config`, which must not happen amid another sensor's tick.
    project = Project(loaded.reloader.current()[0].config)
    probes = project.probe_due(_PROBES_PER_TICK)
    failed = sum(bool(probe.failure) for probe in probes)
    return f"Probed {len(probes)}; {failed} failed."
