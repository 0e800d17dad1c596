"""What happened to an element in each ordinary period, as its commit log tells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from dq_assets.model.outcomes import Commit
from dq_assets.model.periods import Cadence


@dataclass(frozen=True)
class Counts:
    """What happened to an element between the snapshots of one period and of the one before."""

    added: int
    changed: int
    deleted: int
    rows_before: int
    rows: int


def ordinary_periods(log: Sequence[tuple[datetime, Commit]], cadence: Cadence) -> dict[str, Counts]:
    """The counts by the period's label, oldest first.

    First loads, re-syncs, catch-ups, snapshots that are not a period apart, and the periods of
    another cadence are left out. A period's later commits have found changes of the next period,
    and count for that.
    """
    firsts = [n for n, (_, c) in enumerate(log) if n == 0 or c.period != log[n - 1][1].period]
    periods = {}
    for start, end in pairwise(firsts):
        (then, before), (now, last) = log[start], log[end]
        if not cadence.has_label(last.period):
            continue
        period = cadence.period_named(last.period)
        commits = [c for _, c in log[start + 1 : end + 1]]
        is_next = cadence.last_closed(period.start).label == before.period and before.verified
        is_on_time = 0.5 <= (now - then) / (period.end - period.start) <= 1.75
        if is_next and is_on_time and all(c.verified and not c.resync for c in commits):
            changes = ((c.changes.inserted, c.changes.updated, c.changes.deleted) for c in commits)
            added, changed, deleted = map(sum, zip(*changes, strict=True))
            periods[last.period] = Counts(added, changed, deleted, before.rows, last.rows)
    return periods
