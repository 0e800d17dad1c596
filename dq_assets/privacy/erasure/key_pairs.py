"""Finds the key that a row had before a change of key, where the stored versions prove it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.privacy.key_texts import Key, as_text, folded, is_among, normalized
from dq_assets.warehouse import history
from dq_assets.warehouse.history.keys import Era, is_during
from dq_assets.warehouse.store import Session, quote

# By key, the keys that its row had: none if the row is new. A key that is absent is in doubt.
Found = dict[Key, set[Key]]


@dataclass(frozen=True)
class Versions:
    """The versions of one era of a history."""

    session: Session
    element: str
    eras: Sequence[Era]
    index: int

    @property
    def era(self) -> Era:
        return self.eras[self.index]

    @property
    def table(self) -> str:
        return quote(self.element + HISTORY_SUFFIX)

    @property
    def during(self) -> str:
        """SQL for whether a version is one of these."""
        return is_during(self.eras, self.index)

    def is_empty(self) -> bool:
        has_id = "".join(f" AND {quote(name)} IS NOT NULL" for name in self.era.columns[:1])
        return not self.session.rows(
            f"SELECT 1 FROM {self.table} WHERE {self.during}{has_id} LIMIT 1"
        )

    def typed_key(self) -> tuple[list[str], list[str]]:
        """SQL for the key's values, and their types. A column of text has another era's too."""
        session, expressions, types = self.session, [], []
        stored = history.stored_types(session, self.element)
        for name, own in zip(self.era.columns, self.era.types, strict=True):
            type_ = stored.get(session.native_name(name).lower(), own)
            is_cast = type_ == "TEXT" != own
            cast = f"CAST({quote(name)} AS {session.native_type(own)})"
            expressions.append(
                f"CASE WHEN {self.during} THEN {cast} END" if is_cast else quote(name)
            )
            types.append(own if is_cast else type_)
        return expressions, types

    def have(self, keys: Iterable[Key]) -> str:
        """SQL for whether a version is one of these, and has one of the keys."""
        fitting = [key for key in keys if len(key) == len(self.era.columns)]
        return f"({self.during} AND {is_among(self.session, *self.typed_key(), fitting)})"

    def distinct_keys(self) -> Iterator[Key]:
        return distinct_keys(self.session, *self.typed_key(), f"{self.table} WHERE {self.during}")


def by_spelling(old: Versions, new: Versions, keys: Collection[Key]) -> Found:
    """After a change of type, a key is the old one of equal value, such as 7 and '007'.

    It is in doubt if either era has two spellings of that value, since those were two rows.
    """

    def value_of(key: Key) -> Key | None:
        as_old = normalized(tuple(map(str.strip, key)), old.era.types)
        return as_old and normalized(as_old, new.era.types)

    values = {key: value_of(key) for key in keys}
    olds, news = ({value: set[Key]() for value in values.values() if value} for _ in range(2))
    has_strays = False  # old keys that the new type cannot hold, which may have become any key
    for key in old.distinct_keys():
        has_strays |= (value := value_of(key)) is None
        if value in olds:
            olds[value].add(key)
    for key in new.distinct_keys() if "TEXT" in new.era.types else ():
        if (value := value_of(key)) in news:
            news[value].add(key)
    found = {}
    for key, value in values.items():
        if value and not olds[value] and not has_strays:
            found[key] = set[Key]()
        elif value and len(olds[value]) == 1 and news[value] <= {key}:
            found[key] = olds[value]
    return found


class Pairs:
    """The old and new keys that versions had side by side, at a change of key within one table.

    A pair comes from a row's last version under the old key, or from its first under the new.
    """

    def __init__(self, old: Versions, new: Versions) -> None:
        self._session = session = old.session
        self._new, stored = new, history.stored_types(session, old.element)
        columns = (*old.era.columns, *new.era.columns)
        self._types = [stored[session.native_name(name).lower()] for name in columns]
        self._names = [f"k{n}" for n in range(len(columns))]
        self._width = len(old.era.columns)
        self._old_key = ", ".join(self._names[: self._width])
        self._selected = ", ".join(map("{} AS {}".format, map(quote, columns), self._names))
        assert new.era.since
        since = history.instant(new.era.since)
        self._rows = session.temp_table(
            "old_rows",
            f"SELECT * FROM (SELECT {self._selected}, "
            f"coalesce(valid_to >= {since}, TRUE) AS is_live, "
            f"row_number() OVER (PARTITION BY {', '.join(map(quote, old.era.columns))} ORDER BY "
            f"valid_from DESC, valid_to DESC NULLS FIRST) AS age FROM {old.table} "
            f"WHERE {old.during}) AS versions WHERE age = 1",
        )
        is_set = " AND ".join(f"{name} IS NOT NULL" for name in self._names)
        self._pairs = session.temp_table(
            "pairs",
            f"SELECT {', '.join(self._names)}, is_live FROM {self._rows} WHERE {is_set} UNION "
            f"SELECT *, TRUE FROM (SELECT {self._selected} FROM {new.table} "
            f"WHERE valid_from = {since}) AS first WHERE ({self._old_key}) IN "
            f"(SELECT {self._old_key} FROM {self._rows} WHERE is_live)",
        )
        self._unpaired = (
            f"SELECT {self._old_key} FROM {self._rows} "
            f"EXCEPT SELECT {self._old_key} FROM {self._pairs}"
        )

    def has_all_rows(self) -> bool:
        """Whether every old row went on under a known key."""
        return not (self._has_unpaired() or self._session.count(f"{self._rows} WHERE NOT is_live"))

    def find(self, keys: Collection[Key]) -> Found:
        """A key is certain if it pairs with one old key, which pairs with no other."""
        width, old_key = self._width, self._old_key
        is_asked = is_among(self._session, self._names[width:], self._types[width:], keys)
        asked = f"SELECT {old_key} FROM {self._pairs} WHERE {is_asked}"
        paired = self._old_keys(f"{self._pairs} WHERE ({old_key}) IN ({asked})")
        live = self._old_keys(f"{self._pairs} WHERE is_live AND {is_asked}")
        later = (
            f"(SELECT {self._selected} FROM {self._new.table} WHERE {self._new.have(keys)}) AS v"
        )
        seen = self._old_keys(later)
        lacks_old = " OR ".join(f"{name} IS NULL" for name in self._names[:width])
        suspects = self._old_keys(f"{later} WHERE {lacks_old} OR ({old_key}) IN ({self._unpaired})")
        claims, has_unpaired, found = defaultdict[Key, int](int), self._has_unpaired(), {}
        for old in (old for olds in paired.values() for old in olds):
            claims[old] += 1
        for key in keys:
            olds = paired.get(spelt := tuple(map(folded, key)), set())
            if not olds:
                is_certain = not has_unpaired or (spelt in seen and spelt not in suspects)
            else:  # the key of a row that was deleted before the change may now be another's
                is_reused = spelt not in live and not seen.get(spelt, olds) <= olds
                is_certain = sum(claims[old] for old in olds) == 1 and not is_reused
            if is_certain:
                found[key] = olds
        return found

    def new_keys(self, old_keys: Collection[Key]) -> set[Key]:
        """The keys that pair with these old ones, for certain or not."""
        names, types = self._names[: self._width], self._types[: self._width]
        is_asked = is_among(self._session, names, types, old_keys)
        return set(self._old_keys(f"{self._pairs} WHERE {is_asked}"))

    def _has_unpaired(self) -> bool:
        return bool(self._session.count(f"({self._unpaired}) AS unpaired"))

    def _old_keys(self, relation: str) -> Found:
        found = defaultdict[Key, set[Key]](set)
        for both in distinct_keys(self._session, self._names, self._types, relation):
            found[tuple(map(folded, both[self._width :]))].add(both[: self._width])
        return dict(found)


def distinct_keys(
    session: Session, expressions: Sequence[str], types: Sequence[str], relation: str
) -> Iterator[Key]:
    selected = ", ".join(f"{expression} AS v{n}" for n, expression in enumerate(expressions))
    for batch in session.batches(f"SELECT DISTINCT {selected} FROM {relation}"):
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            texts = tuple(map(as_text, values))
            yield normalized(texts, types) or texts
