"""What must be known while the warehouse is locked: a mirror of the ledger, failures and alerts.

Losing it loses no rows and no progress.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from dq_assets.errors import DqError, SetupError, StorageError
from dq_assets.journal.store import StateStore
from dq_assets.model.elements import Address
from dq_assets.model.feeds import FeedSummary
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import Alert, Attempt, Incident, LastFailure, SeenFile

T = TypeVar("T")

_REHEARSED = "rehearsed "  # starts the names of the shelves that only rehearsals use


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Namespace(Generic[T]):
    """Values of one type by name, stored as JSON."""

    def __init__(self, notes: StateStore, name: str, kind: type[T]) -> None:
        self._notes = notes
        self._name = name
        self._kind: Any = kind

    def all(self) -> dict[str, T]:
        return self._parsed(self._notes.read(self._name))

    def get(self, name: str) -> T | None:
        text = self._notes.read(self._name).get(name)
        return None if text is None else self._parsed({name: text})[name]

    def _parsed(self, stored: Mapping[str, str]) -> dict[str, T]:
        try:
            return {name: _adapter(self._kind).validate_json(text) for name, text in stored.items()}
        except ValueError:  # its text would quote the note
            raise SetupError(
                f"the journal is damaged: a note on its shelf '{self._name}' cannot be read.",
                "Delete .dq/journal.sqlite, and in a PostgreSQL warehouse also that shelf's rows "
                "of _dq.notes. No rows of your tables are lost with them.",
            ) from None

    def put(self, values: Mapping[str, T], gone: Iterable[str] = ()) -> None:
        self._write(self._texts(values), gone)

    def remove(self, *names: str) -> None:
        self._write({}, self._notes.read(self._name).keys() & names)

    def replace(self, values: Mapping[str, T]) -> None:
        stored = self._notes.read(self._name)
        self._write(dict(self._texts(values).items() - stored.items()), stored.keys() - values)

    def _texts(self, values: Mapping[str, T]) -> dict[str, str]:
        return {
            name: _adapter(self._kind).dump_json(one, by_alias=True).decode()
            for name, one in values.items()
        }

    def _write(self, texts: Mapping[str, str], gone: Iterable[str]) -> None:
        if (gone := list(gone)) or texts:
            self._notes.write(self._name, texts, gone)


class _RehearsedFailures(Namespace[LastFailure]):
    """The real failures, and those that a rehearsal's probes `put`, which only rehearsals see.

    A rehearsed sync does real work, so `remove` ends both kinds.
    """

    def __init__(self, notes: StateStore, real: Namespace[LastFailure]) -> None:
        super().__init__(notes, f"{_REHEARSED}setbacks", LastFailure)
        self._real = real

    def all(self) -> dict[str, LastFailure]:
        return super().all() | self._real.all()

    def remove(self, *names: str) -> None:
        super().remove(*names)
        self._real.remove(*names)


class Journal:
    """A rehearsal has shelves of its own for alerts, and for the times that lead to them."""

    def __init__(
        self, folder: Path, warehouse: Address, environment: str, is_rehearsal: bool = False
    ) -> None:
        own = _REHEARSED if is_rehearsal else ""
        self.folder = folder
        self.store = notes = local = StateStore(folder)
        if not warehouse.is_file:
            from dq_assets.journal.shared import SharedStateStore

            self.store = notes = SharedStateStore(folder, warehouse, environment)
        self._checked = Namespace(local, "checked", datetime)
        self.ledger = Namespace(local, "ledger", Entry)
        self.feed_summaries = Namespace(local, "standings", FeedSummary)
        self.seen_files = Namespace(notes, "sightings", SeenFile)
        self.first_attempts = Namespace(
            notes, f"{own}firsts", datetime
        )  # when each was first attempted
        self.last_done = Namespace(notes, f"{own}lasts", datetime)  # when each chore was last done
        self.heartbeats = Namespace(
            notes, "beats", datetime
        )  # each running run's last sign of life
        self.marks = Namespace(notes, "marks", str)
        self._real_failures = real = Namespace(notes, "setbacks", LastFailure)
        self.last_failures = _RehearsedFailures(notes, real) if is_rehearsal else real
        self.attempts = Namespace(notes, f"{own}launches", Attempt)
        self.cross_checks = Namespace(notes, "cross_checks", list[CrossCheck])  # oldest first
        self.references = Namespace(notes, "references", References)
        self.changed_at_failures = Namespace(
            notes, "stamps_failures", Failure
        )  # of each `changed_at`
        self.incidents = Namespace(notes, f"{own}incidents", Incident)
        self.outbox = Namespace(notes, f"{own}outbox", Alert)

    def check(self) -> None:
        """Raises unless a note can be written, and all but the warehouse's mirror can be read."""
        self._checked.put({"at": datetime.now(UTC)})
        for shelf in vars(self).values():
            if isinstance(shelf, Namespace) and shelf not in (self.ledger, self.feed_summaries):
                shelf.all()

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None:
        with suppress(DqError):  # the ledger itself is safe, and the next open tries again
            self.ledger.replace(entries)

    def mirror_entry(self, entry: Entry) -> None:
        with suppress(DqError):
            self.ledger.put({entry.element: entry})

    def mirror_feed_summaries(self, feed_summaries: Mapping[str, FeedSummary]) -> None:
        with suppress(DqError):
            self.feed_summaries.replace(feed_summaries)

    def forget(self, *names: str) -> None:
        """After this, a thing of such a name starts anew."""
        either = ["firsts", "setbacks", "launches"]
        for shelf in (*either, *(_REHEARSED + one for one in either), "cross_checks", "references"):
            Namespace(self.store, shelf, object).remove(*names)

    def record_first_attempts(self, things: Iterable[str], now: datetime) -> None:
        """Keeps `now` for each thing that has no time yet, or a later one from a fast clock."""
        known = {name for name, first in self.first_attempts.all().items() if first <= now}
        self.first_attempts.put(dict.fromkeys(set(things) - known, now))

    def record_failure(self, name: str, last_failure: LastFailure) -> None:
        with suppress(StorageError):  # the failure may be a full disk
            self._real_failures.put({name: last_failure.following(self._real_failures.get(name))})

    def record_changed_at_failures(self, failures: Mapping[str, Failure | None]) -> None:
        """Keeps why these elements cannot use their `changed_at`, or that they can."""
        known = self.changed_at_failures.all()
        changed = {name: one for name, one in failures.items() if known.get(name) != one}
        broken = {name: failure for name, failure in changed.items() if failure}
        self.changed_at_failures.put(broken, gone=changed.keys() - broken.keys())
