"""`dq plan`: previews what is edited or migrated, and tries the views and checks that read it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Literal

from dq_assets import queries
from dq_assets.checks.isolation import run_isolated
from dq_assets.checks.reading import tables_read
from dq_assets.errors import DqError, TransientError
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.model.checks import DeclaredCheck
from dq_assets.model.elements import Element
from dq_assets.model.following import Notice
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed, Failure, Probe
from dq_assets.model.previews import Breakage, EditPlan, Preview
from dq_assets.privacy.samples import Mask
from dq_assets.project.planned_tables import DROPPED, Nulled, planned_histories, planned_tables
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.sync.context import OnRows
from dq_assets.sync.preview import Previewed, edited, preview
from dq_assets.sync.probe import probe_all
from dq_assets.warehouse import views
from dq_assets.warehouse.stand_ins import Reader, StandIns


def plan_edits(context: ProjectContext, names: Sequence[str], on_rows: OnRows | None) -> EditPlan:
    unread = context.follow(*names)
    config, left_over = context.config, leftovers(context)
    entries = context.warehouse.ledger()
    with context.warehouse.read() as session:
        defined = views.users_views(session) if session else {}
    chosen = matching(names, [*config.elements, *left_over], "element")
    declared = [config.elements[name] for name in chosen if name in config.elements]
    probes = _probes(context, declared, entries)
    elements = edited(declared, context, entries, probes)
    checked = {name for c in config.checks.values() for name in tables_read(c, config, defined)}
    failures = list(_refused(context, probes, elements, entries, unread))
    with ExitStack() as spools:
        results = {}
        for result in preview(context, elements, entries, checked if entries else (), on_rows):
            if isinstance(result, Failed):
                failures.append(result)
            else:
                results[result.preview.name] = result
                spools.enter_context(result.rows or ExitStack())
        previews = [results[e.name].preview for e in elements if e.name in results]
        previews += [Preview(name, "leftover") for name in left_over if name in chosen]
        breaks = list(_broken_built_ins(context, results, entries))
        if entries and previews:
            breaks += _broken_readers(context, entries, results, defined, left_over)
    return EditPlan(previews, breaks, failures, _notices(context, chosen, entries, results))


def _probes(
    context: ProjectContext, elements: Sequence[Element], entries: Mapping[str, Entry]
) -> list[Probe]:
    """Tries the elements that may have changed with no edit: by a new URL, or under `*`."""
    home, known = context.config.path.parent, context.config.elements
    doubtful = [
        element
        for element in elements
        if (entry := entries.get(element.name))
        and (known[element.synced_with].has_star or entry.source_has_moved(element.source, home))
    ]
    return probe_all(context, doubtful) if doubtful else []


def _refused(
    context: ProjectContext,
    probes: Sequence[Probe],
    previewed: Sequence[Element],
    entries: Mapping[str, Entry],
    unread: Mapping[str, DqError],
) -> Iterator[Failed]:
    """Yields the failures that no preview will meet, and those of the `unread` catalogs."""
    for source, error in unread.items():
        yield Failed(source, Failure.of(error), context.config.where("sources"), None, None, error)
    names = {element.name for element in previewed}
    for probe in (probe for probe in probes if probe.element not in names):
        if (failure := probe.failure) and probe.stops_syncs:
            error = DqError(failure.cause, failure.remedy)
            done = entries[probe.element].last_period
            yield Failed(probe.element, failure, probe.declared_at, done, None, error)


def _notices(
    context: ProjectContext,
    chosen: Sequence[str],
    entries: Mapping[str, Entry],
    results: Mapping[str, Previewed],
) -> list[Notice]:
    """What the next sync would announce, apart from the columns that its previews describe."""
    untold, names = context.record.untold(context.config.seen), set(chosen)
    described = {
        (name, column.name)
        for name, result in results.items()
        for column in result.entry.starred
        if name not in entries or column not in entries[name].starred
    }
    described |= {(name, f.name) for name, result in results.items() for f in result.entry.former}
    return [
        notice
        for notice in context.config.notices
        if notice.cause in untold
        and notice.name_here in names
        and (notice.name_here, notice.column) not in described
    ]


def _broken_readers(
    context: ProjectContext,
    entries: Mapping[str, Entry],
    results: Mapping[str, Previewed],
    defined: Mapping[str, str],
    left_over: Sequence[str],
) -> Iterator[Breakage]:
    """Tries the users' views, which are `defined` so, and the declared checks on stand-ins."""
    with context.warehouse.read() as session:
        assert session  # since it has entries
        stand_ins, nulled = planned_tables(session, context.config.views, entries, results)
        histories = planned_histories(session, context.config.elements, results)
    yield from _given_nulls(context, stand_ins, nulled, defined)
    with_histories = replace(stand_ins, tables={**stand_ins.tables, **histories})
    with_views, broken_views = _with_users_views(context, with_histories, defined)
    yield from broken_views
    # The stand-in of a history has no rows, so checks read the real one.
    stand_ins = replace(stand_ins, views=with_views.views)
    starred = (entries[name] for name in left_over if name in entries and entries[name].has_star)
    frozen = [view for entry in starred for view in views.names_of(entry)]
    yield from _broken_checks(context, stand_ins, [*left_over, *frozen])


def _broken_built_ins(
    context: ProjectContext, results: Mapping[str, Previewed], entries: Mapping[str, Entry]
) -> Iterator[Breakage]:
    """Finds too many new dead letters, and an anchor's new key that its other elements lack."""
    for name, result in results.items():
        validity = result.preview.validity
        if validity and result.preview.new_letters and not validity.passed:
            yield Breakage("check", f"`schema` of {name}", str(validity))
        if name in entries and result.entry.columns != entries[name].columns:
            users = (e for e in context.elements() if name in e.anchors and e.name not in results)
            why = f"The key of {name} changes, but the query that refers to it does not."
            yield from (Breakage("check", f"`references` of {e.name}", why) for e in users)


def _given_nulls(
    context: ProjectContext,
    stand_ins: StandIns,
    nulled: Sequence[Nulled],
    defined: Mapping[str, str],
) -> Iterator[Breakage]:
    """Finds the views and checks that would go on working, but only with NULL for a column."""
    warehouse, dialect = context.warehouse, context.config.warehouse.dialect
    empty = replace(stand_ins, rows={})
    after = Reader(warehouse.database, dialect, warehouse.lock_timeout, 60, empty)
    checks = {name: check.query for name, check in context.config.checks.items() if check.query}
    readers: dict[Literal["view", "check"], Mapping[str, str]] = {"view": defined, "check": checks}
    for view, why, query_without in nulled:
        without = replace(empty, views={**empty.views, view: query_without})
        for kind, named in readers.items():
            for name, query in named.items():
                if not _reads(query, dialect, [view]) or _error_of(after, query):
                    continue
                if _error_of(replace(after, stand_ins=without), query):
                    yield Breakage(kind, name, why, "get NULLs")


def _with_users_views(
    context: ProjectContext, stand_ins: StandIns, defined: Mapping[str, str]
) -> tuple[StandIns, list[Breakage]]:
    """Resolves the users' views on the new columns, in order, and adds each to the stand-ins."""
    warehouse, dialect, breaks = context.warehouse, context.config.warehouse.dialect, []
    now = Reader(warehouse.database, dialect, warehouse.lock_timeout, 60, StandIns())
    names = {name.lower(): name for name in defined}
    reads = {n: queries.table_names(defined[names[n]], dialect) & names.keys() - {n} for n in names}
    for name in map(names.__getitem__, TopologicalSorter(reads).static_order()):
        if _reads(query := defined[name], dialect, stand_ins.names):
            why = _error_of(replace(now, stand_ins=replace(stand_ins, rows={})), query)
            if why and not _error_of(now, query):
                breaks.append(Breakage("view", name, why))
            query = DROPPED if why else queries.unqualified(query, dialect, stand_ins.names)
            stand_ins = replace(stand_ins, views={**stand_ins.views, name: query})
    return stand_ins, breaks


def _broken_checks(
    context: ProjectContext, stand_ins: StandIns, left_over: Sequence[str]
) -> Iterator[Breakage]:
    """Runs the declared checks on the rows as they would be, and compares that with now."""
    dialect = context.config.warehouse.dialect
    for check in context.config.checks.values():
        if check.query and (stale := [n for n in left_over if _reads(check.query, dialect, [n])]):
            yield Breakage("check", check.name, f"It reads {stale[0]}, which is no longer synced.")
        elif check.asset in stand_ins.names or _reads(check.query or "", dialect, stand_ins.names):
            if not (after := _outcome_of(context, check, stand_ins)):
                continue
            now = _outcome_of(context, check, None)
            if isinstance(after, str) and after != now:
                yield Breakage("check", check.name, after)
            elif isinstance(after, int) and (isinstance(now, str) or after > now):
                before = f", up from {now:,}" if isinstance(now, int) else ""
                yield Breakage("check", check.name, f"Its violations would be {after:,}{before}.")


def _reads(query: str, dialect: str, names: Sequence[str]) -> bool:
    return not queries.table_names(query, dialect).isdisjoint(map(str.lower, names))


def _error_of(reader: Reader, query: str) -> str:
    try:
        reader.table(f"SELECT 1 FROM (\n{query}\n) AS defined LIMIT 0")
    except TransientError:
        raise
    except DqError as error:
        return error.cause
    return ""


def _outcome_of(
    context: ProjectContext, check: DeclaredCheck, stand_ins: StandIns | None
) -> int | str:
    """Returns a check's number of violations, or why it is broken."""
    try:
        return run_isolated(context, check, stand_ins).count
    except TransientError:
        raise
    except DqError as error:
        return Mask(check, context).failure(Failure.of(error)).cause
