"""The checks that a project declares, and what a run of one finds."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from dq_assets.model.outcomes import Failure

Severity = Literal["warn", "error"]

# The names of the checks that assets have by themselves.
BUILT_IN = ("schema", "lag", "cross_check", "references", "drift", "volume")
SAMPLES = 10  # failing rows that are kept


@dataclass(frozen=True)
class DeclaredCheck:
    """An entry under `checks:`. It has a `query`, or else a Pandera schema in a `script`."""

    name: str
    asset: str  # an element, wide view or feed
    query: str | None
    script: Path | None
    schema_name: str
    severity: Severity
    owner: str | None
    timeout: timedelta
    description: str | None
    declared_at: str


@dataclass(frozen=True)
class Violations:
    """The rows that break a check. Samples are text, to be shown as they are."""

    count: int = 0
    samples: tuple[dict[str, str], ...] = ()


@dataclass(frozen=True)
class Tested:
    """The last run of a declared check. The journal stores it, so a change needs a migration."""

    name: str
    asset: str
    at: datetime
    fingerprint: str  # of the check and what it read
    violations: Violations
    failure: Failure | None  # why it could not be run
    reads: tuple[str, ...] = ()  # the elements and feeds, also those behind the user's own views

    @property
    def element(self) -> str:
        return self.asset

    @property
    def passed(self) -> bool:
        return not (self.failure or self.violations.count)

    def __str__(self) -> str:
        if self.failure:
            return f"{self.name} is broken: {self.failure.message}"
        count = self.violations.count
        found = {0: "no violation", 1: "1 violation"}.get(count, f"{count:,} violations")
        return f"{self.name} finds {found}."
