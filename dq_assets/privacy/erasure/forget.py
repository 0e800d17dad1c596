"""Erases the past of some keys from the warehouse, the journal and the copies that we made."""

import csv
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dq_assets.config.definition import feeds_read
from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import DqError, UsageError
from dq_assets.maintenance.lake import abandoned_tables, erase_from_lake
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.maintenance.publish import publish_copy
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.erasure import Erasure
from dq_assets.model.feeds import Feed, Intake
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed, Failure, Outcome
from dq_assets.model.wide import SUFFIX
from dq_assets.privacy import forgotten
from dq_assets.privacy.erasure import elements, records
from dq_assets.privacy.erasure.rows import LETTERS, Holders
from dq_assets.privacy.key_texts import Key, as_text, normalized
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import settings

Sync = Callable[..., Iterator[Outcome]]  # Project.iter_sync

MAX_KEYS = 10_000


def read_keys(path: Path) -> list[str]:
    """Reads a file with a key on each line."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError):
        raise UsageError(f"{path} is no file of UTF-8 text.", "Put a key on each line.") from None


class Forgetting:
    """One run of `dq forget`. An element's keys are erased from all elements of its anchor."""

    def __init__(
        self, context: ProjectContext, name: str, keys: Sequence[object], field: str | None
    ) -> None:
        self._context, config = context, context.config
        self._entries = context.warehouse.ledger()
        context.warehouse.release()
        self._intake = config.intakes.get(name)
        if self._intake:
            self._fields = _fields_of(self._intake, field)
            self._readers = [e.name for e in config.elements.values() if name in feeds_read(e)]
            self._anchors = [n for n in self._readers if self._is_keyed_by_fields(n)]
            by_field = {f.name: f.column_type for f in getattr(self._intake, "fields", ())}
            types = [by_field.get(name, "TEXT") for name in self._fields]
        else:
            if field:
                raise UsageError(f"{name} is no feed, so it has no fields.", "Leave the field out.")
            self._readers, self._anchors = [], [anchor := self._anchor_of(name)]
            if entry := self._entries.get(anchor):
                types = [column.type for column in entry.columns]
            else:
                types = ["TEXT"] * config.elements[anchor].key_width
        self._keys = _parsed(keys, types)

    def run(self, sync: Sync, dry_run: bool) -> Erasure:
        """Elements that have the keys are synced first, since the source may have deleted them."""
        context, erased, failures = self._context, Counter[str](), list[Failed]()
        if not context.warehouse.exists():
            raise UsageError("there is no warehouse yet.", "So there is nothing to forget.")
        try:
            if self._intake:
                erased += self._erase_records(self._intake, dry_run)
            stale = {*self._readers, *self._current_rows(), *self._unproven()}
            if not dry_run and (names := [n for n in context.config.elements if n in stale]):
                with suppress(DqError):  # as from publishing, which must not stop the erasure
                    failures.extend(o for o in sync(*names, verify=True) if isinstance(o, Failed))
            erased += self._erase_past(dry_run)
            rows = self._current_rows()
            if not dry_run:
                context.journal.forget_samples()
                context.warehouse.database.erase_deleted()
        finally:
            context.warehouse.release()
        is_lake_done = dry_run or erase_from_lake(context)
        unreached = [*self._unreached(rows), *_unreached_in_lake(context, is_lake_done)]
        kept = {n: rows[n] for n in rows if n in context.config.elements or n == LETTERS}
        stale_copy = None if dry_run else _publish(context)
        return Erasure(dry_run, dict(erased), kept, unreached, failures, stale_copy)

    def readmit(self) -> int:
        """Lets a feed's records of the keys land again, and returns how many keys that frees."""
        if self._intake is None:
            raise UsageError("only a feed or manifest set keeps keys out.", "Name one.")
        name, warehouse = self._intake.inbox.name, self._context.warehouse
        try:
            with warehouse.transaction(name) as session:
                count = forgotten.remove(session, name, self._fields, self._keys)
                session.commit()
        finally:
            warehouse.release()
        return count

    def _anchor_of(self, name: str) -> str:
        config = self._context.config
        known = {*config.elements, *self._entries}
        stem = name if name in known else name.removesuffix(SUFFIX).removesuffix(HISTORY_SUFFIX)
        if stem not in known:
            cause = f"there is no element, feed or manifest set {name!r}."
            raise UsageError(cause, suggest_name(name, self._context.named()))
        return config.elements[stem].anchor if stem in config.elements else stem

    def _is_keyed_by_fields(self, name: str) -> bool:
        """Whether a feed's reader is an anchor whose ids are the values that are being erased."""
        entry, element = self._entries.get(name), self._context.config.elements[name]
        key = [column.name.lower() for column in entry.columns] if entry else None
        return element.kind == "anchor" and key == [field.lower() for field in self._fields]

    def _holders(self, anchor: str) -> Holders:
        return elements.holders_of(anchor, self._context.config.elements, self._entries)

    def _unproven(self) -> Iterator[str]:
        """Yields the elements whose dead letters or history may be of rows that have since gone."""
        for name in (name for anchor in self._anchors for name in self._holders(anchor)):
            entry: Entry = self._entries[name]
            if entry.invalid or entry.verified_until < entry.done_until:
                yield name

    def _current_rows(self) -> Counter[str]:
        rows = Counter[str]()
        with self._context.warehouse.read_session() as session:
            if session:
                for anchor in self._anchors:
                    rows += elements.rows_with(session, self._holders(anchor), self._keys)
        return rows

    def _erase_records(self, intake: Intake, dry_run: bool) -> Counter[str]:
        warehouse = self._context.warehouse
        with warehouse.transaction(intake.inbox.name) as session:
            erased = records.erase_records(session, intake, self._fields, self._keys)
            if not dry_run:
                warehouse.commit_intake(session)
        return erased

    def _erase_past(self, dry_run: bool) -> Counter[str]:
        holders = {anchor: self._holders(anchor) for anchor in self._anchors}
        erased, declared = Counter[str](), self._context.config.elements
        names = [name for of_anchor in holders.values() for name in of_anchor]
        with self._context.warehouse.transaction(*names) as session:
            for anchor, of_anchor in holders.items():
                erased += elements.erase_past(session, anchor, of_anchor, self._keys, declared)
            if not dry_run:
                settings.put(session, settings.LAST_ERASURE, uuid.uuid4().hex)
                session.commit()
        return erased

    def _unreached(self, rows: Counter[str]) -> Iterator[str]:
        config = self._context.config
        yield "the files in the inbox, and the supplier" if self._intake else "the source"
        yield "backups, exports, and your own tables and copies"
        yield "Dagster's events from before a column was marked `sensitive`, or of one that is not"
        if not config.warehouse.is_file:
            yield "PostgreSQL's free space and log, until VACUUM FULL, and other machines' .dq"
        searched = {name for anchor in self._anchors for name in self._holders(anchor)}
        if others := [n for n in self._readers if config.elements[n].history and n not in searched]:
            yield f"the histories of {', '.join(others)}, which have other keys"
        linking = (e.table.name for e in config.elements.values() if e.table and e.name in searched)
        if tables := sorted({*linking} - {*self._anchors}):
            yield f"the rows of {', '.join(tables)} that link to the keys; forget those apart"
        clean = searched - rows.keys()
        clean |= {name + HISTORY_SUFFIX for name in searched}
        if left := [name for name in leftovers(self._context) if name not in clean]:
            yield f"the leftover tables {', '.join(left)}, which `dq drop` removes"


def _publish(context: ProjectContext) -> Failure | None:
    try:
        publish_copy(context)
    except DqError as error:
        return Failure.of(error)
    return None


def _unreached_in_lake(context: ProjectContext, is_done: bool) -> Iterator[str]:
    lake = context.config.lake
    if not is_done:
        yield "the lake, for now; it is vacuumed as soon as all its tables can be written"
    if old := abandoned_tables(context):
        yield f"the Delta tables that are no longer published; delete {', '.join(old)}"
    if lake and not lake.folder:
        yield "the bucket's noncurrent versions and unfinished uploads"


def _fields_of(intake: Intake, field: str | None) -> list[str]:
    if not isinstance(intake, Feed):
        return ["id"]
    names = [each.name for each in intake.fields]
    if field and field not in names:
        raise UsageError(f"{intake.inbox.name} has no field {field!r}.", suggest_name(field, names))
    if not (field or intake.key):
        raise UsageError(
            f"{intake.inbox.name} has no key.", "Name the field to go by, with --field."
        )
    return [field] if field else list(intake.key)


def _parsed(keys: Sequence[object], types: Sequence[str]) -> set[Key]:
    """A key of several columns is a tuple, or a text with commas as in a CSV file."""
    if not 0 < len(keys) <= MAX_KEYS:
        raise UsageError(f"from 1 to {MAX_KEYS:,} keys can be forgotten at once.", "Name some.")
    parsed, width = set(), len(types)
    for key in keys:
        parts = key if isinstance(key, tuple | list) else [key]
        if width > 1 and isinstance(key, str):
            parts = next(csv.reader([key], skipinitialspace=True), [])
        if len(parts) != width or "" in parts:
            raise UsageError(
                f"each key needs {width} value(s).", "Write a key of two like 7,north."
            )
        if (typed := normalized(tuple(map(as_text, parts)), types)) is None:
            raise UsageError(
                f"a key is no {', '.join(types)}.", "Write each key as `dq sql` shows it."
            )
        parsed.add(typed)
    return parsed
