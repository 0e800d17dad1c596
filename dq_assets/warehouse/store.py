"""The warehouse as a whole: its sessions, its transactions and its ledger."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Protocol

from dq_assets.engines.registry import open_warehouse
from dq_assets.engines.session import Session
from dq_assets.errors import SupersededError, UsageError
from dq_assets.model.elements import Address
from dq_assets.model.feeds import FeedSummary
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import deliveries
from dq_assets.warehouse import environment as labels
from dq_assets.warehouse.checksums import checksum_version
from dq_assets.warehouse.migrations import is_current, is_readable, migrate, stored_version

__all__ = ["Session", "Warehouse", "digests_table", "quote", "write_entry"]

quote = Session.quote


class Mirror(Protocol):
    """Keeps a copy of the ledger for the times when the warehouse cannot be read."""

    def mirror_ledger(self, entries: Mapping[str, Entry]) -> None: ...

    def mirror_entry(self, entry: Entry) -> None: ...

    def mirror_feed_summaries(self, feed_summaries: Mapping[str, FeedSummary]) -> None: ...


class Warehouse:
    def __init__(
        self,
        address: Address,
        lock_timeout: timedelta,
        memory: str,
        mirror: Mirror,
        environment: str | None = None,
    ) -> None:
        """With an `environment`, it labels a warehouse that has no label, and refuses another's."""
        self._environment = environment
        self._checksum_version = ""
        self.lock_timeout = lock_timeout.total_seconds()
        self.database = open_warehouse(address, self.lock_timeout, memory)
        self._mirror = mirror

    def exists(self) -> bool:
        return self.database.exists()

    def release(self) -> None:
        """Lets other programs have a file at once."""
        self.database.close()

    @contextmanager
    def write_session(self, is_light: bool = False) -> Iterator[Session]:
        """A session on the current format. Whatever it has not committed is rolled back."""
        with self.database.session(True, self.lock_timeout, is_light) as session:
            if not self.database.is_checked:
                version = stored_version(session)
                if not (is_current(version) and is_readable(session, version)):
                    migrate(session)
                self.database.environment = labels.read(session)
            if self._environment and self.database.environment is None:
                self.database.environment = labels.write_first(session, self._environment)
            self.database.is_checked = True
            yield self._own(session)

    @contextmanager
    def read_session(
        self, wait: float | None = None, is_light: bool = False
    ) -> Iterator[Session | None]:
        """A session that other readers do not block; None if nothing was ever written."""
        if not self.exists():
            yield None
            return
        wait = self.lock_timeout if wait is None else wait
        with self.database.session(False, wait, is_light) as session:
            if self.database.is_checked:
                yield self._own(session)
                return
            if not (version := stored_version(session)):
                yield None
                return
            if is_readable(session, version):
                self.database.environment = labels.read(session)
                self.database.is_checked = is_current(version)
                yield self._own(session)
                return
        with self.write_session() as session:
            yield session

    def _own(self, session: Session) -> Session:
        labels.require(self.database.environment, self._environment)
        return session

    def relabel(self, old: str) -> None:
        """Labels the warehouse with our environment, provided that its label is `old`."""
        assert self._environment
        if not self.exists():
            raise UsageError("there is no warehouse yet.", "The first sync labels it.")
        try:
            with self.database.session(True, self.lock_timeout) as session:
                session.begin(["(format)"])
                if (label := labels.read(session)) != old:
                    raise UsageError(
                        f"the warehouse does not belong to the environment {old}.",
                        f"It belongs to {label}." if label else "It has no label, and needs none.",
                    )
                labels.write(session, self._environment)
                session.commit()
        finally:
            self.release()

    def check_rights(self) -> None:
        if self.exists():
            with self.database.session(False, wait=0) as session:
                session.check_rights()

    def user_session(self) -> AbstractContextManager[Session]:
        return self.database.user_session(self.lock_timeout)

    def checksum_version(self, session: Session) -> str:
        self._checksum_version = self._checksum_version or checksum_version(session)
        return self._checksum_version

    def upgrade(self) -> None:
        """For those who go by seals. Other readers leave an older format as it is."""
        if not self.database.is_checked:
            with self.read_session() as session:
                is_old = session is not None and not self.database.is_checked
            if is_old:
                with self.write_session():
                    pass

    @contextmanager
    def read(self, wait: float | None = None) -> Iterator[Session | None]:
        """`reading`, for a caller with nothing more to do here."""
        try:
            with self.read_session(wait) as session:
                yield session
        finally:
            self.release()

    @contextmanager
    def transaction(self, *names: str) -> Iterator[Session]:
        """A transaction in which nobody else writes the tables of these names."""
        with self.write_session() as session:
            session.begin(names)
            yield session

    @contextmanager
    def transaction_if_unchanged(
        self, element: str, entry: Entry | None, write: bool, is_light: bool = False
    ) -> Iterator[Session]:
        """A transaction, provided that nobody has written the element since `entry` was read."""
        with self.write_session(is_light) if write else self.read_session() as session:
            if session is not None:
                session.begin([element] if write else None)
            if session is None or _entry(session, element) != entry:
                raise SupersededError
            yield session

    def commit(self, session: Session, entry: Entry, is_first: bool) -> None:
        """Commits the session's rows together with their line in the ledger."""
        write_entry(session, entry, is_first)
        session.commit()

    def mirror(self, entry: Entry) -> None:
        """For after the session that committed it, so that others need not wait for this."""
        self._mirror.mirror_entry(entry)

    def commit_intake(self, session: Session) -> None:
        session.commit()
        self._mirror.mirror_feed_summaries(deliveries.feed_summaries(session))

    def ledger(self, wait: float | None = None) -> dict[str, Entry]:
        with self.read_session(wait) as session:
            found, there = (self.entries(session), session.table_names()) if session else ({}, ())
            entries = {n: e if n.lower() in there else e.dropped() for n, e in found.items()}
            self._mirror.mirror_ledger(entries)
        return entries

    def feed_summaries(self, wait: float | None = None) -> dict[str, FeedSummary]:
        with self.read_session(wait) as session:
            found = deliveries.feed_summaries(session) if session else {}
            self._mirror.mirror_feed_summaries(found)
        return found

    def entry(self, element: str) -> Entry | None:
        with self.current(element) as (_, entry):
            return entry

    @contextmanager
    def current(self, element: str) -> Iterator[tuple[Session | None, Entry | None]]:
        """A transaction that reads, with the element's entry as of it."""
        self.upgrade()
        with self.read_session(is_light=True) as session:
            if session is not None:
                session.begin()
            yield session, _entry(session, element) if session else None

    def entries(self, session: Session) -> dict[str, Entry]:
        found = session.rows("SELECT element, entry FROM _dq.elements")
        return {element: Entry.from_json(text) for element, text in found}

    def entries_with_tables(self, session: Session) -> dict[str, Entry]:
        """Those whose tables nobody has dropped."""
        existing = session.table_names()
        return {name: e for name, e in self.entries(session).items() if name.lower() in existing}

    def digested(self, session: Session) -> list[bool]:
        """Whether each of those has its digests, which a published copy lacks."""
        return [
            bool(session.columns_of(digests_table(n))) for n in self.entries_with_tables(session)
        ]

    def state(self, session: Session) -> object:
        """A value that changes with every commit."""
        return (
            session.rows("SELECT entry FROM _dq.elements ORDER BY element"),
            session.rows("SELECT query FROM _dq.views ORDER BY name"),
            session.rows("SELECT status, count(*) FROM dead_letters GROUP BY 1 ORDER BY 1"),
            session.rows("SELECT count(*), CAST(max(received_at) AS TEXT) FROM _dq.deliveries"),
        )


def digests_table(element: str) -> str:
    return f"_dq.{quote(f'digests__{element}')}"


def write_entry(session: Session, entry: Entry, is_first: bool = False) -> None:
    values = (entry.element, entry.last_period, entry.verified_at, entry.to_json())
    changes = "last_period = $2, verified_at = $3, entry = $4"
    session.run(
        "INSERT INTO _dq.elements VALUES ($1, $2, $3, $4)"
        if is_first
        else f"UPDATE _dq.elements SET {changes} WHERE element = $1",
        *values,
    )


def _entry(session: Session, element: str) -> Entry | None:
    found = session.rows("SELECT entry FROM _dq.elements WHERE element = $1", element)
    return Entry.from_json(found[0][0]) if found else None
