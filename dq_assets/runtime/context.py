"""A project's parts, wired together: its configuration, warehouse, journal and clock."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from dq_assets.config import Config, load_config
from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import DqError, UsageError, WarehouseBusyError
from dq_assets.journal import Journal
from dq_assets.model.elements import Element
from dq_assets.model.feeds import FeedSummary
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import Warehouse


class ProjectContext:
    """What all work on a project needs. `now` fixes the clock at a past moment, to rehearse it."""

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

    def synced_with(self, elements: Iterable[Element]) -> list[Element]:
        """The elements with each member of a table replaced by the table's anchor, once."""
        names = dict.fromkeys(element.synced_with for element in elements)
        return [self.config.elements[name] for name in names]

    def named(self, *names: str) -> list[str]:
        """The names of the elements, feeds and manifest sets that the globs match."""
        return matching(names, [*self.config.elements, *self.config.intakes], "element or feed")

    def ledger(self) -> dict[str, Entry]:
        """The ledger, or its mirror in the journal if the warehouse is locked."""
        try:
            return self.warehouse.ledger(wait=0)
        except WarehouseBusyError:
            return self.journal.ledger.all()
        finally:
            self.warehouse.release()

    def feed_summaries(self) -> dict[str, FeedSummary]:
        """Each intake's summary, from the mirror if the warehouse is locked."""
        try:
            return self.warehouse.feed_summaries(wait=0) if self.config.intakes else {}
        except DqError:  # reading the ledger reports any other error
            return self.journal.feed_summaries.all()
        finally:
            self.warehouse.release()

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
    """The known names that the globs match, in their own order; all if there is no glob."""
    names, chosen = dict.fromkeys(known), set[str]()
    for pattern in patterns:
        hits = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not hits:
            raise UsageError(f"no {what} matches {pattern!r}.", suggest_name(pattern, names))
        chosen.update(hits)
    return [name for name in names if name in chosen or not chosen]


def fingerprint(*parts: object) -> str:
    """A short hash of the values' reprs, to tell later whether any of them has changed."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
