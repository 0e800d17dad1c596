"""Probes: tries each element's query against its source, without reading rows.

The elements of a table are tried in one query. Only if that fails is each tried alone, to find
those that are to blame.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from dq_assets.errors import DqError, SourceTimeoutError, SourceUnavailableError
from dq_assets.extract import Query
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed, Probe
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.context import SyncContext
from dq_assets.sync.trials import require_satisfiable_schemas

_TIMEOUT = timedelta(seconds=15)


def probe_all(project: ProjectContext, elements: Sequence[Element]) -> list[Probe]:
    context = SyncContext(project, attempts=1)
    try:
        ledger = project.ledger()
    except DqError:  # the sources can still be tried
        ledger = project.journal.ledger.all()
    by_table: defaultdict[str, list[Element]] = defaultdict(list)
    for element in elements:
        by_table[element.synced_with].append(element)

    def probe_alone(element: Element) -> Probe:
        found = context.attempt(element, lambda: _probe(context, element.alone, [element], ledger))
        if isinstance(found, Failed):
            return Probe(element.name, element.declared_at, (), found.failure)
        return found[0]

    def probe_together(table: Element) -> list[Probe]:
        if len(parts := by_table[table.name]) > 1:
            table = replace(table, members=tuple(part for part in parts if part.column))
            found = context.attempt(table, lambda: _probe(context, table, parts, ledger))
            if not isinstance(found, Failed):
                return found
        return [probe_alone(part) for part in parts]

    tables = [project.config.elements[name] for name in by_table]
    probes = {p.element: p for p in context.for_each(tables, probe_together, extra_threads=0)}
    return [probes[element.name] for element in elements]


def _probe(
    context: SyncContext, element: Element, parts: Sequence[Element], ledger: Mapping[str, Entry]
) -> list[Probe]:
    """Tries one query, which serves all these parts of `element`. Raises if any of them fails."""
    source = replace(element.source, timeout=min(element.source.timeout, _TIMEOUT))
    try:
        with context.connections.snapshot(source, None) as snapshot:
            query = Query(snapshot, element, context.home)
            for part in parts:
                query.require_same_source(ledger.get(part.name))
            require_satisfiable_schemas(query)
    except SourceTimeoutError as error:  # as this error, it spares the other queries the same wait
        raise SourceUnavailableError(
            error.cause, "Check whether a lock blocks the query in the source, or its server hangs."
        ) from None
    listed = element.width + sum(member.has_value for member in element.members)
    starred = query.declared_columns[listed:]
    return [
        Probe(
            part.name,
            part.declared_at,
            query.columns_of(part),
            query.changed_at_failure if part.changed_at else None,
            stops_syncs=False,
            starred=starred if part.has_star else (),
        )
        for part in parts
    ]
