"""A project's parts, wired together: its configuration, warehouse, journal and clock."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from dq_assets.config import Config, load_config
from dq_assets.config.definition import inputs_of
from dq_assets.config.mistakes import choose_from
from dq_assets.errors import DqError, UsageError, WarehouseBusyError
from dq_assets.journal import Journal
from dq_assets.model.elements import Element
from dq_assets.model.feeds import FeedSummary
from dq_assets.model.ledger import CLOCK_SKEW, Entry
from dq_assets.monitor.intakes import IntakeState, intake_states
from dq_assets.monitor.problems import ElementState
from dq_assets.monitor.status import status_of
from dq_assets.warehouse import Warehouse


class ProjectContext:
    def __init__(
        self, path: str | Path | Config | None = None, *, now: datetime | str | None = None
    ) -> None:
        self.config = config = path if isinstance(path, Config) else load_config(path)
        self.journal = Journal(
            config.state_folder, config.warehouse, config.environment, is_rehearsal=now is not None
        )
        self.warehouse = Warehouse(
            config.warehouse,
            config.lock_timeout,
            config.memory_limit,
            self.journal,
            config.environment,
        )
        self._rehearsed = None if now is None else self._past_moment(now)

    def now(self) -> datetime:
        return self._rehearsed or self.real_time()

    def real_time(self) -> datetime:
        return datetime.now(UTC)

    @property
    def is_rehearsal(self) -> bool:
        return self._rehearsed is not None

    def elements(self, *names: str) -> list[Element]:
        known = self.config.elements
        return [known[name] for name in matching(names, known, "element")]

    def named(self, *names: str) -> list[str]:
        """The names of the elements, feeds and manifest sets that the globs match."""
        return matching(names, [*self.config.elements, *self.config.intakes], "element or feed")

    def ledger(self) -> dict[str, Entry]:
        """The ledger, or its mirror if the warehouse is locked."""
        try:
            return self.warehouse.ledger(wait=0)
        except WarehouseBusyError:
            return self.journal.ledger.all()
        finally:
            self.warehouse.release()

    def element_states(
        self, *names: str, ledger: Mapping[str, Entry] | None = None
    ) -> list[ElementState]:
        journal, now = self.journal, self.now()
        ledger = self.ledger() if ledger is None else ledger
        last_failures, first_attempts = journal.last_failures.all(), journal.first_attempts.all()
        cross_checks, references = journal.cross_checks.all(), journal.references.all()
        changed_at_failures, real_time = journal.changed_at_failures.all(), self.real_time()
        elements, found = self.elements(*names), []
        feed_summaries = (
            self.feed_summaries() if any(one.source.own_tables for one in elements) else {}
        )
        for element in elements:
            name = element.name
            entry, last_failure = ledger.get(name), last_failures.get(name)
            failure = last_failure.failure if last_failure else None
            times = (first_attempts.get(name), now, real_time)
            status = status_of(element, entry, failure, self.config.path.parent, *times)
            checks = [one for one in cross_checks.get(name, []) if one.at <= real_time + CLOCK_SKEW]
            audits = (checks, references.get(name)) if entry else ([], None)
            changed_at_failure = changed_at_failures.get(name) if element.changed_at else None
            has_new_input = entry is not None and entry.inputs != inputs_of(element, feed_summaries)
            found.append(
                ElementState(
                    element, entry, status, last_failure, *audits, changed_at_failure, has_new_input
                )
            )
        return found

    def feed_summaries(self) -> dict[str, FeedSummary]:
        """How the feeds and manifest sets stand, from the mirror if the warehouse is locked."""
        try:
            return self.warehouse.feed_summaries(wait=0) if self.config.intakes else {}
        except DqError:  # reading the ledger reports any other error
            return self.journal.feed_summaries.all()
        finally:
            self.warehouse.release()

    def intake_states(self, *names: str) -> list[IntakeState]:
        if not (intakes := self.config.intakes):
            return []
        inboxes = [intakes[name].inbox for name in matching(names, intakes, "feed or manifest set")]
        return intake_states(
            inboxes, self.feed_summaries(), self.journal, self.config.zone, self.now()
        )

    def _past_moment(self, given: datetime | str) -> datetime:
        try:
            moment = datetime.fromisoformat(given) if isinstance(given, str) else given
            moment = moment.replace(tzinfo=moment.tzinfo or self.config.zone).astimezone(UTC)
        except (ValueError, OverflowError):
            raise UsageError(
                f"{given!r} is not a time.", "Write it like 2026-04-28T00:15 or 2026-04-28T00:15Z."
            ) from None
        if not datetime(1970, 1, 1, tzinfo=UTC) < moment <= datetime.now(UTC):
            raise UsageError(
                f"{given} is {'in the future' if moment.year > 1970 else 'before 1970'}.",
                "Only a past moment can be rehearsed: a period must close before it is done.",
            )
        return moment


def matching(patterns: Iterable[str], known: Iterable[str], what: str) -> list[str]:
    """The known names that the globs match, in their own order. No glob stands for all."""
    names, chosen = dict.fromkeys(known), set[str]()
    for pattern in patterns:
        found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not found:
            raise UsageError(f"no {what} matches {pattern!r}.", choose_from(pattern, names))
        chosen.update(found)
    return [name for name in names if name in chosen or not chosen]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
