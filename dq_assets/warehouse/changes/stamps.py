"""Keeps a table's stamps current.

A stamp belongs to one key. It has a hash of that key's row in the wide view, and the time when the
row last changed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dq_assets.engines.session import Session
from dq_assets.model.elements import DIGEST, Column
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import ledger
from dq_assets.warehouse.changes import state
from dq_assets.warehouse.changes.hashes import row_hash
from dq_assets.warehouse.changes.key_log import KeyLog
from dq_assets.warehouse.changes.state import Key, State
from dq_assets.warehouse.changes.view import key_refs, stamps_table
from dq_assets.warehouse.elements.orphans import same_id
from dq_assets.warehouse.elements.tables import index_key
from dq_assets.warehouse.fitting import Values, fits

DOUBTFUL = -1  # a hash that no row has, so that the next `update` gives its key a new time
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_FILES = 200  # in a key log, before one file with all keys replaces them
_COMMITS_NOTED = 50
_HASH = DIGEST.name  # the published copy leaves out the values of a column of this name
_NO_HASH = "CAST(NULL AS BIGINT)"

quote = Session.quote


class Touched(NamedTuple):
    """The rows of a wide view that a patch of one of its tables can have changed."""

    before: Entry  # that table's entry before the patch
    ids: str  # a query for their ids, as `k0` and so on
    columns: Sequence[Column]  # the types of those
    new_rows: str | None  # if the table is the anchor's: the rows that it now has of those ids


class Stamps:
    """One anchor's stamps, in a transaction that has their lock.

    Args:
        session: The transaction.
        anchor: The anchor's ledger entry, whose key the stamps have.
        parts: The names of the other elements that the wide view may read.
    """

    def __init__(self, session: Session, anchor: Entry, parts: Sequence[str] = ()) -> None:
        self._session, self._anchor, self._parts = session, anchor, parts
        self.name, self._key = anchor.element, Key.of(anchor)
        self._refs = key_refs(len(anchor.columns))
        self._columns = [
            replace(column, name=ref)
            for column, ref in zip(anchor.columns, self._refs, strict=True)
        ]
        self._keys = ", ".join(self._refs)
        self.table = stamps_table(anchor.element)

    def create_if_missing(self) -> None:
        session = self._session
        if not session.columns_of(self.table):
            others = [DIGEST, Column("changed_at", "TIMESTAMPTZ", "")]
            session.run(
                f"CREATE TABLE {self.table} ({session.declared([*self._columns, *others])})"
            )
            self._index()
            state.reset(session, self.name)

    def _index(self) -> None:
        index_key(self._session, self.table, self._columns)
        self._session.index(self.table, "changed_at")

    def take_over(self, old: Key, table: str) -> None:
        """Fills the empty stamps from a table with an earlier key, if that has the same ids."""
        if keys := self._converted(old, table):
            hash_ = _HASH if old.looks_like(self._key) else DOUBTFUL
            self._session.fill(self.table, f"SELECT {keys}, {hash_}, changed_at FROM {table}")

    def doubt_edits(self) -> None:
        """Has the next `update` stamp the rows that somebody has edited, even if that is undone."""
        rows = self._hashed(self._query())
        edited = rows and self._differing(rows)
        self._doubt(f"({self._keys}) IN (SELECT {self._keys} FROM {edited})" if edited else "TRUE")

    def erase_hashes(self) -> None:
        self._doubt(f"{_HASH} IS NOT NULL")

    def _doubt(self, condition: str) -> None:
        self._session.run(f"UPDATE {self.table} SET {_HASH} = {DOUBTFUL} WHERE {condition}")
        self.distrust()

    def distrust(self) -> None:
        """Has the next `update` compare all rows."""
        noted = state.read(self._session, self.name)
        state.write(self._session, self.name, replace(noted, fingerprint=""))

    def update(self, log: KeyLog, now: datetime, touched: Touched | None = None) -> bool:
        """Stamps the rows that have changed. Returns False if there is no view that can be read.

        Only the `touched` rows are compared, if the stamps were true before their patch.
        """
        if (query := self._query()) is None:
            return False
        session, noted = self._session, state.read(self._session, self.name)
        entries = ledger.entries(session, [self.name, *self._parts])
        fingerprint, is_behind = state.fingerprint(query, entries), log.is_ahead_of(noted)
        if noted.fingerprint == fingerprint and not is_behind:
            return True
        if is_behind or not _was_true(noted, query, entries, touched):
            touched = None
        if (rows := self._hashed(query, touched)) is None:
            return False
        changed = self._differing(rows, touched, self._lost(log) if is_behind else None)
        noted = self._write(changed, noted, log, now)
        state.write(session, self.name, replace(noted, fingerprint=fingerprint))
        return True

    def continue_from(self, old: "Stamps") -> None:
        """Makes a copy of another warehouse's stamps ours. If those were true, the times stay."""
        noted, were = state.read(old._session, self.name), old._hashed(old._query())
        state.write(self._session, self.name, replace(noted, fingerprint=""))
        self._index()
        were_true = were and not old._session.count(old._differing(were))
        if were_true and (rows := self._hashed(self._query())):
            joined = f"{self.table} AS s LEFT JOIN ({rows}) AS wide USING ({self._keys})"
            select = f"SELECT {self._keys}, wide.hash, changed_at FROM {joined}"
            rehashed = self._session.temp_table("rehashed", select)
            self._session.run(f"DELETE FROM {self.table}")
            self._session.fill(self.table, f"SELECT * FROM {rehashed}")

    def _query(self) -> str | None:
        return state.shown_queries(self._session, [self.name]).get(self.name)

    def _hashed(self, query: str | None, touched: Touched | None = None) -> str | None:
        """A query for the keys and hashes of the wide view's rows, if that can be read."""
        session, width = self._session, len(self._refs)
        if query is None or (found := session.result_columns(query)) is None:
            return None
        names = [quote(column.name) for column in self._anchor.columns]
        wanted = [f"{name} IS NOT NULL" for name in names]
        if touched and touched.new_rows:  # which spares a scan of the anchor's table
            table = f" FROM {ledger.table_of(self._anchor)} AS a"
            selected, _, joins = query.rpartition(table)
            query = f"{selected} FROM {touched.new_rows} AS a{joins}"
        elif touched:
            wanted.append(self._is_touched("w", self._anchor.columns, touched))
        values = [Column(name, session.common_type(type_), "") for name, type_ in found[width:]]
        keys = ", ".join(map("{} AS {}".format, names, self._refs))
        return (
            f"SELECT {keys}, {row_hash(session, values)} AS hash FROM ({query}) AS w "
            f"WHERE {' AND '.join(wanted)}"
        )

    def _is_touched(self, alias: str, key: Sequence[Column], touched: Touched) -> str:
        pairs = [
            same_id(alias, ours, "touched", replace(its, name=ref))
            for ours, its, ref in zip(key, touched.columns, self._refs, strict=True)
        ]
        left, right = map(", ".join, zip(*pairs, strict=True))
        return f"({left}) IN (SELECT {right} FROM ({touched.ids}) AS touched)"

    def _differing(self, rows: str, touched: Touched | None = None, lost: str | None = None) -> str:
        """A temporary table of the keys to stamp, with their new hashes. A deleted row has none."""
        keys, scope = self._keys, touched and self._is_touched("s", self._columns, touched)
        sides = [
            f"SELECT {keys}, hash AS now, {_NO_HASH} AS was FROM ({rows}) AS wide",
            f"SELECT {keys}, {_NO_HASH}, {_HASH} FROM {self.table} AS s WHERE {scope or 'TRUE'}",
            *([f"SELECT {keys}, {_NO_HASH}, {DOUBTFUL} FROM {lost}"] if lost else []),
        ]
        is_repeated = "count(now) > 1"  # only by an outside edit
        return self._session.temp_table(
            "restamped",
            f"SELECT {keys}, CASE WHEN {is_repeated} THEN {DOUBTFUL} ELSE min(now) END AS hash "
            f"FROM ({' UNION ALL '.join(sides)}) AS sides GROUP BY {keys} "
            f"HAVING min(now) IS DISTINCT FROM min(was) OR {is_repeated}",
        )

    def _write(self, changed: str, noted: State, log: KeyLog, now: datetime) -> State:
        """Gives the `changed` keys a time that is later than any that a reader can have seen."""
        session, keys, times = self._session, self._keys, log.times()
        noted = _covering(noted, *times[-1:])
        is_log_replaced = noted.logged_key != self._key or not 0 < len(times) < _MAX_FILES
        if not (is_log_replaced or session.count(changed)):
            return noted
        time = max((now - _EPOCH) // _MICROSECOND, noted.latest + 1)
        at = f"CAST('{(_EPOCH + time * _MICROSECOND).isoformat()}' AS TIMESTAMPTZ)"
        is_changed = f"({keys}) IN (SELECT {keys} FROM {changed})"
        session.delete(self.table, is_changed, changed, self._anchor.table_checksum.rows)
        session.run(f"INSERT INTO {self.table} SELECT *, {at} FROM {changed} ORDER BY {keys}")
        stamped = f"(SELECT *, {at} AS changed_at FROM {changed}) AS stamped"
        log.append(session, time, self._key, self.table if is_log_replaced else stamped)
        if is_log_replaced:
            log.remove_before(time)
        return replace(_covering(noted, time), logged_key=self._key)

    def _lost(self, log: KeyLog) -> str:
        """A temporary table of the keys that the log has with a later time than the stamps."""
        session, keys = self._session, self._keys
        lost = session.temp_table("lost", f"SELECT {keys}, changed_at FROM {self.table} LIMIT 0")
        is_all = False
        for time in log.times():
            if not (file := log.read(time)):
                is_all = True
                continue
            key, rows = file
            session.stage("_dq_logged", rows)
            refs = zip(
                key_refs(len(key.columns)), map(session.stored_type, key.columns), strict=True
            )
            typed = ", ".join(f"CAST({ref} AS {type_}) AS {ref}" for ref, type_ in refs)
            logged = f"(SELECT {typed}, changed_at FROM _dq_logged)"
            converted = self._converted(key, logged)
            is_all |= not (converted and key.looks_like(self._key))
            if converted:
                session.run(f"INSERT INTO {lost} SELECT {converted}, changed_at FROM {logged} AS l")
        same = " AND ".join(f"s.{ref} = logged.{ref}" for ref in self._refs)
        kept = f"SELECT 1 FROM {self.table} AS s WHERE {same} AND s.changed_at >= logged.changed_at"
        select = f"SELECT {keys} FROM {lost} AS logged WHERE NOT EXISTS ({kept})"
        everything = f" UNION ALL SELECT {keys} FROM {self.table}" if is_all else ""
        return session.temp_table("lost", select + everything)

    def _converted(self, old: Key, relation: str) -> str | None:
        """SQL for an earlier key's columns in today's types, or None if they are other ids."""
        new = self._key
        is_renamed = old.ids == new.ids != "" and len(old.columns) == len(new.columns)
        if not (old.names == new.names or is_renamed):
            return None
        casts = []
        for ref, was, now in zip(self._refs, old.columns, new.columns, strict=True):
            is_now_text = now.type == "TEXT" and was.type != "BLOB"
            if not (is_now_text or fits(self._session, Values(relation, ref, was.type), now.type)):
                return None
            casts.append(f"CAST({ref} AS {self._session.stored_type(now)})")
        return ", ".join(casts)


def _was_true(
    noted: State, query: str, entries: Mapping[str, Entry], touched: Touched | None
) -> bool:
    before = {touched.before.element: touched.before} if touched else {}
    return noted.fingerprint == state.fingerprint(query, {**entries, **before})


def _covering(noted: State, *times: int) -> State:
    """The state once the stamps also include the commits of these times."""
    commits = [*dict.fromkeys([*noted.commits, *times])][-_COMMITS_NOTED:]
    return replace(noted, latest=max([noted.latest, *times]), commits=tuple(commits))
