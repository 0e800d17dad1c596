"""The sensors that run a project unattended. The project decides what is due or wrong."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.orchestration.expected import (
    ExpectedAsset,
    ExpectedElement,
    ExpectedIntake,
    ExpectedView,
)
from dq_assets.orchestration.jobs import audit_job
from dq_assets.orchestration.liveness import busy_names, live_runs
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.project_asset import expected_project
from dq_assets.orchestration.reconcile import Reconciler
from dq_assets.orchestration.shared_disk import record_unshared, run_tags
from dq_assets.project import Project, Survey, checks_of

_RUNNING = dg.DefaultSensorStatus.RUNNING

_PROBES_PER_TICK = 100
_JOB_NAMES = {"day": "dq_sync_daily", "hour": "dq_sync_hourly"}


def sensors(loaded: LoadedProject) -> list[dg.SensorDefinition]:
    return [_catch_up(loaded), _watch(loaded), _probe(loaded)]


def _catch_up(loaded: LoadedProject) -> dg.SensorDefinition:
    jobs = {
        cadence: dg.define_asset_job(
            loaded.keys.named(_JOB_NAMES[cadence.every]),
            dg.AssetSelection.assets(*(loaded.keys.of(element.name) for element in elements)),
            executor_def=dg.in_process_executor,
            description="Does the periods that elements owe, oldest first.",
        )
        for cadence, elements in loaded.by_cadence.items()
    }
    audit = audit_job(loaded)

    @dg.sensor(
        name=loaded.keys.named("dq_catch_up"),
        jobs=[*jobs.values(), audit],
        minimum_interval_seconds=loaded.tick_seconds,
        default_status=_RUNNING,
        description="Starts owed periods, retries and due audits.",
    )
    def catch_up(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = loaded.current()
            busy = busy_names(live_runs(context.instance, project), loaded)
            due = project.claim_due(busy)
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        requests = [
            _sync_request(loaded, project, jobs[group[0].cadence].name, group)
            for group in _groups(project, list(filter(loaded.knows, due.syncs)))
        ]
        if due.audit:
            requests.append(dg.RunRequest(job_name=audit.name, tags=run_tags(project)))
        return dg.SensorResult(requests) if requests else dg.SkipReason("Nothing is due.")

    return catch_up


def _groups(project: Project, elements: Sequence[Element]) -> Iterator[list[Element]]:
    """Split the elements into a run for each source, so that one that hangs delays no other.

    Where the warehouse takes several writers, each source gets `max_concurrent` runs.
    """

    def run_key(element: Element) -> tuple[str, str]:
        return element.cadence.every, element.source.name

    for _, alike in groupby(sorted(elements, key=run_key), run_key):
        group = sorted(alike, key=lambda element: element.anchor)  # keeps an anchor's run_key
        runs = 1 if project.config.warehouse.is_file else group[0].source.max_concurrent
        size = -(-len(group) // runs)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _sync_request(
    loaded: LoadedProject, project: Project, job: str, group: list[Element]
) -> dg.RunRequest:
    keys = [loaded.keys.of(element.name) for element in group]
    check_keys = [
        dg.AssetCheckKey(loaded.keys.of(element.name), check.name)
        for element in group
        for check in checks_of(loaded.config.elements[element.name])
        if check.is_reported_by_syncs
    ]
    return dg.RunRequest(
        job_name=job,
        asset_selection=keys,
        asset_check_keys=check_keys,
        partition_key=group[0].cadence.last_closed(project.now()).label,  # owed ones come first
        tags=run_tags(project),
    )


def _watch(loaded: LoadedProject) -> dg.SensorDefinition:
    @dg.sensor(
        name=loaded.keys.named("dq_watch"),
        minimum_interval_seconds=loaded.tick_seconds,
        default_status=_RUNNING,
        description="Sends alerts, pings the heartbeat and keeps the UI true to the ledger.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance, (project, mistake) = context.instance, loaded.reloader.current()
        runs = []
        with suppress(DqError):  # a journal that cannot be used is among the problems
            record_unshared(project, instance)
            runs += live_runs(instance, project)  # a run may end while we survey
        survey = project.watch(mistake)
        journal_error = survey.notified.journal_error
        assets = [expected_project(loaded, project, survey)]
        if not journal_error:
            runs += live_runs(instance, project)
            assets += _expected(loaded, project, survey)
        try:
            busy, run_ids = busy_names(runs, loaded), {run.run_id for run in runs}
            reconciler = Reconciler(instance, busy, run_ids, project.now())
            context.update_cursor(reconciler.reconcile(assets, context.cursor))
        finally:
            project.release()
        return dg.SkipReason(journal_error or f"Reported {reconciler.reported} events.")

    return watch


def _expected(loaded: LoadedProject, project: Project, survey: Survey) -> list[ExpectedAsset]:
    """What to show of the tables that Dagster has loaded. Views come after their elements."""
    intakes = loaded.config.intakes
    return [
        *(ExpectedIntake(loaded, project, s) for s in survey.intakes if s.name in intakes),
        *(ExpectedElement(loaded, project, s) for s in survey.elements if loaded.knows(s.asset)),
        *(ExpectedView(loaded, s, project.now()) for s in survey.views if s.name in loaded.views),
    ]


def _probe(loaded: LoadedProject) -> dg.SensorDefinition:
    @dg.sensor(
        name=loaded.keys.named("dq_probe"),
        minimum_interval_seconds=loaded.tick_seconds,
        default_status=_RUNNING,
        description="Tries each query without reading rows, for early warning of a broken one.",
    )
    def probe() -> dg.SkipReason:
        try:
            probes = loaded.reloader.current()[0].probe_due(_PROBES_PER_TICK)
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        failed = sum(bool(probe.failure) for probe in probes)
        return dg.SkipReason(f"Probed {len(probes)}; {failed} failed.")

    return probe
