"""Failures, attempts and alerts. Most are stored in the journal, so a change needs a migration."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from dq_assets.model.checks import DeclaredCheck
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.privacy.disclosure import WHERE_TO_READ

Level = Literal["warning", "error"]

# The names of work that belongs to no element, for its failures and attempts in the journal.
RUNS = "(runs)"  # Dagster's, which fail as a whole if they cannot reach the warehouse
AUDIT = "(audit)"
REPORT = "(report)"  # the file that `report:` names

JOURNAL = "journal"  # the topic of the problem that the journal cannot be used
OVERDUE = "overdue"  # the topic of a check that should have run


@dataclass(frozen=True)
class LastFailure:
    """The latest failure of an element, intake or view."""

    failure: Failure
    at: datetime
    seen_by_probe: bool  # if so, a probe that passes also ends it
    since: datetime | None = None  # the time of the first failure, if this one followed others
    validity: Validity | None = None  # of the rows that made it halt
    is_of_listing: bool = False  # of an inbox as a whole, so it is not known whether files came

    @property
    def first_at(self) -> datetime:
        return self.since or self.at

    def following(self, earlier: "LastFailure | None") -> "LastFailure":
        """This failure, as the continuation of an `earlier` one."""
        return replace(self, since=min(earlier.first_at, self.at)) if earlier else self


@dataclass(frozen=True)
class PastFailure:
    """Attempts that failed one after another, as the report shows them after they have ended."""

    first_at: datetime
    last_at: datetime
    cause: str  # of the last. It has no value of any row, and no file's name


@dataclass(frozen=True)
class Attempt:
    """The latest time that some work was started unattended."""

    at: datetime
    fingerprint: str  # of the state that it started from
    attempts: int


@dataclass(frozen=True)
class UnfinishedRuns:
    """The runs that the daemon has started for some work since the last run that finished."""

    job: str
    since: datetime
    starts: int
    last: LastFailure | None = None  # of the latest run that could say why it failed


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with one element, feed or the project.

    All but its `evidence` goes into alerts, and so must be what `privacy.disclosure` allows.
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
    check: str = ""  # the check that found it, as `check_key` names it
    table: str = ""  # the table or feed that it is on, also for a column or a wide view
    is_notice: bool = False  # it tells of a change, which does not end, so no recovery is sent

    @classmethod
    def of(
        cls,
        asset: Element | Inbox | DeclaredCheck,
        topic: str,
        headline: str,
        detail: str,
        remedy: str,
        level: Level = "error",
        cause: str | None = None,
        evidence: str = "",
    ) -> "Problem":
        """A problem of an element, intake or check. Without a `cause`, it is alerted alone."""
        cause = asset.name if cause is None else cause
        return cls(topic, cause, asset.name, asset.owner, level, headline, detail, remedy, evidence)

    @classmethod
    def of_part(cls, name: str, failure: Failure) -> "Problem":
        """A part of the project, such as the warehouse or a view, is not working."""
        detail, remedy = failure.public_cause, failure.public_remedy
        evidence = "" if detail == failure.cause else failure.cause
        return cls(name, "", name, None, "error", "not working", detail, remedy, evidence)

    @property
    def full_detail(self) -> str:
        return self.evidence or self.detail

    @property
    def operator_remedy(self) -> str:
        """The remedy to show beside `full_detail`, without the pointer to the whole message."""
        return self.remedy.removesuffix(WHERE_TO_READ).strip()


@dataclass(frozen=True)
class Verdicts:
    """What all checks of a project have found. A check is named by its `check_key`."""

    problems: list[Problem] = field(default_factory=list)
    judged: set[str] = field(default_factory=set)  # the checks that would report a problem if any
    unknown: set[str] = field(default_factory=set)  # the others, which cannot tell at present


@dataclass(frozen=True)
class Incident:
    """A problem that has been alerted, and has not yet ended."""

    route: str
    topic: str
    name: str
    level: Level
    headline: str
    since: datetime
    # The keys of its incidents at on-call services, each with its route.
    paging_keys: dict[str, str] = field(default_factory=dict)
    detail: str = ""  # these are as in `Problem`
    check: str = ""
    table: str = ""
    is_notice: bool = False


@dataclass(frozen=True)
class Alert:
    """A message to the URLs of one route."""

    route: str  # an owner, or "default"
    tone: Level | Literal["recovered"]
    title: str
    body: str
    delivered_to: tuple[str, ...] = ()  # hashes of URLs, which are secret
    paging_keys: tuple[str, ...] = ()  # of the on-call incidents that it triggers or resolves
    only_resolves: bool = False  # if so, it goes to on-call services alone


@dataclass(frozen=True)
class Notified:
    """The outcome of one round of sending alerts."""

    raised: list[Alert] = field(default_factory=list)
    undelivered: int = 0
    heartbeat_missed: bool = False
    journal_error: str | None = None  # while there is one, nothing else is alerted


@dataclass(frozen=True)
class SeenFile:
    """A file as it was when it was last ingested."""

    stat: tuple[int, int]  # its size and time
    digest: str
    setup: str  # a fingerprint of its feed's settings at that time
