"""Probes: tries each element's query against its source, without reading rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from dq_assets.errors import DqError, SourceTimeoutError, SourceUnavailableError
from dq_assets.extract import Query
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, Probe
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.sync.context import SyncContext
from dq_assets.sync.threads import for_each
from dq_assets.validation.satisfiable import require_satisfiable

_TIMEOUT = timedelta(seconds=15)


def probe_all(project: ProjectContext, elements: Sequence[Element]) -> list[Probe]:
    if not elements:
        return []
    context, retrier = SyncContext(project), Retrier(attempts=1)
    try:
        ledger = project.ledger()
    except DqError:  # the sources can still be tried
        ledger = project.journal.ledger.all()

    def probe(element: Element) -> Iterator[Probe]:
        entry = ledger.get(element.name)
        try:
            yield retrier.call(element.source.name, lambda: _probe(context, element, entry))
        except DqError as error:
            yield Probe(element.name, element.declared_at, (), Failure.of(error))

    probes = {result.element: result for result in for_each(context, elements, probe)}
    return [probes[element.name] for element in elements]


def _probe(context: SyncContext, element: Element, entry: Entry | None) -> Probe:
    source = replace(element.source, timeout=min(element.source.timeout, _TIMEOUT))
    try:
        with context.connections.snapshot(source, None) as snapshot:
            query = Query(snapshot, element, context.home)
            query.require_same_source(entry)
            require_satisfiable(element, columns := query.declared_columns)
            failure = query.changed_at_failure
            return Probe(element.name, element.declared_at, columns, failure, stops_syncs=False)
    except SourceTimeoutError as error:  # as this error, it spares the other queries the same wait
        raise SourceUnavailableError(error.cause, "Look for a lock or a hung server.") from None
