"""What a check must define, and the result that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from dq_assets.checks.markdown import JobLink, no_link
from dq_assets.checks.state import Asset
from dq_assets.journal import Journal, Namespace
from dq_assets.model.findings import CheckRecord
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.problems import Level, Problem
from dq_assets.runtime.context import ProjectContext

S = TypeVar("S")  # the class in `state` that goes with the assets that a check applies to

Metadata = dict[str, Any]  # numbers and text. A list of dicts is shown as a table


@dataclass(frozen=True)
class Finding:
    """One reason for a check to fail."""

    level: Level
    text: str  # a paragraph of Markdown for the UI. It may quote data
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

    def problems(self, state: S) -> list[Problem]:
        findings = self.evaluate(state, no_link).findings
        return [finding.alert for finding in findings if finding.alert]

    def metrics(self, state: S) -> Iterable[Metric]:
        return ()


@dataclass(frozen=True)
class Actions:
    """What an audit lets a check do about what it has found."""

    sync: Callable[..., Iterator[Outcome]]  # Project.iter_sync
    send_alerts: Callable[[], object]


class ScheduledCheck(Check[S]):
    """A check that runs queries when it is due, and keeps what it finds in the journal."""

    # A cheap check also runs with each materialization that selects it, and with `dq status
    # --notify`. An expensive one runs only in an audit, or when it is selected by itself.
    is_expensive = False

    @abstractmethod
    def namespace(self, journal: Journal) -> Namespace[Any]:
        """Where the check keeps what it finds, by the asset's name."""

    def stored(self, context: ProjectContext) -> Mapping[str, Any]:
        return self.namespace(context.journal).all()

    @abstractmethod
    def is_due(self, state: S, syncing: Collection[str]) -> bool:
        """`syncing` names the elements that are being synced, or are about to be."""

    @abstractmethod
    def run(self, context: ProjectContext, names: Sequence[str]) -> Iterator[CheckRecord | Failed]:
        """Check these assets, and store what is found."""

    def audit(
        self, context: ProjectContext, names: Sequence[str], actions: Actions
    ) -> Iterator[CheckRecord | Outcome]:
        """Run unattended. A check that can repair what it finds overrides this."""
        return self.run(context, names)
