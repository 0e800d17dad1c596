"""The sensor that takes new files."""

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.ingest.arrivals import Arrival, claim_arrivals
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.orchestration.intakes import op_name
from dq_assets.orchestration.liveness import busy_names, live_runs, working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.shared_disk import run_tags
from dq_assets.project import Project


def inbox_sensor(mount: LoadedProject) -> dg.SensorDefinition:
    intakes = mount.project.config.intakes
    ingest = dg.define_asset_job(
        mount.keys.named("dq_ingest"),
        dg.AssetSelection.assets(*map(mount.keys.of, intakes)),
        executor_def=dg.in_process_executor,
        description="Takes the new files of feeds, or one manifest.",
    )

    @dg.op(name=mount.keys.named("sweep"))
    def sweep(context: dg.OpExecutionContext) -> None:
        with working(mount, context) as project:
            found = list(project.iter_ingest(UNCLAIMED))
        for ingested in found:
            context.log.warning(str(ingested))

    unclaimed = mount.job("dq_unclaimed", sweep, "Makes dead letters of files that no feed claims.")

    def request(project: Project, arrival: Arrival) -> dg.RunRequest:
        name, tags = arrival.name, run_tags(project)
        if name == UNCLAIMED:
            return dg.RunRequest(job_name=unclaimed.name, tags=tags)
        one_file = {} if isinstance(intakes[name], Feed) else {"file": str(arrival.path)}
        return dg.RunRequest(
            job_name=ingest.name,
            asset_selection=[mount.keys.of(name)],
            partition_key=str(project.now().astimezone(project.config.zone).date()),
            run_config={"ops": {op_name(mount, name): {"config": one_file}}},
            tags=tags,
        )

    @dg.sensor(
        name=mount.keys.named("dq_inbox"),
        jobs=[ingest, unclaimed],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts a run for a feed's new files, and for each manifest in its turn.",
    )
    def inbox(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = mount.current()
            idle = {*intakes, UNCLAIMED} - busy_names(live_runs(context.instance, project), mount)
            requests = [request(project, arrival) for arrival in claim_arrivals(project, idle)]
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        return dg.SensorResult(requests) if requests else dg.SkipReason("There are no new files.")

    return inbox
