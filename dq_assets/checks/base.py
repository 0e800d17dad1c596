"""What a check must define, and the result that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from dq_assets.checks.markdown import JobLink
from dq_assets.checks.state import Asset
from dq_assets.journal import Journal, Namespace
from dq_assets.model.findings import CheckFailed, CheckRecord
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.problems import Level, Problem
from dq_assets.model.wide import WideView
from dq_assets.runtime.context import ProjectContext

S = TypeVar("S")  # the class in `state` that goes with the assets that a check applies to

Metadata = dict[str, Any]  # numbers and text. A list of dicts is shown as a table


@dataclass(frozen=True)
class Finding:
    """One reason for a check to fail."""

    level: Level
    text: str  # a paragraph of Markdown for the UI. It may quote data. If empty, it only alerts
    alert: Problem | None = None  # what the owner is sent, if anything


@dataclass(frozen=True)
class CheckResult:
    """A check's result. With no finding and no summary, there is nothing to judge yet.

    Each change of its text is reported as an event, so the text should change only with news.
    """

    findings: Sequence[Finding] = ()
    summary: str = ""  # shown if there is no finding
    metadata: Metadata = field(default_factory=dict)
    footer: str = ""  # shown in either case
    # Reads more metadata from the warehouse, given the seconds to wait for its lock.
    details: Callable[[float | None], Metadata] | None = None
    is_unknown: bool = False  # it could not judge, so what it found before may still be so

    @property
    def level(self) -> Level | None:
        """The worst level of the findings, or None if the check passes."""
        if any(finding.level == "error" for finding in self.findings):
            return "error"
        return "warning" if self.findings else None

    @property
    def description(self) -> str:
        paragraphs = [finding.text for finding in self.findings] or [self.summary]
        return "\n\n".join(filter(None, [*paragraphs, self.footer]))


@dataclass(frozen=True)
class Metric:
    """A value of a Prometheus gauge. The label `name` is added for the asset."""

    name: str
    help: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


class Check(ABC, Generic[S]):
    """Judges an asset from its state."""

    name: str
    asset_type: type[Asset]
    description: str
    is_reported_by_syncs = False  # whether the daemon's sync runs select it
    # A cheap check also runs with each materialization that selects it, and with `dq status
    # --notify`. An expensive one runs only in an audit, or when it is selected by itself.
    is_expensive = False

    def applies_to(self, asset: Asset) -> bool:
        """Override this for a check of only some assets of a type, or of several types."""
        return isinstance(asset, self.asset_type)

    @abstractmethod
    def evaluate(self, state: S, link: JobLink) -> CheckResult:
        """This is called at each tick of a sensor, so it must not query a database."""

    def stored(self, context: ProjectContext) -> Mapping[str, Any]:
        """What the journal has for this check, by asset. `evaluate` gets it in `state.stored`."""
        return {}

    def describe(self, asset: Any) -> str:
        return self.description

    def owner(self, asset: Asset) -> str | None:
        """Who is told if the check does not run."""
        return (asset.anchor if isinstance(asset, WideView) else asset).owner

    def waits_for(self, state: S) -> list[str]:
        """The tables whose lag has kept the check from running for a long time."""
        return []

    def refresh(self, context: ProjectContext, names: Sequence[str]) -> Iterator[CheckFailed]:
        """Read again what `stored` gives for these assets, in a run that selects the check."""
        return iter(())

    def metrics(self, state: S) -> Iterable[Metric]:
        return ()


@dataclass(frozen=True)
class Actions:
    """What an audit lets a check do about what it has found."""

    sync: Callable[..., Iterator[Outcome]]  # Project.iter_sync
    send_alerts: Callable[[], object]


class ScheduledCheck(Check[S]):
    """A check that runs queries when it is due, and keeps what it finds in the journal."""

    @abstractmethod
    def namespace(self, journal: Journal) -> Namespace[Any]:
        """Where the check keeps what it finds, by the asset's name."""

    def stored(self, context: ProjectContext) -> Mapping[str, Any]:
        return self.namespace(context.journal).all()

    @abstractmethod
    def is_due(self, state: S, syncing: Collection[str]) -> bool:
        """`syncing` names the elements that are being synced, or are about to be."""

    def is_outdated(self, state: S) -> bool:
        """Whether what the last run found may no longer be true, or there has been no run.

        Override this if that can be so while the check is not due, as it waits for a sync.
        """
        return self.is_due(state, ())

    @abstractmethod
    def run(self, context: ProjectContext, names: Sequence[str]) -> Iterator[CheckRecord | Failed]:
        """Check these assets, and store what is found."""

    def audit(
        self, context: ProjectContext, names: Sequence[str], actions: Actions
    ) -> Iterator[CheckRecord | Outcome]:
        """Run unattended. A check that can repair what it finds overrides this."""
        return self.run(context, names)
