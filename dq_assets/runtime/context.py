"""A project's parts, wired together: its configuration, warehouse, journal and clock."""

import hashlib
import threading
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from dq_assets.config import Config, Loader, loader_of
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.settings import STATE_FOLDER
from dq_assets.config.spec import parse_duration
from dq_assets.errors import ConfigError, DqError, UsageError, WarehouseBusyError
from dq_assets.following.record import BRIEFLY, Record
from dq_assets.journal import Journal
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.elements import Element
from dq_assets.model.following import Rulings, SeenSource
from dq_assets.model.ledger import Entry
from dq_assets.privacy.disclosure import public_cause
from dq_assets.warehouse import Warehouse


class ProjectContext:
    """What all work on a project needs. `now` fixes the clock at a past moment, to rehearse it."""

    def __init__(
        self, path: str | Path | Config | None = None, *, now: datetime | str | None = None
    ) -> None:
        self._given = given = path if isinstance(path, Config) else loader_of(path)
        home, environment = given.path.parent, given.environment
        self.journal = Journal(home / STATE_FOLDER, given.warehouse, environment, now is not None)
        self.warehouse = Warehouse(
            given.warehouse, given.lock_timeout, given.memory_limit, self.journal, environment
        )
        self._rehearsed = None if now is None else self._past_moment(now)
        self.record = Record(self.journal, self.warehouse, home)
        self._replacing_config = threading.Lock()
        self.config = given if isinstance(given, Config) else self._first_config()

    def follow_source(
        self, source: str, rulings: Rulings | None = None, *, timeout: timedelta | None = None
    ) -> bool:
        """Reads a source's catalog, and replaces `config` if that has changed. Says if it has."""
        wishes, now = self._loader.wishes[source], self.now()
        seen = self.record.read(wishes, now, rulings, timeout=timeout)
        with self._replacing_config:
            known = self.config.seen.get(source)
            if is_changed := known is None or replace(known, token=seen.token) != seen:
                self.config = self._loader.config({**self.config.seen, source: seen})
        return is_changed

    def follow(self, *names: str) -> dict[str, DqError]:
        """Reads the catalogs that decide what these elements are. Returns the errors, by source."""
        errors = {}
        for source in self.followed_sources(*names):
            try:
                self.follow_source(source, timeout=BRIEFLY)
            except DqError as error:
                errors[source] = error
        return errors

    def followed_sources(self, *names: str) -> list[str]:
        """The sources with `*` or `follow` that these names, or globs, may mean tables of."""
        elements, wishes = self.config.elements, self.config.wishes
        sources = [name for name in wishes if wishes[name].follows]
        if not names or not all(name in elements for name in names):
            return sources
        tables = self.synced_with(elements[name] for name in names)
        starred = {table.source.name for table in tables if table.has_star}
        return [source for source in sources if source in starred]

    def recall_sources(self) -> None:
        """Makes `config` again, after the warehouse's record of the sources was replaced."""
        self.config = self._first_config()

    def is_behind_sources(self) -> bool:
        """Whether another process has found changes in a source since `config` was made."""
        recalled, known = self._recall(), self.config.seen
        return any(
            name not in known or replace(known[name], token=seen.token) != seen
            for name, seen in recalled.items()
        )

    @cached_property
    def _loader(self) -> Loader:
        return self._given if isinstance(self._given, Loader) else Loader(self._given.document)

    def _recall(self) -> dict[str, SeenSource]:
        return self.record.recall(self._loader.wishes, not self._loader.warehouse.is_file)

    def _first_config(self) -> Config:
        """A source is read only if it never was, or `dq.yaml` now asks something else of it."""
        seen, unread = self._recall(), ""
        for name, wishes in self._loader.wishes.items():
            if wishes.follows and not (name in seen and seen[name].wishes == wishes.fingerprint):
                try:
                    seen[name] = self.record.read(wishes, self.now(), timeout=BRIEFLY)
                except DqError as error:  # which the next sync or probe meets again, and reports
                    unread = f" The tables of {name} may be unknown, since {public_cause(error)}"
        try:
            return self._loader.config(seen)
        except ConfigError as mistake:
            raise ConfigError(mistake.cause, mistake.remedy + unread) from None

    def now(self) -> datetime:
        return self._rehearsed or self.real_time()

    def real_time(self) -> datetime:
        return datetime.now(UTC)

    @property
    def is_rehearsal(self) -> bool:
        return self._rehearsed is not None

    def rehearsed_at(self) -> datetime | None:
        """The real time, if a past moment is being rehearsed."""
        return self.real_time() if self.is_rehearsal else None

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
            moment = self._read_time(given) if isinstance(given, str) else given
            moment = moment.replace(tzinfo=moment.tzinfo or self._given.zone).astimezone(UTC)
        except (ValueError, OverflowError):
            raise UsageError(
                f"{given!r} is not a time.",
                "Write it like 2026-04-28T00:15, 2026-04-28T00:15Z, '3d ago' or '1h30m ago'.",
            ) from None
        if not datetime(1970, 1, 1, tzinfo=UTC) < moment <= datetime.now(UTC):
            raise UsageError(
                f"{given} is {'in the future' if moment.year > 1970 else 'before 1970'}.",
                "Give a past time. dq can load a day or an hour only after it has ended.",
            )
        return moment

    def _read_time(self, text: str) -> datetime:
        """Reads an ISO 8601 time, or a duration as in `dq.yaml` followed by " ago"."""
        if not text.endswith(" ago"):
            return datetime.fromisoformat(text)
        return self.real_time() - parse_duration(text.removesuffix(" ago"))


def matching(patterns: Iterable[str], known: Iterable[str], what: str) -> list[str]:
    """The known names that the globs match, in their own order; all if there is no glob."""
    names, chosen = dict.fromkeys(known), set[str]()
    for pattern in patterns:
        hits = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not hits:
            remedy = suggest_name(pattern, names) if names else f"This project has no {what}."
            raise UsageError(f"no {what} matches {pattern!r}.", remedy)
        chosen.update(hits)
    return [name for name in names if name in chosen or not chosen]


def fingerprint(*parts: object) -> str:
    """A short hash of the values' reprs, to tell later whether any of them has changed."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
