"""A run of the catch-up job, with the checks that its sensor asks for, in a process of its own."""

import sys

import dagster as dg

from dq_assets.definitions import defs

job = defs.resolve_job_def("dq_sync_daily")
checks = {key for key in job.asset_layer.asset_graph.asset_check_keys if key.name == "schema"}
job = job.get_subset(
    asset_selection={key.asset_key for key in checks}, asset_check_selection=checks
)
job.execute_in_process(instance=dg.DagsterInstance.get(), partition_key=sys.argv[1])
