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
from dq_assets.journal.notes import Notes
from dq_assets.model.elements import Address
from dq_assets.model.feeds import Standing
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure
from dq_assets.model.trouble import Alert, Incident, Launch, Setback, Sighting

T = TypeVar("T")

_REHEARSED = "rehearsed "  # starts the names of the shelves that only rehearsals use


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Shelf(Generic[T]):
    """Values of one type by name, stored as JSON."""

    def __init__(self, notes: Notes, name: str, kind: type[T]) -> None:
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
        return {name: _adapter(self._kind).dump_json(one).decode() for name, one in values.items()}

    def _write(self, texts: Mapping[str, str], gone: Iterable[str]) -> None:
        if (gone := list(gone)) or texts:
            self._notes.write(self._name, texts, gone)


class _RehearsedSetbacks(Shelf[Setback]):
    """The real failures, and those that a rehearsal's probes `put`, which only rehearsals see.

    A rehearsed sync does real work, so `remove` ends both kinds.
    """

    def __init__(self, notes: Notes, real: Shelf[Setback]) -> None:
        super().__init__(notes, f"{_REHEARSED}setbacks", Setback)
        self._real = real

    def all(self) -> dict[str, Setback]:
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
        self.notes = notes = local = Notes(folder)
        if warehouse.engine == "postgres":
            from dq_assets.journal.shared import SharedNotes

            self.notes = notes = SharedNotes(folder, warehouse, environment)
        self._checked = Shelf(local, "checked", datetime)
        self.ledger = Shelf(local, "ledger", Entry)
        self.standings = Shelf(local, "standings", Standing)
        self.sightings = Shelf(notes, "sightings", Sighting)
        self.firsts = Shelf(notes, f"{own}firsts", datetime)  # when each was first attempted
        self.lasts = Shelf(notes, f"{own}lasts", datetime)  # when each chore was last done
        self.beats = Shelf(notes, "beats", datetime)  # each running run's last sign of life
        self.marks = Shelf(notes, "marks", str)
        self._real_setbacks = real = Shelf(notes, "setbacks", Setback)
        self.setbacks = _RehearsedSetbacks(notes, real) if is_rehearsal else real
        self.launches = Shelf(notes, f"{own}launches", Launch)
        self.cross_checks = Shelf(notes, "cross_checks", list[CrossCheck])  # oldest first
        self.references = Shelf(notes, "references", References)
        self.stamps_failures = Shelf(notes, "stamps_failures", Failure)  # of each `changed_at`
        self.incidents = Shelf(notes, f"{own}incidents", Incident)
        self.outbox = Shelf(notes, f"{own}outbox", Alert)

    def check(self) -> None:
        """Raises unless a note can be written, and all but the warehouse's mirror can be read."""
        self._checked.put({"at": datetime.now(UTC)})
        for shelf in vars(self).values():
            if isinstance(shelf, Shelf) and shelf not in (self.ledger, self.standings):
                shelf.all()

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None:
        with suppress(DqError):  # the ledger itself is safe, and the next open tries again
            self.ledger.replace(entries)

    def mirror_entry(self, entry: Entry) -> None:
        with suppress(DqError):
            self.ledger.put({entry.element: entry})

    def mirror_standings(self, standings: Mapping[str, Standing]) -> None:
        with suppress(DqError):
            self.standings.replace(standings)

    def forget(self, *names: str) -> None:
        """After this, a thing of such a name starts anew."""
        either = ["firsts", "setbacks", "launches"]
        for shelf in (*either, *(_REHEARSED + one for one in either), "cross_checks", "references"):
            Shelf(self.notes, shelf, object).remove(*names)

    def note_firsts(self, things: Iterable[str], now: datetime) -> None:
        """Keeps `now` for each thing that has no time yet, or a later one from a fast clock."""
        known = {name for name, first in self.firsts.all().items() if first <= now}
        self.firsts.put(dict.fromkeys(set(things) - known, now))

    def note_setback(self, name: str, setback: Setback) -> None:
        with suppress(StorageError):  # the failure may be a full disk
            self._real_setbacks.put({name: setback.following(self._real_setbacks.get(name))})

    def note_stamps(self, failures: Mapping[str, Failure | None]) -> None:
        """Keeps why these elements cannot use their `changed_at`, or that they can."""
        known = self.stamps_failures.all()
        changed = {name: one for name, one in failures.items() if known.get(name) != one}
        broken = {name: failure for name, failure in changed.items() if failure}
        self.stamps_failures.put(broken, gone=changed.keys() - broken.keys())
