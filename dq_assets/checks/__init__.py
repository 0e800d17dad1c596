"""The checks, one to a file. To add one, subclass `base.Check` and list it in `CHECKS`.

Alerts, metrics, the audit job and Dagster's asset checks all come from that list.
"""

from typing import Any

from dq_assets.checks.base import Check, ScheduledCheck
from dq_assets.checks.config import ConfigCheck
from dq_assets.checks.cross_check import SourceCrossCheck
from dq_assets.checks.health import HealthCheck
from dq_assets.checks.inbox import InboxCheck
from dq_assets.checks.lag import FeedLagCheck, LagCheck, ViewLagCheck
from dq_assets.checks.references import ReferencesCheck
from dq_assets.checks.schema import FeedSchemaCheck, SchemaCheck
from dq_assets.checks.state import Asset

CHECKS: list[Check[Any]] = [
    SchemaCheck(),
    LagCheck(),
    SourceCrossCheck(),
    ReferencesCheck(),
    FeedSchemaCheck(),
    FeedLagCheck(),
    ViewLagCheck(),
    ConfigCheck(),
    HealthCheck(),
    InboxCheck(),
]


def checks_of(asset: Asset) -> list[Check[Any]]:
    return [check for check in CHECKS if check.applies_to(asset)]


def scheduled_checks() -> list[ScheduledCheck[Any]]:
    return [check for check in CHECKS if isinstance(check, ScheduledCheck)]
