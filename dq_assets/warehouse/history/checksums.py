"""The checksum of each history, which shows whether anybody else has written to it.

A version adds two hashes to it: one of its values and `valid_from`, and one of its key and both
times. So closing a version changes only the second, and a sync need not read its values again.

Our own writes change the recorded checksum by exactly as much as they change the table's. An
outside edit therefore stays visible through all later writes, until it is undone or accepted.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse import settings
from dq_assets.warehouse.elements.checksums import checksum_version
from dq_assets.warehouse.store import Session, quote

_SETTING = "checksum of the history of "
_TIMES = ("valid_from", "valid_to")
_VALID_TO = quote("valid_to")


@dataclass(frozen=True)
class _Recorded:
    checksum: Checksum
    key: tuple[str, ...]  # the columns that are hashed together with the times
    version: str  # of the database's hash


_RECORDED = TypeAdapter(_Recorded)


class HistoryChecksum:
    """The checksum of one element's history, within one transaction.

    A history that has none recorded counts as unedited. It gets one when it is next written.
    """

    def __init__(self, session: Session, element: str) -> None:
        self._session, self._name = session, _SETTING + element
        self._table = quote(element + HISTORY_SUFFIX)
        stored = settings.get(session, self._name)
        self._recorded = _RECORDED.validate_json(stored) if stored else None

    @property
    def key(self) -> tuple[str, ...]:
        return self._recorded.key if self._recorded else ()

    @property
    def recorded(self) -> Checksum | None:
        return self._recorded.checksum if self._recorded else None

    def is_usable(self, key: Sequence[str], version: str) -> bool:
        """Whether it was recorded for this key, and by this version of the database's hash."""
        recorded = self._recorded
        return recorded is not None and recorded.key == tuple(key) and recorded.version == version

    def outside_edit(self) -> str:
        """Scans the history, and says how it differs from what we wrote. Empty if it does not."""
        offset = self.offset()
        if not offset.rows:
            return "a version or a column is not as dq wrote it" if offset.digest else ""
        versions = f"{abs(offset.rows):,} version{'s' if abs(offset.rows) > 1 else ''}"
        return f"it has {versions} {'more' if offset.rows > 0 else 'fewer'} than dq wrote"

    def offset(self) -> Checksum:
        """By how much the table's checksum exceeds the recorded one. Zero unless it was edited."""
        if self._recorded is None:
            return Checksum()
        offset = self._measure(self.key) - self._recorded.checksum
        is_comparable = self._recorded.version == checksum_version(self._session)
        return offset if is_comparable else Checksum(offset.rows)

    def record(self, key: Sequence[str], offset: Checksum) -> None:
        """Records the table as it is, but for an `offset` that stands for outside edits."""
        checksum, version = self._measure(key) - offset, checksum_version(self._session)
        self._save(_Recorded(checksum, tuple(key), version))

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Accounts for whatever the block does to the table, at the cost of two scans."""
        self._session.lock_table(self._table)
        offset = self.offset()
        yield
        if self._recorded:
            self.record(self.key, offset)

    def add_inserted(self, select: str, unset: Sequence[str]) -> None:
        """Accounts for new versions. They are NULL in `valid_to` and in the columns `unset`."""
        types, native = self._types(), self._session.native_type
        nulls = (
            f"CAST(NULL AS {native(types[n])}) AS {n}" for n in map(quote, [*unset, "valid_to"])
        )
        rows = f"(SELECT *, {', '.join(nulls)} FROM ({select}) AS new) AS inserted"
        self._add(self._sum(rows, types, self.key))

    def add_closed(self, condition: str, valid_to: str) -> None:
        """Accounts for the versions that meet `condition`, before they get this `valid_to`."""
        stamps = _stamps(self._types(), self.key)
        before = self._session.row_hash(stamps)
        closed = {"_dq_to" if n == _VALID_TO else n: type_ for n, type_ in stamps.items()}
        selected = ", ".join([*stamps, f"{valid_to} AS _dq_to"])
        [(added, removed)] = self._session.rows(
            f"SELECT sum({self._session.row_hash(closed)}), sum({before}) "
            f"FROM (SELECT {selected} FROM {self._table} WHERE {condition}) AS closed"
        )
        self._add(Checksum(0, int(added or 0) - int(removed or 0)))

    def remove(self) -> None:
        settings.put(self._session, self._name, None)

    def _types(self) -> dict[str, str]:
        columns = self._session.columns_of(self._table) or ()
        return {quote(name): self._session.common_type(type_) for name, type_ in columns}

    def _measure(self, key: Sequence[str]) -> Checksum:
        """The checksum of the table as it is. It also covers the columns' names and types."""
        if not (types := self._types()):
            return Checksum()
        shape = Checksum(0, zlib.crc32(repr(types).encode()))
        if not types.keys() >= {*map(quote, (*key, *_TIMES))}:
            return shape + Checksum(self._session.count(self._table))
        return shape + self._sum(self._table, types, key)

    def _sum(self, relation: str, types: dict[str, str], key: Sequence[str]) -> Checksum:
        values = {name: type_ for name, type_ in types.items() if name != _VALID_TO}
        stamps = _stamps(types, key)
        sums = ", ".join(f"sum({self._session.row_hash(part)})" for part in (values, stamps))
        [(rows, *digests)] = self._session.rows(f"SELECT count(*), {sums} FROM {relation}")
        return Checksum(rows, sum(int(digest or 0) for digest in digests))

    def _add(self, change: Checksum) -> None:
        assert self._recorded
        if change != Checksum():
            self._save(replace(self._recorded, checksum=self._recorded.checksum + change))

    def _save(self, recorded: _Recorded) -> None:
        self._recorded = recorded
        settings.put(self._session, self._name, _RECORDED.dump_json(recorded).decode())


def _stamps(types: dict[str, str], key: Sequence[str]) -> dict[str, str]:
    """The types of the columns that go into a version's second hash."""
    return {n: types[n] for n in map(quote, key)} | dict.fromkeys(map(quote, _TIMES), "TIMESTAMPTZ")
