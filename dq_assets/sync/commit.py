"""Commits a step: its rows, digests, dead letters and ledger entry, in one transaction.

The change set is computed first, and written only if it passes the proof, `on_invalid: halt` and
the shrink guard.
"""

import time
import uuid
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from dq_assets.config.definition import definition_of
from dq_assets.errors import HaltError, ShrinkError
from dq_assets.model.elements import Column
from dq_assets.model.identity import SourceIdentity
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.outcomes import Changes, Synced
from dq_assets.sync.context import SyncContext
from dq_assets.sync.plan import EDITED, Plan, ReplanError, Strategy
from dq_assets.sync.reconcile import FetchResult
from dq_assets.warehouse import change_set, commit_log, dead_letters, ledger, row_letters
from dq_assets.warehouse.change_set import ChangeSet
from dq_assets.warehouse.merge import merge
from dq_assets.warehouse.tables import ElementTables

_GUARDED_ROWS = 20  # a smaller table may shrink by any share
_REPAIR_ALERTED_FOR = timedelta(hours=20)  # so that the next day's verification ends the alert


@dataclass(frozen=True)
class SourceRead:
    """What a step read from its snapshot, which is closed by now."""

    fetched: FetchResult
    columns: tuple[Column, ...]
    digest_version: str
    source: SourceIdentity | None
    inputs: str  # see `Entry.inputs`
    started: float  # when the step began, by `time.perf_counter`


def commit(plan: Plan, read: SourceRead, context: SyncContext) -> Synced:
    element, now = plan.element, plan.request.now
    with context.tables(element, plan.entry, read.columns, write=True) as tables:
        session, changes = tables.session, Changes()
        entry = _next_entry(plan, read, context.warehouse.checksum_version(session))
        if plan.entry is None:
            tables.refuse_unmanaged()
        elif plan.verify:
            entry = replace(entry, repaired_at=_check_for_edits(plan, tables, entry))
        if computed := _proven_change_set(plan, read.fetched, tables):
            entry, changes = _apply(plan, computed, tables, entry, context)
        elif plan.verify:
            _recheck_letters(tables, entry)
        if plan.verify:
            entry = _verified(plan, read, entry)
        valid, invalid = entry.table_checksum.rows, entry.invalid
        synced = Synced(
            element=element.name,
            period=plan.period,
            covered=plan.covered,
            changes=changes,
            columns=read.columns,
            validity=dead_letters.validity_of(session, element, valid, invalid),
            verified=plan.verify,
            resync=plan.resync,
            seconds=time.perf_counter() - read.started,
            token=entry.token,
        )
        commit_log.record(session, element.name, synced.commit, now)
        ledger.write(session, entry, is_first=plan.entry is None)
        session.commit()
    context.project.journal.mirror_entry(entry)
    return synced


def _check_for_edits(plan: Plan, tables: ElementTables, entry: Entry) -> datetime | None:
    """Has the table re-synced if somebody else wrote to it, and returns the new `repaired_at`."""
    previous, now = plan.entry, plan.request.now
    assert previous
    tables.session.lock_table(tables.table)
    if plan.resync != EDITED and tables.is_intact(previous, entry.checksum_version):
        is_recent = previous.repaired_at and abs(now - previous.repaired_at) < _REPAIR_ALERTED_FOR
        return previous.repaired_at if is_recent else None
    if not plan.resync:
        raise ReplanError(plan.as_resync(EDITED))
    return now


def _proven_change_set(plan: Plan, fetched: FetchResult, tables: ElementTables) -> ChangeSet | None:
    """The patch's change set. If that misses the source's checksum, the step is tried again."""
    if fetched.patch is None:
        return None
    if plan.entry is None or plan.rebuild or fetched.rebuild:
        return change_set.for_rebuild(tables, fetched.patch, plan.entry, fetched.timestamped)
    computed = change_set.for_patch(
        tables, fetched.patch, plan.entry, fetched.timestamped, is_final=plan.verify
    )
    is_proven = computed.source_checksum == fetched.source_checksum and not computed.is_incomplete
    if is_proven or not plan.verify:
        return computed
    if fetched.strategy < Strategy.EVERYTHING:
        raise ReplanError(replace(plan, strategy=Strategy(fetched.strategy + 1)))
    # All rows were read, so it is the stored digests that are wrong.
    raise ReplanError(replace(plan, strategy=Strategy.EVERYTHING, rebuild=True))


def _apply(
    plan: Plan, computed: ChangeSet, tables: ElementTables, entry: Entry, context: SyncContext
) -> tuple[Entry, Changes]:
    """Writes the change set, unless `on_invalid: halt` or the shrink guard refuses it."""
    element, request, rejected = plan.element, plan.request, computed.new.rejected
    day = plan.period.start.astimezone(element.cadence.zone).date()
    write_letters = partial(
        row_letters.write, tables, rejected, computed.scope, day, request.now, context.scratch
    )
    if plan.verify and element.on_invalid == "halt" and computed.invalid:
        write_letters(is_merged=False)
        example = row_letters.example(tables, rejected)
        tables.session.commit()
        raise HaltError(computed.valid, computed.invalid, example)
    before, after = entry.verified_rows, computed.valid
    shrinks = before >= _GUARDED_ROWS and (before - after) / before > element.max_delete
    if shrinks and not request.force:
        if not plan.verify:  # a later period may bring the rows back, so the verification decides
            return entry, Changes()
        raise ShrinkError(element.name, before, after, row_letters.example(tables, rejected))
    entry = merge(tables, computed, plan.entry, entry, context.project.config.views)
    if computed.invalid or dead_letters.has_any(tables.session, element.name):
        write_letters(is_merged=True)
    return entry, computed.changes


def _recheck_letters(tables: ElementTables, entry: Entry) -> None:
    """Applies `on_invalid` to a source that is as it was at the last commit."""
    session, name = tables.session, entry.element
    if tables.element.on_invalid == "halt" and entry.invalid:
        examples = (sample.errors[0] for sample in dead_letters.samples(session, name))
        raise HaltError(entry.table_checksum.rows, entry.invalid, next(examples, None))
    # A halt since that commit may have left letters for rows that are gone again.
    dead_letters.resolve_all_but(session, name, f"SELECT id FROM {row_letters.dead_rows(tables)}")


def _next_entry(plan: Plan, read: SourceRead, checksum_version: str) -> Entry:
    """The entry after this step, as it stands if no row changes."""
    element, period, request = plan.element, plan.period, plan.request
    current: dict[str, Any] = {
        "token": uuid.uuid4().hex,
        "definition": definition_of(element),
        "columns": read.columns,
        "unique": element.unique,
        "digest_version": read.digest_version,
        "checksum_version": checksum_version,
        "source": read.source,
    }
    entry = plan.entry or Entry(
        element=element.name,
        loaded_from=period.start,
        loaded_at=request.now,
        done_until=period.end,
        last_period=period.label,
        verified_at=request.now,
        verified_until=period.end,
        verified_rows=0,
        verified_invalid=0,
        source_checksum=Checksum(),
        table_checksum=Checksum(),
        invalid=0,
        **current,
    )
    if period.end > entry.done_until or entry.is_ahead_of(request.real_time):
        entry = replace(entry, done_until=period.end, last_period=period.label)
    return replace(
        entry,
        loaded_from=min(entry.loaded_from, period.start),
        loaded_at=min(entry.loaded_at, request.real_time),
        **current,
    )


def _verified(plan: Plan, read: SourceRead, entry: Entry) -> Entry:
    return replace(
        entry,
        verified_at=plan.request.now,
        verified_until=entry.done_until,
        verified_rows=entry.table_checksum.rows,
        verified_invalid=entry.invalid,
        inputs=read.inputs,
        # After a re-sync nothing is known of how the source changes, and buckets always succeed.
        needed_buckets=read.fetched.needed_buckets or plan.resync is not None,
    )
