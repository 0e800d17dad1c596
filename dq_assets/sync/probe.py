"""Probes: tries each element's query against its source, without reading rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from dq_assets.errors import DqError, SourceTimeoutError, SourceUnavailableError
from dq_assets.extract import Query
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed, Probe
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.context import SyncContext
from dq_assets.validation.satisfiable import require_satisfiable

_TIMEOUT = timedelta(seconds=15)


def probe_all(project: ProjectContext, elements: Sequence[Element]) -> list[Probe]:
    context = SyncContext(project, attempts=1)
    try:
        ledger = project.ledger()
    except DqError:  # the sources can still be tried
        ledger = project.journal.ledger.all()

    def probe(element: Element) -> Iterator[Probe]:
        result = context.attempt(
            element, lambda: _probe(context, element, ledger.get(element.name))
        )
        if isinstance(result, Failed):
            result = Probe(element.name, element.declared_at, (), result.failure)
        yield result

    probes = {found.element: found for found in context.for_each(elements, probe, extra_threads=0)}
    return [probes[element.name] for element in elements]


def _probe(context: SyncContext, element: Element, entry: Entry | None) -> Probe:
    source = replace(element.source, timeout=min(element.source.timeout, _TIMEOUT))
    try:
        with context.connections.snapshot(source, None) as snapshot:
            query = Query(snapshot, element.alone, context.home)
            query.require_same_source(entry)
            require_satisfiable(element, columns := query.declared_columns)
            failure = query.changed_at_failure
            return Probe(element.name, element.declared_at, columns, failure, stops_syncs=False)
    except SourceTimeoutError as error:  # as this error, it spares the other queries the same wait
        raise SourceUnavailableError(error.cause, "Look for a lock or a hung server.") from None
