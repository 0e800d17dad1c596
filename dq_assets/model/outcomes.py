"""The outcomes of syncs and probes, and a table's status. The CLI and Dagster render these."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Final, Literal

from dq_assets.errors import DqError, TransientError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry
from dq_assets.model.periods import Period
from dq_assets.privacy import disclosure

FIRST_LOAD = "first load"

State = Literal["new", "ok", "warn", "late", "failing", "changed"]


@dataclass(frozen=True)
class Failure:
    """An error as a value that can be stored and shown."""

    kind: Literal["transient", "permanent"]
    cause: str  # for the operator: it may quote data
    remedy: str
    public_cause: str = f"{disclosure.WITHHELD}."  # for alerts

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        error = DqError.of(error)
        kind: Final = "transient" if isinstance(error, TransientError) else "permanent"
        return cls(kind, error.cause, error.remedy, disclosure.public_cause(error))

    @property
    def message(self) -> str:
        return f"{self.cause} {self.remedy}".strip()

    @property
    def public_remedy(self) -> str:
        is_whole = self.public_cause == self.cause
        return self.remedy if is_whole else f"{self.remedy} {disclosure.WHERE_TO_READ}".strip()

    @property
    def gist(self) -> str:
        """The cause without what varies between two reports of it: numbers and examples."""
        return re.sub(r"\d[\d,]*", "#", self.public_cause.partition("; for example")[0])


@dataclass(frozen=True)
class Changes:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unstamped: int = 0  # keys that verification repaired, and `changed_at` should have shown


@dataclass(frozen=True)
class Sample:
    """A dead letter, as shown beside a failed check."""

    raw: str
    errors: tuple[str, ...]
    origin: str
    id: str = field(default="", compare=False)
    name: str = field(default="", compare=False)  # of its element or feed

    def hidden(self, columns: Collection[str]) -> "Sample":
        """The sample of a sensitive feed, whose letters keep their records."""
        errors = tuple(disclosure.without_value(error, columns) for error in self.errors)
        return replace(self, raw=disclosure.HIDDEN, errors=errors)


def is_large_loss(before: int, after: int, max_delete: float) -> bool:
    """The shrink guard's rule. A table of under 20 rows may shrink by any share."""
    return before >= 20 and (before - after) / before > max_delete


@dataclass(frozen=True)
class Validity:
    """How many rows or records passed their schema, and the share that must."""

    valid: int
    invalid: int
    min_valid: float
    samples: tuple[Sample, ...] = ()
    incomplete: int = 0  # the rows that count as both, since they landed without a value of `*`

    @property
    def total(self) -> int:
        return self.valid + self.invalid - self.incomplete

    @property
    def share(self) -> float:
        return (self.total - self.invalid) / self.total if self.invalid else 1.0

    @property
    def passed(self) -> bool:
        return self.share >= self.min_valid

    def __str__(self) -> str:
        total = self.total
        if not self.invalid:
            few = {0: "There is nothing to validate.", 1: "The only one is valid."}
            return few.get(total, f"All {total:,} are valid.")
        share = math.floor(self.share * 10_000) / 100  # never rounded up to 100%
        shortfall = "" if self.passed else f", but min_valid is {self.min_valid * 100:g}%"
        return f"{self.invalid:,} of {total:,} invalid: {share:g}% are valid{shortfall}."


@dataclass(frozen=True)
class Commit:
    """A line of an element's commit log."""

    token: str
    period: str
    verified: bool
    resync: str | None
    rows: int
    invalid: int
    seconds: float
    changes: Changes


@dataclass(frozen=True)
class Synced:
    """The outcome of one commit, in which a sync loaded a period of one element.

    Attributes:
        element: The element's name, such as `items__price`.
        period: The day or hour that was loaded. Its `label` is like `2026-04-27`.
        covered: Earlier missed periods that are done as well, since the same snapshot covers them.
        changes: How many rows were `inserted`, `updated` and `deleted`.
        columns: The element's columns, with their types.
        validity: How many rows are `valid`, and how many are `invalid` and so are dead letters.
        verified: Whether dq compared the whole table with the source. It does so in the step that
            brings the lag to zero. Only then does `min_valid` apply.
        resync: Why the table was rebuilt, such as `first load`. None if it was not.
        seconds: How long the step took.
        token: The commit's unique id.
        changed_at_failure: Why `changed_at` could not be used. None if nothing was wrong with it.

    Example:
        >>> synced = project.sync("items")[-1]
        >>> synced.element, synced.changes.inserted, synced.changes.updated, synced.verified
        ('items__price', 1, 1, True)
    """

    element: str
    period: Period
    covered: tuple[Period, ...]
    changes: Changes
    columns: tuple[Column, ...]
    validity: Validity
    verified: bool
    resync: str | None
    seconds: float
    token: str
    changed_at_failure: Failure | None = None

    @property
    def rows(self) -> int:
        """The number of rows in the table after the commit."""
        return self.validity.valid

    @property
    def commit(self) -> Commit:
        counts = (self.rows, self.validity.invalid, self.seconds, self.changes)
        return Commit(self.token, self.period.label, self.verified, self.resync, *counts)


@dataclass(frozen=True)
class AlreadyDone:
    """The outcome for an element that was up to date, so that dq did not read its source.

    Attributes:
        element: The element's name.
        period: The day or hour through which the element is loaded.
        validity: How many rows are `valid` and `invalid`, as of the last sync.

    Example:
        >>> from dq_assets import AlreadyDone
        >>> first, again = project.sync("items"), project.sync("items")
        >>> isinstance(again[0], AlreadyDone), again[0].period.label
        (True, '2026-04-27')
    """

    element: str
    period: Period
    validity: Validity


@dataclass(frozen=True)
class Failed:
    """The outcome for an element that could not be synced or checked. It is returned, not raised.

    The element's table stays as the last commit left it. `str(failed)` is a message for people.

    Attributes:
        element: The element's name.
        failure: The `cause` and the `remedy`. Its `kind` is `transient` if the failure may clear
            up by itself, and `permanent` if somebody has to fix it.
        declared_at: Where the element is declared, such as `dq.yaml:7`.
        last_period: The last day or hour that is loaded. None if nothing is loaded yet.
        validity: The counts of valid and invalid rows, if `on_invalid: halt` stopped the sync.
        error: The exception, which you can raise.

    Example:
        After the source has dropped the column `price`:

        >>> from dq_assets import Failed
        >>> [failed] = [o for o in project.sync("items") if isinstance(o, Failed)]
        >>> failed.element, failed.failure.kind, failed.last_period
        ('items__price', 'permanent', '2026-04-26')
    """

    element: str
    failure: Failure
    declared_at: str
    last_period: str | None
    validity: Validity | None
    error: Exception = field(compare=False, repr=False)

    @classmethod
    def of(cls, element: Element, entry: Entry | None, error: Exception) -> "Failed":
        done = entry.last_period if entry else None
        error = disclosure.without_data(error) if element.reads_sensitive else error
        return cls(element.name, Failure.of(error), element.declared_at, done, None, error)

    def __str__(self) -> str:
        table = (
            f"The copy is unchanged, and loaded through {self.last_period}."
            if self.last_period
            else "Nothing was written to the copy."
        )
        return (
            f"{self.declared_at}  {self.element}: {self.failure.cause}\n"
            f"{table} {self.failure.remedy}"
        ).strip()


Outcome = Synced | AlreadyDone | Failed


@dataclass(frozen=True)
class Probe:
    """Whether the source accepts an element's query, found without reading rows."""

    element: str
    declared_at: str
    columns: tuple[Column, ...]
    failure: Failure | None
    stops_syncs: bool = True  # False where only `changed_at` fails, which a sync can do without
    starred: tuple[Column, ...] = ()  # for an anchor, the columns that `*` takes

    def __str__(self) -> str:
        problem = f"{self.failure.cause}\n{self.failure.remedy}" if self.failure else "ok"
        return f"{self.declared_at}  {self.element}: {problem}"


@dataclass(frozen=True)
class Status:
    """The lag and state of an element or intake: one line of `dq status`."""

    name: str
    state: State
    last_period: str | None
    lag: timedelta
    failure: Failure | None
    validity: Validity | None
    verified_at: datetime | None
    due_at: datetime | None  # when its lag began, or will begin
    change: str = ""  # why its ledger entry no longer describes its table

    @property
    def rows(self) -> int | None:
        return self.validity.valid if self.validity else None

    @property
    def invalid(self) -> int:
        return self.validity.invalid if self.validity else 0
