"""What the scheduled checks found. The journal stores these, so a change needs a migration."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Failure
from dq_assets.privacy.disclosure import HIDDEN


class CheckRecord(Protocol):
    """What one run of a check found about one table. The audit job logs its `str`."""

    @property
    def element(self) -> str: ...


@dataclass(frozen=True)
class CheckFailed:
    """A check that could not be run on a table."""

    element: str
    check: str
    failure: Failure

    def __str__(self) -> str:
        return f"{self.element}: the check {self.check} cannot run: {self.failure.message}"


@dataclass(frozen=True)
class PendingCheck:
    """A scheduled check that has come due on a table, and has not run since."""

    since: datetime
    failure: Failure | None = None  # of its last attempt


def check_key(check: str, asset: str) -> str:
    """The journal's name for one check of one asset."""
    return f"{check} {asset}"


@dataclass(frozen=True)
class Difference:
    """A key on which a table and its query disagree."""

    fault: str  # missing, extra or different
    key: str
    source: str | None
    warehouse: str | None
    column: str = ""  # which of the columns that `*` takes has those values

    @property
    def values(self) -> tuple[str | None, str | None]:
        """The key's value in the source, and in the warehouse."""
        return self.source, self.warehouse

    def hidden(self, element: Element) -> "Difference":
        """The difference without the element's sensitive values."""
        is_hidden = element.sensitive if element.has_value else element.has_sensitive_id
        if self.column:
            clear = (m.column.name for m in element.starred if m.column and not m.sensitive)
            is_hidden = self.column not in clear
        source, warehouse = [value and HIDDEN if is_hidden else value for value in self.values]
        is_key_hidden = element.has_sensitive_id or (is_hidden and element.cardinality == "1:N")
        key = HIDDEN if is_key_hidden else self.key
        return Difference(self.fault, key, source, warehouse, self.column)


@dataclass(frozen=True)
class CrossCheck:
    """The result of comparing a table with its query, value by value."""

    element: str
    at: datetime
    missing: int
    extra: int
    different: int
    pending: int  # keys that changed in the source since the last sync, which is no fault
    samples: tuple[Difference, ...] = ()
    commit: str = ""  # the token of the commit that was checked
    # How its history differs from what we wrote, such as "1 version is gone". A re-sync cannot
    # repair that, so it is not among the `faults`.
    history_edit: str = ""
    rehearsed_at: datetime | None = None  # the real time, if `at` is a rehearsal's

    @property
    def faults(self) -> int:
        return self.missing + self.extra + self.different

    def __str__(self) -> str:
        history = f" Its history was changed from outside: {self.history_edit}."
        return (
            f"{self.missing:,} missing, {self.extra:,} extra, {self.different:,} different; "
            f"{self.pending:,} pending.{history if self.history_edit else ''}"
        )


@dataclass(frozen=True)
class References:
    """The result of comparing an attribute's or link's ids with its anchors."""

    element: str
    at: datetime
    fingerprint: str  # of the commits and settings checked
    orphans: int  # ids that their anchor lacks
    examples: tuple[str, ...]
    confirmed: bool  # False while the orphans may be due to tables read at different moments
    coverage: float  # the share of the anchor's ids that have a row
    min_coverage: float
    failing_since: datetime | None = None  # of the checks before this one

    @property
    def passed(self) -> bool:
        return self.coverage >= self.min_coverage and not (self.orphans and self.confirmed)

    def __str__(self) -> str:
        orphans = "No orphans"
        if self.orphans:
            orphans = f"Ids missing from their anchor: {self.orphans:,}"
            orphans += "" if self.confirmed else ", pending until the next period"
        coverage = f"{int(self.coverage * 10_000) / 100:g}%"
        if self.coverage < self.min_coverage:
            coverage += f", under min_coverage of {self.min_coverage * 100:g}%"
        return f"{orphans}. Coverage is {coverage}."


@dataclass(frozen=True)
class SourceTable:
    """A table or view in a source's catalog, with the columns that we may read."""

    schema: str  # empty for the default one
    name: str
    columns: tuple[str, ...]
    is_table: bool

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


Observation = tuple[str, int]  # a period's label, and a count


@dataclass(frozen=True)
class Anomaly:
    """An unusual count that has not returned to normal since."""

    since: str  # the first period that was far off
    latest: Observation  # the last that was
    expected: float  # of that one
    periods: tuple[Observation, ...]  # all from the first on, also those too quiet to tell
    is_accepted: bool  # it has lasted so long that these periods will be the usual ones


@dataclass(frozen=True)
class Series:
    """One count, such as that of added rows, period by period."""

    usual: tuple[Observation, ...] = ()  # the past that a period is compared with, oldest first
    expected: float | None = None  # of the latest period, if it was judged
    anomaly: Anomaly | None = None


@dataclass(frozen=True)
class ShareJump:
    """A sudden change in the share of a table's rows in which a column is set."""

    period: str
    before: float
    after: float


@dataclass(frozen=True)
class Volume:
    """A period's counts, compared with their past."""

    element: str  # an anchor or a feed
    period: str
    summary: str
    counts: dict[str, float]  # those seen and those expected, for the UI to plot
    anomalies: dict[str, str]  # a sentence for each count that is far off
    fingerprint: str = ""  # of the commits
    notices: tuple[str, ...] = ()  # those of the anomalies that will be taken as usual from now on
    series: dict[str, Series] = field(default_factory=dict)  # of a table, by the count's name
    jumps: dict[str, ShareJump] = field(default_factory=dict)  # that still show, by element

    @property
    def is_judged(self) -> bool:
        return bool(self.anomalies) or any(name.endswith("_expected") for name in self.counts)

    def __str__(self) -> str:
        return " ".join(self.anomalies.values()) or self.summary
