"""Tries each query against its source without reading rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from dq_assets.errors import DqError, SourceTimeoutError, SourceUnavailableError
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, Probe
from dq_assets.model.trouble import Setback
from dq_assets.project.crew import Crew
from dq_assets.project.retries import Retrier
from dq_assets.project.site import Site
from dq_assets.validation.satisfiable import require_satisfiable

if TYPE_CHECKING:
    from dq_assets.sources import Connections

_PATIENCE = timedelta(seconds=15)
_WHILE_FAILING = timedelta(seconds=10)


def probe_all(site: Site, elements: Sequence[Element]) -> list[Probe]:
    if not elements:
        return []
    from dq_assets.sources import Connections  # most ticks probe nothing

    retrier, connections = Retrier(attempts=1), Connections()
    try:
        ledger = site.ledger()
    except DqError:  # the sources can still be tried
        ledger = site.journal.ledger.all()

    def probe(element: Element) -> Iterator[Probe]:
        try:
            yield retrier.call(
                element.source.name, lambda: _probe(site, element, ledger, connections)
            )
        except DqError as error:
            yield Probe(element.name, element.declared_at, (), Failure.of(error))

    probes = {found.element: found for found in Crew(connections.close).run(elements, probe)}
    return [probes[element.name] for element in elements]


def probe_due(site: Site, most: int | None = None) -> list[Probe]:
    """The early warning: notes queries that have broken, and those that work again."""
    journal, now = site.journal, site.now()
    setbacks, lasts, ledger = journal.setbacks.all(), journal.lasts.all(), journal.ledger.all()
    broken = {name for name, setback in setbacks.items() if setback.seen_by_probe}

    def is_due(element: Element) -> bool:
        entry = ledger.get(element.name)
        has_moved = entry and entry.source_has_moved(element.source, site.config.path.parent)
        every = _WHILE_FAILING if has_moved or element.name in broken else site.config.probe_every
        last = lasts.get(f"probe {element.name}")
        return element.source.own_tables is None and (last is None or abs(now - last) >= every)

    due = sorted(
        filter(is_due, site.elements()), key=lambda e: str(lasts.get(f"probe {e.name}", 0))
    )
    probes = probe_all(site, due[:most])
    journal.lasts.put({f"probe {probe.element}": now for probe in probes})
    usable = [probe for probe in probes if not (probe.failure and probe.stops_syncs)]
    journal.note_stamps({probe.element: probe.failure for probe in usable})
    mended = [probe.element for probe in usable if probe.element in broken]
    breaking = {
        probe.element: Setback(probe.failure, now, seen_by_probe=True).following(
            setbacks.get(probe.element)
        )
        for probe in probes
        if probe.failure and probe.failure.kind == "permanent" and probe.stops_syncs
        if probe.element not in broken or setbacks[probe.element].failure != probe.failure
    }
    journal.setbacks.put(breaking, gone=mended)
    journal.launches.put({}, gone=mended)
    return probes


def _probe(
    site: Site, element: Element, ledger: Mapping[str, Entry], connections: "Connections"
) -> Probe:
    source = replace(element.source, timeout=min(element.source.timeout, _PATIENCE))
    try:
        with connections.snapshot(replace(element, source=source), None) as snapshot:
            snapshot.require_same_source(ledger.get(element.name), site.config.path.parent)
            require_satisfiable(element, columns := snapshot.declared_columns)
            failure = snapshot.stamps_failure
            return Probe(element.name, element.declared_at, columns, failure, stops_syncs=False)
    except SourceTimeoutError as error:  # the other queries are then spared the same wait
        raise SourceUnavailableError(error.cause, "Look for a lock or a hung server.") from None
