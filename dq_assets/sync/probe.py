"""Tries each query against its source without reading rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from dq_assets.errors import DqError, SourceTimeoutError, SourceUnavailableError
from dq_assets.extract import Connections
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, Probe
from dq_assets.runtime.context import ProjectContext
from dq_assets.runtime.retries import Retrier
from dq_assets.sync.threads import Crew
from dq_assets.validation.satisfiable import require_satisfiable

_PATIENCE = timedelta(seconds=15)


def probe_all(context: ProjectContext, elements: Sequence[Element]) -> list[Probe]:

    retrier, connections = Retrier(attempts=1), Connections()
    try:
        ledger = context.ledger()
    except DqError:  # the sources can still be tried
        ledger = context.journal.ledger.all()

    def probe(element: Element) -> Iterator[Probe]:
        try:
            yield retrier.call(
                element.source.name, lambda: _probe(context, element, ledger, connections)
            )
        except DqError as error:
            yield Probe(element.name, element.declared_at, (), Failure.of(error))

    probes = {found.element: found for found in Crew(connections.close).run(elements, probe)}
    return [probes[element.name] for element in elements]


def _probe(
    context: ProjectContext,
    element: Element,
    ledger: Mapping[str, Entry],
    connections: Connections,
) -> Probe:
    source = replace(element.source, timeout=min(element.source.timeout, _PATIENCE))
    try:
        with connections.snapshot(replace(element, source=source), None) as snapshot:
            snapshot.require_same_source(ledger.get(element.name), context.config.path.parent)
            require_satisfiable(element, columns := snapshot.declared_columns)
            failure = snapshot.changed_at_failure
            return Probe(element.name, element.declared_at, columns, failure, stops_syncs=False)
    except SourceTimeoutError as error:  # the other queries are then spared the same wait
        raise SourceUnavailableError(error.cause, "Look for a lock or a hung server.") from None
