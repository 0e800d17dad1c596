"""What the scheduled checks found. The journal stores these, so a change needs a migration."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Protocol

from dq_assets.model.disclosure import HIDDEN
from dq_assets.model.elements import Element
from dq_assets.model.stored import stored_as


class CheckRecord(Protocol):
    """What one run of a check found about one table. The audit job logs its `str`."""

    @property
    def element(self) -> str: ...


@dataclass(frozen=True)
class Difference:
    """A key on which a table and its query disagree."""

    fault: str  # missing, extra or different
    key: str
    source: str | None
    warehouse: str | None

    def hidden(self, element: Element) -> "Difference":
        """The difference without the element's sensitive values."""
        is_hidden = element.sensitive if element.has_value else element.has_sensitive_id
        values = [
            value and HIDDEN if is_hidden else value for value in (self.source, self.warehouse)
        ]
        is_key_hidden = element.has_sensitive_id or (is_hidden and element.cardinality == "1:N")
        return Difference(self.fault, HIDDEN if is_key_hidden else self.key, *values)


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

    @property
    def faults(self) -> int:
        return self.missing + self.extra + self.different

    def __str__(self) -> str:
        return (
            f"{self.missing:,} missing, {self.extra:,} extra, {self.different:,} different; "
            f"{self.pending:,} pending."
        )


@dataclass(frozen=True)
class References:
    """The result of comparing an attribute's or link's ids with its anchors."""

    element: str
    at: datetime
    fingerprint: Annotated[str, stored_as("basis")]  # of the commits and settings checked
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


@dataclass(frozen=True)
class Volume:
    """A period's counts, compared with their past."""

    element: str  # an anchor or a feed
    period: str
    summary: str
    counts: dict[str, float]  # those seen and those expected, for the UI to plot
    anomalies: dict[str, str]  # a sentence for each count that is far off
    fingerprint: str = ""  # of the commits

    def __str__(self) -> str:
        return " ".join(self.anomalies.values()) or self.summary
