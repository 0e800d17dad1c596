"""Failures, attempts and alerts. These are stored in the journal, so a change needs a migration."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Literal

from dq_assets.model.disclosure import WHERE_TO_READ
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.model.stored import stored_as

Level = Literal["warning", "error"]

PUBLISH = "(publish)"  # the name under which publishing fails; no element can have it
RUNS = "(runs)"  # and the one under which Dagster's runs do, if they cannot reach the warehouse


@dataclass(frozen=True)
class LastFailure:
    """An element's latest failure."""

    failure: Failure
    at: datetime
    seen_by_probe: bool  # then a probe that passes also ends it
    since: datetime | None = None  # the time of the first failure, if this one followed others
    validity: Validity | None = None  # of the rows that made it halt

    def following(self, earlier: "LastFailure | None") -> "LastFailure":
        return replace(self, since=min(earlier.since or earlier.at, self.at)) if earlier else self


@dataclass(frozen=True)
class Attempt:
    """The latest time that some work was started unattended."""

    at: datetime
    fingerprint: Annotated[str, stored_as("basis")]  # of the state that it started from
    attempts: int


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with one element, feed or the project.

    All but its `evidence` goes into alerts, and so must be what `model.disclosure` allows.
    """

    topic: str  # lag, failure, validity and so on
    cause: str  # problems with the same topic and cause make one alert
    name: str
    owner: str | None
    level: Level
    headline: str  # follows the names, as in "items__sku: behind schedule"
    detail: str
    remedy: str
    evidence: str = ""  # the operator's form of `detail`, which may quote data

    @property
    def own_remedy(self) -> str:
        """The remedy for the operator, who is shown the evidence and need not be sent to it."""
        return self.remedy.removesuffix(WHERE_TO_READ).strip()


@dataclass(frozen=True)
class Incident:
    """A cause that an owner has been told about."""

    route: str
    topic: str
    names: tuple[str, ...]
    level: Level
    headline: str
    since: datetime
    # The keys of its incidents at on-call services, each with its route. Empty up to 0.4.0.
    paging_keys: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Alert:
    route: str  # an owner, or "default"
    tone: Level | Literal["recovered"]
    title: str
    body: str
    delivered_to: tuple[str, ...] = ()  # hashes of URLs, which are secret
    paging_keys: tuple[str, ...] = ()  # of the on-call incidents that it triggers or resolves


@dataclass(frozen=True)
class SeenFile:
    """A file as it was when it was last taken."""

    stat: Annotated[tuple[int, int], stored_as("stamp")]  # its size and time
    digest: str
    setup: str
