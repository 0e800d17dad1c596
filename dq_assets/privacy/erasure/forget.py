"""Erases the past of some keys from the warehouse, the journal and the copies that we made."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress

from dq_assets.errors import DqError, UsageError
from dq_assets.maintenance.lake import abandoned_tables, erase_from_lake, failed_tables
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.maintenance.publish import publish_copy
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.erasure import Erasure
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.privacy import forgotten
from dq_assets.privacy.erasure import elements, records
from dq_assets.privacy.erasure.current import CurrentRows, current_rows
from dq_assets.privacy.erasure.linked import Keys, LinkedRows, chunks
from dq_assets.privacy.erasure.request import Request
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import ledger, settings
from dq_assets.warehouse.store import Session

Sync = Callable[..., Iterator[Outcome]]  # Project.iter_sync


class Forgetting:
    """One run of `dq forget`. Each step can be repeated, so a second run finishes a killed one.

    Args:
        context: The project.
        request: The keys, and what they are keys of.
        with_linked: Also erase the past of the rows that link to the keys. Without it, that past
            is only counted.
        dry_run: Roll back each change, and leave out the steps that cannot be rolled back.
    """

    def __init__(
        self, context: ProjectContext, request: Request, with_linked: bool, dry_run: bool
    ) -> None:
        self._context, self._request = context, request
        self._with_linked, self._dry_run = with_linked, dry_run
        self._own: Keys = dict.fromkeys(request.anchors, request.keys)
        self._links = LinkedRows(context, self._own)
        self._linked: Keys = {}
        self._failures: list[Failed] = []
        self._unreached: list[str] = []

    def run(self, sync: Sync) -> Erasure:
        """Finds the linked rows, syncs, erases, and then replaces the copies."""
        context = self._context
        if not context.warehouse.exists():
            raise UsageError("there is no warehouse yet.", "So there is nothing to forget.")
        try:
            self._find_linked()
            erased = self._erase_records()
            unsynced = set[str]() if self._dry_run else self._sync(sync)
            erased += self._erase_past()
            current = self._rows_left(unsynced)
            linked_past = Counter[str]() if self._with_linked else self._count_linked_past()
            self._unreached += self._unsearched(current)
            if not self._dry_run:
                self._erase_bytes()
                if not (self._unreached or linked_past):
                    self._links.discard()
        finally:
            context.warehouse.release()
        if not self._dry_run:
            self._replace_copies()
        if old := abandoned_tables(context):
            self._unreached.append(
                f"Delta tables that are no longer published. Delete {_list(old)}."
            )
        return Erasure(
            is_dry_run=self._dry_run,
            erased=dict(erased),
            kept=dict(current.own),
            linked_kept=dict(current.linked),
            linked_past=dict(linked_past),
            unreached=self._unreached,
            advice=list(self._advice()),
            failures=self._failures,
        )

    def _find_linked(self) -> None:
        self._linked = self._links.find()
        if self._linked and not self._dry_run:
            self._links.save()

    def _erase_records(self) -> Counter[str]:
        """Erases the keys from the feed or manifest set, if one was named."""
        request, warehouse = self._request, self._context.warehouse
        if request.intake is None:
            return Counter()
        with warehouse.transaction(request.intake.inbox.name) as session:
            erased = records.erase_records(session, request.intake, request.fields, request.keys)
            if not self._dry_run:
                warehouse.commit_intake(session)
        return erased

    def _sync(self, sync: Sync) -> set[str]:
        """Syncs the elements whose rows the source may have deleted. Returns those that failed."""
        stale = current_rows(self._context, self._own, self._linked).elements
        stale.update(self._request.readers)
        if not (names := [name for name in self._context.config.elements if name in stale]):
            return set()
        outcomes = list[Outcome]()
        with suppress(DqError):  # as from publishing, which must not stop the erasure
            outcomes.extend(sync(*names, verify=True))
        self._failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
        self._find_linked()  # the sync may have brought new links
        return (stale - {o.element for o in outcomes}) | {f.element for f in self._failures}

    def _erase_past(self) -> Counter[str]:
        """Erases old versions, dead letters and held-back values, all in one transaction."""
        subjects = [self._own, self._linked] if self._with_linked else [self._own]
        with self._transaction(*subjects) as session:
            erased = sum((self._erase(session, keys) for keys in subjects), Counter[str]())
            if not self._dry_run:
                settings.put(session, settings.LAST_ERASURE, uuid.uuid4().hex)
                session.commit()
        return erased

    def _rows_left(self, unsynced: set[str]) -> CurrentRows:
        """Counts the rows that the source has, and names those that a failed sync has left."""
        current = current_rows(self._context, self._own, self._linked)
        if failed := unsynced & {*current.elements, *self._request.readers}:
            tables = sorted({self._context.config.elements[name].synced_with for name in failed})
            self._unreached.append(
                f"the rows of {_list(tables)}, whose sync failed. "
                "Mend that, and forget the keys again."
            )
        return current.without(failed)

    def _count_linked_past(self) -> Counter[str]:
        """Counts what `--linked` would add, by erasing it in a transaction that is rolled back."""
        if not self._linked:
            return Counter()
        try:
            with self._transaction(self._own, self._linked) as session:
                if self._dry_run:  # which has left the keys' own past in place
                    self._erase(session, self._own)
                return self._erase(session, self._linked)
        except DqError as error:
            self._unreached.append(f"the past of the linked rows: {error.cause} {error.remedy}")
            return Counter()

    def _transaction(self, *subjects: Keys) -> AbstractContextManager[Session]:
        """A transaction in which nobody else writes the elements that have these anchors' ids."""
        warehouse, declared = self._context.warehouse, self._context.config.elements
        entries, anchors = warehouse.ledger(), {anchor for keys in subjects for anchor in keys}
        names = {name for a in anchors for name in elements.holders_of(a, declared, entries)}
        return warehouse.transaction(*sorted(names))

    def _erase(self, session: Session, keys: Keys) -> Counter[str]:
        declared, entries = self._context.config.elements, ledger.entries(session)
        erased = Counter[str]()
        for anchor, of_anchor in keys.items():
            holders = elements.holders_of(anchor, declared, entries)
            for chunk in chunks(of_anchor):
                erased += elements.erase_past(session, anchor, holders, chunk, declared)
        return erased

    def _unsearched(self, current: CurrentRows) -> Iterator[str]:
        context, entries = self._context, self._context.warehouse.ledger()
        anchors = [*self._own, *self._linked]
        held = {
            n for a in anchors for n in elements.holders_of(a, context.config.elements, entries)
        }
        clean = (held - current.elements) | {name + HISTORY_SUFFIX for name in held}
        if left := [name for name in leftovers(context) if name not in clean]:
            yield f"the leftover tables {_list(left)}, which `dq drop` removes."

    def _erase_bytes(self) -> None:
        """Removes what was deleted from the files of the journal and the warehouse."""
        try:
            self._context.journal.forget_samples()
            self._context.warehouse.database.erase_deleted()
        except DqError as error:
            self._unreached.append(f"the bytes of the deleted rows: {error.cause}")

    def _replace_copies(self) -> None:
        """Writes the lake and the published copy anew. A failure of one does not stop the other."""
        context = self._context
        if not erase_from_lake(context):
            failures = (last.failure for last in failed_tables(context).values())
            why = next((f.message for f in failures), "it is busy, or a table is not proven yet.")
            self._unreached.append(f"the lake, for now: {why} Its next update erases the keys.")
        try:
            publish_copy(context)
        except DqError as error:
            self._unreached.append(f"the published copy, which still has the data: {error.cause}")

    def _advice(self) -> Iterator[str]:
        """Yields the places that are not ours to erase, and so leave the exit code alone."""
        config = self._context.config
        yield "the files in the inbox, and the supplier" if self._request.intake else "the source"
        yield "backups, exports, and your own tables and copies"
        yield "Dagster's events from before a column was marked `sensitive`, or of one that is not"
        if not config.warehouse.is_file:
            yield "PostgreSQL's write-ahead log, its archives and standbys"
            yield "PostgreSQL's server log, which may quote statements and rows"
            yield "the folder .dq on other machines"
        if config.lake and not config.lake.folder:
            yield "the bucket's noncurrent versions and unfinished uploads"


def readmit(context: ProjectContext, request: Request) -> int:
    """Lets a feed's records of the keys land again, and returns how many keys that frees."""
    if request.intake is None:
        raise UsageError("only a feed or manifest set keeps keys out.", "Name one.")
    name, warehouse = request.intake.inbox.name, context.warehouse
    try:
        with warehouse.transaction(name) as session:
            count = forgotten.remove(session, name, request.fields, request.keys)
            session.commit()
    finally:
        warehouse.release()
    return count


def _list(names: list[str]) -> str:
    return ", ".join(names)
