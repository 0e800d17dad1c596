"""Finds the versions in a history that belong to some keys, across every change of key.

An era is a stretch of time in which the key did not change. The search goes back one era at a time,
and asks which key each row had then. The answer is what the user told `dq rekey`, or what the
versions prove. If there is no answer, the search raises an error. It never guesses.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from dq_assets.errors import UsageError
from dq_assets.model.elements import HISTORY_SUFFIX, Element
from dq_assets.privacy import secret
from dq_assets.privacy.erasure.key_pairs import Found, Pairs, Versions, by_spelling
from dq_assets.privacy.key_texts import Key, folded
from dq_assets.warehouse import history, ledger
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.adoption import adopt_histories
from dq_assets.warehouse.history.keys import OWN_ENDS, UNKNOWN, Era
from dq_assets.warehouse.store import Session

NEVER = datetime(9999, 1, 1, tzinfo=UTC)  # the start of a key that a history has not met yet


@dataclass(frozen=True)
class End:
    """One end of a history, with the eras that lead up to an anchor's present key."""

    element: str
    name: str
    eras: Sequence[Era]


class Owners:
    """The histories that have one anchor's ids, within a transaction that may write."""

    def __init__(self, session: Session, anchor: str, elements: Mapping[str, Element]) -> None:
        adopt_histories(session, elements)
        self._session, self.anchor, self._elements = session, anchor, elements
        self._secrets, entries = secret.read_all(session), ledger.entries(session)
        # A leftover that has the anchor's table and key is the anchor, by an old name.
        ids = entries[anchor].ids if anchor in entries else ""
        same = {name for name, entry in entries.items() if entry.ids == ids != ""}
        self._names = {anchor, *(same - elements.keys())}
        has_key = anchor in elements and not elements[anchor].is_keyless  # or else the last counts
        self._key = history_keys.key_of(elements[anchor]) if has_key else None
        self.ends = [
            self.end(element, name, eras)
            for element in sorted(history.stored(session), key=lambda name: (name != anchor, name))
            for name, eras in history_keys.read_as_now(session, element, elements).items()
            if any(era.anchor in self._names for era in eras)
        ]
        self._of_anchor: dict[history_keys.Origin, Found] = {}

    def end(self, element: str, name: str, eras: Sequence[Era]) -> End:
        """A history that is paused or behind gets an empty era for the key that it has not met."""
        if self._key and (eras[-1].key != self._key or eras[-1].anchor not in self._names):
            eras = [*eras, Era(self.anchor, self._key, UNKNOWN, (), (), NEVER)]
        end = End(element, name, eras)
        return replace(end, eras=[self._without_outdated(end, era) for era in eras])

    def _without_outdated(self, end: End, era: Era) -> Era:
        """What `dq rekey` was told of a key before a further change may now be of another row."""
        settled = set(era.settled)
        told = (pair for pair in era.told if not settled.isdisjoint(self._hashes(end, pair[1])))
        return replace(era, told=tuple(told))

    def earlier(self) -> Iterator[tuple[End, int]]:
        """Each era of the anchor that has ended. `dq rekey` numbers them in this order."""
        for end in self.ends:
            yield from ((end, n) for n, era in enumerate(end.eras[:-1]) if self._is_ours(era))

    def condition(self, end: End, keys: Collection[Key]) -> str:
        """SQL for whether a version has one of today's keys at this end, or had it then."""
        conditions = [
            Versions(self._session, end.element, end.eras, n).have(set().union(*found.values()))
            for n, found in self.trace(end, keys).items()
            if end.eras[n].columns
        ]
        return f"({' OR '.join(['FALSE', *conditions])})"

    def settled(self, end: End, index: int, keys: Collection[Key]) -> Era:
        """An era, with the note that it has no versions of the keys, and without their old keys.

        An erasure also removes the proof of whose the versions were, and a second run needs it.
        """
        era, hashes = end.eras[index], {self._hashes(end, key)[0] for key in keys}
        told = tuple((old, key) for old, key in era.told if key not in keys)
        return replace(era, told=told, settled=tuple(sorted({*era.settled, *hashes})))

    def save(self, end: End, index: int, era: Era) -> None:
        recorded = history_keys.read_as_now(self._session, end.element, self._elements)
        if recorded[end.name][index] != era:
            recorded[end.name][index] = era
            history_keys.write(self._session, end.element, recorded)

    def _hashes(self, end: End, key: Key) -> list[str]:
        """A note is of today's key, so it does not outlast the next change of key."""
        text = repr((len(end.eras), end.eras[-1].key, *map(folded, key)))
        return [each.hash(text) for each in self._secrets]

    def _is_ours(self, era: Era) -> bool:
        """An anchor that is no longer declared may be this one, by an old name."""
        return era.anchor in self._names or era.anchor not in self._elements

    def trace(self, end: End, keys: Collection[Key]) -> dict[int, Found]:
        """For each era, the keys that the rows of today's keys had in it."""
        later = len(end.eras) - 1
        traced = {later: {key: {key} for key in keys}}
        for index in reversed(range(later)):
            if self._is_ours(end.eras[index]):
                traced[index], later = self._step(end, index, later, traced[later]), index
        if (end.element, end.name) == (self.anchor, OWN_ENDS[0]):
            had = [era.key for era in end.eras]
            self._of_anchor = {
                had[n]: found for n, found in traced.items() if had.count(had[n]) == 1
            }
        return traced

    def _step(self, end: End, index: int, later: int, next_keys: Found) -> Found:
        old, new = (Versions(self._session, end.element, end.eras, n) for n in (index, later))
        settled = set(old.era.settled)
        found: Found = {k: set() for k in next_keys if not settled.isdisjoint(self._hashes(end, k))}
        for old_key, key in old.era.told:
            if key in next_keys:
                found.setdefault(key, set()).add(old_key)
        if open_ := {key: next_keys[key] for key in next_keys.keys() - found.keys()}:
            found |= self._proven(end, old, new, open_)
        if doubts := next_keys.keys() - found.keys():
            if not old.is_empty():
                raise self._refusal(end, index, len(doubts))
            found |= {key: set() for key in doubts}
        return found

    def _proven(self, end: End, old: Versions, new: Versions, next_keys: Found) -> Found:
        before, after, asked = old.era, new.era, set[Key]().union(*next_keys.values())
        is_own = (end.element, end.name) == (self.anchor, OWN_ENDS[0])
        has_all_rows, steps = False, Found()
        if not before.columns:
            return {}
        if _keeps_values(before, after):
            is_retyped = len(before.types) == len(after.types) and before.types != after.types
            steps = by_spelling(old, new, asked) if is_retyped else {key: {key} for key in asked}
        elif not is_own and UNKNOWN != before.key != after.key:
            return self._as_in_anchor(end, before, next_keys.keys())
        elif is_own and _is_same_table(before, after):
            pairs = Pairs(old, new)
            steps, has_all_rows = pairs.find(asked), pairs.has_all_rows()
        return {
            key: set[Key]().union(*(steps[each] for each in then))
            for key, then in next_keys.items()
            if (then <= steps.keys() if then else has_all_rows)
        }

    def _as_in_anchor(self, end: End, era: Era, keys: Collection[Key]) -> Found:
        """What the anchor's own history tells, unless that does not reach back as far."""
        own = self.ends[0] if self.ends else end
        if own.element != self.anchor or [e.key for e in end.eras].count(era.key) > 1:
            return {}
        if not self._of_anchor.get(era.key, {}).keys() >= set(keys):
            self.trace(own, keys)
        found = self._of_anchor.get(era.key, {})
        return {key: found[key] for key in keys if key in found}

    def _refusal(self, end: End, index: int, count: int) -> UsageError:
        era, until = end.eras[index], end.eras[index + 1].since
        when = f"until {until:%Y-%m-%d}" if until and until != NEVER else "when it was last synced"
        cause = (
            f"{end.element}{HISTORY_SUFFIX} used another key for {self.anchor} {when} ({era}). "
            f"For {count:,} of the keys to forget, dq cannot tell which of the older versions are "
            "theirs. Nothing was erased."
        )
        numbers = [(e.element, e.name, n) for e, n in self.earlier()]
        if (place := (end.element, end.name, index)) not in numbers or (
            until == NEVER and getattr(self._elements.get(end.element), "history", False)
        ):
            return UsageError(cause, "Run `dq sync`, and then run `dq forget` again.")
        rekey = f"dq rekey {self.anchor} {numbers.index(place) + 1}"
        same = f"If the keys kept their values, run `{rekey} --same`. Otherwise name"
        ways = (
            f"{'Name' if _keeps_values(era, end.eras[index + 1]) else same} the "
            f"row's old keys with `{rekey} --key KEY --was OLD`, "
            "and leave out `--was` if it had none. "
        )
        erase = f"To erase the older versions of all rows, run `{rekey} --erase`."
        return UsageError(
            cause, f"{ways if era.columns else ''}{erase} Then run `dq forget` again."
        )


def _keeps_values(before: Era, after: Era) -> bool:
    """Whether at most the spelling of the keys has changed."""
    is_as_wide = len(before.types) == len(after.types)
    return before.is_same or (before.has_origin_of(after) and is_as_wide)


def _is_same_table(before: Era, after: Era) -> bool:
    """Whether both keys are columns of one table, so that a version that has both pairs them."""
    is_other_column = {c.lower() for c in before.columns} != {c.lower() for c in after.columns}
    tables = {before.key[0], after.key[0]} - {""}  # an adopted history has no record of them
    return bool(after.columns) and is_other_column and len(tables) <= 1
