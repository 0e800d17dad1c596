"""Writes a commit's versions to a history, and fits its table to the element's columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count

from dq_assets.errors import SetupError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse.elements.patch import as_filter
from dq_assets.warehouse.elements.tables import ElementTables, index_key
from dq_assets.warehouse.fitting import Values, candidate_type, common_type
from dq_assets.warehouse.history import (
    TIMES,
    Ids,
    history_columns,
    instant,
    mark,
    stored_ids,
    stored_types,
)
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.history.renames import Renames
from dq_assets.warehouse.store import quote

_ASIDE = re.compile(r"_before_\d+$")  # the end of the name of a column that was set aside


class History:
    """The history of the element of `tables`, or of one of its members.

    Call `prepare` and `record_keys`, then `record_changes` or `record_all` if any row may have
    changed, and then `finish`. The members that are `left_out` count as not read, so new versions
    have NULL for them.
    """

    def __init__(
        self, tables: ElementTables, element: Element, left_out: Collection[str] = ()
    ) -> None:
        self._session, self._tables, self._element = tables.session, tables, element
        self._table = quote(element.history_name)
        refs = tables.refs[: len(tables.entry.source_columns)]
        self._is_set = "TRUE"
        if element.column:
            value = tables.value_refs[element.name]
            refs, self._is_set = [*tables.key_refs, value][: element.width], f"{value} IS NOT NULL"
        elif left_out:
            unwanted = set(map(tables.value_refs.get, left_out))
            refs = [ref for ref in refs if ref not in unwanted]
        self._refs = refs
        self._columns = history_columns([tables.column_of(ref) for ref in refs])
        self._key = ", ".join(quote(self._columns[n].name) for n in element.primary_key)
        self._types = [column.type for column in self._columns]  # before they are fitted
        self._renamed: dict[str, str] = {}  # the columns that `prepare` has given another name
        self._renames = Renames(tables, element.name, self._alter)
        self._is_empty = False
        self._has_new_key = False
        self._has_old_values = ""  # SQL for whether a version has a value that is no longer read
        self._checksum = HistoryChecksum(self._session, element.name)
        # Set once the checksum has to be measured anew, to what outside edits had added to it.
        self._outside_edits: Checksum | None = None

    def view_obstacles(self) -> dict[str, SetupError]:
        """By member, why its column cannot get its new type: a user's view would not survive."""
        session, existing, obstacles = (
            self._session,
            stored_types(self._session, self._element.name),
            {},
        )
        value_refs = self._tables.value_refs
        members = {value_refs[m.name]: m.name for m in self._tables.element.members if m.has_value}
        for ref, column in zip(self._refs, self._columns, strict=True):
            old = existing.get(session.native_name(column.name).lower())
            if ref not in members or old is None:
                continue
            if (new := candidate_type(old, column.type) or column.type) != old:
                try:
                    session.check_retyping(self._element.history_name, replace(column, type=new))
                except SetupError as error:
                    obstacles[members[ref]] = error
        return obstacles

    def prepare(self) -> bool:
        """Creates or alters the table. Returns False if all rows must then be compared."""
        session, name = self._session, self._element.name
        known = stored_ids(session, name)
        if known is None:
            self._create()
        ids, is_unchanged = list(known or ()), known is not None
        self._follow_source(ids)
        earlier = [columns for _, columns in ids]
        self._follow_rename(ids)
        self._follow_case(ids)
        existing = stored_types(self._session, self._element.name)
        for position, column in enumerate(self._columns):
            old = existing.get(session.native_name(column.name).lower())
            if old != column.type:
                self._columns[position], is_fit = self._fit(position, old, existing, ids)
                is_unchanged &= is_fit
        ends = zip(self._element.anchors or [name], self._element.ends, strict=False)
        current = [(anchor, [self._columns[n].name for n in end]) for anchor, end in ends]
        self._has_new_key |= bool(earlier) and current[0][1] not in earlier[-len(current) :]
        self._has_old_values = " OR ".join(f"{quote(n)} IS NOT NULL" for n in self._unread())
        if self._has_old_values:
            stale = f"{self._table} WHERE valid_to IS NULL AND ({self._has_old_values})"
            is_unchanged &= not session.count(stale)
        if (ids := [each for each in ids if each not in current] + current) != known:
            mark(session, name, ids)
        if not self._checksum.is_usable(self._stored_key(), self._tables.entry.checksum_version):
            self._suspend_checksum()
        return is_unchanged and not self._has_new_key

    def record_keys(self, elements: Mapping[str, Element], at: datetime) -> datetime:
        """Notes which keys the new versions have, and returns the time to give those versions.

        A version's `valid_from` tells which key it had, so a change of key ends all versions.
        """
        session, name = self._session, self._element.name
        before = {} if self._is_empty else history_keys.read_as_now(session, name, elements)
        keys = history_keys.renamed(before, self._renames.moved)
        keys = history_keys.with_moved_links(keys, self._renames.moved)
        keys = history_keys.renamed(keys, self._renamed)
        at = max([at, *(eras[-1].since for eras in keys.values() if eras[-1].since)])
        changed = {}
        for end, era in self._current_keys(elements).items():
            if end not in keys:
                keys[end] = history_keys.first_eras(session, name, era)
            elif era.continues(last := keys[end][-1]):
                keys[end][-1] = replace(era, since=last.since)
            else:
                changed[end] = era
        if changed:
            at, self._has_new_key = self._after_all_versions(at), True
            for end, era in changed.items():
                keys[end].append(replace(era, since=at))
        if keys != history_keys.read(session, name):
            history_keys.write(session, name, keys)
        return at

    @property
    def has_new_key(self) -> bool:
        return self._has_new_key

    def finish(self, accept_edits: bool) -> None:
        """Leaves the checksum in step with the table. `accept_edits` ends any outside edit."""
        outside_edits = Checksum() if accept_edits else self._outside_edits
        if outside_edits is not None:
            self._checksum.record(self._stored_key(), outside_edits)

    def record_changes(self, old: str, new: str, at: datetime) -> None:
        """Makes versions of a change set's rows. The history must be in step with `old`."""
        session, (old, new) = self._session, map(self._hashed, (old, new))
        before = session.temp_table("before", f"SELECT {self._key}, _dq_hash FROM {old}")
        after = session.temp_table("after", f"SELECT * FROM {new}")
        is_gone = f"NOT EXISTS (SELECT 1 FROM {after} AS new WHERE new._dq_hash = old._dq_hash)"
        self._close(
            f"({self._key}) IN (SELECT {self._key} FROM {before} AS old WHERE {is_gone})", at
        )
        is_new = f"NOT EXISTS (SELECT 1 FROM {before} AS old WHERE old._dq_hash = new._dq_hash)"
        self._insert(f"{after} AS new", is_new, at)

    def record_all(self, at: datetime) -> None:
        """Compares all current versions with the element's rows, and makes them equal."""
        session, rows = self._session, self._hashed(self._tables.rows)
        if self._is_empty or self._has_new_key:
            self._close("TRUE", at)
            self._insert(rows, "TRUE", at)
            index_key(session, self._table, [self._columns[n] for n in self._element.key])
            return
        if self._has_old_values:
            self._close(f"({self._has_old_values})", at)
        current = f"SELECT {self._hash} AS _dq_hash FROM {self._table} WHERE valid_to IS NULL"
        before = session.temp_table("before", current)
        after = session.temp_table("after", f"SELECT _dq_hash FROM {rows}")
        gone = session.temp_table("gone", f"SELECT * FROM {before} EXCEPT SELECT * FROM {after}")
        added = session.temp_table("added", f"SELECT * FROM {after} EXCEPT SELECT * FROM {before}")
        if session.count(gone):
            self._close(f"{self._hash} IN (SELECT _dq_hash FROM {gone})", at)
        if session.count(added):
            self._insert(rows, as_filter(f"_dq_hash IN (SELECT _dq_hash FROM {added})"), at)

    def _current_keys(self, elements: Mapping[str, Element]) -> dict[str, history_keys.Era]:
        def era(element: Element, end: int, positions: tuple[int, ...]) -> history_keys.Era:
            columns = [Column(self._columns[n].name, self._types[n], "") for n in positions]
            return history_keys.declared_era(element, end, columns, elements)

        own = self._element
        values = (member.name for member in own.value_members)
        value_refs = dict(zip(values, self._tables.refs[own.width :], strict=False))
        ends = history_keys.OWN_ENDS[: len(own.anchors) or 1]
        keys = {end: era(own, n, own.ends[n]) for n, end in enumerate(ends)}
        for link in (member for member in (*own.members, *own.starred) if member.kind == "link"):
            ref = value_refs[link.name] if link.has_value else f"c{link.ends[1][0]}"
            if ref in self._refs:
                found = era(link, 1, (self._refs.index(ref),))
                keys[history_keys.link_end(found.columns[0])] = found
        return keys

    def _after_all_versions(self, at: datetime) -> datetime:
        """A time after every `valid_from`. Those that a fast clock wrote are first set to `at`."""
        now = instant(at)
        if not self._session.count(f"{self._table} WHERE valid_from >= {now}"):
            return at
        self._suspend_checksum()
        for time in ("valid_from", "valid_to"):
            self._session.run(f"UPDATE {self._table} SET {time} = {now} WHERE {time} > {now}")
        return at + timedelta(microseconds=1)

    @property
    def _hash(self) -> str:
        return self._session.row_hash({quote(c.name): c.type for c in self._columns})

    def _hashed(self, rows: str) -> str:
        """The element's rows in a relation, as the history has them, and with their hashes."""
        typed = ", ".join(
            f"CAST({ref} AS {self._session.stored_type(column)}) AS {quote(column.name)}"
            for ref, column in zip(self._refs, self._columns, strict=True)
        )
        selected = f"(SELECT {typed} FROM {rows} AS source WHERE {self._is_set}) AS typed"
        return f"(SELECT *, {self._hash} AS _dq_hash FROM {selected}) AS hashed"

    def _close(self, condition: str, at: datetime) -> None:
        valid_to = f"greatest(valid_from, {instant(at)})"
        condition = f"valid_to IS NULL AND {condition}"
        if self._outside_edits is None:
            self._checksum.add_closed(condition, valid_to)
        self._session.run(f"UPDATE {self._table} SET valid_to = {valid_to} WHERE {condition}")

    def _insert(self, rows: str, condition: str, at: datetime) -> None:
        names = ", ".join(quote(column.name) for column in self._columns)
        select = f"SELECT {names}, {instant(at)} AS valid_from FROM {rows} WHERE {condition}"
        if self._outside_edits is None:
            self._checksum.add_inserted(select, unset=self._unread())
        self._session.fill(f"{self._table} ({names}, valid_from)", select)

    def _suspend_checksum(self) -> None:
        """Precedes a change that the checksum cannot follow row by row, such as a new column."""
        if self._outside_edits is None:
            self._session.lock_table(self._table)
            self._outside_edits = self._checksum.offset()

    def _alter(self, change: str) -> None:
        self._suspend_checksum()
        self._session.run(f"ALTER TABLE {self._table} {change}")

    def _stored_key(self) -> list[str]:
        """The columns of the key, as the table spells them."""
        session = self._session
        names = {name.lower(): name for name, _ in session.columns_of(self._table) or ()}
        key = (self._columns[position].name for position in self._element.primary_key)
        return [names[session.native_name(name).lower()] for name in key]

    def _create(self) -> None:
        if self._session.has_table(self._element.history_name):
            raise SetupError(
                f"the warehouse already has a table {self._table}, which is not a history that dq "
                "wrote.",
                "Rename that table, or use another name in dq.yaml.",
            )
        self._suspend_checksum()
        declared = self._session.declared([*self._columns, *TIMES])
        self._session.run(f"CREATE TABLE {self._table} ({declared})")
        self._is_empty = True

    def _unread(self) -> list[str]:
        """The table's columns that the element no longer has."""
        session = self._session
        own = {session.native_name(column.name).lower() for column in (*self._columns, *TIMES)}
        return [
            name for name, _ in session.columns_of(self._table) or () if name.lower() not in own
        ]

    def _follow_source(self, ids: Ids) -> None:
        """Follows the source's renames. An old name is one more column, with the same values."""
        for ref, column in self._renames.follow(dict(zip(self._refs, self._columns, strict=True))):
            self._refs.append(ref)
            self._columns.append(column)
        moved = self._renames.moved
        ids[:] = [(anchor, [moved.get(name, name) for name in names]) for anchor, names in ids]

    def _follow_rename(self, ids: Ids) -> None:
        """Renames the column of an attribute's values, if its query has given them a new name."""
        if self._element.kind != "attribute":
            return
        others = {name.lower() for _, columns in ids for name in columns}
        old = [n for n in self._unread() if n.lower() not in others and not _ASIDE.search(n)]
        session, new = self._session, self._columns[self._element.width - 1].name
        taken = {name.lower() for name, _ in session.columns_of(self._table) or ()}
        if len(old) == 1 and session.native_name(new).lower() not in taken:
            self._alter(f"RENAME {quote(old[0])} TO {quote(new)}")

    def _follow_case(self, ids: Ids) -> None:
        """Respells a column whose name has changed only in case, which matters to PostgreSQL."""
        session = self._session
        spelled = {name.lower(): name for name, _ in session.columns_of(self._table) or ()}
        for column in self._columns:
            new = session.native_name(column.name)
            if (old := spelled.get(new.lower(), new)) != new:
                self._alter(f"RENAME {quote(old)} TO {quote(new)}")
                self._rename_id(ids, old, column.name)

    def _fit(
        self, position: int, old: str | None, existing: dict[str, str], ids: Ids
    ) -> tuple[Column, bool]:
        """Makes room for a new or retyped column. Returns it as stored, and whether it fitted.

        Where no type holds both the old values and the new, the old column is set aside.
        """
        session, column = self._session, self._columns[position]
        name, new = quote(column.name), Values(self._tables.rows, self._refs[position], column.type)
        common = old and common_type(session, Values(self._table, name, old), new)
        if common:
            column = replace(column, type=common)
        if common and common != old:
            type_ = session.stored_type(column)
            with session.recreating(self._element.history_name):
                self._alter(f"ALTER {name} TYPE {type_} USING CAST({name} AS {type_})")
        elif old and not common:
            stem = column.name.encode()[:40].decode(errors="ignore")
            names = (f"{stem}_before_{n}" for n in count(1))
            aside = next(other for other in names if other.lower() not in existing)
            with session.recreating(self._element.history_name):  # or views would follow it aside
                self._alter(f"RENAME {name} TO {quote(aside)}")
                self._alter(f"ADD {session.declared([column])}")
            existing[aside.lower()] = old
            self._rename_id(ids, column.name, aside)
        elif not old:
            self._alter(f"ADD {session.declared([column])}")
        self._has_new_key |= not common and position in self._element.primary_key
        return column, old is not None and common == old

    def _rename_id(self, ids: Ids, old: str, new: str) -> None:
        ids[:] = [(anchor, [new if c == old else c for c in columns]) for anchor, columns in ids]
        self._renamed[old] = new
