"""What Dagster loads: the project named by `DQ_PROJECT`, or else `./dq.yaml`."""

import gc

# What is loaded here lasts as long as the process. Searching it for garbage, while loading and
# again at the exit, would only slow each run down.
gc.disable()
try:
    from dq_assets.orchestration import standalone_definitions

    defs = standalone_definitions()
finally:
    gc.freeze()
    gc.enable()
