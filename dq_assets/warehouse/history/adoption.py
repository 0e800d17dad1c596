"""Works out the record of keys for each history that was written without one. It happens once.

Such a history lists the columns that have ever been its key, but not when each was. If the stored
versions do not prove which key applied, the key is recorded as unknown. `dq forget` refuses to rely
on an unknown key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby

from dq_assets import queries
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import history, ledger, settings
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.keys import OWN_ENDS, UNKNOWN, Era, Origin
from dq_assets.warehouse.store import Session, quote

_LOCK = "(keys of histories)"


def adopt_histories(session: Session, elements: Mapping[str, Element]) -> None:
    if not history.has_any_without_keys(session):  # asked at each commit, so it must be quick
        return
    session.lock(_LOCK)
    entries, found = ledger.entries(session), _unrecorded(session)
    # An anchor's own history comes first, since it tells the others when its key changed.
    for name in sorted(found, key=lambda name: found[name][-1][0] != name):
        adoption = _Adoption(session, name, elements, entries)
        history_keys.write(session, name, adoption.keys(found[name]))


def _unrecorded(session: Session) -> dict[str, history.Ids]:
    recorded = settings.starting_with(session, history.KEYS_SETTING)
    return {name: ids for name, ids in history.stored(session).items() if name not in recorded}


class _Adoption:
    def __init__(
        self,
        session: Session,
        name: str,
        elements: Mapping[str, Element],
        entries: Mapping[str, Entry],
    ) -> None:
        self._session, self._name, self._elements, self._entries = session, name, elements, entries
        self._table = quote(name + HISTORY_SUFFIX)
        self._types = history.stored_types(session, name)

    def keys(self, ids: history.Ids) -> history_keys.Keys:
        """`ids` ends with the current ends. Before them are the earlier ones of either end."""
        element, anchors = self._elements.get(self._name), {anchor for anchor, _ in ids[-2:]}
        count = max(len(element.anchors), 1) if element else len(anchors)
        keys, earlier = {}, ids[:-count]
        for end, (anchor, columns) in zip(OWN_ENDS, ids[-count:], strict=False):
            others = {other for other, _ in ids[-count:]} - {anchor}
            old = [(of, c) for of, c in reversed(earlier) if of not in others and c != columns]
            keys[end] = self._eras(self._current(anchor, columns), old)
        return keys

    def _eras(self, current: Era, old: history.Ids) -> list[Era]:
        if not self._types.keys() >= {"valid_from", "valid_to"} or not current.columns:
            return [current]
        stored = self._stored(current.anchor, current.columns)
        first = replace(current, types=stored.types)
        if old:
            eras = self._eras_of_keys([first, *(self._stored(*each) for each in old)])
        else:
            eras = history_keys.first_eras(self._session, self._name, first)
        if not current.continues(first):  # the key was text, in versions that cannot be told apart
            since = history_keys.after_last_version(self._session, self._name)
            eras += [replace(current, since=since)] if since else []
        return eras

    def _current(self, anchor: str, columns: Sequence[str]) -> Era:
        """The last era, whose origin the ledger has if the element still has those columns."""
        era, entry = self._stored(anchor, columns), self._entries.get(self._name)
        own = history.history_columns(entry.columns) if entry else []
        names = [column.name.lower() for column in own]
        if not era.columns or not {name.lower() for name in columns} <= set(names):
            return era
        positions = tuple(names.index(name.lower()) for name in columns)
        width = len(self._entries[anchor].columns) if anchor in self._entries else 0
        return replace(
            era,
            key=self._origin(anchor, tuple(range(width))),
            origin=self._origin(self._name, positions),
            types=tuple(own[n].type for n in positions),
        )

    def _origin(self, name: str, positions: tuple[int, ...]) -> Origin:
        if name not in self._entries:
            return UNKNOWN
        element = self._elements.get(name) or next(iter(self._elements.values()), None)
        dialect = element.source.address.dialect if element else ""
        return queries.origin_of(self._entries[name].definition.query, dialect, positions)

    def _stored(self, anchor: str, columns: Sequence[str]) -> Era:
        """An era of which only the columns are known."""
        types = [self._types.get(self._session.native_name(name).lower(), "") for name in columns]
        if not all(types):
            return Era(anchor, UNKNOWN, UNKNOWN, (), ())
        return Era(anchor, UNKNOWN, UNKNOWN, tuple(columns), tuple(types))

    def _eras_of_keys(self, candidates: Sequence[Era]) -> list[Era]:
        """Divides the versions among the keys, of which the first is the current one.

        A change of key ended all versions, so those since the last such time have the current key.
        An earlier version had one of the keys whose columns it fills.
        """
        current, known = candidates[0], [era for era in candidates if era.columns]
        fills = ", ".join(f"bool_and({_is_set(era)})" for era in known)
        stamps = self._session.rows(
            f"SELECT CAST(valid_from AS TEXT), {fills}, coalesce(valid_from >= max(max(coalesce("
            "valid_to, CAST('infinity' AS TIMESTAMPTZ)))) OVER (ORDER BY valid_from ROWS BETWEEN "
            f"UNBOUNDED PRECEDING AND 1 PRECEDING), TRUE) FROM {self._table} "
            "GROUP BY valid_from ORDER BY valid_from"
        )
        ends = [n for n, (_, is_set, *rest) in enumerate(stamps) if is_set and rest[-1]]
        if not stamps:
            return [current]
        last = ends[-1] if ends else len(stamps)
        runs = [
            (datetime.fromisoformat(next(run)[0]), filled)
            for filled, run in groupby(stamps[:last], key=lambda stamp: stamp[1:-1])
        ]
        since = datetime.fromisoformat(stamps[min(last, len(stamps) - 1)][0])
        since += timedelta(microseconds=not ends)
        eras = [*(replace(current, since=at) for at, _ in runs), replace(current, since=since)]
        for n, (at, filled) in enumerate(runs):
            possible = [era for era, is_set in zip(known, filled, strict=True) if is_set]
            eras[n] = replace(
                self._only(possible, current, history_keys.is_during(eras, n)), since=at
            )
        # The last era stays apart, since the histories that link here go by its start.
        merged = [next(same) for _, same in groupby(eras[:-1], key=lambda era: era.columns)]
        first, *later = *merged, eras[-1]
        return [replace(first, since=None), *later]

    def _only(self, possible: Sequence[Era], current: Era, during: str) -> Era:
        """The key of some versions. Of several that tell the same rows apart, any will do."""
        keys = [era.columns for era in possible]
        counts = {
            self._session.count(
                f"(SELECT DISTINCT {', '.join(map(quote, set(columns)))} FROM {self._table} "
                f"WHERE {during}) AS keys"
            )
            for columns in ([*keys, sum(keys, ())] if keys else ())
        }
        if len(counts) != 1:
            return Era(current.anchor, UNKNOWN, UNKNOWN, (), ())
        return possible[0]


def _is_set(era: Era) -> str:
    return " AND ".join(f"{quote(name)} IS NOT NULL" for name in era.columns)
