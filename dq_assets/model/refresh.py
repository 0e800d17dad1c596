"""Refreshes: the verifications of an element between its periods."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from dq_assets.model.elements import Element
from dq_assets.model.ledger import Checksum, Entry


def is_refresh_due(element: Element, entry: Entry, now: datetime) -> bool:
    """Whether one of the element's times to refresh has passed since it was last verified.

    Those times count from the start of the period, so `15m` means each quarter of the hour. Tables
    then come due together, and a cron job of the same interval never comes a second too early.
    """
    if element.refresh is None:
        return False
    elapsed = now - element.cadence.period_at(now).start
    return entry.verified_at < now - elapsed % element.refresh


def contents(entry: Entry) -> Entry:
    """Returns an entry without the fields that change even when a verification finds no change.

    The source's checksum is one such field. It may be a checksum of row versions, and a write to a
    column that is not copied gives the row a new version.
    """
    return replace(
        entry,
        token="",
        verified_at=entry.done_until,
        source_checksum=Checksum(),
        horizon=None,
        needed_buckets=False,
        logged=0,
    )


def unchanged_entries(
    entries: Mapping[str, Entry], previous: Mapping[str, Entry]
) -> dict[str, Entry] | None:
    """Returns a commit's entries with their previous tokens, or None if any contents changed.

    Dagster, the checks and the lake detect a change by a new token. Keeping the old token hides
    from them a refresh that changed nothing.
    """
    if any(n not in previous or contents(e) != contents(previous[n]) for n, e in entries.items()):
        return None
    return {name: replace(entry, token=previous[name].token) for name, entry in entries.items()}
