"""Records the state of each table's stamps, which tells without a scan if they are current."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from dq_assets.engines.session import Session
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Entry
from dq_assets.model.wide import CHANGES_SUFFIX, SUFFIX
from dq_assets.warehouse import settings, views
from dq_assets.warehouse.ledger import table_of

_SETTING = "changes of "  # with the anchor's name


@dataclass(frozen=True)
class Key:
    """What identifies a row in a table's stamps."""

    columns: tuple[Column, ...]
    ids: str  # see `Entry.ids`

    @classmethod
    def of(cls, anchor: Entry) -> "Key":
        columns = (Column(c.name, c.type, "", c.is_scale_open) for c in anchor.columns)
        return cls(tuple(columns), anchor.ids)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def looks_like(self, other: "Key") -> bool:
        """Whether a reader sees the same names and values in both. A number may have widened."""
        ours, theirs = (
            [(c.name, "BIGINT" if c.is_integer else c.type.partition("(")[0]) for c in key.columns]
            for key in (self, other)
        )
        return ours == theirs


@dataclass(frozen=True)
class State:
    fingerprint: str = ""  # of the rows that the stamps are true of
    logged_key: Key | None = None  # the key in the files of the key log
    latest: int = 0  # no stamp is later than this, in microseconds since 1970
    commits: tuple[int, ...] = ()  # the times of the last few commits that the stamps include


_STATE = TypeAdapter(State)


def lock_name(anchor: str) -> str:
    """The lock that makes an anchor's stamps rise in commit order. It sorts before `views.LOCK`."""
    return f"(changes) {anchor}"


def read(session: Session, anchor: str) -> State:
    return _STATE.validate_json(settings.get(session, _SETTING + anchor) or "{}")


def read_all(session: Session) -> dict[str, State]:
    texts = settings.starting_with(session, _SETTING)
    return {anchor: _STATE.validate_json(text) for anchor, text in texts.items()}


def write(session: Session, anchor: str, state: State) -> None:
    settings.put(session, _SETTING + anchor, _STATE.dump_json(state).decode())


def reset(session: Session, anchor: str) -> None:
    """Keeps only the latest time, so that new stamps are later than any that a reader has seen."""
    write(session, anchor, State(latest=read(session, anchor).latest))


def shown_queries(session: Session, anchors: Iterable[str]) -> dict[str, str]:
    """For each of these anchors that has a view of its changes, the wide view's query in it."""
    anchors = list(anchors)
    names = [anchor + suffix for anchor in anchors for suffix in (SUFFIX, CHANGES_SUFFIX)]
    recorded = views.recorded_queries(session, names)
    return {
        anchor: recorded[anchor + SUFFIX]
        for anchor in anchors
        if anchor + SUFFIX in recorded and anchor + CHANGES_SUFFIX in recorded
    }


def if_true(session: Session, anchor: str, entries: Mapping[str, Entry]) -> State | None:
    """The state of an anchor's stamps, if they are true of the tables that have these entries."""
    noted, query = read(session, anchor), shown_queries(session, [anchor]).get(anchor)
    return noted if query and noted.fingerprint == fingerprint(query, entries) else None


def _tables_read(query: str, entries: Iterable[Entry]) -> list[Entry]:
    """Those of the entries that keep a checksum of a table which a wide view's query reads."""
    return [e for e in entries if not e.is_member and f" {table_of(e)} AS " in query]


def fingerprint(query: str, entries: Mapping[str, Entry]) -> str:
    """A value that changes whenever a sync changes the rows of a wide view's query."""
    tables = sorted(
        (e.element, e.table_checksum, e.checksum_version, [c.type for c in e.stored_columns])
        for e in _tables_read(query, entries.values())
    )
    return hashlib.sha256(repr((query, tables)).encode()).hexdigest()[:32]
