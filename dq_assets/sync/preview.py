"""Works out what the next sync would do to the edited elements, and writes nothing.

It reads the source and computes a change set just as a re-sync does, and stops before the merge.
"""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from dq_assets.batches.spool import Spool
from dq_assets.config.definition import is_redefined
from dq_assets.engines.registry import warehouse_file
from dq_assets.errors import HaltError, ShrinkError
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.outcomes import Failed, Validity, is_large_loss
from dq_assets.model.previews import Preview
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.commit import SourceRead, next_entry
from dq_assets.sync.context import OnRows, SyncContext
from dq_assets.sync.plan import REDEFINED, Plan, Request, plan_resync
from dq_assets.sync.step import carry_out
from dq_assets.warehouse import Session, Warehouse, ledger
from dq_assets.warehouse.elements import change_set
from dq_assets.warehouse.elements.counts import count_against
from dq_assets.warehouse.elements.tables import ElementTables
from dq_assets.warehouse.letters import row_letters
from dq_assets.warehouse.transfer import spool_rows

_SAMPLES = 5


@dataclass(frozen=True)
class Previewed:
    preview: Preview
    entry: Entry  # as it would be, for a table of its own
    rows: Spool | None  # all that it would hold, if they were asked for and there are any


def edited(
    elements: Sequence[Element], project: ProjectContext, entries: Mapping[str, Entry]
) -> list[Element]:
    """Those that are new or redefined. An edit of a table's anchor touches all its members."""

    def is_edited(name: str) -> bool:
        element = project.config.elements[name]
        return name not in entries or is_redefined(element, entries[name].definition)

    return [e for e in elements if is_edited(e.name) or is_edited(e.synced_with)]


def preview(
    project: ProjectContext,
    elements: Sequence[Element],
    entries: Mapping[str, Entry],
    keep_rows: Collection[str],
    on_rows: OnRows | None,
) -> Iterator[Previewed | Failed]:
    """Yields a result for each of the `elements`, with its rows if it is among `keep_rows`."""
    context, names = SyncContext(project, on_rows), {element.name for element in elements}
    request = Request(project.now(), project.real_time(), through=project.now())

    def work(element: Element) -> Iterator[Previewed | Failed]:
        entry = entries.get(element.name)
        # Whether rows that share a key are different rows can depend on any column.
        if not (entry and entry.invalid) and element.name not in names:
            element = element.without({member.name for member in element.members} - names)
        plan = plan_resync(element, entry, request, REDEFINED)
        finish = partial(_preview, names=names, keep_rows=keep_rows)
        done = context.attempt(element, partial(carry_out, plan, "", context, finish))
        for part in (part for part in element.with_members if part.name in names):
            if isinstance(done, Failed):
                yield Failed.of(part, entries.get(part.name), done.error)
                continue
            last_plan, results = done
            error = last_plan.unreadable.get(part.name)
            yield Failed.of(part, entries.get(part.name), error) if error else results[part.name]

    project.journal.store.make_folder()
    yield from context.for_each(project.synced_with(elements), work)


def _preview(
    plan: Plan,
    read: SourceRead,
    context: SyncContext,
    names: Collection[str],
    keep_rows: Collection[str],
) -> dict[str, Previewed]:
    assert read.fetched.patch
    with _reading(context.project) as session:
        session.begin()
        table = ElementTables(session, plan.element, next_entry(plan, read, ""))
        computed = change_set.for_rebuild(table, read.fetched.patch, None, None)
        previous, key = ledger.entries(session, names), table.entry.columns
        parts = [(plan.element, key, computed.valid, computed.invalid, computed.new.rejected)]
        for member, change in zip(plan.element.members, computed.members, strict=True):
            stored = change.stored
            columns = (*key, stored.column) if stored.column else key
            parts.append((member, columns, stored.valid, stored.invalid, change.rejected))
        results = {}
        for part, columns, valid, invalid, rejected in parts:
            if part.name not in names:
                continue
            entry = replace(table.entry, element=part.name, columns=columns, members=None)
            entry = replace(entry, table_checksum=Checksum(valid), invalid=invalid)
            value = table.value_refs[part.name]
            refs = [*table.refs[: len(key)], value][: len(columns)]
            is_set = f"{computed.new.valid} AS new WHERE {value} IS NOT NULL"
            query = f"SELECT {', '.join(refs)} FROM {is_set}"
            own = table if part is plan.element else ElementTables(session, part, entry)
            found = _compare(own, part, previous.get(part.name), entry, query, rejected)
            types = {ref: column.type for ref, column in zip(refs, columns, strict=True)}
            is_kept = part.name in keep_rows
            rows = (
                spool_rows(session, f"({query}) AS new", types, context.scratch)
                if is_kept
                else None
            )
            results[part.name] = Previewed(found, entry, rows)
    return results


def _compare(
    tables: ElementTables,
    element: Element,
    previous: Entry | None,
    entry: Entry,
    query: str,
    rejected: str | None,
) -> Preview:
    valid, invalid, refusal = entry.table_checksum.rows, entry.invalid, ""
    if element.on_invalid == "halt" and invalid:
        refusal = HaltError(valid, invalid, None).cause
    elif previous and is_large_loss(previous.verified_rows, valid, element.max_delete):
        refusal = ShrinkError(element.name, previous.verified_rows, valid, None).cause
    letters = row_letters.new_letters(tables, rejected)
    samples = tuple(islice(letters, _SAMPLES))
    return Preview(
        name=element.name,
        action="resync" if previous else "load",
        new_letters=len(samples) + sum(1 for _ in letters),
        samples=samples,
        changes=count_against(tables.session, element, previous, entry, query),
        validity=Validity(valid, invalid, element.min_valid),
        types=tuple(_changed_columns(previous.columns, entry.columns)) if previous else (),
        refusal=refusal,
    )


def _changed_columns(before: Sequence[Column], after: Sequence[Column]) -> Iterator[str]:
    for pair in zip_longest(before, after):
        old, new = (f"{column.name} {column.type}" if column else "nothing" for column in pair)
        if old != new:
            yield f"{old} becomes {new}"


@contextmanager
def _reading(project: ProjectContext) -> Iterator[Session]:
    """A session on the warehouse, or on an empty one that is thrown away if there is none yet."""
    with project.warehouse.read_session() as session:
        if session:
            yield session
            return
    with tempfile.TemporaryDirectory(dir=project.journal.folder) as folder:
        address, config = warehouse_file(Path(folder) / "empty.duckdb"), project.config
        empty = Warehouse(address, config.lock_timeout, config.memory_limit, project.journal)
        try:
            with empty.write_session() as session:
                yield session
        finally:
            empty.release()
