"""Dagster runs in the test's own process. They live in real time, so days count back from today."""

from datetime import UTC, datetime

import dagster as dg

from dq_assets import build_definitions
from dq_assets.orchestration.keys import Keys
from dq_assets_tests.support.lab import DAY_0, label

YESTERDAY = (datetime.now(UTC) - DAY_0).days - 1


def materialize(lab, names, first, last=None, config=None, extra=None, **options):
    """`first` and `last` are numbers of days, or partition keys."""
    first, last = (label(day) if isinstance(day, int) else day for day in (first, last))
    defs = dg.Definitions.merge(build_definitions(lab.folder), extra or dg.Definitions())
    job = defs.resolve_implicit_global_asset_job_def()
    days = {"dagster/partition": first}
    if last is not None:
        days = {
            "dagster/asset_partition_range_start": first,
            "dagster/asset_partition_range_end": last,
        }
    return job.execute_in_process(
        asset_selection=[Keys().of(name) for name in names],
        tags=days,
        run_config=config and {"ops": {"sync_daily": {"config": config}}},
        raise_on_error=False,
        **options,
    )


def materializations(result, name):
    events = [event.materialization for event in result.get_asset_materialization_events()]
    return [event for event in events if event.asset_key == dg.AssetKey(name)]


def outcomes(result, name):
    return [(m.partition, m.metadata["outcome"].value) for m in materializations(result, name)]


class Sensors:
    """Ticks a project's sensors as the daemon does: cursors are kept, and events are stored."""

    def __init__(self, defs, instance):
        self.defs, self.instance, self.cursors = defs, instance, {}

    def tick(self, name):
        context = dg.build_sensor_context(
            instance=self.instance, definitions=self.defs, cursor=self.cursors.get(name)
        )
        result = self.defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        return result

    def events(self, name=None):
        """What a tick of `dq_watch` reports, of one asset or of all."""
        before = self.instance.get_records_for_run("")
        self.tick("dq_watch")
        records = self.instance.get_records_for_run("", before.cursor).records
        payloads = [record.event_log_entry.dagster_event.event_specific_data for record in records]
        events = [getattr(event, "materialization", event) for event in payloads]
        return [event for event in events if name is None or event.asset_key == dg.AssetKey(name)]

    def run(self, request):
        job = self.defs.resolve_job_def(request.job_name)
        if request.asset_selection:
            job = job.get_subset(
                asset_selection=set(request.asset_selection),
                asset_check_selection=request.asset_check_keys and set(request.asset_check_keys),
            )
        return job.execute_in_process(
            request.run_config, self.instance, raise_on_error=False, tags=request.tags
        )

    def tick_and_run(self, name):
        return [self.run(request) for request in self.tick(name).run_requests]

    def launch(self, job, **config):
        run_config = {"ops": {job.removeprefix("dq_"): {"config": config}}}
        return self.run(dg.RunRequest(job_name=job, run_config=run_config))
