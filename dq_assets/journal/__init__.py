"""The journal: the state that must be readable while the warehouse is locked.

It holds a mirror of the ledger, failures and alerts. Deleting it loses no rows and no progress.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter

from dq_assets.errors import DqError, SetupError, StorageError
from dq_assets.journal.forgotten_keys import ForgottenKeys
from dq_assets.journal.store import StateStore
from dq_assets.model.checks import Tested
from dq_assets.model.deliveries import (
    FailedFile,
    FeedSummary,
    Receipt,
    Repeats,
    UnusableFile,
    WrittenSheet,
)
from dq_assets.model.elements import Address, Element
from dq_assets.model.findings import CrossCheck, PendingCheck, References, SourceTable, Volume
from dq_assets.model.following import SeenSource
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure
from dq_assets.model.outputs import Published
from dq_assets.model.problems import (
    Alert,
    Attempt,
    Incident,
    LastFailure,
    PastFailure,
    SeenFile,
    UnfinishedRuns,
)
from dq_assets.privacy.secret import Secret

T = TypeVar("T")

_REHEARSED = "rehearsed "  # the prefix of the namespaces that only rehearsals use

CATALOG_READ = "catalog read "  # with a source's name, the task of reading its catalog

_PAST_FAILURES = 100  # kept for each name

_adapter = cache(TypeAdapter[Any])  # an adapter is slow to build


class Namespace(Generic[T]):
    """Values of one type by name, stored as JSON."""

    def __init__(self, store: StateStore, name: str, type_: type[T]) -> None:
        self._store = store
        self._name = name
        self._type: Any = type_

    def all(self) -> dict[str, T]:
        return {name: self._parse(text) for name, text in self._store.read(self._name).items()}

    def get(self, name: str) -> T | None:
        return self.some([name]).get(name)

    def some(self, names: Iterable[str]) -> dict[str, T]:
        texts = self._store.read(self._name, names := list(names))
        return {name: self._parse(texts[name]) for name in names if name in texts}

    def put(self, values: Mapping[str, T], delete: Iterable[str] = ()) -> None:
        """Writes `values` and deletes the names in `delete`, in one transaction."""
        if (delete := list(delete)) or values:
            texts = {name: self._serialize(value) for name, value in values.items()}
            self._store.write(self._name, texts, delete)

    def remove(self, *names: str) -> None:
        self.put({}, delete=self._store.read(self._name, names))

    def replace(self, values: Mapping[str, T]) -> None:
        """Makes `values` the namespace's whole content. Only the differences are written."""
        stored = self._store.read(self._name)
        changed = {k: v for k, v in values.items() if stored.get(k) != self._serialize(v)}
        self.put(changed, delete=stored.keys() - values)

    def _serialize(self, value: T) -> str:
        return _adapter(self._type).dump_json(value).decode()

    def _parse(self, text: str) -> T:
        try:
            return cast(T, _adapter(self._type).validate_json(text))
        except ValueError:  # pydantic's message would quote the stored value
            raise SetupError(
                f"the journal is damaged: one of its '{self._name}' records cannot be read.",
                "Delete .dq/journal.sqlite. If the warehouse is PostgreSQL, also run "
                f"`DELETE FROM _dq.notes WHERE shelf = '{self._name}'` there. Your tables lose no "
                "rows.",
            ) from None


class _RehearsedFailures(Namespace[LastFailure]):
    """The failures that a rehearsal sees: the real ones, plus those that its own probes `put`.

    A rehearsed sync does real work, so `remove` clears both kinds.
    """

    def __init__(self, store: StateStore, real: Namespace[LastFailure]) -> None:
        super().__init__(store, f"{_REHEARSED}setbacks", LastFailure)
        self._real = real

    def all(self) -> dict[str, LastFailure]:
        return super().all() | self._real.all()

    def some(self, names: Iterable[str]) -> dict[str, LastFailure]:
        names = list(names)
        return super().some(names) | self._real.some(names)

    def remove(self, *names: str) -> None:
        super().remove(*names)
        self._real.remove(*names)


class Journal:
    """A project's namespaces. Their names are stored, and so must not change.

    With a PostgreSQL warehouse, all but the mirrors are shared between machines. A rehearsal has
    separate namespaces for its alerts, and for the times that they are based on.
    """

    def __init__(
        self, folder: Path, warehouse: Address, environment: str, is_rehearsal: bool = False
    ) -> None:
        prefix = _REHEARSED if is_rehearsal else ""
        self.folder, self._is_rehearsal = folder, is_rehearsal
        self.store = store = local = StateStore(folder)
        if not warehouse.is_file:
            from dq_assets.journal.shared import SharedStateStore

            self.store = store = SharedStateStore(folder, warehouse, environment)
        self._checked = Namespace(local, "checked", datetime)
        self.ledger = Namespace(local, "ledger", Entry)
        self.feed_summaries = Namespace(local, "standings", FeedSummary)
        self.seen_files = Namespace(store, "sightings", SeenFile)
        self.first_seen = Namespace(store, "first_seen", float)  # of new remote files
        self.next_polls = Namespace(store, "next_polls", float)  # of remote inboxes
        self.failed_files = Namespace(store, "failed_files", FailedFile)
        self.strays = Namespace(store, "strays", bool)  # see `ingest/sheets/strays.py`
        self.rejects = Namespace(store, "rejects", WrittenSheet)  # by path or URL
        self.unusable_files = Namespace(store, "unusable_files", UnusableFile)
        self.repeats = Namespace(store, "repeats", Repeats)  # by feed and day
        # The number of deliveries that were dated to a future day, because a clock was fast.
        self.premature_days = Namespace(store, "premature_days", int)
        # Receipts reveal a warehouse restored from a backup, so they must not be stored in it.
        self.receipts = Namespace(local, "receipts", Receipt)
        self.forgotten_keys = ForgottenKeys(local, environment)
        self.first_attempts = Namespace(store, f"{prefix}firsts", datetime)
        self.last_done = Namespace(store, f"{prefix}lasts", datetime)  # by recurring task
        self.heartbeats = Namespace(store, "beats", datetime)  # by Dagster run
        self.published = Namespace(store, "marks", str)  # what was last published, and where
        self.exported = Namespace(store, "lake", Published)  # by `Sink.key_of`
        self._real_failures = real = Namespace(store, "setbacks", LastFailure)
        self.last_failures = _RehearsedFailures(store, real) if is_rehearsal else real
        self.past_failures = Namespace(store, "past_failures", list[PastFailure])  # oldest first
        self.attempts = Namespace(store, f"{prefix}launches", Attempt)
        self.unfinished_runs = Namespace(store, f"{prefix}unfinished_runs", UnfinishedRuns)
        self.pending_checks = Namespace(store, f"{prefix}pending_checks", PendingCheck)
        self.cross_checks = Namespace(store, "cross_checks", list[CrossCheck])  # oldest first
        self.references = Namespace(store, "references", References)
        self.tests = Namespace(store, "tests", Tested)  # by declared check
        self.volumes = Namespace(store, "volumes", Volume)
        self.catalogs = Namespace(store, "catalogs", list[SourceTable])  # by source, as last probed
        self.seen = Namespace(local, "seen", SeenSource)  # by source. See `following/record.py`
        # By source and table, each column that a sync has ever found declared.
        self.declared = Namespace(store, "declared", list[str])
        self.changed_at_failures = Namespace(store, "stamps_failures", Failure)
        self.incidents = Namespace(store, f"{prefix}incidents", Incident)
        self.onsets = Namespace(store, f"{prefix}onsets", datetime)  # see `report/onsets.py`
        self.outbox = Namespace(store, f"{prefix}outbox", Alert)

    def check(self) -> None:
        """Raises unless the journal can be written and read. A damaged mirror repairs itself."""
        self._checked.put({"at": datetime.now(UTC)})
        mirrors = (self.ledger, self.feed_summaries)
        for namespace in vars(self).values():
            if isinstance(namespace, Namespace) and namespace not in mirrors:
                namespace.all()

    def secret(self) -> Secret:
        """The project's secret. It needs no warehouse, and outlasts a restore of one."""
        return self.forgotten_keys.secrets()[0]

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None:
        with suppress(DqError):  # the ledger itself is safe, and the next open tries again
            self.ledger.replace(entries)

    def mirror_entries(self, entries: Iterable[Entry]) -> None:
        with suppress(DqError):
            self.ledger.put({entry.element: entry for entry in entries})

    def mirror_feed_summaries(self, feed_summaries: Mapping[str, FeedSummary]) -> None:
        with suppress(DqError):
            self.feed_summaries.replace(feed_summaries)

    def forget(self, *names: str) -> None:
        """Deletes the history of dropped tables, so that their names can be used again."""
        real = ["firsts", "setbacks", "launches", "unfinished_runs"]
        rehearsed = [_REHEARSED + namespace for namespace in real]
        for namespace in (*real, *rehearsed, "cross_checks", "references", "past_failures"):
            Namespace(self.store, namespace, object).remove(*names)
        self.receipts.put({}, [key for key, r in self.receipts.all().items() if r.name in names])
        self.repeats.put({}, [key for key, r in self.repeats.all().items() if r.name in names])

    def forget_samples(self) -> None:
        """Erases every value that checks and failures have quoted, down to the file's bytes."""
        checked, tests = self.cross_checks.all(), self.tests.all()
        self.cross_checks.put(
            {n: [replace(c, samples=()) for c in of] for n, of in checked.items()}
        )
        self.references.remove(*(name for name, r in self.references.all().items() if r.examples))
        for name, test in tests.items():
            failure = test.failure and replace(test.failure, cause=test.failure.public_cause)
            counted = replace(test.violations, samples=())
            self.tests.put(
                {name: replace(test, fingerprint="", violations=counted, failure=failure)}
            )
        for name, last in self._real_failures.all().items():
            failure = replace(last.failure, cause=last.failure.public_cause)
            self._real_failures.put({name: replace(last, failure=failure)})
        for name, pending in self.pending_checks.all().items():
            failure = pending.failure and replace(
                pending.failure, cause=pending.failure.public_cause
            )
            self.pending_checks.put({name: replace(pending, failure=failure)} if failure else {})
        self.store.erase_deleted()

    def record_first_attempts(self, names: Iterable[str], now: datetime) -> None:
        """Stores `now` for each name that has no time yet, or a future time from a fast clock."""
        known = {name for name, first in self.first_attempts.all().items() if first <= now}
        self.first_attempts.put(dict.fromkeys(set(names) - known, now))

    def record_declared(self, elements: Iterable[Element]) -> None:
        """Adds the columns that `tables:` entries name, so that their removal can be told later."""
        named = [
            (json.dumps([e.source.name, *e.table.parts]), e.table.named)
            for e in elements
            if e.table
        ]
        known, grown = self.declared.all() if named else {}, {}
        for key, columns in named:
            if not {*columns} <= {*known.get(key, ())}:
                grown[key] = known[key] = sorted({*columns, *known.get(key, ())})
        self.declared.put(grown)

    def record_catalog(self, source: str, tables: list[SourceTable], now: datetime) -> None:
        self.catalogs.put({source: tables} if self.catalogs.get(source) != tables else {})
        self.last_done.put({CATALOG_READ + source: now})

    def record_failure(self, name: str, last_failure: LastFailure, logged_as: str = "") -> None:
        """With `logged_as`, which must be public words, it is also kept after it has ended."""
        with suppress(StorageError):  # the failure being recorded may be a full disk
            last = last_failure.following(self._real_failures.get(name))
            self._real_failures.put({name: last})
            if logged_as and self._is_rehearsal:
                logged_as += f" That was a rehearsal, run {datetime.now(UTC):%Y-%m-%d %H:%M} UTC."
            if logged_as:
                past = self.past_failures.get(name) or []
                past = [earlier for earlier in past if earlier.first_at != last.first_at]
                past.append(PastFailure(last.first_at, last.at, logged_as))
                self.past_failures.put({name: past[-_PAST_FAILURES:]})

    def record_changed_at_failures(self, failures: Mapping[str, Failure | None]) -> None:
        """Stores why each element cannot use its `changed_at`. None clears an element's failure."""
        known = self.changed_at_failures.all()
        changed = {name: new for name, new in failures.items() if known.get(name) != new}
        broken = {name: failure for name, failure in changed.items() if failure}
        self.changed_at_failures.put(broken, delete=changed.keys() - broken.keys())
