"""What must be known while the warehouse is locked: a mirror of the ledger, failures and alerts.

Losing it loses no rows and no progress.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from dq_assets.errors import StorageError
from dq_assets.journal.notes import Notes
from dq_assets.model.elements import Address
from dq_assets.model.feeds import Standing
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.trouble import Alert, Incident, Launch, Setback, Sighting

T = TypeVar("T")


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
        stored = self._notes.read(self._name)
        return {name: _adapter(self._kind).validate_json(text) for name, text in stored.items()}

    def put(self, values: Mapping[str, T], gone: Iterable[str] = ()) -> None:
        texts = {n: _adapter(self._kind).dump_json(v).decode() for n, v in values.items()}
        if (gone := list(gone)) or texts:
            self._notes.write(self._name, texts, gone)

    def remove(self, *names: str) -> None:
        self.put({}, self._notes.read(self._name).keys() & names)

    def replace(self, values: Mapping[str, T]) -> None:
        stored = self.all()
        changed = {name: value for name, value in values.items() if stored.get(name) != value}
        self.put(changed, stored.keys() - values.keys())


class Journal:
    def __init__(self, folder: Path, warehouse: Address) -> None:
        self.folder = folder
        self.notes = notes = local = Notes(folder)
        if warehouse.engine == "postgres":
            from dq_assets.journal.shared import SharedNotes

            self.notes = notes = SharedNotes(folder, warehouse)
        self.ledger = Shelf(local, "ledger", Entry)
        self.standings = Shelf(local, "standings", Standing)
        self.sightings = Shelf(notes, "sightings", Sighting)
        self.firsts = Shelf(notes, "firsts", datetime)  # when each thing was first attempted
        self.lasts = Shelf(notes, "lasts", datetime)  # when each chore was last done
        self.beats = Shelf(notes, "beats", datetime)  # each running run's last sign of life
        self.marks = Shelf(notes, "marks", str)
        self.setbacks = Shelf(notes, "setbacks", Setback)
        self.launches = Shelf(notes, "launches", Launch)
        self.cross_checks = Shelf(notes, "cross_checks", list[CrossCheck])  # oldest first
        self.references = Shelf(notes, "references", References)
        self.incidents = Shelf(notes, "incidents", Incident)
        self.outbox = Shelf(notes, "outbox", Alert)

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None:
        with suppress(StorageError):  # the ledger itself is safe, and the next open tries again
            self.ledger.replace(entries)

    def mirror_entry(self, entry: Entry) -> None:
        with suppress(StorageError):
            self.ledger.put({entry.element: entry})

    def mirror_standings(self, standings: Mapping[str, Standing]) -> None:
        with suppress(StorageError):
            self.standings.replace(standings)

    def forget(self, *names: str) -> None:
        """After this, a thing of such a name starts anew."""
        for shelf in (
            self.firsts,
            self.setbacks,
            self.launches,
            self.cross_checks,
            self.references,
        ):
            shelf.remove(*names)

    def note_firsts(self, things: Iterable[str], now: datetime) -> None:
        """Keeps `now` for each thing that has no time yet."""
        self.firsts.put(dict.fromkeys(set(things) - self.firsts.all().keys(), now))

    def note_setback(self, name: str, setback: Setback) -> None:
        with suppress(StorageError):  # the failure may be a full disk
            self.setbacks.put({name: setback})
