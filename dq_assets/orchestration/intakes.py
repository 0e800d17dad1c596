"""Feeds and manifest sets as assets, partitioned by the day on which their files arrive."""

from collections.abc import Iterator
from datetime import date, timedelta

import dagster as dg
from pydantic import Field

from dq_assets.model.feeds import TAGS, DayTotal, Feed, Ingested, Intake, Standing
from dq_assets.monitor.intakes import IntakeFacts
from dq_assets.orchestration import checks, metadata
from dq_assets.orchestration.mount import Mount
from dq_assets.orchestration.specs import owners
from dq_assets.orchestration.steps import asset_step
from dq_assets.project import Project
from dq_assets.project.arrivals import new_arrivals

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation


class IngestConfig(dg.Config):
    file: str = Field(default="", description="Take this file, and not what is new in the inbox.")


def op_name(mount: Mount, name: str) -> str:
    return mount.name(f"ingest_{name}")


def intake_asset(mount: Mount, intake: Intake) -> dg.AssetsDefinition:
    name = intake.inbox.name

    @dg.multi_asset(
        name=op_name(mount, name),
        specs=[_spec(mount, intake)],
        check_specs=checks.intake_check_specs(mount.keys, intake.inbox),
        partitions_def=mount.arrival_days,
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext, config: IngestConfig):  # type: ignore[no-untyped-def]
        with asset_step(mount, context) as project:
            yield from _events(context, mount, project, name, config)

    return ingest


def _spec(mount: Mount, intake: Intake) -> dg.AssetSpec:
    inbox, is_feed, policy = intake.inbox, isinstance(intake, Feed), None
    if inbox.expect_by and (
        window := timedelta(hours=inbox.expect_by.hour, minutes=inbox.expect_by.minute)
    ):
        deadline = f"{inbox.expect_by.minute} {inbox.expect_by.hour} * * *"
        zone = mount.project.config.zone.key
        policy = dg.FreshnessPolicy.cron(deadline, min(window, timedelta(hours=22)), zone)
    columns = [dg.TableColumn(column.name, column.type) for column in (*intake.columns, *TAGS)]
    usual = "Records, each validated as it arrives." if is_feed else "Manifests that landed whole."
    return dg.AssetSpec(
        mount.keys.of(inbox.name),
        description=inbox.description or usual,
        group_name="feeds" if is_feed else "manifests",
        kinds={"duckdb", "feed" if is_feed else "manifests"},
        owners=owners(inbox.owner),
        metadata={
            "dagster/table_name": inbox.name,
            "declared_at": inbox.declared_at,
            "dagster/column_schema": dg.TableSchema(columns),
        },
        freshness_policy=policy,
        skippable=True,
    )


def _events(
    context: dg.AssetExecutionContext,
    mount: Mount,
    project: Project,
    name: str,
    config: IngestConfig,
) -> Iterator[Event]:
    key, taken = mount.keys.of(name), list[Ingested]()
    asked = list(context.partition_keys) if context.selected_asset_keys else []
    for ingested in _ingest(project, name, config) if asked else ():
        (context.log.error if ingested.failure else context.log.info)(str(ingested))
        for error in [f"{id_}: {e}" for id_, own in ingested.invalid_records.items() for e in own][
            :200
        ]:
            context.log.error(error)
        taken.append(ingested)
    [facts] = project.intake_facts(name)
    stopped = [one for one in taken if one.failure]
    if not stopped or any(one.outcome == "landed" for one in taken):
        yield from _materializations(key, facts.standing, asked, as_output=not stopped)
    wanted = {check.name for check in context.selected_asset_check_keys}
    for verdict in verdicts(project, facts):
        if verdict.check in wanted:
            yield verdict.evaluation(key)
    if stopped:
        raise _failure(stopped)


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


def _materializations(
    key: dg.AssetKey, standing: Standing, asked: list[str], as_output: bool
) -> Iterator[Event]:
    totals = {str(total.day): total for total in standing.days}
    for day in asked:
        facts = of_day(totals.get(day) or DayTotal(date.fromisoformat(day), 0, 0, 0, 0))
        if as_output and len(asked) == 1:
            yield dg.MaterializeResult(asset_key=key, metadata=facts)
        else:
            yield dg.AssetMaterialization(key, partition=day, metadata=facts)


def of_day(total: DayTotal) -> metadata.Metadata:
    received = total.valid + total.invalid
    return {
        "deliveries": total.files,
        "valid": total.valid,
        "invalid": total.invalid,
        "open_dead_letters": total.open,
        "valid_share": total.valid / received if received else 1.0,
    }


def verdicts(project: Project, facts: IntakeFacts) -> Iterator[checks.Verdict]:
    if facts.standing.days:
        yield checks.of_deliveries(facts, project.samples(facts.inbox.name))
    if facts.inbox.expect_by:
        yield checks.of_expected(facts.status)


def _failure(stopped: list[Ingested]) -> dg.Failure:
    invalid = {id_: errors for one in stopped for id_, errors in one.invalid_records.items()}
    facts: metadata.Metadata = {"files": dg.MetadataValue.json([one.file for one in stopped])}
    if invalid:
        rows = [{"id": id_, "errors": "; ".join(errors)[:1000]} for id_, errors in invalid.items()]
        facts["invalid_ids"] = dg.MetadataValue.json(list(invalid))
        facts["invalid_records"] = metadata.table(rows[:200])
    return dg.Failure("\n".join(map(str, stopped[:5])), facts, allow_retries=False)
