"""Erases the past of some keys from the warehouse, the journal and the copies that we made."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from dq_assets.errors import DqError, UsageError
from dq_assets.maintenance import changes
from dq_assets.model.erasure import Erasure
from dq_assets.model.feeds import Feed
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.outputs.rejects import upkeep as rejects
from dq_assets.privacy import forgotten
from dq_assets.privacy.erasure import closing, elements, fields, readers, records, versions
from dq_assets.privacy.erasure.current import CurrentRows, current_rows
from dq_assets.privacy.erasure.file_names import forget_in_file_names
from dq_assets.privacy.erasure.linked import Keys, LinkedRows
from dq_assets.privacy.erasure.request import Request
from dq_assets.privacy.erasure.rows import Subject, chunks
from dq_assets.remote.files import remove_abandoned_copies
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import ledger, restores, settings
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
        self._link_error: DqError | None = None  # why the linked rows could not be judged
        self._failures: list[Failed] = []
        self._unreached: list[str] = []

    def run(self, sync: Sync) -> Erasure:
        """Finds the linked rows, syncs, erases, searches for what is left, and publishes."""
        context, is_real = self._context, not self._dry_run
        if not context.warehouse.exists():
            raise UsageError("there is no warehouse yet.", "There is nothing to forget.")
        try:
            if is_real:  # for foreign keys that are new. A source that is down is as last seen
                context.follow()
            self._find_linked()
            self._refuse_doubt()
            erased = self._erase_records()
            unsynced = self._sync(sync) if is_real else set[str]()
            erased += self._erase_past()
            current = self._rows_left(unsynced)
            linked_past = Counter[str]() if self._with_linked else self._count_linked_past()
            anchors, linking = [*self._own, *self._linked], {k.table for k in self._links.keyless}
            self._unreached += closing.unsearchable_leftovers(context, anchors, linking)
            self._unreached += closing.unfollowed_pasts(context, self._links.unfollowed, unsynced)
            if is_real:
                self._unreached += closing.erase_bytes(context, self._subject)
                self._unreached += closing.search_warehouse(context, self._subject)
            if is_real and not (self._unreached or linked_past):
                self._links.discard()
        finally:
            context.warehouse.release()
        if is_real:
            self._unreached += closing.replace_copies(context)
        if is_real and (theirs := self._request.records):
            self._unreached += rejects.erase(context, theirs.name)
        self._unreached += closing.former_exports(context)
        return Erasure(
            is_dry_run=self._dry_run,
            erased=dict(erased),
            kept=dict(current.own),
            linked_kept=dict(current.linked),
            linked_past=dict(linked_past),
            unreached=self._unreached,
            advice=[
                *closing.advice(context.config, self._subject, self._links.unfollowed),
                *closing.keys_left_for_readers(context, self._subject),
                *closing.former_rejects(context, self._subject),
            ],
            failures=self._failures,
        )

    @property
    def _subject(self) -> Subject:
        """All that this run erases."""
        anchors = {anchor: set(keys) for anchor, keys in self._own.items()}
        for anchor, keys in self._linked.items() if self._with_linked else ():
            anchors.setdefault(anchor, set()).update(keys)
        tables = {rows.table for rows in (*self._links.keyless, self._request.keyless) if rows}
        tables.update(key.child for key in self._links.unfollowed)
        return Subject(anchors, self._request.records, tables)

    def _current_rows(self) -> CurrentRows:
        return current_rows(
            self._context, self._own, self._linked, self._request.keyless, self._links.keyless
        )

    def _find_linked(self) -> None:
        """Without `with_linked`, a link that cannot be followed stops no erasure of the keys."""
        try:
            self._linked, self._link_error = self._links.find(), None
        except UsageError as error:
            if self._with_linked:
                raise
            self._link_error = error
        if self._linked and not self._dry_run:
            self._links.save()

    def _refuse_doubt(self) -> None:
        """Raises if no record has had the field, or a history cannot tell whose a version is."""
        with self._context.warehouse.transaction() as session:
            if (theirs := self._request.records) and isinstance(theirs.intake, Feed):
                fields.require_fields(session, theirs.intake, theirs.fields)
            for anchor, keys in self._subject.anchors.items():
                for chunk in chunks(keys):
                    versions.require_owners(session, anchor, chunk, self._context.config.elements)

    def _erase_records(self) -> Counter[str]:
        """Erases the keys from the feed or manifest set, if one was named."""
        theirs, warehouse = self._request.records, self._context.warehouse
        if theirs is None:
            return Counter()
        erased = readers.erase_versions(self._context, theirs, self._dry_run)
        with warehouse.transaction(theirs.name) as session:
            erased += records.erase_records(session, theirs.intake, theirs.fields, theirs.keys)
            self._unreached += fields.under_former_names(
                session, theirs.intake, theirs.fields, theirs.keys
            )
            if not self._dry_run:
                warehouse.commit_intake(session)
        remove_abandoned_copies(self._context.journal.folder)
        if isinstance(theirs.intake, Feed) and not self._dry_run:
            forget_in_file_names(self._context, theirs.intake)
        return erased

    def _sync(self, sync: Sync) -> set[str]:
        """Syncs the elements whose rows the source may have deleted. Returns those that failed."""
        stages = self._reader_stages()
        stale = self._current_rows().elements | {key.child for key in self._links.unfollowed}
        stale.difference_update(*stages)
        stages.append([name for name in self._context.config.elements if name in stale])
        outcomes = list[Outcome]()
        for names in filter(None, stages):
            with suppress(DqError):  # as from publishing, which must not stop the erasure
                outcomes.extend(sync(*names, verify=True))
        self._failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
        if outcomes:
            self._find_linked()  # a sync may bring new links
        untried = set[str]().union(*stages) - {outcome.element for outcome in outcomes}
        return untried | {failed.element for failed in self._failures}

    def _reader_stages(self) -> list[list[str]]:
        """The elements that read the feed, then those that read these, and so on."""
        with self._context.warehouse.read_session() as session:
            if not (session and (theirs := self._request.records)):
                return []
            stages = readers.in_order(session, self._context.config, theirs.name)
        return [[element.name for element in stage] for stage in stages]

    def _erase_past(self) -> Counter[str]:
        """Erases old versions, dead letters and held-back values, all in one transaction."""
        subject = self._subject
        holders = self._holders(subject.anchors)
        with self._context.warehouse.transaction(*holders) as session:
            erased = self._erase(session, subject.anchors)
            erased += readers.erase_past(session, self._context.config, subject)
            for anchor, keys in subject.anchors.items():
                versions.erase_told_keys(session, anchor, keys, self._context.config.elements)
            if not self._dry_run:
                changes.update_after_erasure(self._context, session, holders)
                settings.put(session, settings.LAST_ERASURE, uuid.uuid4().hex)
                # The keys are listed, so that a restore which undoes this is noticed.
                for anchor, keys in () if subject.records else self._own.items():
                    forgotten.add(session, anchor, (), keys)
                    if self._with_linked:
                        forgotten.add(session, anchor, restores.LINKED, keys)
                if (named := self._request.keyless) and not self._own:
                    forgotten.add(session, named.table, named.columns, named.keys)
                self._context.warehouse.commit_forgetting(session)
        return erased

    def _rows_left(self, unsynced: set[str]) -> CurrentRows:
        """Counts the rows that the source has, and names those that a failed sync has left."""
        current = self._current_rows()
        if failed := unsynced & current.elements:
            tables = sorted({self._context.config.elements[name].synced_with for name in failed})
            self._unreached.append(
                f"the rows of {', '.join(tables)}, whose sync failed. Fix that, {closing.AGAIN}"
            )
        return current.without(failed)

    def _count_linked_past(self) -> Counter[str]:
        """Counts what `--linked` would add, by erasing it in a transaction that is rolled back."""
        past, error = Counter[str](), self._link_error
        try:
            holders = self._holders([*self._own, *self._linked])
            with self._context.warehouse.transaction(*holders) as session:
                if self._linked and self._dry_run:  # which has left the keys' own past in place
                    self._erase(session, self._own)
                past = self._erase(session, self._linked)
        except DqError as refusal:
            error = refusal
        if error:
            cause = error.cause.removesuffix(" Nothing was erased.")  # the keys' own past was
            self._unreached.append(f"the linked rows: {cause} {error.remedy}")
        return past

    def _holders(self, anchors: Iterable[str]) -> list[str]:
        """The elements that have these anchors' ids."""
        declared, entries = self._context.config.elements, self._context.warehouse.ledger()
        return sorted({name for a in anchors for name in elements.holders_of(a, declared, entries)})

    def _erase(self, session: Session, keys: Keys) -> Counter[str]:
        declared, entries = self._context.config.elements, ledger.entries(session)
        erased = Counter[str]()
        for anchor, of_anchor in keys.items():
            holders = elements.holders_of(anchor, declared, entries)
            for chunk in chunks(of_anchor):
                erased += elements.erase_past(session, anchor, holders, chunk, declared)
        return erased


def readmit(context: ProjectContext, request: Request) -> int:
    """Lets a feed's records of the keys land again, and returns how many keys that frees."""
    if (theirs := request.records) is None:
        raise UsageError(
            "keys can be readmitted only to a feed or manifest set, since nothing else blocks "
            "forgotten keys.",
            "Name a feed or manifest set.",
        )
    name, warehouse = theirs.name, context.warehouse
    try:
        with warehouse.transaction(name) as session:
            count = forgotten.remove(session, name, theirs.fields, theirs.keys)
            warehouse.commit_forgetting(session)
    finally:
        warehouse.release()
    return count
