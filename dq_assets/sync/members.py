"""Judges each element of a commit separately, and works out its ledger entry and its outcome.

A member is an element that is a column of a `tables:` entry. The entry's stored table always takes
the whole change set, so a member that must not change is held back first. That happens if the
member halts, if the shrink guard refuses it, or if a user's view cannot take its new type. The
member rejoins its table as soon as none of these applies.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dq_assets.config.definition import is_redefined
from dq_assets.errors import DqError, HaltError, ShrinkError
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Checksum, Entry, StoredMember
from dq_assets.model.outcomes import FIRST_LOAD, Changes, Failed, Outcome, Synced, is_large_loss
from dq_assets.sync.plan import REDEFINED, Plan, Request
from dq_assets.sync.retyping import retyped_columns
from dq_assets.warehouse import ledger
from dq_assets.warehouse.elements import storage
from dq_assets.warehouse.elements.change_set import ChangeSet
from dq_assets.warehouse.elements.counts import count_since
from dq_assets.warehouse.elements.tables import ElementTables, unmanaged_error
from dq_assets.warehouse.history.writer import History
from dq_assets.warehouse.letters import dead_letters, row_letters


def shrinks(request: Request, element: Element, before: int, after: int) -> bool:
    """Whether the shrink guard refuses to go from `before` rows to `after`."""
    return is_large_loss(before, after, element.max_delete) and not request.is_forced(element)


def write_letters(
    plan: Plan,
    tables: ElementTables,
    rejected: str | None,
    scope: str,
    scratch: Path,
    is_merged: bool = True,
) -> None:
    day = plan.period.start.astimezone(plan.element.cadence.zone).date()
    row_letters.write(tables, rejected, scope, day, plan.request.now, scratch, is_merged)


class MemberCommit:
    """Call `hold_back` before the change set is merged, and `advance` after."""

    def __init__(
        self, plan: Plan, tables: ElementTables, computed: ChangeSet | None, scratch: Path
    ) -> None:
        self._plan = plan
        self._tables = tables
        self._session = tables.session
        self._entry = tables.entry
        self._computed = computed
        self._scratch = scratch
        self._members = {member.name: member for member in plan.element.members}
        stored = [m.stored for m in computed.members] if computed else tables.entry.members or ()
        self._stored = {member.element: member for member in stored}
        former = [member.element for member in (plan.entry and plan.entry.members) or ()]
        # The entries before this commit, also of the members that the table is losing.
        self.previous = ledger.entries(self._session, {*self._members, *former})
        self._held: dict[str, Entry] = {}
        self._refusals: dict[str, DqError] = {}
        self.left_out: Collection[str] = ()  # the members that the table's history cannot take
        if plan.entry:
            self.previous[plan.entry.element] = plan.entry

    @property
    def refused(self) -> Collection[str]:
        return self._refusals.keys()

    def hold_back(self) -> None:
        """Writes the members' dead letters, and copies out those that fail or were removed."""
        if self._computed and self._members:
            self._write_letters(self._computed)
        new = self._members.keys() - self.previous.keys()
        taken = self._session.table_names(new) if new else set()
        obstacles = self._history_obstacles()
        for name, member in self._members.items():
            if name not in self.previous and name.lower() in taken:
                self._refusals[name] = unmanaged_error(self._session, name)
            elif refusal := self._refusal(member) or obstacles.get(name):
                self._refusals[name] = refusal
        advancing = {self._entry.element, *self._members} - self._refusals.keys()
        if self._plan.entry:
            staying = [entry for name, entry in self.previous.items() if name not in advancing]
            self._held = storage.hold_back(self._session, self._plan.entry, staying)

    def advance(self, entry: Entry, seconds: float) -> tuple[dict[str, Entry], list[Outcome]]:
        """Returns all entries to write, and all outcomes. `entry` is the element's own new one."""
        entries = {entry.element: entry}
        outcomes: list[Outcome] = [self._synced(self._plan.element, entry, seconds)]
        for name, member in self._members.items():
            if name in self._refusals:
                outcomes.append(Failed.of(member, self.previous.get(name), self._refusals[name]))
            else:
                entries[name] = self._entry_of(member, entry)
                outcomes.append(self._synced(member, entries[name], seconds))
        return entries | self._held, outcomes

    def _write_letters(self, computed: ChangeSet) -> None:
        having_letters = dead_letters.having_any(self._session, *self._members)
        for change in computed.members:
            member = self._members[change.stored.element]
            if change.stored.invalid or member.name in having_letters:
                tables = ElementTables(self._session, member, self._entry_of(member, self._entry))
                write_letters(self._plan, tables, change.rejected, computed.scope, self._scratch)

    def _history_obstacles(self) -> dict[str, DqError]:
        """The members whose new type a user's view of a history cannot take."""
        obstacles: dict[str, DqError] = {}
        for element in self._plan.element.histories if self._members else ():
            obstacles |= (found := History(self._tables, element).view_obstacles())
            if element.name == self._entry.element:
                self.left_out = found.keys()
        return obstacles

    def _refusal(self, member: Element) -> DqError | None:
        stored, previous = self._stored[member.name], self.previous.get(member.name)
        if member.on_invalid == "halt" and stored.invalid:
            return HaltError(stored.valid, stored.invalid, self._example(stored))
        before = previous.verified_rows if previous else 0
        if shrinks(self._plan.request, member, before, stored.valid):
            return ShrinkError(member.name, before, stored.valid, self._example(stored))
        if previous and previous.is_member and stored.column:
            return storage.view_obstacle(self._session, self._entry, previous, stored.column)
        return None

    def _example(self, stored: StoredMember) -> str | None:
        samples = dead_letters.samples(self._session, stored.element) if stored.invalid else ()
        return next((f"{sample.raw[:200]}: {sample.errors[0]}" for sample in samples), None)

    def _entry_of(self, member: Element, anchor: Entry) -> Entry:
        """The ledger entry of a member that advances with its anchor."""
        plan, stored = self._plan, self._stored[member.name]
        previous = self.previous.get(member.name)
        last_verified = None if plan.verify else previous
        columns = (*anchor.columns, stored.column) if stored.column else anchor.columns
        return replace(
            anchor,
            element=member.name,
            definition=stored.definition,
            columns=columns,
            retyped=retyped_columns(member, previous, columns, plan.request.now),
            loaded_from=min(previous.loaded_from, plan.period.start)
            if previous
            else plan.period.start,
            loaded_at=min(previous.loaded_at, plan.request.real_time)
            if previous
            else plan.request.now,
            verified_rows=last_verified.verified_rows if last_verified else stored.valid,
            verified_invalid=last_verified.verified_invalid if last_verified else stored.invalid,
            source_checksum=Checksum(),
            table_checksum=Checksum(stored.valid),
            invalid=stored.invalid,
            members=None,
            has_star=False,
            starred=(),
            former=(),
            has_changes=False,
            horizon=None,
            histories=(member.name,) if member.name in anchor.histories else (),
        )

    def _synced(self, element: Element, entry: Entry, seconds: float) -> Synced:
        plan, previous = self._plan, self.previous.get(element.name)
        covered, resync = plan.covered, plan.resync
        if element is not plan.element:
            since = previous.done_until if previous else plan.period.start
            covered = tuple(element.cadence.between(since, plan.period.start))
            if previous is None or is_redefined(element, previous.definition):
                resync = REDEFINED if previous else FIRST_LOAD
        valid, invalid = entry.table_checksum.rows, entry.invalid
        return Synced(
            element=element.name,
            period=plan.period,
            covered=covered,
            changes=self._changes(element, previous, entry),
            columns=entry.columns,
            validity=dead_letters.validity_of(
                self._session, element, valid, invalid, entry.incomplete
            ),
            verified=plan.verify,
            resync=resync,
            seconds=seconds,
            token=entry.token,
            changed_at_failure=plan.changed_at_failure if element is plan.element else None,
        )

    def _changes(self, element: Element, previous: Entry | None, entry: Entry) -> Changes:
        """An element that was not in step with the table is compared with its own old rows."""
        anchor = self._plan.entry
        if previous and anchor and previous.token == anchor.token:
            if self._computed is None:
                return Changes()
            if element.name in self._computed.changes:
                return self._computed.changes[element.name]
        return count_since(self._session, element, previous, entry)
