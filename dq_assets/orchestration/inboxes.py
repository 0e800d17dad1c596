"""The sensor that takes new files, and the job that replays dead letters."""

from collections import Counter
from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from dq_assets.errors import DqError
from dq_assets.model.feeds import UNCLAIMED, Feed, Replayed
from dq_assets.model.outcomes import Failed
from dq_assets.orchestration import metadata
from dq_assets.orchestration.intakes import op_name
from dq_assets.orchestration.liveness import busy_names, working
from dq_assets.orchestration.mount import Mount
from dq_assets.orchestration.shared_disk import run_tags
from dq_assets.project import Project
from dq_assets.project.arrivals import Arrival, claim_arrivals
from dq_assets.project.letters import load_fix, read_letters


def inbox_sensor(mount: Mount) -> dg.SensorDefinition:
    intakes = mount.project.config.intakes
    ingest = dg.define_asset_job(
        mount.name("dq_ingest"),
        dg.AssetSelection.assets(*map(mount.keys.of, intakes)),
        executor_def=dg.in_process_executor,
        description="Takes the new files of feeds, or one manifest.",
    )

    @dg.op(name=mount.name("sweep"))
    def sweep(context: dg.OpExecutionContext) -> None:
        with working(project := mount.current(), context):
            found = project.ingest(UNCLAIMED)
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
        name=mount.name("dq_inbox"),
        jobs=[ingest, unclaimed],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts a run for a feed's new files, and for each manifest in its turn.",
    )
    def inbox(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = mount.current()
            idle = {*intakes, UNCLAIMED} - busy_names(context.instance, mount, project)
            requests = [request(project, arrival) for arrival in claim_arrivals(project, idle)]
        except DqError as error:  # dq_watch tells the owner
            return dg.SkipReason(str(error))
        return dg.SensorResult(requests) if requests else dg.SkipReason("There are no new files.")

    return inbox


class ReplayConfig(dg.Config):
    names: list[str] = Field(default=[], description="Feeds or manifest sets. Empty means all.")
    first_day: str = Field(default="", description="Such as 2026-04-27.")
    last_day: str = ""
    file: str = Field(default="", description="An edited export, to replay in place of those.")
    fix: str = Field(default="", description="SCRIPT.py:FUNC, relative to dq.yaml.")
    dry_run: bool = False


def replay_job(mount: Mount) -> dg.JobDefinition:
    @dg.op(name=mount.name("replay"))
    def replay(context: dg.OpExecutionContext, config: ReplayConfig) -> None:
        counts, left, failures = Counter[str](), list[dict[str, str]](), []
        try:
            with working(project := mount.current(), context):
                for result in _replay(project, config):
                    if isinstance(result, Failed):
                        failures.append(str(result))
                    elif isinstance(result, Replayed):
                        counts[result.outcome] += 1
                        if result.outcome in ("invalid", "refused") and len(left) < 20:
                            left.append(
                                {"id": result.id, "errors": "; ".join(result.errors)[:1000]}
                            )
        except DqError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        context.log.info(
            f"{'Dry run' if config.dry_run else 'Replay'}: {dict(counts) or 'nothing'}"
        )
        context.add_output_metadata(
            {**counts, **({"left_open": metadata.table(left)} if left else {})}
        )
        if failures:
            raise dg.Failure("\n\n".join(failures[:5]))

    return mount.job("dq_replay", replay, "Fixes dead letters, validates them and ingests them.")


def _replay(project: Project, config: ReplayConfig) -> Iterator[object]:
    home = project.config.path.parent
    days = {"start": config.first_day or None, "end": config.last_day or None}
    chosen = project.dead_letters(*config.names or project.config.intakes, **days)
    letters = read_letters(home / config.file) if config.file else chosen.export()
    fix = load_fix(config.fix, home) if config.fix else None
    return project.iter_replay(letters, fix, config.dry_run)
