"""Feeds and manifest sets as assets, partitioned by the day on which their files arrive."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg
from pydantic import Field

from dq_assets.errors import DqError
from dq_assets.model.feeds import TAGS, Feed, Intake
from dq_assets.model.ingested import Ingested
from dq_assets.model.outcomes import Failed
from dq_assets.orchestration import checks, event_log, freshness, metadata
from dq_assets.orchestration.event_log import Event
from dq_assets.orchestration.expected import ExpectedIntake
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.project import IntakeState, Project, verdicts_of


class IngestConfig(dg.Config):
    file: str = Field(
        default="", description="Load this file instead of the new files in the inbox."
    )


def op_name(loaded: LoadedProject, name: str) -> str:
    return loaded.keys.named(f"ingest_{name}")


def intake_asset(loaded: LoadedProject, intake: Intake) -> dg.AssetsDefinition:
    name = intake.inbox.name

    @dg.multi_asset(
        name=op_name(loaded, name),
        specs=[_spec(loaded, intake)],
        check_specs=checks.check_specs(loaded, intake.inbox),
        partitions_def=loaded.arrival_days,
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext, config: IngestConfig):  # type: ignore[no-untyped-def]
        with working(loaded, context.op_execution_context) as project:
            yield from _events(context, loaded, project, name, config)

    return ingest


def _spec(loaded: LoadedProject, intake: Intake) -> dg.AssetSpec:
    inbox, is_feed = intake.inbox, isinstance(intake, Feed)
    windows = freshness.of_inbox(inbox)
    columns = [dg.TableColumn(column.name, column.type) for column in (*intake.columns, *TAGS)]
    default = (
        "Records, each validated as it arrives." if is_feed else "Manifests that landed whole."
    )
    return dg.AssetSpec(
        loaded.keys.of(inbox.name),
        description=inbox.description or default,
        group_name="feeds" if is_feed else "manifests",
        kinds={loaded.warehouse_kind, "feed" if is_feed else "manifests"},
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
    loaded: LoadedProject,
    project: Project,
    name: str,
    config: IngestConfig,
) -> Iterator[Event]:
    partitions = list(context.partition_keys) if context.selected_asset_keys else []
    dates, taken = event_log.date_materializations(context), list[Ingested]()
    for ingested in _ingest(project, name, config) if partitions else ():
        _log(context, ingested)
        taken.append(ingested)
    failed_checks = checks.run_selected(context, loaded.keys, project)
    state = project.intake_state(name)
    expected = ExpectedIntake(loaded, project, state)
    failure = _failure(taken, state, partitions)
    if expected.date:
        dates[expected.key] = expected.date
    for day in (day for day in partitions if day in expected.days):
        values = expected.days[day]
        with suppress(DqError):  # the warehouse is locked, so the sensor adds it later
            values = values | expected.row_count()
        if len(partitions) == 1 and not failure:  # only an output lets later steps go ahead
            yield dg.MaterializeResult(asset_key=expected.key, metadata=values)
        else:
            yield dg.AssetMaterialization(expected.key, partition=day, metadata=values)
    if partitions and not (taken or failure or expected.days.keys() & partitions):
        context.log.info(
            f"No file came on {', '.join(partitions[:5])}, so nothing is materialized."
        )
    selected = context.selected_asset_check_keys
    yield from checks.selected_evaluations(selected, expected.key, expected.results)
    for outcome in project.follow_feeds() if taken else ():
        if isinstance(outcome, Failed):  # it shows on that element, and the file has landed
            context.log.error(str(outcome))
    if failure or failed_checks:
        raise failure or checks.failure_of(failed_checks)


def _log(context: dg.AssetExecutionContext, ingested: Ingested) -> None:
    (context.log.error if ingested.failure else context.log.info)(str(ingested))
    lines = [f"{id_}: {e}" for id_, errors in ingested.invalid_records.items() for e in errors]
    for line in lines[:200]:
        context.log.error(line)


def _ingest(project: Project, name: str, config: IngestConfig) -> Iterator[Ingested]:
    """A run ingests all of a feed's new files, but of manifests only the next that works."""
    if config.file:
        yield from project.iter_ingest(name, project.locate(config.file))
    elif isinstance(project.config.intakes[name], Feed):
        yield from project.iter_ingest(name)
    else:
        for arrival in project.new_arrivals([name]):
            yield from (taken := project.ingest(name, arrival.path))
            if taken[0].outcome != "failed":
                return


def _failure(
    taken: list[Ingested], intake: IntakeState, partitions: list[str]
) -> dg.Failure | None:
    """The run's failure: a file that did not land, or with no new file a day that has failed."""
    days = [day for day in intake.summary.failed_days if str(day) in partitions]
    if days and not taken:
        problems = [p for p in verdicts_of([intake]).problems if p.topic == "delivery"]
        details = "\n".join(f"{p.full_detail} {p.operator_remedy}" for p in problems[:5])
        return dg.Failure(f"A file of {days[0]} has not landed.\n{details}", allow_retries=False)
    if not (stopped := [ingested for ingested in taken if ingested.failure]):
        return None
    invalid = {id_: errors for file in stopped for id_, errors in file.invalid_records.items()}
    values: metadata.Metadata = {"files": dg.MetadataValue.json([file.file for file in stopped])}
    if invalid:
        rows = [{"id": id_, "errors": "; ".join(errors)[:1000]} for id_, errors in invalid.items()]
        values["invalid_ids"] = dg.MetadataValue.json(list(invalid))
        values["invalid_records"] = metadata.table(rows[:200])
    return dg.Failure("\n".join(map(str, stopped[:5])), values, allow_retries=False)
