"""Feeds and manifest sets as assets, partitioned by the day on which their files arrive."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from dq_assets.ingest.arrivals import new_arrivals
from dq_assets.model.feeds import TAGS, Feed, Ingested, Intake
from dq_assets.model.outcomes import Failed
from dq_assets.monitor.intakes import IntakeState, intake_problems
from dq_assets.orchestration import event_log, freshness, intake_checks, metadata
from dq_assets.orchestration.expected import ExpectedIntake
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.orchestration.verdicts import selected
from dq_assets.project import Project

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation


class IngestConfig(dg.Config):
    file: str = Field(default="", description="Take this file, and not what is new in the inbox.")


def op_name(mount: LoadedProject, name: str) -> str:
    return mount.keys.named(f"ingest_{name}")


def intake_asset(mount: LoadedProject, intake: Intake) -> dg.AssetsDefinition:
    name = intake.inbox.name

    @dg.multi_asset(
        name=op_name(mount, name),
        specs=[_spec(mount, intake)],
        check_specs=intake_checks.check_specs(mount.keys, intake.inbox),
        partitions_def=mount.arrival_days,
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext, config: IngestConfig):  # type: ignore[no-untyped-def]
        with working(mount, context.op_execution_context) as project:
            yield from _events(context, mount, project, name, config)

    return ingest


def _spec(mount: LoadedProject, intake: Intake) -> dg.AssetSpec:
    inbox, is_feed = intake.inbox, isinstance(intake, Feed)
    windows = freshness.of_inbox(inbox)
    columns = [dg.TableColumn(column.name, column.type) for column in (*intake.columns, *TAGS)]
    usual = "Records, each validated as it arrives." if is_feed else "Manifests that landed whole."
    return dg.AssetSpec(
        mount.keys.of(inbox.name),
        description=inbox.description or usual,
        group_name="feeds" if is_feed else "manifests",
        kinds={mount.kind, "feed" if is_feed else "manifests"},
        owners=owners(inbox.owner),
        metadata={
            "dagster/table_name": inbox.name,
            "declared_at": inbox.declared_at,
            "dagster/column_schema": dg.TableSchema(columns),
        },
        freshness_policy=windows.policy if windows else None,
        skippable=True,
    )


def _events(
    context: dg.AssetExecutionContext,
    mount: LoadedProject,
    project: Project,
    name: str,
    config: IngestConfig,
) -> Iterator[Event]:
    asked = list(context.partition_keys) if context.selected_asset_keys else []
    dates, taken = event_log.date_materializations(context), list[Ingested]()
    for ingested in _ingest(project, name, config) if asked else ():
        _log(context, ingested)
        taken.append(ingested)
    [facts] = project.intake_states(name)
    expected = ExpectedIntake(mount, project, facts)
    failure = _failure(taken, facts, asked)
    if expected.date:
        dates[expected.key] = expected.date
    for day in (day for day in asked if day in expected.days):
        if len(asked) == 1 and not failure:  # only an output lets later steps go ahead
            yield dg.MaterializeResult(asset_key=expected.key, metadata=expected.days[day])
        else:
            yield dg.AssetMaterialization(expected.key, partition=day, metadata=expected.days[day])
    if asked and not (taken or failure or expected.days.keys() & asked):
        context.log.info(f"No file came on {', '.join(asked[:5])}, so nothing is materialized.")
    yield from selected(context.selected_asset_check_keys, expected.key, expected.verdicts)
    for outcome in project.follow_feeds() if taken else ():
        if isinstance(outcome, Failed):  # it shows on that element, and the file has landed
            context.log.error(str(outcome))
    if failure:
        raise failure


def _log(context: dg.AssetExecutionContext, ingested: Ingested) -> None:
    (context.log.error if ingested.failure else context.log.info)(str(ingested))
    errors = [f"{id_}: {error}" for id_, own in ingested.invalid_records.items() for error in own]
    for error in errors[:200]:
        context.log.error(error)


def _ingest(project: Project, name: str, config: IngestConfig) -> Iterator[Ingested]:
    """A manifest is a run of its own, unless those before it fail and would block it for good."""
    if config.file:
        yield from project.iter_ingest(name, project.config.path.parent / config.file)
    elif isinstance(project.config.intakes[name], Feed):
        yield from project.iter_ingest(name)
    else:
        for arrival in new_arrivals(project, [name]):
            yield from (taken := project.ingest(name, arrival.path))
            if taken[0].outcome != "failed":
                return


def _failure(taken: list[Ingested], intake: IntakeState, asked: list[str]) -> dg.Failure | None:
    """Of the files that this run turned away. If it took none, of an asked day that failed."""
    days = [day for day in intake.summary.failed_days if str(day) in asked]
    if days and not taken:
        problems = [one for one in intake_problems(intake) if one.topic == "delivery"]
        said = "\n".join(f"{one.evidence or one.detail} {one.own_remedy}" for one in problems[:5])
        return dg.Failure(f"A file of {days[0]} has not landed.\n{said}", allow_retries=False)
    if not (stopped := [one for one in taken if one.failure]):
        return None
    invalid = {id_: errors for one in stopped for id_, errors in one.invalid_records.items()}
    facts: metadata.Metadata = {"files": dg.MetadataValue.json([one.file for one in stopped])}
    if invalid:
        rows = [{"id": id_, "errors": "; ".join(errors)[:1000]} for id_, errors in invalid.items()]
        facts["invalid_ids"] = dg.MetadataValue.json(list(invalid))
        facts["invalid_records"] = metadata.table(rows[:200])
    return dg.Failure("\n".join(map(str, stopped[:5])), facts, allow_retries=False)
