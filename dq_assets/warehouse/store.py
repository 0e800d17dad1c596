"""Opens the warehouse's sessions and transactions, after checking its format and environment."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Literal, Protocol

from dq_assets.engines.registry import open_warehouse
from dq_assets.engines.session import Session
from dq_assets.errors import PermanentError, SetupError, StorageError, SupersededError, UsageError
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.elements import Address, Element
from dq_assets.model.ledger import Entry
from dq_assets.privacy.disclosure import public_cause
from dq_assets.warehouse import environment, ledger, migrations, proofs, restores
from dq_assets.warehouse.elements.checksums import checksum_version
from dq_assets.warehouse.feeds import deliveries

__all__ = ["Session", "Warehouse", "digests_table", "quote"]

quote = Session.quote


class Mirror(Protocol):
    """Keeps a copy of the ledger for the times when the warehouse cannot be read."""

    @property
    def forgotten_keys(self) -> restores.KeptKeys: ...

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None: ...
    def mirror_feed_summaries(self, feed_summaries: Mapping[str, FeedSummary]) -> None: ...


class Warehouse:
    """Opens sessions on a project's warehouse. What a session has not committed is rolled back.

    A file stays open for a moment after each session, since the next one often follows at once.
    `release` closes it, so that other programs can open it.
    """

    def __init__(
        self,
        address: Address,
        lock_timeout: timedelta,
        memory_limit: str,
        mirror: Mirror,
        environment: str | None = None,
    ) -> None:
        """With an `environment`, it labels a warehouse that has no label, and refuses another's."""
        self.lock_timeout = lock_timeout.total_seconds()
        self.database = open_warehouse(address, self.lock_timeout, memory_limit)
        self._environment = environment
        self._checksum_version = ""
        self._mirror = mirror
        self._is_reconciled = False  # with the journal's forgotten keys, since the last release

    def exists(self) -> bool:
        return self.database.exists()

    def release(self) -> None:
        self._is_reconciled = False
        self.database.close()

    @contextmanager
    def write_session(self) -> Iterator[Session]:
        """A session that may write. It first creates the warehouse, or migrates it."""
        database = self.database
        with database.session(True, self.lock_timeout) as session:
            if self._check(session) != "current":
                migrations.migrate(session)
            if self._environment and database.environment is None:
                database.environment = environment.write_if_absent(session, self._environment)
            database.is_format_checked = True
            environment.require(database.environment, self._environment)
            if self._environment and not self._is_reconciled:
                restores.reconcile(session, self._mirror.forgotten_keys)
                proofs.create_if_absent(session)
                self._is_reconciled = True
            yield session

    @contextmanager
    def read_session(self, wait: float | None = None) -> Iterator[Session | None]:
        """A session that other readers do not block, or None if nothing was ever written.

        `wait` replaces `lock_timeout`. An older warehouse is migrated first, but not labelled.
        """
        database, wait = self.database, self.lock_timeout if wait is None else wait
        if not database.exists():
            yield None
            return
        with database.session(False, wait) as session:
            if (state := self._check(session)) != "outdated":
                yield session if state == "current" else None
                return
        self._migrate_for_reading(wait)
        with database.session(False, wait) as session:
            yield session

    def _check(self, session: Session) -> Literal["empty", "outdated", "current"]:
        """Raises for a later release's warehouse, or another environment's, before any change."""
        database = self.database
        version, is_current = migrations.CURRENT, database.is_format_checked
        if not is_current:
            version = migrations.stored_version(session)
            database.environment = environment.read(session)
            is_current = version == migrations.CURRENT and migrations.has_dead_letters(session)
            database.is_format_checked = is_current
        environment.require(database.environment, self._environment)
        return "current" if is_current else "outdated" if version else "empty"

    def _migrate_for_reading(self, wait: float) -> None:
        try:
            with self.database.session(True, wait) as session:
                migrations.migrate(session)
        except (PermanentError, StorageError) as error:
            raise SetupError(
                "the warehouse must be migrated before it is read, and that failed: "
                f"{public_cause(error)}",
                "Run `dq status` once as a user who may write to the warehouse.",
            ) from error

    @contextmanager
    def read(self, wait: float | None = None) -> Iterator[Session | None]:
        """A `read_session` after which the warehouse is released."""
        try:
            with self.read_session(wait) as session:
                yield session
        finally:
            self.release()

    def user_session(self) -> AbstractContextManager[Session]:
        """A session for a user's own query, which may stay open for long."""
        return self.database.user_session(self.lock_timeout)

    @contextmanager
    def transaction(self, *names: str) -> Iterator[Session]:
        """A transaction in which nobody else writes the tables of these names."""
        with self.write_session() as session:
            session.begin(names)
            yield session

    @contextmanager
    def transaction_if_unchanged(
        self, element: Element, entry: Entry | None, write: bool
    ) -> Iterator[Session]:
        """A transaction, or `SupersededError` if the element's entry is no longer `entry`.

        One that writes also locks the members that the element has, or had.
        """
        former = [member.element for member in (entry and entry.members) or ()]
        names = {element.name, *former, *(member.name for member in element.members)}
        with self.write_session() if write else self.read_session() as session:
            if session is not None:
                session.begin(sorted(names) if write else None)
            if session is None or ledger.entry_of(session, element.name) != entry:
                raise SupersededError
            yield session

    @contextmanager
    def read_entry(self, element: str) -> Iterator[tuple[Session | None, Entry | None]]:
        """A transaction that reads, with the element's entry as of that transaction."""
        with self.read_session() as session:
            if session is not None:
                session.begin()
            yield session, ledger.entry_of(session, element) if session else None

    def commit_intake(self, session: Session) -> None:
        """Commits a change to deliveries or their dead letters, and mirrors the new counts."""
        session.commit()
        self._mirror.mirror_feed_summaries(deliveries.feed_summaries(session))

    def ledger(self, wait: float | None = None) -> dict[str, Entry]:
        """Reads all entries, and mirrors them. One whose table is gone is marked as dropped."""
        with self.read_session(wait) as session:
            entries = ledger.entries(session) if session else {}
            names = session.table_names() if session else ()
            stored = ledger.with_tables(session, entries) if session else ()
            entries = {
                name: entry if name in stored and name.lower() in names else entry.dropped()
                for name, entry in entries.items()
            }
            self._mirror.mirror_ledger(entries)
            kept = self._mirror.forgotten_keys
            is_behind = session and self._environment and restores.mirror(session, kept)
        if is_behind:
            self._is_reconciled = False
            with self.write_session():  # which puts the lost keys back
                pass
        return entries

    def commit_forgetting(self, session: Session) -> None:
        """Commits a change to the forgotten keys, and mirrors them."""
        session.commit()
        self.mirror_forgotten(session)

    def mirror_forgotten(self, session: Session) -> None:
        """Copies the list of what was erased to the journal, where no restore reaches it."""
        restores.reconcile(session, self._mirror.forgotten_keys)

    def feed_summaries(self, wait: float | None = None) -> dict[str, FeedSummary]:
        """Reads the summary of each feed and manifest set, and mirrors them."""
        with self.read_session(wait) as session:
            summaries = deliveries.feed_summaries(session) if session else {}
            self._mirror.mirror_feed_summaries(summaries)
        return summaries

    def checksum_version(self, session: Session) -> str:
        self._checksum_version = self._checksum_version or checksum_version(session)
        return self._checksum_version

    def check_rights(self) -> None:
        """Raises unless we may create all that a sync does."""
        if self.exists():
            with self.database.session(False, wait=0) as session:
                session.check_rights()

    def relabel(self, old: str) -> None:
        """Labels the warehouse with our environment, provided that its label is `old`."""
        assert self._environment
        if not self.exists():
            raise UsageError(
                "there is no warehouse yet.",
                "There is nothing to relabel. The first sync labels the new warehouse.",
            )
        try:
            with self.database.session(True, self.lock_timeout) as session:
                environment.replace(session, old, self._environment)
        finally:
            self.release()


def digests_table(element: str) -> str:
    return f"_dq.{quote(f'digests__{element}')}"
