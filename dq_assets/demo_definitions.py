"""What `workspace.yaml` loads: `DQ_PROJECT` if it is set, or else the demo shop."""

import os

from dq_assets.demo import ensure_shop
from dq_assets.orchestration import standalone_definitions

defs = standalone_definitions(os.environ.get("DQ_PROJECT") or ensure_shop())
