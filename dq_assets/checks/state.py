"""What a check is given: all that is known of an asset without querying its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypeVar

from dq_assets.config import Config
from dq_assets.errors import ConfigError
from dq_assets.model.deliveries import Delivery, FeedSummary, Repeats
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.findings import PendingCheck
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, Status
from dq_assets.model.outputs import ExportState
from dq_assets.model.problems import LastFailure, Notified
from dq_assets.model.wide import WideColumn, WideView
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.wide import described_columns

Asset = Element | Inbox | WideView | Config  # an Inbox stands for an intake, Config for the project

PROJECT = ""  # its name in what `Check.stored` returns

A = TypeVar("A", Element, Inbox, WideView)


@dataclass(frozen=True)
class TableState(Generic[A]):
    """What the states of elements, intakes and wide views have in common."""

    asset: A
    context: ProjectContext
    stored: Mapping[str, Any]  # what each check has kept about the asset, by its name
    last_failure: LastFailure | None
    # The scheduled checks that have come due and have not run since, by name.
    pending: Mapping[str, PendingCheck] = field(default_factory=dict, kw_only=True)

    @property
    def name(self) -> str:
        return self.asset.name

    @property
    def config(self) -> Config:
        return self.context.config


@dataclass(frozen=True)
class ElementState(TableState[Element]):
    status: Status
    ledger: Mapping[str, Entry]  # of all elements
    changed_at_failure: Failure | None
    has_new_input: bool  # whether a feed that it reads has changed since it was verified

    @property
    def entry(self) -> Entry | None:
        return self.ledger.get(self.name)

    @property
    def is_current(self) -> bool:
        return self.status.state == "ok" and not self.status.lag


@dataclass(frozen=True)
class IntakeState(TableState[Inbox]):
    status: Status
    summary: FeedSummary
    failing_for: timedelta
    why_late: str  # set if a file has come since the last delivery, and did not count
    repeats: Sequence[Repeats] = ()  # of each day that had any


@dataclass(frozen=True)
class ViewState(TableState[WideView]):
    parts: Sequence[ElementState]  # the anchor comes first

    @property
    def columns(self) -> list[WideColumn]:
        """The view's columns. Its anchor must have been loaded."""
        return described_columns(self.asset, self.parts[0].ledger)


@dataclass(frozen=True)
class ProjectState:
    """What concerns the project as a whole, and no single table."""

    asset: Config
    failures: Mapping[str, Failure]  # of the warehouse, the journal, jobs and publishing
    broken_views: Mapping[str, LastFailure] = field(default_factory=dict)
    unclaimed: Sequence[Delivery] = ()  # files that no feed claims
    exports: Sequence[ExportState] = ()
    mistake: ConfigError | None = None  # in dq.yaml, made since `asset` was loaded
    unloaded: Sequence[str] = ()  # the names whose edits Dagster has not loaded
    unloaded_tables: Sequence[str] = ()  # the followed ones that have no assets in Dagster yet
    notified: Notified = field(default_factory=Notified)
    stored: Mapping[str, Any] = field(default_factory=dict)  # what each check has kept, by its name

    @property
    def config(self) -> Config:
        return self.asset


State = ElementState | IntakeState | ViewState | ProjectState
