"""One step of one element: one snapshot, and one transaction."""

import time
import uuid
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from dq_assets.batches.hashes import distinct
from dq_assets.config.definition import definition_of
from dq_assets.errors import HaltError, ShrinkError, SourceChangedError
from dq_assets.extract import Snapshot
from dq_assets.model.elements import Column, Element
from dq_assets.model.identity import SourceIdentity
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.outcomes import Changes, Failure, Synced
from dq_assets.sync.context import SyncContext
from dq_assets.sync.fetch import Fetcher, FetchResult, Strategy
from dq_assets.sync.plan import EDITED, Plan, Request, plan_resync, plan_step, shrinks
from dq_assets.validation.satisfiable import require_satisfiable
from dq_assets.warehouse import Session, commit_log, dead_letters, views
from dq_assets.warehouse.change_set import ChangeSet
from dq_assets.warehouse.tables import ElementTables

_REPAIR_IS_NEWS = timedelta(hours=20)  # so the next day's verification ends its alert


@dataclass(frozen=True)
class _Reading:
    """What a snapshot gave. It is closed before any of this is written."""

    plan: Plan
    columns: tuple[Column, ...]
    digest_version: str
    source: SourceIdentity | None
    catch: FetchResult


class _UnprovenError(Exception):
    """The patch does not bring the digests to the source's total."""


class _ReplanError(Exception):
    """The step turns out to need another plan, and with it another snapshot."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class Step:
    def __init__(
        self,
        element: Element,
        entry: Entry | None,
        inputs: str,
        request: Request,
        context: SyncContext,
    ) -> None:
        self._element = element
        self._entry = entry  # read before the snapshot begins, as the commit requires
        self._inputs = inputs  # likewise
        self._request = request
        self._context = context
        self._changed_at_failure: Failure | None = None
        self._started = time.perf_counter()

    def run(self, plan: Plan) -> Synced:
        effort = Strategy.GUESS
        while True:
            try:
                return self._try(plan, effort)
            except _UnprovenError as unproven:
                effort = Strategy(unproven.args[0] + 1)
            except _ReplanError as replan:
                plan = replan.plan

    def _try(self, plan: Plan, least: Strategy) -> Synced:
        element, context = self._element, self._context
        with ExitStack() as spools:
            with context.snapshot(element, plan.period.end) as snapshot:
                started = time.monotonic()
                self._check(plan, snapshot)
                if self._entry and not plan.resync:
                    snapshot.keep_scales(self._entry.columns)
                reading = self._read(plan, least, snapshot, spools)
                if snapshot.rescale():
                    reading = self._read(plan, least, snapshot, spools)
            reading = self._with_rumours(reading, 1 + 5 * (time.monotonic() - started))
            is_light = reading.catch.is_light
            with context.tables(element, self._entry, reading.columns, True, is_light) as tables:
                entry, synced = self._write(reading, tables)
        context.warehouse.mirror(entry)
        return synced

    def _check(self, plan: Plan, snapshot: Snapshot) -> None:
        """Raises if the snapshot cannot serve this plan."""
        element, entry, request = self._element, self._entry, self._request
        try:
            snapshot.require_same_source(entry, self._context.home)
        except SourceChangedError:
            assert entry
            if not request.accept_source:
                raise
            if not plan.resync:
                raise _ReplanError(
                    plan_resync(element, entry, request, "its source changed")
                ) from None
        require_satisfiable(element, snapshot.declared_columns)
        if snapshot.changed_at_failure:
            self._changed_at_failure = snapshot.changed_at_failure
            self._element = replace(element, changed_at=None)
            raise _ReplanError(
                plan if plan.verify else plan_step(self._element, entry, request) or plan
            )

    def _with_rumours(self, reading: _Reading, patience: float) -> _Reading:
        """A guess, widened by the keys that the anchor lost. The source is free while it waits."""
        catch, patch = reading.catch, reading.catch.patch
        if catch.effort > Strategy.GUESS:
            return reading
        assert patch is not None
        assert patch.slots is not None
        slots = distinct(patch.slots, self._context.rumours.hear(self._element, patience))
        return replace(reading, catch=replace(catch, patch=replace(patch, slots=slots)))

    def _read(self, plan: Plan, least: Strategy, snapshot: Snapshot, spools: ExitStack) -> _Reading:
        element, entry, columns = self._element, self._entry, snapshot.columns
        if (
            entry
            and not plan.resync
            and (columns, snapshot.digest_version) != (entry.columns, entry.digest_version)
        ):
            why = "its columns changed" if columns != entry.columns else "its digests are outdated"
            raise _ReplanError(plan_resync(element, entry, self._request, why))
        fetcher = Fetcher(element, entry, snapshot, self._context, spools)
        if entry is None or plan.resync or plan.read_all:
            patch = fetcher.everything()
            effort = Strategy.ANEW if plan.resync else max(least, Strategy.EVERYTHING)
            catch = FetchResult(patch, effort, patch.total)
        elif plan.verify:
            catch = fetcher.changes(entry, least)
        else:
            catch = FetchResult(fetcher.stamped(plan.period))
        source = snapshot.identity(self._context.home)
        return _Reading(plan, columns, snapshot.digest_version, source, catch)

    def _write(self, reading: _Reading, tables: ElementTables) -> tuple[Entry, Synced]:
        element, plan = self._element, reading.plan
        version = self._context.warehouse.checksum_version(tables.session)
        entry, changes = replace(self._advanced(reading), checksum_version=version), Changes()
        if self._entry is None:
            tables.refuse_unmanaged()
        elif plan.verify:
            entry = replace(entry, repaired_at=self._repair_time(plan, tables, version))
        if reading.catch.patch is not None:
            entry, changes = self._apply(reading, tables, entry)
        elif plan.verify and element.on_invalid == "halt" and entry.invalid:
            examples = (s.errors[0] for s in dead_letters.samples(tables.session, element.name))
            raise HaltError(entry.table_checksum.rows, entry.invalid, next(examples, None))
        elif plan.verify:  # the source may be back to what it was before a halt
            dead_letters.resolve_mended_rows(tables.session, element.name)
        if plan.verify:
            entry = replace(
                entry,
                verified_at=self._request.now,
                verified_until=entry.done_until,
                inputs=self._inputs,
                verified_rows=entry.table_checksum.rows,
                verified_invalid=entry.invalid,
                narrowed=reading.catch.narrowed or plan.resync is not None,
            )
        validity = dead_letters.validity_of(
            tables.session, element, entry.table_checksum.rows, entry.invalid
        )
        synced = Synced(
            element=element.name,
            period=plan.period,
            covered=plan.covered,
            changes=changes,
            columns=reading.columns,
            validity=validity,
            verified=plan.verify,
            resync=plan.resync,
            seconds=time.perf_counter() - self._started,
            token=entry.token,
            changed_at_failure=self._changed_at_failure,
        )
        commit_log.record(tables.session, element.name, synced.commit, self._request.now)
        self._context.warehouse.commit(tables.session, entry, is_first=self._entry is None)
        return entry, synced

    def _repair_time(self, plan: Plan, tables: ElementTables, version: str) -> datetime | None:
        """Checks the table for outside edits, and gives the time of the last one that is news."""
        entry, now = self._entry, self._request.now
        assert entry
        tables.session.lock_table(tables.table)
        if plan.resync != EDITED and tables.is_intact(entry, version):
            is_news = entry.repaired_at and abs(now - entry.repaired_at) < _REPAIR_IS_NEWS
            return entry.repaired_at if is_news else None
        if not plan.resync:
            raise _ReplanError(plan_resync(self._element, entry, self._request, EDITED))
        return now

    def _apply(
        self, reading: _Reading, tables: ElementTables, entry: Entry
    ) -> tuple[Entry, Changes]:
        catch = reading.catch
        assert catch.patch is not None
        element, plan, now = self._element, reading.plan, self._request.now
        day = plan.period.start.astimezone(element.cadence.zone).date()
        base = None if catch.effort == Strategy.ANEW else self._entry
        with tables.session.settling() if plan.verify and not catch.is_light else nullcontext():
            draft = ChangeSet(tables, catch.patch, base)
        if base and catch.total and not draft.reaches(catch.total):
            raise _UnprovenError(catch.effort)
        if not plan.verify:
            draft.leave_doubtful()
        changes, rows, invalid = draft.count(self._entry, catch.stamped)
        if plan.verify and element.on_invalid == "halt" and invalid:
            draft.give_up()
            draft.write_letters(day, now, rows_written=False)
            example = draft.example_error()
            tables.session.commit()
            raise HaltError(rows, invalid, example)
        if shrinks(entry.verified_rows, rows, element.max_delete) and not self._request.force:
            if not plan.verify:
                draft.give_up()
                return entry, Changes()
            raise ShrinkError(element.name, entry.verified_rows, rows, draft.example_error())
        entry = self._write_rows(draft, tables.session, entry)
        if invalid or dead_letters.has_any(tables.session, element.name):
            draft.write_letters(day, now, rows_written=True)
        return replace(entry, invalid=invalid), changes

    def _write_rows(self, draft: ChangeSet, session: Session, entry: Entry) -> Entry:
        if self._entry is None or not draft.reshapes(self._entry, entry):
            return draft.write_rows(entry, keeps_shape=self._entry is not None)

        def wanted() -> dict[str, str]:
            ledger = self._context.warehouse.entries_with_tables(session)
            return views.wanted_views(self._context.views, ledger | {entry.element: entry})

        # In this transaction, so that no reader meets a view without its table.
        with views.set_aside(session, entry.element, wanted):
            return draft.write_rows(entry, keeps_shape=False)

    def _advanced(self, reading: _Reading) -> Entry:
        """The next entry, as it stands if no row changes."""
        period = reading.plan.period
        entry = self._entry or Entry(
            element=self._element.name,
            token="",
            definition=definition_of(self._element),
            columns=reading.columns,
            unique=self._element.unique,
            digest_version=reading.digest_version,
            loaded_from=period.start,
            loaded_at=self._request.now,
            done_until=period.end,
            last_period=period.label,
            verified_at=self._request.now,
            verified_until=period.end,
            verified_rows=0,
            verified_invalid=0,
            source_checksum=Checksum(),
            table_checksum=Checksum(),
            invalid=0,
        )
        if period.end > entry.done_until or entry.is_ahead_of(self._request.real_time):
            entry = replace(entry, done_until=period.end, last_period=period.label)
        return replace(
            entry,
            token=uuid.uuid4().hex,
            definition=definition_of(self._element),
            columns=reading.columns,
            unique=self._element.unique,
            digest_version=reading.digest_version,
            source=reading.source,
            loaded_from=min(entry.loaded_from, period.start),
            loaded_at=min(entry.loaded_at, self._request.real_time),
        )
