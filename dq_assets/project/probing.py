"""Tries each query against its source without reading rows."""

from collections.abc import Iterator, Sequence

from dq_assets.errors import DqError
from dq_assets.model.elements import Column, Element
from dq_assets.model.outcomes import Probe
from dq_assets.project.crew import Crew
from dq_assets.project.retries import Retrier, failure_of
from dq_assets.sources import open_snapshot


def probe_all(elements: Sequence[Element]) -> list[Probe]:
    retrier = Retrier(attempts=1)

    def probe(element: Element) -> Iterator[Probe]:
        try:
            columns = retrier.call(element.source, lambda: _columns(element))
        except DqError as error:
            yield Probe(element.name, element.declared_at, (), failure_of(error))
        else:
            yield Probe(element.name, element.declared_at, columns, None)

    probes = {found.element: found for found in Crew[Probe]().run(elements, probe)}
    return [probes[element.name] for element in elements]


def _columns(element: Element) -> tuple[Column, ...]:
    with open_snapshot(element, None) as snapshot:
        return snapshot.declared_columns
