"""The sensor `dq_inbox`, which starts runs that ingest new files."""

from pathlib import Path

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.orchestration.intakes import op_name
from dq_assets.orchestration.liveness import busy_names, live_runs, working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.shared_disk import run_tags
from dq_assets.project import Project


def inbox_sensor(loaded: LoadedProject) -> dg.SensorDefinition:
    intakes = loaded.config.intakes
    ingest = dg.define_asset_job(
        loaded.keys.named("dq_ingest"),
        dg.AssetSelection.assets(*map(loaded.keys.of, intakes)),
        executor_def=dg.in_process_executor,
        description="Takes the new files of feeds, or one manifest.",
    )

    @dg.op(name=loaded.keys.named("sweep"))
    def sweep(context: dg.OpExecutionContext) -> None:
        with working(loaded, context) as project:
            for ingested in project.iter_ingest(UNCLAIMED):
                context.log.warning(str(ingested))

    unclaimed = loaded.job(
        "dq_unclaimed", sweep, "Makes dead letters of files that no feed claims."
    )

    def request(project: Project, name: str, path: Path) -> dg.RunRequest:
        tags = run_tags(project)
        if name == UNCLAIMED:
            return dg.RunRequest(job_name=unclaimed.name, tags=tags)
        one_file = {} if isinstance(intakes[name], Feed) else {"file": str(path)}
        return dg.RunRequest(
            job_name=ingest.name,
            asset_selection=[loaded.keys.of(name)],
            partition_key=str(project.now().astimezone(project.config.zone).date()),
            run_config={"ops": {op_name(loaded, name): {"config": one_file}}},
            tags=tags,
        )

    @dg.sensor(
        name=loaded.keys.named("dq_inbox"),
        jobs=[ingest, unclaimed],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts a run for a feed's new files, and for each manifest in its turn.",
    )
    def inbox(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = loaded.current()
            idle = {*intakes, UNCLAIMED} - busy_names(live_runs(context.instance, project), loaded)
            arrivals = project.claim_arrivals(idle)
            requests = [request(project, arrival.name, arrival.path) for arrival in arrivals]
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        return dg.SensorResult(requests) if requests else dg.SkipReason("There are no new files.")

    return inbox
