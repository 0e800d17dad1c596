"""What Dagster loads: the project named by `DQ_PROJECT`, or else `./dq.yaml`."""

from dq_assets.orchestration import standalone_definitions

defs = standalone_definitions()
