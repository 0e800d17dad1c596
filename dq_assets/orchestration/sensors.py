"""The sensors that run a project unattended. What is due or wrong is the project's to say."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.monitor import alerts as watching
from dq_assets.monitor.due import claim_due
from dq_assets.monitor.intakes import IntakeState
from dq_assets.monitor.probe import probe_due
from dq_assets.monitor.problems import ElementState
from dq_assets.orchestration import health
from dq_assets.orchestration.expected import (
    ExpectedAsset,
    ExpectedElement,
    ExpectedIntake,
    of_views,
)
from dq_assets.orchestration.jobs import audit_job
from dq_assets.orchestration.liveness import busy_names, live_runs
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.reconcile import Reconciler
from dq_assets.orchestration.shared_disk import note_unshared, run_tags
from dq_assets.project import Project

ON = dg.DefaultSensorStatus.RUNNING

_PROBES_PER_TICK = 100
_JOB_NAMES = {"day": "dq_sync_daily", "hour": "dq_sync_hourly"}


def sensors(mount: LoadedProject) -> list[dg.SensorDefinition]:
    return [_catch_up(mount), _watch(mount), _probe(mount)]


def _catch_up(mount: LoadedProject) -> dg.SensorDefinition:
    jobs = {
        cadence: dg.define_asset_job(
            mount.keys.named(_JOB_NAMES[cadence.every]),
            dg.AssetSelection.assets(*(mount.keys.of(element.name) for element in elements)),
            executor_def=dg.in_process_executor,
            description="Does the periods that elements owe, oldest first.",
        )
        for cadence, elements in mount.by_cadence.items()
    }
    audit = audit_job(mount)

    @dg.sensor(
        name=mount.keys.named("dq_catch_up"),
        jobs=[*jobs.values(), audit],
        minimum_interval_seconds=mount.tick_seconds,
        default_status=ON,
        description="Starts owed periods, retries and due audits.",
    )
    def catch_up(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = mount.current()
            due = claim_due(project, busy_names(live_runs(context.instance, project), mount))
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        requests = [
            _sync_request(mount, project, jobs[group[0].cadence].name, group)
            for group in _groups(project, list(filter(mount.knows, due.syncs)))
        ]
        if due.audit:
            requests.append(dg.RunRequest(job_name=audit.name, tags=run_tags(project)))
        return dg.SensorResult(requests) if requests else dg.SkipReason("Nothing is due.")

    return catch_up


def _groups(project: Project, elements: Sequence[Element]) -> Iterator[list[Element]]:
    """A run for each source, so that one that hangs holds up no other.

    Where the warehouse takes several writers, a run for each of the source's seats.
    """

    def together(element: Element) -> tuple[str, str]:
        return element.cadence.every, element.source.name

    for _, alike in groupby(sorted(elements, key=together), together):
        group = sorted(alike, key=lambda element: element.anchor)  # an anchor helps its own
        runs = 1 if project.config.warehouse.is_file else group[0].source.max_concurrent
        size = -(-len(group) // runs)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _sync_request(
    mount: LoadedProject, project: Project, job: str, group: list[Element]
) -> dg.RunRequest:
    keys = [mount.keys.of(element.name) for element in group]
    return dg.RunRequest(
        job_name=job,
        asset_selection=keys,
        asset_check_keys=[dg.AssetCheckKey(key, "schema") for key in keys],
        partition_key=group[0].cadence.last_closed(project.now()).label,  # owed ones come first
        tags=run_tags(project),
    )


def _watch(mount: LoadedProject) -> dg.SensorDefinition:
    @dg.sensor(
        name=mount.keys.named("dq_watch"),
        minimum_interval_seconds=mount.tick_seconds,
        default_status=ON,
        description="Sends alerts, pings the heartbeat and keeps the UI true to the ledger.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance, (project, mistake) = context.instance, mount.reloader.current()
        runs = []
        with suppress(DqError):  # a journal that cannot be used is among the problems
            note_unshared(project, instance)
            runs += live_runs(instance, project)  # one that ends meanwhile is ahead of the survey
        facts, intakes, problems = watching.survey(project)
        if mistake:
            problems.append(watching.project_problem(project.config.path.name, mistake))
        sent = watching.notify(project, problems)
        assets = [health.expected(mount, project, problems, sent)]
        if not sent.journal_error:
            runs += live_runs(instance, project)
            assets += _expected(mount, project, facts, intakes)
        try:
            busy, run_ids = busy_names(runs, mount), {run.run_id for run in runs}
            reconciler = Reconciler(instance, busy, run_ids, project.now())
            context.update_cursor(reconciler.reconcile(assets, context.cursor))
        finally:
            project.warehouse.release()
        return dg.SkipReason(sent.journal_error or f"Reported {reconciler.reported} events.")

    return watch


def _expected(
    mount: LoadedProject,
    project: Project,
    facts: Sequence[ElementState],
    intakes: Sequence[IntakeState],
) -> list[ExpectedAsset]:
    """Of the assets that Dagster has loaded. Views come after their elements."""
    loaded = mount.project.config.intakes
    return [
        *(ExpectedIntake(mount, project, one) for one in intakes if one.inbox.name in loaded),
        *(ExpectedElement(mount, project, one) for one in facts if mount.knows(one.element)),
        *of_views(mount, project, {one.element.name: one for one in facts}),
    ]


def _probe(mount: LoadedProject) -> dg.SensorDefinition:
    @dg.sensor(
        name=mount.keys.named("dq_probe"),
        minimum_interval_seconds=mount.tick_seconds,
        default_status=ON,
        description="Tries each query without reading rows, for early warning of a broken one.",
    )
    def probe() -> dg.SkipReason:
        try:
            probes = probe_due(mount.reloader.current()[0], most=_PROBES_PER_TICK)
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        return dg.SkipReason(
            f"Probed {len(probes)}; {sum(bool(p.failure) for p in probes)} failed."
        )

    return probe
