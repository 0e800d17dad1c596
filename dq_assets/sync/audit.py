"""The two audits of an element. Both only read."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

from dq_assets.config.definition import is_redefined
from dq_assets.db.slots import total_of
from dq_assets.errors import NotComparableError, OutdatedError
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry, Total
from dq_assets.sync.fetch import Fetcher
from dq_assets.sync.workshop import Workshop
from dq_assets.warehouse.comparison import compare
from dq_assets.warehouse.orphans import find_orphans


def cross_check(element: Element, workshop: Workshop, now: datetime) -> CrossCheck:
    entry = workshop.warehouse.entry(element.name)
    if entry is None or is_redefined(element, entry.definition):
        why = "it is not loaded yet" if entry is None else "its definition changed"
        raise NotComparableError(why)
    with ExitStack() as spools:
        with workshop.snapshot(element, entry.done_until) as snapshot:
            snapshot.require_same_source(entry, workshop.home)
            if snapshot.recipe != entry.recipe:
                raise OutdatedError("its digests are outdated")
            if not snapshot.hold_as(entry.columns):
                raise OutdatedError("its columns have changed")
            patch = Fetcher(element, entry, snapshot, workshop, spools).everything()
        with workshop.tables(element, entry, entry.columns, write=False) as tables:
            version = workshop.warehouse.checksum_version(tables.session)
            return replace(compare(tables, patch, entry, version, now), commit=entry.token)


def check_references(
    element: Element,
    related: Mapping[str, tuple[Element, Entry]],
    workshop: Workshop,
    previous: References | None,
    basis: str,
    now: datetime,
) -> References:
    """`related` holds the element itself and its anchors."""
    ledger = {name: entry for name, (_, entry) in related.items()}
    with workshop.warehouse.since(element.name, ledger[element.name], write=False) as session:
        orphans, examples, coverage = find_orphans(session, element, ledger)
    # Each table has its own snapshot, so an id made or removed between two looks like an orphan.
    # It is one if it outlasts a cycle of each, or if the sources have not moved since then.
    outlasts = (
        previous is not None
        and not set(previous.examples).isdisjoint(examples)
        and (previous.confirmed or all(e.verified_at > previous.at for e in ledger.values()))
    )
    confirmed = bool(orphans) and (
        outlasts or all(_is_as_read(*pair, workshop) for pair in related.values())
    )
    since = (previous.failing_since or previous.at) if previous and not previous.passed else None
    return References(
        element.name,
        now,
        basis,
        orphans,
        examples,
        confirmed,
        coverage,
        element.min_coverage,
        since,
    )


def _is_as_read(element: Element, entry: Entry, workshop: Workshop) -> bool:
    with workshop.snapshot(element, None) as snapshot:
        snapshot.keep_scales(entry.columns)
        total = snapshot.total()
        if total is None:
            total = sum((total_of(batch.digests) for batch in snapshot.rows()), Total())
    return total == entry.read
