"""The two audits of an element. Both only read."""

from collections.abc import Mapping
from datetime import datetime

from dq_assets.model.elements import Element
from dq_assets.model.findings import References
from dq_assets.model.ledger import Entry
from dq_assets.sync.compare import is_source_unchanged
from dq_assets.sync.context import SyncContext
from dq_assets.warehouse.orphans import find_orphans


def check_references(
    element: Element,
    related: Mapping[str, tuple[Element, Entry]],
    context: SyncContext,
    previous: References | None,
    basis: str,
    now: datetime,
) -> References:
    """`related` holds the element itself and its anchors."""
    ledger = {name: entry for name, (_, entry) in related.items()}
    with context.warehouse.transaction_if_unchanged(
        element.name, ledger[element.name], write=False
    ) as session:
        orphans, examples, coverage = find_orphans(session, element, ledger)
    # Each table has its own snapshot, so an id made or removed between two looks like an orphan.
    # It is one if it outlasts a cycle of each, or if the sources have not moved since then.
    outlasts = (
        previous is not None
        and not set(previous.examples).isdisjoint(examples)
        and (previous.confirmed or all(e.verified_at > previous.at for e in ledger.values()))
    )
    confirmed = bool(orphans) and (
        outlasts or all(is_source_unchanged(*pair, context) for pair in related.values())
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
