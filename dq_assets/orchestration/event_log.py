"""Reads what Dagster shows of assets, and writes events with a date or a run of our choice.

Dagster has no public way to do either. This is the only module that relies on its internals, which
is why pyproject.toml pins its minor version.
"""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, cast

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
)
from dagster._core.events import AssetMaterializationPlannedData, StepMaterializationData

Event = dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation  # of a step
PartitionStatus = Literal["MATERIALIZED", "FAILED", "IN_PROGRESS", "MISSING"]

_NO_RUN = ""  # the run id and job name of an event that belongs to no run


@dataclass(frozen=True)
class ShownCheck:
    run_id: str
    evaluation: dg.AssetCheckEvaluation | None  # None if that run has not reported it
    is_hidden: bool  # the UI hides a result that is older than another run's materialization


@dataclass(frozen=True)
class ShownAsset:
    dated: datetime | None = None  # of the last materialization
    metadata: Mapping[str, Any] = field(default_factory=dict)  # of the last materialization
    revision: object = None  # changes whenever a partition's status may have
    is_last_run_empty: bool = False  # whether the latest run that selected it materialized nothing
    wiped_at: float = 0
    checks: Mapping[str, ShownCheck] = field(default_factory=dict)


def read(
    instance: dg.DagsterInstance, assets: Mapping[dg.AssetKey, Collection[str]]
) -> dict[dg.AssetKey, ShownAsset]:
    """What Dagster shows of these assets and of their named checks, in two queries."""
    checks = [dg.AssetCheckKey(key, name) for key, names in assets.items() for name in names]
    by_asset: dict[dg.AssetKey, dict[str, Any]] = {key: {} for key in assets}
    storage = instance.event_log_storage
    for key, execution in storage.get_latest_asset_check_execution_by_key(checks).items():
        by_asset[key.asset_key][key.name] = execution
    records = instance.get_asset_records(list(by_asset)) if by_asset else ()
    entries = {record.asset_entry.asset_key: record.asset_entry for record in records}
    return {key: _shown(entries.get(key), executions) for key, executions in by_asset.items()}


def _shown(entry: Any, executions: Mapping[str, Any]) -> ShownAsset:
    last = entry and entry.last_materialization_record
    checks = {}
    for name, execution in executions.items():
        result = execution.evaluation
        result = result if isinstance(result, dg.AssetCheckEvaluation) else None
        is_older = bool(result and last) and execution.event.timestamp <= last.timestamp
        is_hidden = is_older and last.run_id != execution.run_id
        checks[name] = ShownCheck(execution.run_id, result, is_hidden)
    wiped_at = _wiped_at(entry)
    if not last:
        return ShownAsset(revision=entry and entry.last_run_id, wiped_at=wiped_at, checks=checks)
    return ShownAsset(
        dated=datetime.fromtimestamp(last.timestamp, UTC),
        metadata=values_of(last),
        revision=(last.storage_id, entry.last_run_id),
        is_last_run_empty=entry.last_run_id != last.run_id,
        wiped_at=wiped_at,
        checks=checks,
    )


def values_of(record: dg.EventLogRecord) -> dict[str, Any]:
    """The metadata of a materialization, as plain values."""
    event = record.asset_materialization
    return {name: entry.value for name, entry in event.metadata.items()} if event else {}


def partition_statuses(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    labels: Sequence[str],
    partitions: dg.TimeWindowPartitionsDefinition,
) -> dict[str, PartitionStatus]:
    statuses = (labels and instance.get_status_by_partition(key, labels, partitions)) or {}
    return {
        label: cast(PartitionStatus, getattr(statuses.get(label), "name", "MISSING"))
        for label in labels
    }


def timestamp(date: datetime | None, wiped_at: float) -> float:
    """The time of an event that is as of `date`: not in the future, and after any wipe.

    It is a moment after `date`. An event at the very time of a cron tick counts as before it, so
    a downstream asset that runs at the end of each period would be skipped.
    """
    now = time.time()
    return now if date is None else min(max(date.timestamp(), wiped_at) + 0.001, now)


def report(instance: dg.DagsterInstance, event: dg.AssetMaterialization, at: float) -> None:
    """Store a materialization that belongs to no run."""
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION.value
    stored = dg.DagsterEvent(kind, _NO_RUN, event_specific_data=StepMaterializationData(event))
    instance.report_dagster_event(stored, _NO_RUN, timestamp=at)


def report_run(
    instance: dg.DagsterInstance,
    status: dg.DagsterRunStatus,
    messages: Sequence[str],
    partitions: Mapping[dg.AssetKey, Sequence[str]],
    checks: Collection[dg.AssetCheckKey] = (),
) -> None:
    """Store a run of `dq_watch` that selected these partitions and checks, and did nothing.

    Only a failed run can mark a partition as failed. A run that succeeds clears that mark, and
    the results of its checks.
    """
    job = dg.GraphDefinition("dq_watch").to_job()
    tags = {"dagster/sensor_name": job.name, "dagster/max_retries": "0"}
    run = instance.create_run_for_job(job, status=status, tags=tags)
    kinds = dg.DagsterEventType
    planned: list[tuple[dg.DagsterEventType, Any]] = [
        (kinds.ASSET_MATERIALIZATION_PLANNED, AssetMaterializationPlannedData(key, label))
        for key, labels in partitions.items()
        for label in labels
    ]
    for key in checks:
        check = AssetCheckEvaluationPlanned(asset_key=key.asset_key, check_name=key.name)
        planned.append((kinds.ASSET_CHECK_EVALUATION_PLANNED, check))
    for kind, data in planned:
        event = dg.DagsterEvent(kind.value, run.job_name, event_specific_data=data)
        instance.report_dagster_event(event, run.run_id, logging.DEBUG)
    for kind, text in ((kinds.RUN_START, ""), (kinds[f"RUN_{status.name}"], "\n".join(messages))):
        event = dg.DagsterEvent(kind.value, run.job_name, message=text)
        instance.report_dagster_event(event, run.run_id)
    instance.wipe_asset_cached_status(list(partitions))  # the cache would keep it failed


def is_hidden(instance: dg.DagsterInstance, key: dg.AssetKey) -> bool:
    """Whether an asset was wiped and has no event dated later, so that its record is hidden."""
    return not instance.get_asset_records([key])


def date_materializations(context: dg.AssetExecutionContext) -> dict[dg.AssetKey, datetime]:
    """Return a dict in which a step puts each asset's date, before it yields a materialization.

    A filter on the step's logger applies the dates. It also drops Dagster's warning about checks
    that have no output, since an output for each would double their events.
    """
    dates: dict[dg.AssetKey, datetime] = {}
    keys = list(context.selected_asset_keys)
    records = context.instance.get_asset_records(keys) if keys else []
    wipes = {record.asset_entry.asset_key: _wiped_at(record.asset_entry) for record in records}

    def redate(record: logging.LogRecord) -> bool:
        event = getattr(record, "dagster_event", None)
        if event and event.is_step_materialization and (key := event.asset_key) in dates:
            record.created = timestamp(dates[key], wipes.get(key, 0))
        return "did not yield or return expected outputs" not in str(record.msg)

    context.log.addFilter(redate)
    return dates


def _wiped_at(entry: Any) -> float:
    return (entry and entry.asset_details and entry.asset_details.last_wipe_timestamp) or 0
