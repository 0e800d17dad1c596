"""`dq plan`: previews the edited elements, and tries the views and checks that read them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from dq_assets import queries
from dq_assets.checks.declared import tables_read
from dq_assets.checks.isolation import run_isolated
from dq_assets.errors import DqError, TransientError
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.model.checks import DeclaredCheck
from dq_assets.model.elements import REJECTED
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed
from dq_assets.model.previews import Breakage, EditPlan, Preview
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.sync.context import OnRows
from dq_assets.sync.preview import Previewed, edited, preview
from dq_assets.warehouse import views
from dq_assets.warehouse.stand_ins import Reader, StandIns
from dq_assets.warehouse.wide import wide_query


def plan_edits(context: ProjectContext, names: Sequence[str], on_rows: OnRows | None) -> EditPlan:
    config, left_over = context.config, leftovers(context)
    entries = context.warehouse.ledger()
    context.warehouse.release()
    chosen = matching(names, [*config.elements, *left_over], "element")
    elements = edited(
        [config.elements[n] for n in chosen if n in config.elements], context, entries
    )
    checked = {name for check in config.checks.values() for name in tables_read(check, config)}
    with ExitStack() as spools:
        results, failures = {}, []
        for result in preview(context, elements, entries, checked if entries else (), on_rows):
            if isinstance(result, Failed):
                failures.append(result)
            else:
                results[result.preview.name] = result
                spools.enter_context(result.rows or ExitStack())
        previews = [
            results[element.name].preview for element in elements if element.name in results
        ]
        previews += [Preview(name, "leftover") for name in left_over if name in chosen]
        breaks = list(_falling_short(previews))
        if entries and previews:
            stand_ins = _stand_ins(context, entries, results)
            breaks += [
                *_broken_views(context, stand_ins),
                *_broken_checks(context, stand_ins, left_over),
            ]
    return EditPlan(previews, breaks, failures)


def _falling_short(previews: Sequence[Preview]) -> Iterator[Breakage]:
    for each in previews:
        if each.validity and each.new_letters and not each.validity.passed:
            yield Breakage("check", f"schema of {each.name}", str(each.validity))


def _stand_ins(
    context: ProjectContext, entries: Mapping[str, Entry], results: Mapping[str, Previewed]
) -> StandIns:
    """The edited elements, and the wide views that gain, change or lose a column."""
    after = {
        name: replace(entry, storage=None)
        for name, entry in entries.items()
        if not entry.is_dropped
    }
    after |= {name: result.entry for name, result in results.items()}
    with context.warehouse.read() as session:
        stored = views.stored_views(session) if session else {}
        wanted = views.wanted_views(session, context.config.views) if session else {}
    wide = {}
    for view in (view for view in context.config.views if view.anchor.name in after):
        is_edited = any(element.name in results for element in view.elements)
        if is_edited or stored.get(view.name) != wanted.get(view.name):
            rejected = f", CAST(NULL AS TEXT[]) AS {REJECTED.name}" if view.anchor.is_table else ""
            wide[view.name] = f"SELECT *{rejected} FROM ({wide_query(view, after)}) AS wide"
    # The view of an anchor that is no longer declared is dropped.
    gone = dict.fromkeys(stored.keys() - wanted.keys(), "SELECT 1 AS _dq_dropped WHERE FALSE")
    rows = {name: result.rows for name, result in results.items() if result.rows}
    return StandIns({name: r.entry.columns for name, r in results.items()}, wide | gone, rows)


def _broken_views(context: ProjectContext, stand_ins: StandIns) -> Iterator[Breakage]:
    """Has the warehouse resolve each of the users' views on the new columns. It reads no rows."""
    warehouse, dialect = context.warehouse, context.config.warehouse.dialect
    with warehouse.read() as session:
        ours, defined = (
            (views.stored_views(session), session.view_queries()) if session else ({}, {})
        )
    now = Reader(warehouse.database, dialect, warehouse.lock_timeout, 60, StandIns())
    after = replace(now, stand_ins=replace(stand_ins, rows={}))
    for name, query in sorted(defined.items()):
        if name not in ours and _reads(query, dialect, stand_ins.names):
            why = _error_of(after, query)
            if why and not _error_of(now, query):
                yield Breakage("view", name, why)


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
    read = {parts[-1].lower() for parts in queries.tables_read(query, dialect)} if query else set()
    return not read.isdisjoint(map(str.lower, names))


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
        return error.cause
